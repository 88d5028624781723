#pragma once

#include <utility>

#include "daemon_kernel/gate.hpp"
#include "daemon_kernel/submission_ops.hpp"

namespace unjam::core {

// The ExitPolicy's state in the block's shared memory.
struct ExitPolicySpace {
  u64 started_ns;
  u64 progress_ns;
  u64 help_ns;
  u64 stall_reported_ns;
  u64 next_host_poll_ns;
  u32 steps_since_help;
  // Inline work items that the block has finished but not yet added to the completion count.
  u32 own_work_items;
  bool own_failed;
  bool in_charge;  // This block stays until the launch's submission is done.
  bool is_registered;
  bool moved;
  bool sees_stalled;  // Its last scan found stalled work items.
  bool stalled;
  // It has already found itself to be the rank's last worker, with nothing to do.
  bool was_last;
  bool frees_launch_slot;
  bool has_reported_hold;
};

// Decides when a block of the daemon exits, and when it asks the host for more blocks. Only the
// block's leader thread uses it.
//
// In a launch that serves a submission, one block is *in charge* and stays until that submission is
// done. The other blocks, and those of background launches, exit soon after they run out of work.
class ExitPolicy {
 public:
  // Only a gate uses `gated_call`.
  UNJAM_PORTABLE ExitPolicy(ExitPolicySpace& space, const LaunchArgs& args,
                            const CallSpec& gated_call)
      : own_(space),
        args_(args),
        gated_call_(gated_call),
        rank_(args.rank),
        submissions_(args.rank) {}

  UNJAM_PORTABLE void begin(u64 now_ns, u32 own_work_items) {
    own_ = {};
    own_.own_work_items = own_work_items;
    own_.started_ns = own_.progress_ns = now_ns;
    if (args_.role == Role::kBackground) resident_blocks(args_.launch_slot).fetch_add(1, kRelaxed);
  }

  UNJAM_PORTABLE u64 quiet_ns(u64 now_ns) const { return now_ns - own_.progress_ns; }

  // The time between an idle worker's visits to the dispatcher. Reads across PCIe delay every
  // kernel launch on the GPU, so they become rarer the longer the worker is idle.
  UNJAM_PORTABLE u64 idle_dispatcher_gap_ns(u64 now_ns) const {
    if (own_.was_last || quiet_ns(now_ns) < 2 * rank_.timing.spin_budget_ns) return 0;
    return min(quiet_ns(now_ns) / 3, rank_.timing.host_poll_ns);
  }

  UNJAM_PORTABLE void note_progress(u64 now_ns, u32 steps) {
    own_.progress_ns = now_ns;
    own_.steps_since_help += steps;
    own_.moved = true;
    own_.was_last = false;
    // A hint for is_spare.
    if (steps != 0) device_atomic(rank_.state->progress_ns).store(now_ns, kRelaxed);
  }

  // The count is added when the block ends, which saves the inline path an atomic.
  UNJAM_PORTABLE void note_own_work_item(bool failed) {
    ++own_.own_work_items, own_.own_failed |= failed;
  }

  // Hands the launch's submission to the dispatcher, so that any worker can run it.
  UNJAM_PORTABLE void share_submission() {
    own_.in_charge = args_.role == Role::kGate;
    if (args_.role == Role::kBackground || args_.role == Role::kGate) return;
    own_.in_charge = submissions_.take_charge(args_.submission);
    if (own_.in_charge && args_.role == Role::kRun && !args_.submission.enqueued) {
      if (args_.submission.inline_args)
        submissions_.add_dispatcher_refs(args_.submission, args_.calls);
      submissions_.announce(args_.submission);
    }
    if (own_.own_work_items != 0)
      submissions_.add(args_.goal(), own_.own_work_items, own_.own_failed);
    own_.own_work_items = 0;
  }

  // Must be called before every scan, because it also registers the block as a worker.
  UNJAM_PORTABLE bool should_exit(u64 now_ns, bool inline_args, bool holds_work_item) {
    const bool surplus = !own_.is_registered && register_worker() >= rank_.max_blocks;
    if (inline_args) return false;
    if (surplus && !own_.in_charge) return true;
    if (args_.role == Role::kBackground) return background_is_over(now_ns, holds_work_item);
    if (args_.role == Role::kGate) return gate_is_open(now_ns, holds_work_item);
    return wait_is_over(now_ns, holds_work_item);
  }

  // Asks the host for more blocks if there is more runnable work. It does so only once peers are
  // answering, since more blocks do not help with a stall.
  UNJAM_PORTABLE void note_scan(const ScanResult& found, u64 now_ns) {
    constexpr u32 kEnoughSteps = 16;
    own_.sees_stalled = found.stalled;
    const bool could_use_help =
        found.more && (found.woken || own_.steps_since_help >= kEnoughSteps);
    if (!could_use_help || now_ns - own_.help_ns < rank_.timing.idle_ns) return;
    // Only a hint. Each new block checks the count again when it registers.
    if (device_atomic(rank_.state->workers).load(kRelaxed) >= rank_.max_blocks) return;
    own_.help_ns = now_ns, own_.steps_since_help = 0;
    own_.frees_launch_slot = should_free_launch_slot();
    rank_.signal(rank_.control_block->help);
  }

  // The block's last access to memory: the host may free everything once all blocks are past it.
  UNJAM_PORTABLE void end(u64 now_ns) {
    if (own_.is_registered) unregister_worker();
    if (args_.role == Role::kBackground) return end_background(now_ns);
    if (args_.role == Role::kGate) return;
    if (own_.in_charge) trace_exit(now_ns, false);
    submissions_.add(args_.submission, kCountPerBlock, false);
  }

  // Like end(), for a block that has finished all its inline work items without a failure; see
  // SubmissionOps::end_block.
  template <class Release>
  UNJAM_PORTABLE void end_own_share(u64 now_ns, u32 block_index, Release release) {
    if (own_.is_registered) unregister_worker();
    if (block_index == 0) trace_exit(now_ns, false);
    submissions_.end_block(
        args_.submission, own_.own_work_items, [] { device_fence(); }, release);
  }

 private:
  // Only a hint for should_free_launch_slot. A wrong value is harmless, because the launcher
  // replaces a launch that leaves work behind.
  UNJAM_PORTABLE cuda::atomic_ref<u32, cuda::thread_scope_device> resident_blocks(
      u32 launch_slot) const {
    return device_atomic(rank_.state->resident_blocks[launch_slot]);
  }

  // More blocks need a free launch slot. If both slots have a few busy blocks left, the launch with
  // fewer exits.
  UNJAM_PORTABLE bool should_free_launch_slot() const {
    static_assert(kLaunchSlots == 2);
    if (args_.role != Role::kBackground) return false;
    const u32 own = args_.launch_slot;
    return resident_blocks(own).load(kRelaxed) + own <= resident_blocks(own ^ 1).load(kRelaxed);
  }

  // Whether the block has been idle long enough to exit. It stays longer if some work items are
  // stalled while another makes progress, which means that a peer is short of blocks and has asked
  // for more. If our blocks exited before those arrived, the ranks would alternate in being short
  // of blocks for the whole call.
  UNJAM_PORTABLE bool is_spare(u64 now_ns) const {
    const Timing& timing = rank_.timing;
    if (quiet_ns(now_ns) < timing.idle_ns) return false;
    if (!own_.sees_stalled || quiet_ns(now_ns) >= timing.stall_ns) return true;
    // Written by note_progress.
    return now_ns >= device_atomic(rank_.state->progress_ns).load(kRelaxed) + timing.idle_ns;
  }

  UNJAM_PORTABLE bool wait_is_over(u64 now_ns, bool holds_work_item) {
    const SubmissionRef& goal = args_.goal();
    if (args_.role == Role::kRun ? submissions_.has_run(goal) : submissions_.has_finished(goal)) {
      if (!own_.in_charge) return true;
      if (args_.role != Role::kSyncGuard || submissions_.has_retired(goal))
        return !holds_stream(now_ns);
    }
    if (own_.in_charge) report_stall(now_ns);
    if (args_.role == Role::kSyncGuard && !holds_work_item && is_rescued(now_ns)) return true;
    // The other blocks give up their SMs, which a call that has not started yet may need.
    if (!own_.in_charge) return !holds_work_item && is_spare(now_ns);
    if (args_.timeout_ns != 0 && now_ns - own_.started_ns >= args_.timeout_ns) {
      // Pairs with the load in SubmissionTable::check_graphs.
      system_atomic(rank_.control_block->overdue).store(goal.id, kRelaxed);
    }
    return false;
  }

  // The call is not in the task queue yet, so it would not hear of a failure. The limit on a gate's
  // time makes up for that.
  UNJAM_PORTABLE bool gate_is_open(u64 now_ns, bool holds_work_item) {
    if (now_ns - own_.started_ns >= rank_.timing.lifetime_ns ||
        Gate(gated_call_, gated_call_.seq).is_open())
      return true;
    report_stall(now_ns);
    return args_.awaited.id != 0 && !holds_work_item && is_rescued(now_ns);
  }

  UNJAM_PORTABLE void report_stall(u64 now_ns) {
    constexpr u64 kStallsBeforeReport = 5;  // Peers are often a little late.
    const u64 since_ns = max(own_.progress_ns, own_.stall_reported_ns);
    if (now_ns - since_ns < kStallsBeforeReport * rank_.timing.stall_ns) return;
    own_.stall_reported_ns = now_ns;
    // Read by DaemonMemory::has_reached; it publishes nothing.
    const SubmissionRef& submission = args_.submission;
    system_atomic(rank_.sq_entries[submission.slot].reached_id).store(submission.id, kRelaxed);
    rank_.signal(rank_.control_block->stall);
  }

  // Whether the block must stay because its goal has failed, so that later work on the stream does
  // not run on bad data. It keeps serving other calls meanwhile. The host decides when it may exit;
  // see HeldStreams.
  UNJAM_PORTABLE bool holds_stream(u64 now_ns) {
    if (!rank_.holds_on_failure || !submissions_.may_have_failed(args_.goal())) return false;
    if (!take_host_poll(now_ns)) return true;
    const SubmissionRef& submission = args_.submission;
    SqEntry& sq_entry = rank_.sq_entries[submission.slot];
    // A plain id from DaemonMemory::release; it publishes nothing.
    if (system_atomic(sq_entry.released_id).load(kRelaxed) == submission.id) return false;
    if (std::exchange(own_.has_reported_hold, true)) return true;
    // Published by the signal. Read by DaemonMemory::is_held.
    system_atomic(sq_entry.held_id).store(submission.id, kRelaxed);
    rank_.signal(rank_.control_block->held);
    return true;
  }

  // Limits the rate of loads that cross PCIe.
  UNJAM_PORTABLE bool take_host_poll(u64 now_ns) {
    if (now_ns < own_.next_host_poll_ns) return false;
    own_.next_host_poll_ns = now_ns + 4 * rank_.timing.host_poll_ns;
    return true;
  }

  UNJAM_PORTABLE bool is_rescued(u64 now_ns) {
    if (quiet_ns(now_ns) < rank_.timing.spin_budget_ns || !take_host_poll(now_ns)) return false;
    // A plain id from DaemonMemory::announce_rescue; it publishes nothing.
    return system_atomic(rank_.control_block->rescued).load(kRelaxed) >= args_.awaited.id;
  }

  UNJAM_PORTABLE bool background_is_over(u64 now_ns, bool holds_work_item) {
    if (own_.frees_launch_slot || now_ns - own_.started_ns >= rank_.timing.lifetime_ns) return true;
    if (holds_work_item || !is_spare(now_ns)) return false;
    if (unregister_worker() != 0) return true;
    // The rank's last worker waits through a short stall, because a relaunch takes time. When idle,
    // it visits the dispatcher once more, because only a lone worker can report that released
    // groups' memory is free.
    const bool idle = rank_.state->active.size() == 0;
    own_.stalled = !idle && quiet_ns(now_ns) >= rank_.timing.stall_ns;
    if (own_.stalled || (idle && std::exchange(own_.was_last, true))) return true;
    register_worker();
    return false;
  }

  // These return the number of other workers. They pair with Dispatcher::report_quiescence.
  UNJAM_PORTABLE u32 register_worker() {
    own_.is_registered = true;
    return device_atomic(rank_.state->workers).fetch_add(1, kAcqRel);
  }
  UNJAM_PORTABLE u32 unregister_worker() {
    own_.is_registered = false;
    return device_atomic(rank_.state->workers).fetch_sub(1, kAcqRel) - 1;
  }

  UNJAM_PORTABLE void end_background(u64 now_ns) {
    RankState& state = *rank_.state;
    auto flags = device_atomic(state.exit_flags[args_.launch_slot]);
    auto exit_count = device_atomic(state.exit_counts[args_.launch_slot]);
    resident_blocks(args_.launch_slot).fetch_sub(1, kRelaxed);
    // The exit count orders the flags among the launch's blocks, and the exit word orders the
    // resets.
    flags.fetch_or((own_.moved ? kExitMoved : 0) | (own_.stalled ? kExitStalled : 0), kRelaxed);
    if (exit_count.fetch_add(1, kAcqRel) + 1 != args_.blocks) return;
    exit_count.store(0, kRelaxed);
    u64 exit = args_.launch_number << kExitBits | flags.exchange(0, kRelaxed);
    // A submission enqueued later than this rings the doorbell instead. Pairs with
    // SubmissionOps::enqueue.
    if (low_half(device_atomic(state.enqueued).load(kRelaxed)) != 0) exit |= kExitLeftEnqueued;
    trace_exit(now_ns, (exit & kExitStalled) != 0);
    // Pairs with the acquire in DaemonLauncher::note_exits.
    system_atomic(rank_.control_block->exits[args_.launch_slot]).store(exit, kRelease);
  }

  UNJAM_PORTABLE void trace_exit(u64 now_ns, bool stalled) const {
    if (rank_.trace == nullptr) return;
    rank_.record({own_.started_ns,
                  now_ns,
                  0,
                  0,
                  0,
                  TraceEvent::kLaunch,
                  0,
                  static_cast<u8>(args_.role),
                  stalled,
                  {},
                  {},
                  {}});
  }

  ExitPolicySpace& own_;
  const LaunchArgs& args_;
  const CallSpec& gated_call_;
  const RankView& rank_;
  SubmissionOps submissions_;
};

}  // namespace unjam::core
