#pragma once

// The main loop of a block of the daemon, once run_daemon has nothing shorter for it.
//
// Blocks do not depend on each other, so any one of them is enough for progress. Each can serve
// every pending call of its rank. A blocking call is an *inline* submission: its blocks run it
// straight from their kernel arguments, and join the shared scheduler only if a peer is late. A
// sync guard runs its async call in the same way.

#include "daemon_kernel/dispatcher.hpp"
#include "daemon_kernel/exit_policy.hpp"
#include "daemon_kernel/inline_work_items.hpp"
#include "scheduler/runner.hpp"

namespace unjam::core {

// What the leader remembers between work items. It is kept in shared memory, because the copy loops
// need the registers.
struct WorkerState {
  u64 aging_ns;
  u64 resumed_ns;
  Claim last;
  bool last_unfinished;
  bool was_starving;
  bool found_nothing;
  bool preempted;  // The current work item has preempted an unfinished one.
};

// The block's shared memory.
struct WorkerSpace {
  RunnerSpace runner;
  EntryItem own;
  TaskQueueSpace queue;
  DispatcherSpace dispatcher;
  ExitPolicySpace exit_policy;
  WorkerState state;
};

UNJAM_PORTABLE Counter counter_of(Protocol protocol) { return static_cast<Counter>(protocol); }

// How long an entry waits before it leaves its work item to a Runner.
UNJAM_PORTABLE u32 entry_budget_ns(const RankView& rank) {
  return low_half(spin_budget_ns(rank.policy, rank.timing, 0, true));
}

// Runs the fast path submission that the dispatcher has handed out.
template <class Block>
UNJAM_PORTABLE void run_from_dispatcher(Block& block, WorkerSpace& space, const RankView& rank) {
  SqReaderSpace& reader = space.dispatcher.sq_reader;
  const SqEntry& sq_entry = reader.sq_entries[0];
  copy_words(block, reader.fast_item.call, sq_entry.single, 0);
  if (block.is_leader()) reader.fast_item.index = 0;
  block.sync();
  const bool done = enter_loaded_item(block, space.runner, reader.fast_item,
                                      {entry_budget_ns(rank), 0, 0, false, false}, false);
  if (!block.is_leader()) return;
  if (!done) return SubmissionOps(rank).announce(sq_entry.submission, kFastPathTried);
  rank.count(Counter::kLlCalls, [&] { entry_of(reader.fast_item).finish(); });
  SubmissionOps(rank).add(sq_entry.submission, 1, false);
}

// The main loop of one block. It runs the block's inline work items while they make progress. After
// that it visits the dispatcher, claims work items from the task queue and runs them, until the
// ExitPolicy tells it to exit.
template <class Block>
class Worker {
 public:
  // The block has already run `done` of its inline work items. With `runs_inline`, it has loaded
  // the next.
  UNJAM_PORTABLE Worker(Block& block, WorkerSpace& space, const LaunchArgs& args, u32 block_index,
                        InlineWorkItems<Block> own, u32 done, bool runs_inline)
      : block_(block),
        space_(space),
        state_(space.state),
        args_(args),
        rank_(args.rank),
        exit_policy_(space.exit_policy, args, space.own.call),
        runner_(block, space.runner, args.rank.policy, args.rank.timing),
        own_(own),
        block_index_(block_index),
        runs_inline_(runs_inline) {
    if (block_.is_leader()) {
      state_ = {block_.now_ns(), 0, {}, false, false, !runs_inline_, false};
      // Only one block polls the signal. Reads of host memory queue up, and with all blocks
      // polling, a step took twice as long.
      const bool polls_signal = block_index == 0 && rank_.polls_preempt_signal;
      preempt_signal() = {polls_signal ? &rank_.control_block->preempt_signal : nullptr,
                          args.submission.id, 0, false};
      exit_policy_.begin(state_.aging_ns, done);
    }
  }

  UNJAM_PORTABLE void run() {
    if (!runs_inline_) join_scheduler();
    for (bool is_first = true;; is_first = false) {
      bool claimed = false;
      if (runs_inline_ && !runner_.has_work_item()) {
        const bool has_next = is_first || !own_.is_last();
        if (!has_next && args_.role == Role::kRun) return end_own_share();
        if (has_next && !is_first) own_.advance(), own_.load();
        claimed = has_next && claim_inline();
        if (!claimed) join_scheduler();
      }
      if (!claimed) {
        if (should_exit()) break;
        claimed = claim_next();
      }
      if (claimed) resume();
      if (!runner_.has_work_item() || !run_work_item()) idle();
    }
    if (runner_.has_work_item()) suspend(SliceResult::kMoving);
    if (block_.is_leader()) exit_policy_.end(block_.now_ns());
  }

 private:
  // A work item that makes progress checks for other work after this many steps. All members count
  // alike, so they pause at the same step. An inline call leaves new work to the background launch,
  // and so checks less often.
  static constexpr u32 kStepsBetweenScans = 8;
  static constexpr u32 kInlineStepsBetweenScans = 64;

  UNJAM_PORTABLE void idle() {
    if (!block_.is_leader()) return;
    const u64 quiet_ns = exit_policy_.quiet_ns(block_.now_ns());
    // A stream is waiting for the block that is in charge, so that one sleeps only briefly.
    const bool is_awaited = Block::kStartsEarly && space_.exit_policy.in_charge;
    block_.idle(is_awaited ? min(quiet_ns, 2 * rank_.timing.spin_budget_ns) : quiet_ns);
  }

  UNJAM_PORTABLE bool should_exit() {
    return block_.any(block_.is_leader() && exit_policy_.should_exit(block_.now_ns(), runs_inline_,
                                                                     runner_.has_work_item()));
  }

  // Ends a block that has finished its last inline work item, and releases that work item's
  // channel.
  UNJAM_PORTABLE void end_own_share() {
    block_.await_stream();  // A work item with no data to move may not have waited yet.
    block_.about_to_exit();
    if (!block_.is_leader()) return;
    exit_policy_.end_own_share(block_.now_ns(), block_index_,
                               [&] { runner_.release(SliceResult::kDone, kFencedRelease); });
  }

  // Leaves the inline path. From here on the block serves all of the rank's calls.
  UNJAM_PORTABLE void join_scheduler() {
    runs_inline_ = false;
    block_.await_stream();
    block_.serve_others();
    if (block_.is_leader()) exit_policy_.share_submission();
  }

  UNJAM_PORTABLE bool claim_inline() {
    const CallSpec& call = space_.own.call;
    const u64 work_item = call.seq.work_item + space_.own.index;
    if (index_in_role(block_, WarpRole::kControl) == 0) {
      space_.queue.claim = {call.lane, nullptr, work_item, Traits::of(call, 0), true};
      runner_.describe(call, args_.goal(), work_item, true);
    }
    block_.sync();
    runner_.prepare();  // The stream's previous call may still have the channel.
    const auto claim = [&] { return poll_claim(*call.lane, call.shape.channels, work_item); };
    return block_.any(block_.is_leader() && passes_by_stream_order(block_, rank_.timing.slice_ns,
                                                                   own_.is_in_batch(), claim));
  }

  // Visits the dispatcher if that is due. Then claims the best work item, unless the current one
  // should keep running.
  UNJAM_PORTABLE bool claim_next() {
    if (block_.any(block_.is_leader() && dispatcher_is_due())) {
      const Visit visit = Dispatcher<Block>(block_, space_.dispatcher, rank_).visit(readiness());
      if (visit == Visit::kFastPath) run_fast_path_submission();
      if (visit != Visit::kQuiet && block_.is_leader())
        exit_policy_.note_progress(block_.now_ns(), 0);
    }
    if (block_.is_leader()) space_.queue.search = next_search();
    const ScanResult found =
        TaskQueue<Block>(block_, rank_.state->active, rank_.timing).claim_best(space_.queue);
    if (block_.is_leader()) {
      state_.found_nothing = !found.claimed && !runner_.has_work_item();
      if (found.claimed) state_.was_starving = space_.queue.search.aging;
      exit_policy_.note_scan(found, block_.now_ns());
    }
    if (found.claimed && runner_.has_work_item()) suspend(SliceResult::kMoving);
    return found.claimed;
  }

  UNJAM_PORTABLE Readiness readiness() const {
    if (!block_.is_leader()) return {};
    const int own = runner_.has_work_item() ? state_.last.traits.level() : 0;
    return {max(own, 0) + 1, !runner_.has_work_item(),
            exit_policy_.quiet_ns(block_.now_ns()) < rank_.timing.spin_budget_ns};
  }

  UNJAM_PORTABLE void run_fast_path_submission() {
    if (runner_.has_work_item()) {
      suspend(SliceResult::kMoving);
      if (block_.is_leader()) rank_.count(Counter::kPreemptions);
    }
    run_from_dispatcher(block_, space_, rank_);
  }

  UNJAM_PORTABLE PreemptSignal& preempt_signal() const {
    return space_.runner.interpreter.preempt_signal;
  }

  UNJAM_PORTABLE bool dispatcher_is_due() {
    if (std::exchange(preempt_signal().is_pending, false)) return true;
    const u64 now_ns = block_.now_ns();
    const u64 gap_ns = state_.found_nothing ? exit_policy_.idle_dispatcher_gap_ns(now_ns)
                                            : rank_.timing.dispatcher_ns;
    // A hint from Dispatcher::visit.
    return gap_ns == 0 ||
           now_ns >= device_atomic(rank_.state->dispatcher_visited_ns).load(kRelaxed) + gap_ns;
  }

  UNJAM_PORTABLE Search next_search() {
    const u64 now_ns = block_.now_ns();
    const bool aging = now_ns - state_.aging_ns >= rank_.timing.starve_ns;
    if (aging) state_.aging_ns = now_ns;
    return {rank_.policy,
            args_.goal().id,
            block_index_ % kMaxChannels,
            aging,
            runner_.has_work_item(),
            {state_.last.traits, now_ns - state_.resumed_ns, state_.was_starving}};
  }

  UNJAM_PORTABLE void resume() {
    const Claim& claim = space_.queue.claim;
    if (claim.task != nullptr) {
      if (block_.is_leader())
        runner_.describe(claim.task->call, claim.task->submission, claim.work_item, claim.at_front);
      block_.sync();
    }
    if (block_.thread_index() == Block::kSize - 1) {
      const bool another =
          claim.lane != state_.last.lane || claim.work_item != state_.last.work_item;
      state_.preempted = state_.last_unfinished && another;
      if (state_.preempted) rank_.count(Counter::kPreemptions);
      state_.last = claim;
      state_.last_unfinished = false;
      state_.resumed_ns = block_.now_ns();
    }
    runner_.resume(runs_inline_);
  }

  // Runs one time slice, and returns whether the work item made progress.
  UNJAM_PORTABLE bool run_work_item() {
    const bool every_step = rank_.policy == Policy::kEveryStep;
    const auto [end, steps] = runner_.run(every_step     ? 1
                                          : runs_inline_ ? kInlineStepsBetweenScans
                                                         : kStepsBetweenScans);
    const bool moved = steps != 0 || end != SliceResult::kStalled;
    if (moved && block_.is_leader()) exit_policy_.note_progress(block_.now_ns(), steps);
    if (end == SliceResult::kMoving && !every_step) return true;
    if (end == SliceResult::kMoving || end == SliceResult::kStalled) {
      suspend(end);
    } else {
      finish(end);
    }
    return moved;
  }

  UNJAM_PORTABLE void save_and_release(SliceResult end) {
    // Trace first, because the task may be freed as soon as the channel is released.
    if (rank_.trace != nullptr && block_.is_leader()) {
      const Claim& claim = state_.last;
      const CallSpec& call = claim.task != nullptr ? claim.task->call : space_.own.call;
      const Operation& operation = call.operation;
      rank_.record({state_.resumed_ns,
                    block_.now_ns(),
                    operation.count,
                    call.shape.tagged ? call.tag : call.seq.ordinal,
                    claim.lane->key,
                    TraceEvent::kSlice,
                    static_cast<u8>(block_index_),
                    static_cast<u8>(end),
                    state_.preempted,
                    operation.collective,
                    operation.type,
                    {}});
    }
    const bool ends_block =
        runs_inline_ && end == SliceResult::kDone && own_.is_last() && args_.role == Role::kRun;
    ends_block ? runner_.save(end) : runner_.save_and_release(end);
  }

  UNJAM_PORTABLE void suspend(SliceResult end) {
    if (block_.is_leader()) {
      if (runner_.has_moved()) rank_.count(Counter::kContextSaves);
      state_.last_unfinished = true;
    }
    save_and_release(end);
    if (runs_inline_) join_scheduler();
  }

  UNJAM_PORTABLE void finish(SliceResult end) {
    if (block_.is_leader() && end == SliceResult::kDone && runner_.is_first_of_its_call())
      rank_.count(counter_of(runner_.protocol()));
    save_and_release(end);
    const bool failed = end != SliceResult::kDone;
    if (block_.is_leader()) {
      if (end == SliceResult::kMismatch) rank_.signal(rank_.control_block->alarm);
      runs_inline_ ? exit_policy_.note_own_work_item(failed)
                   : SubmissionOps(rank_).add(runner_.submission(), 1, failed);
    }
    // After a failure, some block must take charge, to hold the stream.
    if (runs_inline_ && failed) join_scheduler();
  }

  Block& block_;
  WorkerSpace& space_;
  WorkerState& state_;
  const LaunchArgs& args_;
  const RankView& rank_;
  ExitPolicy exit_policy_;
  Runner<Block> runner_;
  InlineWorkItems<Block> own_;
  u32 block_index_;
  bool runs_inline_;
};

}  // namespace unjam::core
