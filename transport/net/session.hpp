#pragma once

// All that passes between this rank and one on another host, as numbered frames. Each is kept until
// it has been acknowledged, and takes effect in order and once, so any rail may carry any frame and
// a rail may fail at any byte. It knows nothing of sockets.

#include <map>
#include <memory>
#include <unordered_map>

#include "transport/mesh.hpp"
#include "transport/net/lane_mirror.hpp"

namespace unjam::core {

using Mirrors = std::unordered_map<u64, LaneMirror*>;  // By key.

class Session {
 public:
  struct Frame {
    FrameHeader header{};
    std::string own_body = {};
    const std::byte* body = nullptr;
    const void* rail = nullptr;  // The one that it was last given to.
  };

  Session(int peer, const Mirrors& mirrors) : peer_(peer), mirrors_(mirrors) {}

  void send(const Message& message);
  // Takes what is new in a lane's outbox. Returns whether there was anything.
  bool collect(LaneMirror& lane, std::size_t index);
  // After a round of those over all lanes that have calls.
  void note_all_collected();
  // The lane's memory is about to go.
  void forget(u64 lane);
  // What came early for a lazy lane is parked. The first is for when the lane has joined the
  // mirrors, and throws Malformed; the second for when it never will.
  void apply_parked(u64 lane);
  void drop_parked(u64 lane);

  // The frame for `rail` to carry next, or null. Small things go first, and lanes take turns.
  std::shared_ptr<const Frame> next_for(const void* rail, Clock::time_point now);
  // What that rail has carried may not have arrived.
  void note_failed(const void* rail);
  bool has_news() const { return !messages_.empty() || !records_.empty() || !turns_.empty(); }
  bool is_flushed() const { return !has_news() && goodbye_.empty() && unacknowledged_.empty(); }
  bool is_backed_up() const { return !messages_.empty(); }
  Clock::time_point ack_due() const { return ack_due_; }

  // These throw Malformed. A piece's target is null if its bytes are to be dropped, which can come
  // to be so at any time.
  void check(const FrameHeader& header) const;
  std::byte* target_of(const FrameHeader& header);
  void receive(const FrameHeader& header, std::string body, Clock::time_point now);
  std::deque<Message>& delivered() { return delivered_; }

 private:
  bool fill(Frame& frame);
  void take_records(Frame& frame);
  void apply(const FrameHeader& header, std::string_view body);
  void apply_records(std::string_view body);
  void park(u64 lane, std::string_view record);
  LaneMirror* find_lane(u64 key) const;

  const int peer_;
  const Mirrors& mirrors_;

  std::deque<std::string> messages_;
  std::string goodbye_;
  std::string records_;
  std::unordered_map<u64, std::deque<Piece>> pieces_;  // By lane.
  std::deque<u64> turns_;                              // The lanes that have some.
  std::deque<Piece> fresh_;
  std::deque<std::shared_ptr<Frame>> unacknowledged_;
  bool has_orphans_ = false;  // Some of those have no rail.
  u64 sent_ = 0;

  u64 received_ = 0;
  std::map<u64, std::pair<FrameHeader, std::string>> early_;
  std::unordered_map<u64, std::string> parked_;  // Records, by lane.
  std::size_t parked_bytes_ = 0;
  Clock::time_point ack_due_ = Clock::time_point::max();
  std::deque<Message> delivered_;
};

}  // namespace unjam::core
