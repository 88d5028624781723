#pragma once

// The part of the dispatcher that reads the two submission queues (SQs).

#include "daemon_kernel/rank_state.hpp"
#include "scheduler/backlog.hpp"

namespace unjam::core {

// A GPU block has one warp to fetch each of these, and one more to fetch a FastPlan.
constexpr u32 kSubmissionsAtOnce = 15;
// A visit stops reading once it has this many calls. A set of them must fit a 32-bit mask.
constexpr u64 kCallsPerVisit = 30;

struct SqReaderSpace {
  std::array<SqEntry, kSubmissionsAtOnce> sq_entries;
  EntryItem fast_item;  // The first entry's call and plan, if that can take the fast path.
  // Slot numbers read from the device's SQ, and from the host's.
  std::array<std::array<u32, kSubmissionsAtOnce>, 2> entries;
};

// The state of the worker that visits the dispatcher, which decides whether it runs a fast path
// submission at once.
struct Readiness {
  // If the rank has other work, the worker runs a fast path submission at once only from this
  // priority on.
  int min_priority;
  bool is_free;       // It holds no work item.
  bool expects_more;  // It has just had work, so it polls the SQs a few times.
};

// The result of a visit to the dispatcher.
enum class Visit : u8 {
  kQuiet,
  kBusy,      // Calls or tag messages came in or went out.
  kFastPath,  // The worker must run SqReaderSpace::sq_entries[0], or announce it as tried.
};

// Reads new submissions and copies their calls into Tasks on the device. One read of host memory
// takes as long as all the rest of a submission's admission, so it reads many submissions at once.
// Only the block that holds the dispatcher's lock uses it.
template <class Block>
class SqReader {
 public:
  UNJAM_PORTABLE SqReader(Block& block, SqReaderSpace& space, const RankView& rank)
      : block_(block), space_(space), rank_(rank), dispatcher_(rank.state->dispatcher) {}

  // The leader calls `admit` for each new task, except for the followers that link_followers finds.
  // Only the leader's `readiness` is used.
  template <class Admit>
  UNJAM_PORTABLE Visit read_submissions(const Readiness& readiness, Admit admit) {
    const bool is_idle = block_.is_leader() && readiness.is_free && rank_.state->active.size() == 0;
    u64 taken = 0;
    UNJAM_NO_UNROLL
    while (taken < kCallsPerVisit) {
      const bool resumes_batch = dispatcher_.partial_slot != 0;
      const Run run =
          resumes_batch ? Run{1, 0} : find_run(taken == 0 && is_idle && readiness.expects_more);
      if (run.submissions == 0) break;
      const bool may_take_fast_path =
          taken == 0 && !resumes_batch && slot_of(run, 0, false) < kFastPathSlots;
      fetch(run, resumes_batch, may_take_fast_path);
      const SqEntry& first = space_.sq_entries[0];
      if (may_take_fast_path && first.submission.fast_path &&
          block_.any(block_.is_leader() &&
                     (is_idle || first.single.priority >= readiness.min_priority))) {
        if (block_.is_leader()) consume(run, 1);
        return Visit::kFastPath;
      }
      const bool is_batch = first.calls != nullptr;
      const Portion portion =
          is_batch ? copy_batch(resumes_batch) : copy_single_calls(run.submissions);
      block_.sync();
      const u32 followers = portion.end - portion.first > 1 ? link_followers(portion, is_batch) : 0;
      if (block_.is_leader()) {
        if (!resumes_batch) consume(run, is_batch ? 1 : low_half(portion.end));
        admit_all(portion, is_batch, followers, admit);
      }
      block_.sync();
      taken += portion.end - portion.first;
    }
    return taken != 0 ? Visit::kBusy : Visit::kQuiet;
  }

 private:
  // One pass of the worker's main loop takes several times as long as one of these polls.
  static constexpr u32 kPollsForMore = 8;

  // The next submissions of one queue.
  struct Run {
    u32 submissions;
    u32 queue;
  };
  // A range of a batch's calls, or of a run's submissions.
  struct Portion {
    u64 first;
    u64 end;
  };

  // Reads both queues, and prefers the device's.
  UNJAM_PORTABLE Run find_run(bool expects_more) {
    constexpr u32 kExpectsMore = 1U << 31;
    UNJAM_NO_UNROLL
    for (u32 polls = 1;; ++polls) {
      const u32 found = block_.reduce_or(
          read(rank_.device_sq, dispatcher_.device_sq_read, 0, WarpRole::kLink) |
          read(rank_.host_sq, dispatcher_.host_sq_read, 1, WarpRole::kHeaders) << 16 |
          (expects_more ? kExpectsMore : 0));
      if ((found & 1) != 0) return {ctz(~found), 0};
      const u32 submissions = ctz(~((found & ~kExpectsMore) >> 16));
      if (submissions != 0 || (found & kExpectsMore) == 0 || polls == kPollsForMore)
        return {submissions, 1};
    }
  }

  // Returns the mask of the queue's next entries that this thread has found.
  UNJAM_PORTABLE u32 read(const SlotQueue& queue, const u32& position, u32 number, WarpRole role) {
    u32 found = 0;
    for (u32 i = index_in_role(block_, role); i < kSubmissionsAtOnce; i = next_index<Block>(i)) {
      u32 entry = 0;
      if (!queue.try_read(position + i, entry)) break;
      space_.entries[number][i] = entry;
      found |= 1U << i;
    }
    return found;
  }

  UNJAM_PORTABLE u32 slot_of(const Run& run, u32 index, bool even_if_tried = true) const {
    return space_.entries[run.queue][index] & (even_if_tried ? ~kFastPathTried : ~0U);
  }

  UNJAM_PORTABLE void consume(const Run& run, u32 submissions) {
    (run.queue == 0 ? dispatcher_.device_sq_read : dispatcher_.host_sq_read) += submissions;
  }

  // Spreads the indices in [first, end) over the block's warps. On the CPU, the one thread visits
  // all.
  template <class Do>
  UNJAM_PORTABLE void for_warps(u64 first, u64 end, Do visit) const {
    constexpr u32 kWarpsInBlock = max(Block::kSize / 32, 1U);
    const u32 warp = block_.thread_index() / 32;
    UNJAM_NO_UNROLL
    for (u64 i = first + warp; i < end; i += kWarpsInBlock) visit(i, warp);
  }

  UNJAM_PORTABLE void fetch(const Run& run, bool resumes_batch, bool may_take_fast_path) {
    static_assert(sizeof(SqEntry) <= 32 * sizeof(u64));
    for_warps(0, run.submissions, [&](u64 i, u32 warp) {
      const u32 slot = resumes_batch ? dispatcher_.partial_slot - 1 : slot_of(run, low_half(i));
      fetch_from_host(block_, space_.sq_entries[i], rank_.sq_entries[slot], warp);
    });
    if (may_take_fast_path) {
      fetch_from_host(block_, space_.fast_item.fast_plan,
                      rank_.control_block->fast_plans[slot_of(run, 0)], kSubmissionsAtOnce);
    }
    block_.sync();
  }

  // Copies the run's submissions up to its first batch.
  UNJAM_PORTABLE Portion copy_single_calls(u32 submissions) {
    u32 batches = 1U << submissions;
    for (u32 i = block_.thread_index(); i < submissions; i = next_index<Block>(i)) {
      if (space_.sq_entries[i].calls != nullptr) batches |= 1U << i;
    }
    const u32 end = ctz(block_.reduce_or(batches));
    for_warps(0, end, [&](u64 i, u32 warp) {
      const SqEntry& sq_entry = space_.sq_entries[i];
      copy_words(block_, sq_entry.tasks->call, sq_entry.single, warp);
      copy_words(block_, sq_entry.tasks->submission, sq_entry.submission, warp);
    });
    return {0, end};
  }

  UNJAM_PORTABLE Portion copy_batch(bool resumes_batch) {
    const SqEntry& batch = space_.sq_entries[0];
    const u64 first = resumes_batch ? dispatcher_.partial_calls_read : 0;
    const u64 end = min(batch.count, first + kCallsPerVisit);
    for_warps(first, end, [&](u64 i, u32 warp) {
      fetch_from_host(block_, batch.tasks[i].call, batch.calls[i], warp);
      copy_words(block_, batch.tasks[i].submission, batch.submission, warp);
    });
    return {first, end};
  }

  UNJAM_PORTABLE Task& task_of(const Portion& portion, bool is_batch, u32 index) const {
    return is_batch ? space_.sq_entries[0].tasks[portion.first + index]
                    : *space_.sq_entries[index].tasks;
  }

  // Returns the mask of *followers*: calls that directly follow the previous call on the same lane.
  // The threads link these in parallel, because the leader would need several memory accesses for
  // each.
  UNJAM_PORTABLE u32 link_followers(const Portion& portion, bool is_batch) {
    const u32 calls = low_half(portion.end - portion.first);
    const auto follows = [&](u32 index) {
      const CallSpec& before = task_of(portion, is_batch, index - 1).call;
      const CallSpec& call = task_of(portion, is_batch, index).call;
      return before.numbering == Numbering::kHost && call.numbering == Numbering::kHost &&
             before.lane == call.lane &&
             before.seq.work_item + before.operation.work_items == call.seq.work_item;
    };
    u32 followers = 0;
    for (u32 i = block_.thread_index(); i < calls; i = next_index<Block>(i)) {
      if (i == 0 || !follows(i)) continue;
      followers |= 1U << i;
      task_of(portion, is_batch, i - 1).next = &task_of(portion, is_batch, i);
    }
    return block_.reduce_or(followers);
  }

  template <class Admit>
  UNJAM_PORTABLE void admit_all(const Portion& portion, bool is_batch, u32 followers, Admit admit) {
    const u32 calls = low_half(portion.end - portion.first);
    UNJAM_NO_UNROLL
    for (u32 i = 0; i < calls; ++i) {
      Task& task = task_of(portion, is_batch, i);
      admit(task);
      // Only tagged calls read admitted_id, and those are never followers, so followers skip this.
      if (!is_batch) note_admitted(space_.sq_entries[i].submission);
      if (const u32 more = ctz(~(followers >> (i + 1))); more != 0) {
        Backlog(*task.call.lane)
            .insert_after(task, task_of(portion, is_batch, i + 1),
                          task_of(portion, is_batch, i + more));
        i += more;
      }
    }
    if (!is_batch) return;
    const SqEntry& batch = space_.sq_entries[0];
    if (portion.end == batch.count) note_admitted(batch.submission);
    dispatcher_.partial_slot = portion.end == batch.count ? 0 : batch.submission.slot + 1;
    dispatcher_.partial_calls_read = portion.end;
  }

  UNJAM_PORTABLE void note_admitted(const SubmissionRef& submission) const {
    rank_.submissions[submission.slot].admitted_id = submission.id;
  }

  Block& block_;
  SqReaderSpace& space_;
  const RankView& rank_;
  DispatcherState& dispatcher_;
};

}  // namespace unjam::core
