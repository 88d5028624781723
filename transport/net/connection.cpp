#include "transport/net/connection.hpp"

#include <sys/uio.h>

#include <cerrno>
#include <cstring>

namespace unjam::core {
namespace {

// Whatever of a piece comes with its header is copied, so this is small.
constexpr std::size_t kReadBytes = 16 * kKiB;
// Then other connections get their turn.
constexpr int kReadsInARow = 4;

}  // namespace

Connection::Connection(UnsharedFile socket, const Address& remote, const Handshake& handshake,
                       bool is_caller)
    : socket_(std::move(socket)),
      remote_(remote),
      handshake_(handshake),
      is_caller_(is_caller),
      is_dialing_(is_caller) {
  if (is_caller) return;
  const std::string_view challenge = handshake.challenge();
  settle(::send(socket_.get(), challenge.data(), challenge.size(), MSG_NOSIGNAL), false);
}

pollfd Connection::interest() const {
  return {socket_.get(), static_cast<short>(POLLIN | (is_dialing_ || is_full_ ? POLLOUT : 0)), 0};
}

// Returns the bytes moved.
std::size_t Connection::settle(ssize_t result, bool is_read) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) error_ = errno;
  if (result == 0 && is_read) error_ = ECONNRESET;
  return most<ssize_t>(result, 0);
}

void Connection::greet(const std::function<bool(const Identity&)>& admits) {
  if (!handshake_) return;
  std::string bytes(handshake_->wanted(), '\0');
  bytes.resize(settle(recv(socket_.get(), bytes.data(), bytes.size(), 0), true));
  if (error_ != 0) return;
  is_dialing_ = false;
  std::string reply;
  const Handshake::State state = handshake_->take(bytes, reply);
  const bool is_done = state == Handshake::State::kDone;
  if (state == Handshake::State::kRefused || (is_done && !admits(handshake_->peer())))
    return fail(EACCES);
  // A new socket has room for these few bytes.
  if (!reply.empty())
    settle(::send(socket_.get(), reply.data(), reply.size(), MSG_NOSIGNAL), false);
  if (!is_done) return;
  peer_ = handshake_->peer();
  handshake_.reset();
}

bool Connection::write(Session& session, Clock::time_point now) {
  if (is_full_ || error_ != 0) return false;
  if (!outgoing_) outgoing_ = session.next_for(carrier_, now), written_ = 0;
  if (!outgoing_) return false;
  const FrameHeader& header = outgoing_->header;
  const std::size_t in_header = least(written_, sizeof header);
  const std::size_t in_body = written_ - in_header;
  // iovec has no const.
  std::array<iovec, 2> parts{
      {{const_cast<char*>(bytes_of(header).data()) + in_header, sizeof header - in_header},
       {const_cast<std::byte*>(outgoing_->body) + in_body, header.bytes - in_body}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  const std::size_t sent = settle(sendmsg(socket_.get(), &message, MSG_NOSIGNAL), false);
  written_ += sent;
  unsent_bytes_ += sent;
  is_full_ = written_ != sizeof header + header.bytes;
  if (!is_full_) outgoing_.reset();
  return sent != 0;
}

// Each byte counts once, however often it is dropped and sent again.
Flow Connection::take_flow() {
  if (unsent_bytes_ == 0 && !has_queue_) return {};
  const Unsent unsent = unsent_by(socket_);
  const u64 entered = unsent_bytes_ - least(unsent_bytes_, unsent.in_socket);
  unsent_bytes_ -= entered;
  has_queue_ = unsent.queued != 0;
  return {entered, unsent.queued};
}

bool Connection::read(Session& session, Clock::time_point now) {
  std::array<char, kReadBytes> buffer;
  for (int round = 0; round < kReadsInARow; ++round) {
    // The rest of a piece goes straight to its slot, and only the next header comes with it.
    const std::span<std::byte> room = reader_.room(session);
    const std::size_t direct = room.size();
    std::array<iovec, 2> parts{
        {{room.data(), direct},
         {buffer.data(), direct != 0 ? sizeof(FrameHeader) : buffer.size()}}};
    const std::size_t got = settle(readv(socket_.get(), parts.data(), parts.size()), true);
    if (got == 0) return round != 0;
    reader_.note_written(least(got, direct));
    reader_.consume({buffer.data(), got - least(got, direct)}, session, now);
    if (got != direct + parts[1].iov_len) break;
  }
  return true;
}

}  // namespace unjam::core
