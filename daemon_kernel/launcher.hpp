#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "base/thread.hpp"
#include "daemon_kernel/daemon_memory.hpp"
#include "unjam/status.hpp"

namespace unjam::core {

// Keeps a background launch of the daemon running while async work is unfinished, and none
// otherwise. It owns the thread `unjam-launcher`.
//
// A launch decides by itself when to exit, so its exit can race with a new submission. No handshake
// settles that race. Instead, the need for a launch is a condition that stays true until it is met:
// - A submission that the host made ready needs a launch until it completes.
// - A stream's doorbell needs one until a launch has started after the ring. When that launch
//   exits, it reports whether work remains.
//
// The thread polls that condition for as long as any submission is pending.
class DaemonLauncher {
 public:
  struct Hooks {
    std::function<void()> tick;  // Runs before each of the thread's polls. It may call CUDA.
    std::function<void(const Error&)> device_failed;
  };

  struct Statistics {
    u64 launches;
    u64 stall_exits;
    u32 running;
  };

  DaemonLauncher(Device& device, const RankView& rank, Hooks hooks);
  ~DaemonLauncher() { stop(); }

  void start();
  void stop();

  // Call these at the start and the end of a submission's life. They make no CUDA call.
  void add(const SubmissionRef& submission, bool is_programs);
  void remove(const SubmissionRef& submission);
  // Sets how many enqueued submissions are sure to be served by a sync guard, and so need no
  // background launch.
  void set_guarded(u32 submissions);
  // Makes the thread poll soon.
  void wake();

  // Starts a background launch if one is needed. Any thread may call it, to avoid waiting for the
  // launcher's next poll.
  void launch_if_needed();

  Statistics statistics();
  // The RankView to pass to a new launch.
  RankView view() const;

 private:
  struct LaunchSlot {
    u64 launch = 0;
    u32 blocks = 0;  // 0 while it is free.
  };

  void serve();
  Nanoseconds sleep_time() const;
  bool has_unguarded() const { return enqueued_submissions_ > guarded_submissions_; }
  void note_exits();
  u32 blocks_to_launch();

  Device& device_;
  const RankView& rank_;
  Hooks hooks_;
  std::mutex mutex_;
  Condition woken_;
  Service thread_;
  Nanoseconds current_sleep_{0};
  u64 polls_ = 0;                                        // Since the last submission was added.
  std::atomic<bool> has_had_urgent_submission_ = false;  // Only a hint, from add to view.
  bool wake_requested_ = false;
  bool stopping_ = false;

  u32 submissions_ = 0;
  u32 captured_submissions_ = 0;
  u32 ready_submissions_ = 0;     // Async, and made ready by the host.
  u32 enqueued_submissions_ = 0;  // Async, and made ready by a stream or a graph, now or later.
  u32 guarded_submissions_ = 0;
  u64 async_work_items_ = 0;
  bool submitted_ = false;  // A ready submission has come since the last launch.
  bool left_enqueued_ = false;
  bool stalled_ = false;  // The last launch made no progress.
  Nanoseconds gap_{0};
  Clock::time_point not_before_;
  Clock::time_point last_submission_;
  FlagWatcher doorbell_;
  FlagWatcher help_;
  std::array<LaunchSlot, kLaunchSlots> launch_slots_;
  Statistics statistics_{};
};

}  // namespace unjam::core
