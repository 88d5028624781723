#pragma once

// Queues kernels on the program's streams; DaemonLauncher starts those that run in the background.
// Any thread may call it. Most of its functions call CUDA, so not under CommState::mutex.

#include <atomic>
#include <mutex>

#include "runtime/base/comm_state.hpp"
#include "runtime/groups/group_state.hpp"
#include "runtime/submit/stream_locks.hpp"

namespace unjam::core {

// The small kernel that tells the daemon of a submission when its stream gets there.
struct StreamEnqueue {
  EnqueueArgs args{};
  // These order it after earlier such kernels on other streams, and in other graphs.
  std::vector<std::unique_ptr<Chain>*> chains;
  std::vector<HostLane*> reserving;  // The lanes on which it reserves numbers.
  bool has_chained_tag = false;
};

class StreamLauncher {
 public:
  explicit StreamLauncher(CommState& comm) : comm_(comm) {}

  // Identifies the graph capture that the stream is in; 0 for none.
  u64 capture_of(Stream stream) const;
  // Empty if the handle means another stream in each thread.
  std::optional<Stream> if_shared(Stream stream) const;
  StreamLocks& locks() { return locks_; }

  // `start`, if there is one, is extended too. `is_queued` is set as soon as the kernel is on the
  // stream, since a later step can still throw.
  void enqueue(const StreamEnqueue& kernel, Stream stream, Chain* start, bool& is_queued);
  // The lane's reservations_queued, if those and all launched replays have taken their numbers.
  std::optional<u64> settled_reservations(HostLane& lane);
  // Makes the stream wait for the chain's last link.
  void follow(Chain& chain, Stream stream);
  void launch_daemon(const LaunchArgs& args, Stream stream);
  void launch_sync_guard(const LaunchArgs& args, u32 guard_stream, Stream stream);

  // How many times it has launched the daemon.
  u64 launches() const { return launches_.load(std::memory_order_relaxed); }

 private:
  void count_launch() { launches_.fetch_add(1, std::memory_order_relaxed); }

  CommState& comm_;
  StreamLocks locks_;
  std::mutex chains_mutex_;        // Keeps a chained kernel and its two events together.
  std::atomic<u64> launches_ = 0;  // A statistic, which orders nothing.
};

}  // namespace unjam::core
