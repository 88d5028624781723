#pragma once

// Control messages between the ranks of one host, over Unix sockets. No collective's data comes
// this way, and no healthy collective waits for it.

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "base/file.hpp"
#include "base/portable.hpp"
#include "transport/fork.hpp"
#include "unjam/status.hpp"

namespace unjam::core {

enum class Topic : u32 {
  kSegment,    // The sender's heap `key` has grown by `bytes` at `offset`; `file` maps it.
  kMapped,     // The sender has mapped the receiver's heap `key` up to `offset`.
  kShare,      // The sender's part of exchange `key`: `text`, or an error.
  kFailure,    // Group `key` has ended with `code` and `text`.
  kMismatch,   // The same, over call number `bytes` of the lane whose key is `offset`.
  kLastCalls,  // The sender will make no more calls on group `key`; `text` holds how many it made.
  kLetGo,      // The sender will never again touch the memory of group `key`.
  kGoodbye,    // The sender is closing; `code` is kOk if its daemon has stopped for good.
  kSurvey,     // The sender wants the receiver's kSnapshot with the same `key`.
  kSnapshot,   // `text` is the next piece of the sender's pending calls, which take `bytes` in all.
  kDeadlock,   // The groups whose keys fill the first `bytes` of `text` have ended with the rest.
  kReported,   // The sender has printed a report that covers all calls now pending.
  kHangUp,     // Never sent: the connection has closed.
};

// Longer text is cut off.
constexpr std::size_t kMaxTextBytes = 4096;

struct Message {
  Topic topic;
  Code code = Code::kOk;
  u64 key = 0;
  u64 offset = 0;
  u64 bytes = 0;
  std::string text = {};
  std::shared_ptr<File> file = {};
};

// For connections that no mesh has yet. A send returns false if the socket is full for now.
bool try_send(int socket, Message& message);
std::optional<Message> decode(std::string_view datagram);

class Mesh {
 public:
  using Handler = std::function<void(int peer, Message message)>;

  explicit Mesh(int size);

  // Takes a connection for each rank, once. Messages sent before are dropped.
  void open(std::vector<UnsharedFile> sockets);

  // From any thread. Never blocks: what the socket cannot take yet waits for poll(). Messages to
  // one peer arrive in order; those to a peer that has gone are dropped.
  void send(int peer, Message message);
  bool is_backed_up(int peer);

  // From one thread. Delivers what has come, waiting at most `limit` or until wake().
  void poll(std::chrono::milliseconds limit, const Handler& handler);
  void wake();

  // Sends what it still can, and hangs up. poll() must not be running.
  void close();

 private:
  struct Connection {
    UnsharedFile socket;
    std::deque<Message> unsent;
  };

  static void flush(Connection& connection);
  void receive(int peer, const Handler& handler);

  std::mutex mutex_;
  std::vector<Connection> connections_;
  File wake_;
};

}  // namespace unjam::core
