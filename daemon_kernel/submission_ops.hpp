#pragma once

// How a submission enters the daemon and leaves it.
//
// Each submission has a *completion count*. That one word adds up its finished work items, the
// blocks of its own launch that have ended, and one reference for each call that the dispatcher has
// yet to queue. The thread that brings the count to SubmissionRef::total *retires* the submission.
// After that nothing on the device refers to it, and the host may reuse its slot.

#include "daemon_kernel/rank_state.hpp"

namespace unjam::core {

constexpr u64 kCountPerBlock = u64{1} << 32;
constexpr u64 kCountPerRef = u64{1} << 48;
constexpr u64 kCountFailed = u64{1} << 63;

constexpr u64 completion_count_of(u64 work_items, u32 blocks) {
  return work_items + blocks * kCountPerBlock;
}

// The device-side operations on a submission. Each is for a single thread.
class SubmissionOps {
 public:
  UNJAM_PORTABLE explicit SubmissionOps(const RankView& rank) : rank_(rank) {}

  // Runs when the stream reaches a submission that is enqueued or that reserves sequence numbers.
  UNJAM_PORTABLE void enqueue(const EnqueueArgs& enqueue_args) const {
    const SubmissionRef& submission = enqueue_args.submission;
    // Pairs with the release in retire.
    if (submission.async && submission.captured &&
        device_atomic(state_of(submission).replaying).exchange(1, kAcquire) != 0) {
      // Read by SubmissionTable::check_graphs.
      system_atomic(rank_.control_block->overrun).store(submission.id, kRelaxed);
      return;
    }
    for (u32 i = 0; i < enqueue_args.reservation_count; ++i) {
      // Pairs with DaemonMemory::begin_mapping_epoch; it publishes nothing.
      reserve_seqs(enqueue_args.reservations[i],
                   system_atomic(rank_.control_block->mapping_epoch).load(kRelaxed));
    }
    if (!submission.enqueued) return;
    if (!submission.async) return announce(submission);  // Its own launch comes next.
    if (submission.inline_args) learn_of_failures(enqueue_args);
    // Only informs DaemonMemory::has_reached. It must come before the submission can finish.
    system_atomic(rank_.sq_entries[submission.slot].reached_id).store(submission.id, kRelaxed);
    // A launch that starts after the doorbell rings reads this count when it exits. The doorbell's
    // value is derived from the count, so the doorbell cannot ring first. Pairs with
    // ExitPolicy::end_background.
    const u64 enqueued = device_atomic(rank_.state->enqueued).fetch_add(pack(1, 1), kRelaxed);
    system_atomic(rank_.control_block->doorbell).store(high_half(enqueued) + u64{1}, kRelaxed);
    if (submission.inline_args) add_dispatcher_refs(submission, enqueue_args.calls);
    announce(submission);
    if (submission.urgent) signal_preemption(submission);
  }

  // Call this after the submission is in a queue. PreemptSignal::poll reads the word. A worker that
  // reacts too early finds the submission at its next visit to the dispatcher.
  UNJAM_PORTABLE void signal_preemption(const SubmissionRef& submission) const {
    system_atomic(rank_.control_block->preempt_signal).store(submission.id, kRelaxed);
  }

  // Returns whether this block is the first of its launch to ask; that one must stay to the end.
  UNJAM_PORTABLE bool take_charge(const SubmissionRef& submission) const {
    // Relaxed, because it only elects a block. retire resets it, and cannot run before this block
    // has ended.
    return device_atomic(state_of(submission).opened).exchange(1, kRelaxed) == 0;
  }

  // Hands a submission to the dispatcher.
  UNJAM_PORTABLE void announce(const SubmissionRef& submission, u32 marks = 0) const {
    // Relaxed, because the queue's write is a release.
    const u32 position = device_atomic(rank_.state->device_sq_written).fetch_add(1, kRelaxed);
    rank_.device_sq.write(position, submission.slot | marks);
  }

  // Call this before an inline submission is announced, since it could otherwise retire before the
  // dispatcher has read it. The announcement's release orders this add.
  UNJAM_PORTABLE void add_dispatcher_refs(const SubmissionRef& submission, u32 calls) const {
    device_atomic(state_of(submission).completion_count).fetch_add(calls * kCountPerRef, kRelaxed);
  }
  UNJAM_PORTABLE void drop_dispatcher_ref(const SubmissionRef& submission) const {
    add(submission, ~kCountPerRef + 1, false);
  }

  // Adds `amount` to the completion count. The caller must not touch the submission afterwards,
  // unless it has more to add.
  UNJAM_PORTABLE void add(const SubmissionRef& submission, u64 amount, bool failed) const {
    const bool is_guarded_inline = submission.async && submission.inline_args;
    if (amount == submission.total && !failed && !is_guarded_inline) {  // The caller did all of it.
      if (!submission.inline_args) return retire(submission, false);
      if (!submission.captured) complete(submission, take_position(), false);
      return;
    }
    auto completion_count = device_atomic(state_of(submission).completion_count);
    if (failed) completion_count.fetch_or(kCountFailed, kRelaxed);  // Ordered by the add below.
    // Pairs with every other add, so that whoever retires the submission has seen all of its
    // output.
    const u64 sum = completion_count.fetch_add(amount, kAcqRel) + amount;
    if ((sum & ~kCountFailed) == submission.total)
      return retire(submission, (sum & kCountFailed) != 0);
    // A stream that waits for the results need not wait for the dispatcher too. By now the slot may
    // have a later submission, whose id must stay. Pairs with has_finished.
    if (is_guarded_inline && low_half(sum) == low_half(submission.total) && sum < kCountFailed)
      device_atomic(state_of(submission).done_id).fetch_max(submission.id, kRelease);
  }

  // Ends a block that has run all its `work_items` of an inline submission. The stream's next call
  // is waiting for this, so a single fence serves both the completion count and `release`, which
  // frees the last work item's channel. `fence` must run device_fence().
  template <class Fence, class Release>
  UNJAM_PORTABLE void end_block(const SubmissionRef& submission, u32 work_items, Fence fence,
                                Release release) const {
    const u64 amount = completion_count_of(work_items, 1);
    const bool is_sole_part = submission.total == amount;
    const u32 position = is_sole_part && !submission.captured ? take_position() : 0;
    fence();
    release();
    if (submission.captured && is_sole_part) return;
    if (is_sole_part) return complete(submission, position, false);
    // Pairs with add, through the fence above and the one in retire.
    const u64 sum =
        device_atomic(state_of(submission).completion_count).fetch_add(amount, kFencedAcqRel) +
        amount;
    if ((sum & ~kCountFailed) == submission.total) retire(submission, (sum & kCountFailed) != 0);
  }

  // For a block of the submission's own launch. Pairs with add.
  UNJAM_PORTABLE bool has_run(const SubmissionRef& submission) const {
    const u64 completion_count =
        device_atomic(state_of(submission).completion_count).load(kAcquire);
    return low_half(completion_count) == low_half(submission.total) &&
           (completion_count & ~kCountFailed) < kCountPerRef;
  }

  // For anyone, about an async submission. Pairs with retire.
  UNJAM_PORTABLE bool has_finished(const SubmissionRef& submission) const {
    SubmissionState& state = state_of(submission);
    if (submission.captured) return device_atomic(state.replaying).load(kAcquire) == 0;
    return device_atomic(state.done_id).load(kAcquire) >= submission.id;
  }

  // For a sync guard, which must see to it that the dispatcher reads its submission. Only a hint
  // from retire.
  UNJAM_PORTABLE bool has_retired(const SubmissionRef& submission) const {
    return device_atomic(state_of(submission).retired_id).load(kRelaxed) >= submission.id;
  }

  // Call this after has_run or has_finished, whose acquire orders it. For an async submission, a
  // true result may also be about a later submission in the same slot.
  UNJAM_PORTABLE bool may_have_failed(const SubmissionRef& submission) const {
    if (submission.async)
      return device_atomic(state_of(submission).failed_id).load(kRelaxed) >= submission.id;
    return (device_atomic(state_of(submission).completion_count).load(kRelaxed) & kCountFailed) !=
           0;
  }

 private:
  // The host may have ended a failed submission before its stream got here, and then its buffers
  // are the program's again. A sync guard does not wait for the dispatcher, which would notice.
  UNJAM_PORTABLE void learn_of_failures(const EnqueueArgs& enqueue_args) const {
    // Pairs with DaemonMemory::write_control, and orders the load below.
    if (high_half(system_atomic(rank_.control_block->control).load(kAcquire)) == 0) return;
    SqEntry& sq_entry = rank_.sq_entries[enqueue_args.submission.slot];
    CallSpec* const calls = fetch_by_one_thread(sq_entry.calls);
    for (u32 i = 0; i < enqueue_args.calls; ++i) {
      Lane& lane = *fetch_by_one_thread((calls != nullptr ? calls[i] : sq_entry.single).lane);
      if (system_atomic(lane.control->failed).load(kRelaxed) != 0) lane.fail();
    }
  }

  UNJAM_PORTABLE SubmissionState& state_of(const SubmissionRef& submission) const {
    return rank_.submissions[submission.slot];
  }

  // Reserves a position in the completion queue. The host cannot read past it until it is written.
  // Relaxed, because it orders nothing.
  UNJAM_PORTABLE u32 take_position() const {
    return device_atomic(rank_.state->completions_written).fetch_add(1, kRelaxed);
  }

  UNJAM_PORTABLE void retire(const SubmissionRef& submission, bool failed) const {
    SubmissionState& state = state_of(submission);
    // The slot's next use comes after one of the releases below.
    device_atomic(state.completion_count).store(0, kRelaxed);
    device_atomic(state.opened).store(0, kRelaxed);
    if (submission.async && failed) device_atomic(state.failed_id).store(submission.id, kRelaxed);
    if (submission.async && submission.enqueued)
      device_atomic(rank_.state->enqueued).fetch_sub(1, kRelaxed);
    if (submission.captured) {
      // A blocking submission's next replay comes after the end of this kernel.
      if (submission.async) device_atomic(state.replaying).store(0, kRelease);
      return;
    }
    const u32 position = take_position();  // First, so that the fence hides its round trip.
    device_fence();
    // Pairs with has_finished.
    if (submission.async) {
      device_atomic(state.done_id).store(submission.id, kFencedRelease);
      device_atomic(state.retired_id).store(submission.id, kRelaxed);
    }
    complete(submission, position, failed);
  }

  UNJAM_PORTABLE void complete(const SubmissionRef& submission, u32 position, bool failed) const {
    const u32 entry = submission.slot | (failed ? kCompletionFailed : 0);
    // The stream already orders the output of a blocking submission, so that needs no system fence.
    if (submission.async || failed) {
      rank_.completions.write(position, entry, kRelease);
    } else {
      rank_.completions.write(position, entry, kFencedRelease);
    }
  }

  const RankView& rank_;
};

}  // namespace unjam::core
