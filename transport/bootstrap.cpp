// How the ranks of a host find each other. Each listens under an abstract socket name made of the
// job's name and its rank, calls the ranks below it, and is called by those above.

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "base/fail.hpp"
#include "transport/mesh.hpp"

namespace unjam::core {
namespace {

// Changes whenever ranks of different builds could no longer work together.
constexpr u32 kProtocol = 2;

struct Hello {
  u32 protocol;
  int rank;
  int size;
};

struct Address {
  Address(const std::string& job, int rank) {
    const std::string name = fmt::format("unjam-{}-{}-{}", geteuid(), job, rank);
    socket.sun_family = AF_UNIX;
    const std::size_t copied = name.copy(&socket.sun_path[1], sizeof socket.sun_path - 1);
    length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + copied);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&socket); }

  sockaddr_un socket{};
  socklen_t length;
};

File open_socket() {
  File file(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!file) fail_system("create a socket");
  return file;
}

// Abstract names have no permissions, and ranks hand each other their memory.
bool belongs_to_this_user(const File& connection) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

class Bootstrap {
 public:
  Bootstrap(std::string job, int rank, int size)
      : job_(std::move(job)), own_{kProtocol, rank, size}, listener_(open_socket()), peers_(size) {
    const Address address(job_, rank);
    if (bind(listener_.get(), address.get(), address.length) != 0) {
      if (errno == EADDRINUSE) fail(Code::kInvalidArgument, "rank {} is joining twice", rank);
      fail_system("name a socket");
    }
    if (listen(listener_.get(), SOMAXCONN) != 0) fail_system("listen for peers");
  }

  std::vector<File> run(Nanoseconds timeout) {
    const auto deadline = deadline_in(timeout);
    for (auto nap = std::chrono::milliseconds(1);; nap = least(2 * nap, decltype(nap)(20))) {
      std::vector<std::string> missing;
      answer();
      for (int peer = 0; peer < own_.size; ++peer) {
        if (peer < own_.rank && !peers_[peer]) call(peer);
        if (peer != own_.rank && !peers_[peer]) missing.push_back(fmt::format("rank {}", peer));
      }
      if (missing.empty()) return std::move(peers_);
      if (Clock::now() >= deadline) {
        fail(Code::kTimeout, "rank {} timed out after {:g} s waiting for {} to join on this host",
             own_.rank, to_seconds(timeout), fmt::join(missing, ", "));
      }
      pollfd watched{listener_.get(), POLLIN, 0};
      ::poll(&watched, 1, static_cast<int>(nap.count()));
    }
  }

 private:
  void call(int peer) {
    File connection = open_socket();
    const Address address(job_, peer);
    if (connect(connection.get(), address.get(), address.length) != 0) return;
    if (!belongs_to_this_user(connection)) return;
    if (::send(connection.get(), &own_, sizeof own_, MSG_NOSIGNAL) != sizeof own_) return;
    peers_[peer] = std::move(connection);
  }

  void answer() {
    for (;;) {
      File connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!connection && (errno == EMFILE || errno == ENFILE)) fail_system("accept a peer");
      if (!connection) break;
      if (belongs_to_this_user(connection)) callers_.push_back(std::move(connection));
    }
    std::erase_if(callers_, [&](File& connection) {
      Hello hello{};
      const ssize_t got = recv(connection.get(), &hello, sizeof hello, 0);
      if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
      if (got == sizeof hello) admit(hello, std::move(connection));
      return true;
    });
  }

  void admit(const Hello& hello, File connection) {
    if (hello.protocol != kProtocol) {
      fail(Code::kInvalidSetting, "rank {} and rank {} use different releases of Unjam", own_.rank,
           hello.rank);
    }
    if (hello.size != own_.size || hello.rank <= own_.rank || hello.rank >= own_.size) {
      fail(Code::kInvalidArgument, "rank {} joins with size {}, but rank {} with size {}",
           own_.rank, own_.size, hello.rank, hello.size);
    }
    if (peers_[hello.rank]) fail(Code::kInvalidArgument, "rank {} is joining twice", hello.rank);
    peers_[hello.rank] = std::move(connection);
  }

  std::string job_;
  Hello own_;
  File listener_;
  std::vector<File> callers_;  // Connected, but yet to say who they are.
  std::vector<File> peers_;
};

}  // namespace

std::vector<File> connect_ranks(const std::string& job, int rank, int size, Nanoseconds timeout) {
  return Bootstrap(job, rank, size).run(timeout);
}

}  // namespace unjam::core
