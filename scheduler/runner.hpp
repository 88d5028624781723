#pragma once

#include "scheduler/entry.hpp"
#include "scheduler/lost_members.hpp"
#include "scheduler/task_queue.hpp"

namespace unjam::core {

// How one call of Runner::run ended.
enum class SliceResult : u8 {
  kMoving,  // It ran all the steps that it was allowed, and the block still has the channel.
  kStalled,
  kDone,
  kFailed,
  kMismatch,  // Failed, and this block was the first to find out why.
};

UNJAM_PORTABLE bool is_final(SliceResult end) { return end >= SliceResult::kDone; }

// What a chunk of the direct protocol counts as.
constexpr u32 kStepsInADirectChunk = 16;

struct TimeSlice {
  SliceResult end;
  u32 steps;
};

// The Runner's state in the block's shared memory.
struct RunnerSpace : ProtocolSpace {
  FastPlan direct_plan;
  FastPlan* direct_plan_on_host;  // Or null.
  SubmissionRef submission;
  Lane* lane;
  Channel* channel;
  Lane* alltoall_lane;  // Or null.
  Cursor* cursor;
  u64 channel_seq;
  u64 waiting_since_ns;
  u32 channels;
  u32 dependency_distance;
  u32 stickiness;
  bool at_front;
  bool is_first;
};

// Runs one claimed work item: restores its context, runs its protocol while it makes
// progress or its spin budget lasts, and saves the context again.
template <class Block>
class Runner {
 public:
  UNJAM_PORTABLE Runner(Block& block, RunnerSpace& space, Policy policy, const Timing& timing)
      : block_(block),
        space_(space),
        interpreter_(block, space.interpreter),
        timing_(timing),
        policy_(policy) {}

  UNJAM_PORTABLE bool has_work_item() const { return has_work_item_; }
  UNJAM_PORTABLE const SubmissionRef& submission() const { return space_.submission; }
  // Whether the work item has made progress since resume(), and so has a context to save.
  UNJAM_PORTABLE bool has_moved() const { return moved_; }

  UNJAM_PORTABLE bool is_first_of_its_call() const { return space_.is_first; }
  // The protocol that the work item has come to use.
  UNJAM_PORTABLE Protocol protocol() const {
    return is_direct_ ? Protocol::kDirect : Protocol::kStaged;
  }

  // Sets the work item for the next resume(). One thread calls it, once no thread still reads the
  // previous one.
  UNJAM_PORTABLE void describe(const CallSpec& call, const SubmissionRef& submission, u64 work_item,
                               bool at_front) {
    Lane& lane = *call.lane;
    WorkItem& work = space_.interpreter.work;
    work = work_item_of(call, work_item);
    if (call.operation.large) work.advert = &lane.control->advert;
    space_.lane = &lane;
    space_.channel = &lane.channels[work.end.channel];
    space_.alltoall_lane = nullptr;
    space_.cursor = &space_.channel->cursor;
    space_.channel_seq = work.channel_seq;
    space_.channels = call.shape.channels;
    space_.submission = submission;
    space_.dependency_distance = call.dependency_distance;
    space_.at_front = at_front;
    space_.is_first = work.index == 0;
    space_.direct_plan_on_host = call.direct_plan;
  }

  // Does the part of resume() that needs no claim. The block must have synced since describe().
  UNJAM_PORTABLE void prepare() {
    if (is_from_table()) return;
    interpreter_.plan();
    interpreter_.guess_first_step();
  }

  // Loads the work item's plan and context. The block must have claimed the channel, and have
  // synced since describe().
  UNJAM_PORTABLE void resume(bool is_prepared) {
    has_work_item_ = true;
    moved_ = false;
    is_direct_ = space_.direct_plan_on_host != nullptr;
    if (is_direct_) fetch_from_host(block_, space_.direct_plan, *space_.direct_plan_on_host, 2);
    if (is_from_table()) {
      if (block_.is_leader()) load_plan_table(space_.interpreter.work);
      block_.sync();
    }
    if (!is_prepared || is_from_table()) interpreter_.plan();
    if (index_in_role(block_, WarpRole::kHeaders) == 0)
      space_.stickiness = space_.channel->stickiness;
    interpreter_.open(*space_.cursor);
    check_earlier_calls();
  }

  // Runs at most `steps` steps. Unless it returns kMoving, the caller must then call
  // save_and_release().
  UNJAM_PORTABLE TimeSlice run(u32 steps) {
    if (failed_) return {SliceResult::kFailed, 0};
    bool waiting = false;
    u32 steps_done = 0;
    while (steps_done < steps) {
      const Progress progress = advance(steps_done, steps);
      moved_ |= steps_done != 0;
      if (progress == Progress::kDone) return {SliceResult::kDone, max(steps_done, 1U)};
      if (progress == Progress::kMoved || progress == Progress::kSignalled) {
        if (waiting && block_.is_leader()) space_.stickiness = after_answer(space_.stickiness);
        waiting = false;
        if (progress == Progress::kSignalled) break;
        continue;
      }
      if (progress == Progress::kPlanSwitched) {
        // It is not waiting for anything, so it will soon be resumed, with the new plan.
        if (block_.is_leader())
          space_.cursor->plan_version = space_.interpreter.version_state.plan_version;
        return {SliceResult::kStalled, steps_done + 1};
      }
      if (progress == Progress::kBlocked) {
        // Do not spin for an earlier call that no block is running: it may need this very worker.
        // The direct protocol has spun already.
        const bool should_not_spin = behind_ ? watch_ && !is_claimed(watch_.seen)
                                             : is_direct_ || interpreter_.should_yield();
        const bool gives_up =
            block_.any((block_.is_leader() && exceeds_spin_budget(waiting)) || should_not_spin);
        waiting = true;
        if (!gives_up) continue;
        if (is_direct_ && !behind_ && block_.is_leader())
          space_.stickiness = after_silence(space_.stickiness);
        if (!interpreter_.finds_mismatch()) {
          if (!behind_ && space_.lane->has_lost_members()) {
            look_for_missed_members(control(), space_.interpreter.work, watch_, block_.is_leader());
          }
          return {SliceResult::kStalled, steps_done};
        }
      }
      return {report_mismatch(), steps_done};
    }
    const bool failed = block_.any(block_.is_leader() && space_.lane->has_failed());
    return {failed ? SliceResult::kFailed : SliceResult::kMoving, steps_done};
  }

  // Saves the context and frees the channel, for its next work item or for the block that resumes
  // this one.
  UNJAM_PORTABLE void save_and_release(SliceResult end) {
    save(end);
    if (block_.is_leader()) release(end, kRelease);
  }

  // The two halves of save_and_release(). Only the leader calls release().
  UNJAM_PORTABLE void save(SliceResult end) {
    const bool ends = is_final(end);
    if (is_direct_ && ends && end != SliceResult::kDone) withdraw_buffers();
    if (!is_direct_ && (moved_ || ends)) interpreter_.save(*space_.cursor);
    if (ends && block_.is_leader()) space_.cursor->direct = DirectPhase::kNone;
    // One thread records the word that it is waiting for. Any such word will do, since the work
    // item cannot continue until all of them have changed; see DirectProtocol::wait_for_header.
    const u64 reporter = end == SliceResult::kStalled
                             ? block_.reduce_max(watch_ ? block_.thread_index() + 1 : 0)
                             : 0;
    if (block_.thread_index() + 1 == max<u64>(reporter, 1)) {
      // Hints for TaskQueue::inspect.
      device_atomic(space_.channel->watch_word)
          .store(reporter != 0 ? watch_.word : nullptr, kRelaxed);
      device_atomic(space_.channel->watch_seen).store(watch_.seen, kRelaxed);
      device_atomic(space_.channel->served_ns).store(block_.now_ns(), kRelaxed);
      space_.channel->stickiness = ends ? 0 : space_.stickiness;
      if (ends && space_.alltoall_lane != nullptr) {
        ++space_.channel->alltoall_lane_seq;
        ++space_.alltoall_lane->channels[0].alltoall_lane_seq;
      }
    }
    block_.sync();
    has_work_item_ = false;
  }
  UNJAM_PORTABLE void release(SliceResult end, cuda::memory_order order) const {
    release_channel(*space_.channel, space_.channel_seq + (is_final(end) ? 1 : 0), order);
  }

 private:
  UNJAM_PORTABLE bool is_from_table() const {
    return space_.interpreter.work.operation.algorithm == Algorithm::kFromTable;
  }

  // The LaneControl of the lane that carries the work item's messages.
  UNJAM_PORTABLE LaneControl& control() const {
    return *(space_.alltoall_lane != nullptr ? space_.alltoall_lane : space_.lane)->control;
  }

  // Loads the work item's entry of the plan table, and redirects it to an all-to-all lane if the
  // entry names one. Each lane's link counts only the work items that it carries, so channel_seq is
  // adjusted. Claiming a channel also covers the all-to-all lanes that it uses.
  UNJAM_PORTABLE void load_plan_table(WorkItem& work) {
    const bool is_first = work.index == 0;
    work.index = entry_of(work.index, work.operation.work_items, work.end.channel, space_.channels);
    PlanTableEntry* plan_table = work.operation.plan_table;
    u32 entry = work.index;
    if (work.operation.adaptive) {
      const PlanVersionLatch version_latch = fetch_by_one_thread(version_latch_of(plan_table));
      const u8 plan_version = space_.cursor->plan_version;
      space_.interpreter.version_state = {
          &version_latch_of(plan_table), version_latch.version_table,
          static_cast<u8>(version_latch.leader), plan_version, is_first};
      if (plan_version != 0)
        plan_table = plan_table_in(*version_latch.version_table, plan_version),
        entry %= low_half(version_latch.sub_schedules);
    }
    const PlanTableEntry table_entry = fetch_by_one_thread(plan_table[entry]);
    auto* const tables = reinterpret_cast<std::byte*>(plan_table);
    space_.interpreter.table_entry = table_entry;
    space_.interpreter.table_moves = reinterpret_cast<Move*>(tables + table_entry.moves_at);
    work.operation.splits = table_entry.splits_at != 0
                                ? reinterpret_cast<PeerSplit*>(tables + table_entry.splits_at)
                                : nullptr;
    work.channel_seq -= space_.channel->alltoall_lane_seq;
    if (table_entry.alltoall_lane == nullptr) return;
    Lane& alltoall = *(space_.alltoall_lane = static_cast<Lane*>(table_entry.alltoall_lane));
    work.end = {alltoall.shape, 0, alltoall.peers()[0].inbox, alltoall.peers(),
                alltoall.counts(alltoall.shape.members, 0)};
    work.channel_seq = alltoall.channels[0].alltoall_lane_seq;
    work.advert = &alltoall.control->advert;
    space_.cursor = &alltoall.channels[0].cursor;
  }

  // The leader calls this after each unsuccessful poll. It pauses if the work item may keep
  // waiting.
  UNJAM_PORTABLE bool exceeds_spin_budget(bool was_waiting) {
    const u64 now_ns = block_.now_ns();
    if (!was_waiting) space_.waiting_since_ns = now_ns;
    const u64 waited_ns = now_ns - space_.waiting_since_ns;
    if (waited_ns >= spin_budget_ns(policy_, timing_, space_.stickiness, space_.at_front)) {
      space_.stickiness = after_silence(space_.stickiness);
      return true;
    }
    block_.pause(waited_ns);
    return false;
  }

  UNJAM_PORTABLE Progress advance(u32& steps_done, u32 limit) {
    if (behind_) {
      check_earlier_calls();
      if (failed_) return Progress::kMismatch;  // On a failed lane this ends as kFailed.
      if (behind_) return Progress::kBlocked;
    }
    if (is_direct_) {
      const Progress progress = advance_directly(steps_done);
      if (progress != Progress::kDeclined) return progress;
      is_direct_ = false;
      interpreter_.open(*space_.cursor);
      block_.sync();
    }
    return interpreter_.advance(watch_, steps_done, max(limit, steps_done + 1));
  }

  // Runs the direct protocol. With a deadline, it withdraws the work item's buffers instead.
  static UNJAM_OUT_OF_LINE DirectResult run_direct(Block block, RunnerSpace& space,
                                                   DirectLimits limits,
                                                   u64 withdrawal_deadline_ns) {
    block.assume_shared(&space);
    const WorkItem& item = space.interpreter.work;
    const FastWork work{item.operation,   space.direct_plan, item.end.shape,   item.end.inbox,
                        item.end.saved,   item.channel_seq,  item.end.channel, item.index,
                        item.seq.ordinal, item.seq.history};
    DirectProtocol<Block> protocol(block, space.interpreter, space.direct, work, limits);
    if (withdrawal_deadline_ns != 0)
      return protocol.withdraw(withdrawal_deadline_ns), DirectResult{};
    const DirectResult result =
        protocol.run(*space.cursor, has_valid_mappings(space.direct_plan, *space.lane), false);
    return block.sync(), result;
  }

  UNJAM_PORTABLE Progress advance_directly(u32& steps_done) {
    // Short chunks let tests preempt in the middle of a small call, and urgent calls preempt soon.
    constexpr u8 kTestHalvings = 7;
    const bool polls_signal = space_.interpreter.preempt_signal.word != nullptr;
    const u8 halvings = policy_ == Policy::kEveryStep ? kTestHalvings
                        : polls_signal                ? kUrgentChunkHalvings
                                                      : 0;
    const u8 chunks = halvings == kUrgentChunkHalvings ? 1 << kUrgentChunkHalvings : 1;
    const u64 budget_ns = spin_budget_ns(policy_, timing_, space_.stickiness, space_.at_front);
    block_.sync();  // The leader may change the stickiness again, and the copy of the block votes.
    const DirectResult result =
        run_direct(block_, space_, {low_half(budget_ns), chunks, halvings, false, polls_signal}, 0);
    watch_ = result.watch;
    if (result.has_moved)
      steps_done += result.progress == Progress::kMoved ? kStepsInADirectChunk : 1;
    return result.progress;
  }

  UNJAM_PORTABLE void withdraw_buffers() {
    if (!block_.any(block_.is_leader() && space_.cursor->direct >= DirectPhase::kOffered)) return;
    run_direct(block_, space_, {}, space_.lane->withdrawal_deadline_ns(block_.now_ns()));
  }

  UNJAM_PORTABLE void check_earlier_calls() {
    constexpr u32 kBehind = 1;
    constexpr u32 kFailed = 2;
    watch_ = poll_earlier_calls(block_, *space_.lane, space_.channels,
                                space_.interpreter.work.seq.work_item, space_.dependency_distance);
    // Each thread that polled checks for a failure afterwards: an earlier call may have ended by
    // failing, and left this call's input half written.
    const bool failed =
        index_in_role(block_, WarpRole::kChannels) < kMaxChannels && space_.lane->has_failed();
    const u32 vote_bits = block_.reduce_or((watch_ ? kBehind : 0) | (failed ? kFailed : 0));
    behind_ = (vote_bits & kBehind) != 0;
    failed_ = (vote_bits & kFailed) != 0;
  }

  UNJAM_PORTABLE SliceResult report_mismatch() {
    const bool first = block_.is_leader() && space_.lane->fail();
    if (first) {
      control().mismatch = interpreter_.explain_mismatch();
      // Publishes the record. Pairs with the acquire in FailureRouter::find_mismatch.
      system_atomic(control().mismatched).store(1, kRelease);
    }
    return block_.any(first) ? SliceResult::kMismatch : SliceResult::kFailed;
  }

  Block& block_;
  RunnerSpace& space_;
  Interpreter<Block> interpreter_;
  const Timing& timing_;
  Policy policy_;
  Watch watch_;
  bool has_work_item_ = false;
  bool is_direct_ = false;
  bool moved_ = false;
  bool failed_ = false;
  bool behind_ = false;
};

}  // namespace unjam::core
