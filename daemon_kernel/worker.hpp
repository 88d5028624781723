#pragma once

// The daemon: what one block does from its launch until it exits. Start reading at run_daemon.
//
// Blocks do not depend on each other, so any one of them is enough for progress. Each can serve
// every pending call of its rank. A blocking call is an *inline* submission: its blocks run it
// straight from their kernel arguments, and join the shared scheduler only if a peer is late. A
// sync guard runs its async call in the same way.

#include "daemon_kernel/dispatcher.hpp"
#include "daemon_kernel/exit_policy.hpp"
#include "daemon_kernel/inline_work_items.hpp"
#include "scheduler/entry.hpp"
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
  InlineWorkItem own;
  TaskQueueSpace queue;
  DispatcherSpace dispatcher;
  ExitPolicySpace exit_policy;
  WorkerState state;
};

UNJAM_PORTABLE Counter counter_of(Protocol protocol) { return static_cast<Counter>(protocol); }

// How long an entry waits before it leaves its work item to a Runner.
UNJAM_PORTABLE u64 entry_budget_ns(const RankView& rank) {
  return spin_budget_ns(rank.policy, rank.timing, 0, true);
}

// Runs the fast path submission that the dispatcher has handed out.
template <class Block>
UNJAM_OUT_OF_LINE void run_from_dispatcher(Block block, WorkerSpace& space, const RankView& rank) {
  block.assume_shared(&space);
  const SqEntry& sq_entry = space.dispatcher.sq_reader.sq_entries[0];
  const SubmissionOps submissions(rank);
  const auto finish = [&](Channel& channel, u64 channel_seq) {
    rank.count(Counter::kLlCalls, [&] { release_channel(channel, channel_seq); });
    submissions.add(sq_entry.submission, 1, false);
  };
  const bool done =
      enter_work_item<Protocol::kLl>(block, space.runner.interpreter, space.runner.fast,
                                     sq_entry.single, space.dispatcher.sq_reader.fast_plan, 0,
                                     {{entry_budget_ns(rank), 0, 0, false, false}, false}, finish);
  block.sync();  // After the channel's release.
  if (!done && block.is_leader()) submissions.announce(sq_entry.submission, kFastPathTried);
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
        runner_(block, space.runner, args.rank.policy, args.rank.timing,
                args.rank.polls_preempt_signal),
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
    block_.sync();  // Its copy of the block starts with no vote under way; see GpuBlock.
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

// Tries the LL or the direct protocol on the inline work item that the block has loaded. The block
// has already run `done` others.
template <Protocol kProtocol, class Block>
UNJAM_PORTABLE bool enter_own(Block& block, WorkerSpace& space, const LaunchArgs& args,
                              const InlineWorkItems<Block>& own, u32 done) {
  // A longer work item goes on in a Worker, which looks for more urgent work.
  constexpr u32 kChunks = 64;
  const RankView& rank = args.rank;
  const u32 index = low_half(space.own.index);
  const auto counted = [&](auto work) {
    index == 0 ? rank.count(counter_of(kProtocol), work) : work();
  };
  const auto finish = [&](Channel& channel, u64 channel_seq) {
    if (!own.is_last() || args.role != Role::kRun)
      return counted([&] { release_channel(channel, channel_seq); });
    block.about_to_exit();
    SubmissionOps(rank).end_block(
        args.submission, done + 1, [&] { counted([] { device_fence(); }); },
        [&] { release_channel(channel, channel_seq, kFencedRelease); });
  };
  const bool may_be_preempted = rank.polls_preempt_signal;
  const DirectLimits limits{entry_budget_ns(rank), may_be_preempted ? 1 : kChunks,
                            static_cast<u8>(may_be_preempted ? kUrgentChunkHalvings : 0), true,
                            true};
  return enter_work_item<kProtocol>(block, space.runner.interpreter, space.runner.fast,
                                    space.own.call, space.own.fast_plan, index,
                                    {limits, own.is_in_batch()}, finish);
}

// A block runs its work items in turn, and its sends wait for their receivers' offers. So it first
// makes the offers of the receives that it would come to later.
template <class Block>
UNJAM_OUT_OF_LINE void offer_later_receives(Block block, WorkerSpace& space, const LaunchArgs& args,
                                            u32 block_index) {
  block.assume_shared(&space);
  UNJAM_NO_UNROLL
  for (u32 number = block_index + args.blocks; number < args.work_item_count();
       number += args.blocks) {
    if (number < args.first_direct_receive) continue;
    InlineWorkItems<Block>(block, space.own, args, number).load();
    const InlineWorkItem& own = space.own;
    if (own.fast_plan.protocol == Protocol::kDirect &&
        own.call.operation.collective == Collective::kReceive) {
      // With no chunks allowed, it stops after its offer.
      enter_work_item<Protocol::kDirect>(block, space.runner.interpreter, space.runner.fast,
                                         own.call, own.fast_plan, low_half(own.index),
                                         {{0, 0, 0, true, false}, false}, [](Channel&, u64) {});
    }
    block.sync();
  }
}

// Tells the peers of the gated call that this member has come, and returns whether they all come
// soon.
template <class Block>
UNJAM_PORTABLE bool passes_gate(Block& block, const CallSpec& call, u64 spin_budget_ns) {
  block.await_stream();
  const Gate gate(call);
  for (u32 p = block.thread_index(); p < call.shape.members; p = next_index<Block>(p)) gate.tell(p);
  Spin<Block> spin(block, spin_budget_ns);
  Watch watch;
  for (u32 p = block.thread_index(); p < call.shape.members && !watch; p = next_index<Block>(p))
    watch = spin.until([&] { return gate.poll(p); });
  return !block.any(static_cast<bool>(watch));
}

// Returns true, having ended the block, if the call that a stream waits for succeeds soon. Its sync
// guard is running it.
template <class Block>
UNJAM_PORTABLE bool ends_wait_soon(Block& block, const LaunchArgs& args) {
  const SubmissionOps submissions(args.rank);
  bool is_over = false;
  if (block.is_leader()) {
    u64 unused = 0;
    is_over = !Spin<Block>(block, entry_budget_ns(args.rank)).until([&] {
      return submissions.has_finished(args.awaited) ? Watch{} : Watch{&unused, 0};
    }) && !submissions.may_have_failed(args.awaited);
    if (is_over) submissions.add(args.submission, kCountPerBlock, false);
  }
  return block.any(is_over);
}

// The body of the daemon kernel.
template <class Block>
UNJAM_PORTABLE void run_daemon(Block& block, WorkerSpace& space, const LaunchArgs& args,
                               u32 block_index) {
  InlineWorkItems<Block> own(block, space.own, args, block_index);
  u32 done = 0;  // The inline work items that this block has finished.
  bool runs_inline = args.calls != 0;
  if (args.role == Role::kGate) {
    own.load();
    if (passes_gate(block, space.own.call, entry_budget_ns(args.rank))) return;
    runs_inline = false;
  } else if (args.role == Role::kWait && args.awaited.inline_args) {
    if (ends_wait_soon(block, args)) return;
  } else if (args.first_direct_receive != 0) {
    offer_later_receives(block, space, args, block_index);
  }
  UNJAM_NO_UNROLL
  for (; runs_inline; own.advance()) {
    own.load();
    const Protocol protocol = space.own.fast_plan.protocol;
    if (protocol == Protocol::kLl
            ? !enter_own<Protocol::kLl>(block, space, args, own, done)
            : protocol != Protocol::kDirect ||
                  !enter_own<Protocol::kDirect>(block, space, args, own, done))
      break;
    ++done;
    if (own.is_last() && args.role == Role::kRun) return;
    runs_inline = !own.is_last();
    block.sync();  // Before the next load, and after the channel's release.
  }
  block.sync();
  Worker<Block>(block, space, args, block_index, own, done, runs_inline).run();
}

}  // namespace unjam::core
