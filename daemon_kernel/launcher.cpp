#include "daemon_kernel/launcher.hpp"

#include <sys/prctl.h>

#include <algorithm>

namespace unjam::core {
namespace {

using namespace std::chrono_literals;

// After a launch has exited with work unfinished, the device stays free for a while, so that a
// device sync or a cudaFree can return. The gap grows while launches make no progress.
constexpr Nanoseconds kShortestGap = 50us;
constexpr Nanoseconds kLongestGap = 1ms;

constexpr u64 kEagerPolls = 40;
constexpr Nanoseconds kHealthPeriod = 200ms;
constexpr Nanoseconds kLongSleep = 1h;

// With at least this many async work items pending, a launch starts with the most blocks.
constexpr u64 kWorkItemsForFullGrid = 4;

}  // namespace

DaemonLauncher::DaemonLauncher(Device& device, const RankView& rank, Hooks hooks)
    : device_(device),
      rank_(rank),
      hooks_(std::move(hooks)),
      doorbell_(rank.control_block->doorbell),
      help_(rank.control_block->help) {}

void DaemonLauncher::start() {
  thread_.start("unjam-launcher", [this] { serve(); });
}

void DaemonLauncher::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  woken_.notify_all();
  thread_.join();
}

void DaemonLauncher::add(const SubmissionRef& submission, bool is_programs) {
  const std::lock_guard lock(mutex_);
  ++(submission.captured ? captured_submissions_ : submissions_);
  polls_ = 0;
  if (submission.urgent && is_programs)
    has_had_urgent_submission_.store(true, std::memory_order_relaxed);
  if (submission.async) {
    ++(submission.enqueued ? enqueued_submissions_ : ready_submissions_);
    async_work_items_ += low_half(submission.total);
    submitted_ |= !submission.enqueued;
  }
  // Waking the thread costs the caller a system call, so skip that if its sleep is nearly short
  // enough.
  if (current_sleep_ > 4 * sleep_time()) {
    current_sleep_ = {};
    wake_requested_ = true;
    woken_.notify_all();
  }
}

void DaemonLauncher::remove(const SubmissionRef& submission) {
  const std::lock_guard lock(mutex_);
  if (--(submission.captured ? captured_submissions_ : submissions_) == 0)
    last_submission_ = Clock::now();
  if (submission.async) {
    --(submission.enqueued ? enqueued_submissions_ : ready_submissions_);
    async_work_items_ -= low_half(submission.total);
  }
}

void DaemonLauncher::set_guarded(u32 submissions) {
  const std::lock_guard lock(mutex_);
  guarded_submissions_ = submissions;
}

void DaemonLauncher::wake() {
  const std::lock_guard lock(mutex_);
  wake_requested_ = true;
  woken_.notify_all();
}

Nanoseconds DaemonLauncher::sleep_time() const {
  // On the CPU, these polls take time from the cores that run the submissions. So poll less often
  // for long submissions, and for those that their callers run.
  const bool polls_slowly = polls_ > kEagerPolls || ready_submissions_ + enqueued_submissions_ == 0;
  if (submissions_ != 0 && device_.traits().waiting == Waiting::kInCaller && polls_slowly) {
    return kLongestGap;
  }
  if (submissions_ != 0) return ready_submissions_ != 0 || has_unguarded() ? 50us : 250us;
  // A graph may be replayed at any time, and a busy caller will soon be back.
  return captured_submissions_ != 0 || Clock::now() - last_submission_ < 20ms ? 1ms : kLongSleep;
}

void DaemonLauncher::serve() {
  prctl(PR_SET_TIMERSLACK, 1000);  // The default would double the shortest sleep.
  auto next_health_check = Clock::now();
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const bool checks_health = submissions_ != 0 && Clock::now() >= next_health_check;
    wake_requested_ = false;
    lock.unlock();
    hooks_.tick();
    launch_if_needed();
    try {
      if (checks_health) {
        next_health_check = Clock::now() + kHealthPeriod;
        device_.check_health();
      }
    } catch (const Error& error) {
      hooks_.device_failed(error);
    }
    lock.lock();
    ++polls_;
    current_sleep_ = sleep_time();
    // The spin budget is longer than the sleep only under a sanitizer, where waking so often would
    // starve the workers.
    const Nanoseconds time = std::max(current_sleep_, Nanoseconds(rank_.timing.spin_budget_ns));
    woken_.wait_until(lock, Clock::now() + time, [&] { return wake_requested_ || stopping_; });
    current_sleep_ = {};
  }
}

void DaemonLauncher::note_exits() {
  for (u32 i = 0; i < kLaunchSlots; ++i) {
    LaunchSlot& launch_slot = launch_slots_[i];
    // Pairs with the release in ExitPolicy::end_background.
    const u64 exit = system_atomic(rank_.control_block->exits[i]).load(kAcquire);
    if (launch_slot.blocks == 0 || exit >> kExitBits != launch_slot.launch) continue;
    launch_slot.blocks = 0;
    --statistics_.running;
    statistics_.stall_exits += (exit & kExitStalled) != 0 ? 1 : 0;
    left_enqueued_ |= (exit & kExitLeftEnqueued) != 0;
    stalled_ = (exit & kExitMoved) == 0;
    gap_ = stalled_ ? std::clamp(2 * gap_, kShortestGap, kLongestGap) : kShortestGap;
    not_before_ = Clock::now() + gap_;
  }
}

u32 DaemonLauncher::blocks_to_launch() {
  if (statistics_.running == kLaunchSlots) return 0;
  if (help_.changed()) return rank_.max_blocks;
  // On the CPU, a blocking submission's caller is already running the daemon. On a GPU that is not
  // certain, because its stream may not have reached the launch.
  if (device_.traits().waiting == Waiting::kInCaller &&
      submissions_ > ready_submissions_ + enqueued_submissions_)
    return 0;
  const bool fresh =
      (ready_submissions_ != 0 && submitted_) || (has_unguarded() && doorbell_.changed());
  const u32 grid_size = async_work_items_ >= kWorkItemsForFullGrid ? rank_.max_blocks : 1;
  if (statistics_.running != 0) {
    return fresh && launch_slots_[0].blocks + launch_slots_[1].blocks < grid_size ? grid_size : 0;
  }
  if (fresh) return grid_size;
  const bool unfinished = ready_submissions_ != 0 || (has_unguarded() && left_enqueued_);
  if (!unfinished || Clock::now() < not_before_) return 0;
  return stalled_ ? 1 : grid_size;
}

void DaemonLauncher::launch_if_needed() {
  std::unique_lock lock(mutex_);
  note_exits();
  const u32 blocks = stopping_ ? 0 : blocks_to_launch();
  if (blocks == 0) return;
  // The new launch covers every request up to this point.
  doorbell_.consume();
  help_.consume();
  submitted_ = left_enqueued_ = false;
  const u32 index = launch_slots_[0].blocks == 0 ? 0 : 1;
  LaunchSlot& launch_slot = launch_slots_[index];
  launch_slot = {launch_slot.launch + 1, blocks};
  ++statistics_.running;
  ++statistics_.launches;

  LaunchArgs args{};
  args.rank = view();
  args.role = Role::kBackground;
  args.blocks = blocks;
  args.launch_slot = index;
  args.launch_number = launch_slot.launch;
  lock.unlock();  // The launch may wait for the driver's lock.
  try {
    device_.launch_background(args);
  } catch (const Error& error) {
    hooks_.device_failed(error);
  }
}

RankView DaemonLauncher::view() const {
  RankView view = rank_;
  view.polls_preempt_signal = has_had_urgent_submission_.load(std::memory_order_relaxed);
  return view;
}

DaemonLauncher::Statistics DaemonLauncher::statistics() {
  const std::lock_guard lock(mutex_);
  note_exits();
  return statistics_;
}

}  // namespace unjam::core
