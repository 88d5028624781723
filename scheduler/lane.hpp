#pragma once

// A lane's private state on one rank, and the protocol by which blocks claim its channels.

#include <array>

#include "base/atomics.hpp"
#include "collectives/executor/interpreter.hpp"
#include "scheduler/policy.hpp"
#include "scheduler/task.hpp"

namespace unjam::core {

// The words through which the host and the daemon talk about one lane. In host memory.
struct LaneControl {
  StagingAdvert advert;
  u64 failed;      // Host writes: its group has ended.
  u64 has_lost;    // Host writes: its group has lost a member.
  u64 lost;        // Host writes: the mask of members that will never write to it again.
  u64 missed;      // Daemon writes: 1 + a lost member that some call is waiting for.
  u64 mismatched;  // Daemon writes, after `mismatch`.
  Mismatch mismatch;
  // An untagged lane's next sequence number. The host owns it, except while a reservation is
  // queued; see seq_reservation.hpp.
  SeqNum next;
};

// One of a lane's parallel queues, with the saved context of its current work item. A channel runs
// its work items in order, and numbers them with its channel_seq. The block that has claimed it
// owns all fields except those that are accessed atomically.
struct Channel {
  // 2 * channel_seq, plus 1 while a block has claimed it. A claim acquires what the previous owner
  // released.
  u64 claim;
  // What a suspended work item is waiting for. Scans read these without claiming the channel. A
  // torn pair misleads one scan, and the next scan corrects that.
  u64* watch_word;
  u64 watch_seen;
  u64 served_ns;
  Cursor cursor;
  u32 stickiness;
  // The number of the channel's work items that used an all-to-all lane. On an all-to-all lane, the
  // number of all its work items.
  u32 alltoall_lane_seq;
};

UNJAM_PORTABLE constexpr u64 channel_seq_of_claim(u64 claim) { return claim >> 1; }
UNJAM_PORTABLE constexpr bool is_claimed(u64 claim) { return (claim & 1) != 0; }

// Publishes one work item to the workers. Only the dispatcher writes it, and only after the slot's
// previous work item has finished.
struct RunQueueSlot {
  u64 occupant;  // 1 + the work item; publishes the rest.
  u64 submission_id;
  u64 since_ns;
  u64 traits;
  Task* task;  // Valid only for the block that has claimed the work item's channel.
};

constexpr u32 kRunQueueSlots = 64;

// A lane's entry in ParkedLanes.
struct Parking {
  u64 serial;  // 0 unless it is parked.
  u64 urgency;
  Lane* older;
  Lane* newer;
  u32 heap_index;
  u32 failures_seen;  // The rank's count of failures when the lane's LaneControl was last read.
};

// A sequence of calls that all members match in the same order, with its own channels and staging.
// In memory it is followed by a Peer for each member, and then by each channel's EdgeCounts.
struct alignas(128) Lane {
  // These do not change.
  LaneShape shape;
  u32 key;  // The same on every member.
  LaneControl* control;
  u64 tag_children;  // This mask and `tag_parent` give the lane's tree; see TagMatcher.
  u32 tag_parent;
  // Set once, by whoever learns of a failure. The lane's work items then end without running.
  u32 failed;
  u32 has_lost;  // The dispatcher's copy of LaneControl::has_lost.

  // Set by the first work item that withdraws its buffers; see withdrawal_deadline_ns.
  u64 withdrawn_by_ns;
  // ControlBlock::mapping_epoch as of the latest reservation, which publishes it.
  u64 mapping_epoch;
  SeqNum next;  // For a tagged lane. The dispatcher owns it.

  // Only the dispatcher uses these.
  bool active;  // It is in the task queue.
  bool idle;
  Task* backlog;  // Calls that have a sequence number but no run queue slots yet, sorted.
  Task* backlog_last;
  Task* backlog_newest;
  std::array<u64, kMaxChannels> queued_seqs;
  u32 unmatched;  // Tagged calls that have no sequence number yet.
  u32 grants;
  Task* outbox;  // The unmatched calls that have a tag message to send.
  Task* outbox_last;
  Parking parking;

  alignas(128) std::array<Channel, kMaxChannels> channels;
  std::array<RunQueueSlot, kRunQueueSlots> run_queue;

  static constexpr u64 bytes_for(const LaneShape& shape) {
    return sizeof(Lane) + shape.members * (sizeof(Peer) + shape.channels * sizeof(EdgeCounts));
  }
  UNJAM_PORTABLE Peer* peers() { return reinterpret_cast<Peer*>(this + 1); }
  UNJAM_PORTABLE EdgeCounts* counts(u32 members, u32 channel) {
    return reinterpret_cast<EdgeCounts*>(peers() + members) + u64{channel} * members;
  }

  // Relaxed: it guards no data. Pairs with fail().
  UNJAM_PORTABLE bool has_failed() { return device_atomic(failed).load(kRelaxed) != 0; }
  // Only a hint to read the LaneControl. Pairs with Dispatcher::check_lane_control.
  UNJAM_PORTABLE bool has_lost_members() { return device_atomic(has_lost).load(kRelaxed) != 0; }
  // When a failed lane's work items stop waiting for peers to leave their buffers. A live peer
  // leaves within one chunk, or one time slice of a shared GPU.
  UNJAM_PORTABLE u64 withdrawal_deadline_ns(u64 now_ns) {
    constexpr u64 kLongestWaitNs = 500'000'000;
    u64 deadline_ns = 0;
    // Relaxed: it guards no data.
    return device_atomic(withdrawn_by_ns)
                   .compare_exchange_strong(deadline_ns, now_ns + kLongestWaitNs, kRelaxed,
                                            kRelaxed)
               ? now_ns + kLongestWaitNs
               : deadline_ns;
  }
  // Returns whether this was the first failure.
  UNJAM_PORTABLE bool fail() { return device_atomic(failed).exchange(1, kRelaxed) == 0; }
};

// Whether the memory that a direct plan names is still what the peers have mapped.
UNJAM_PORTABLE bool has_valid_mappings(const FastPlan& plan, Lane& lane) {
  // Pairs with reserve_seqs.
  return plan.mapping_epoch == 0 ||
         plan.mapping_epoch == device_atomic(lane.mapping_epoch).load(kRelaxed);
}

// The channel_seq that `channel` reaches once all its work items below `end` have finished.
UNJAM_PORTABLE u64 channel_seq_before(u64 end, u32 channel, u32 channels) {
  return (end + (channels - 1 - channel)) >> ctz(channels);
}

// Waits for the earlier calls that may use the same buffers; see CallSpec::dependency_distance.
template <class Block>
UNJAM_PORTABLE Watch poll_earlier_calls(Block& block, Lane& lane, u32 channels, u64 work_item,
                                        u32 dependency_distance) {
  if (dependency_distance == kNoLimit || dependency_distance >= work_item) return {};
  for (u32 s = index_in_role(block, WarpRole::kChannels); s < channels; s = next_index<Block>(s)) {
    u64& word = lane.channels[s].claim;
    const u64 claim = device_atomic(word).load(kAcquire);  // Pairs with release_channel.
    if (channel_seq_of_claim(claim) <
        channel_seq_before(work_item - dependency_distance, s, channels))
      return {&word, claim};
  }
  return {};
}

// Claims the work item's channel, if it is free and this work item is its next. Pairs with
// release_channel.
UNJAM_PORTABLE Watch poll_claim(Lane& lane, u32 channels, u64 work_item) {
  u64& claim = lane.channels[low_half(work_item) & (channels - 1)].claim;
  u64 seen = 2 * (work_item >> ctz(channels));
  if (device_atomic(claim).compare_exchange_strong(seen, seen + 1, kAcquire, kRelaxed)) return {};
  return {&claim, seen};
}
UNJAM_PORTABLE bool try_claim(Lane& lane, u32 channels, u64 work_item) {
  return !poll_claim(lane, channels, work_item);
}

// Returns whether `poll`, a poll of channels, passes. A GPU block may have started before its
// stream's previous call has ended. That call releases its channels shortly before its kernel ends,
// so spinning on a claimed channel is faster than waiting for the stream. In a batch it also spins
// on an unclaimed channel, because another block of the launch is about to run it. When it stops
// spinning, it waits for the stream and polls one last time.
template <class Block, class Poll>
UNJAM_PORTABLE bool passes_by_stream_order(Block& block, u64 spin_budget_ns, bool is_in_batch,
                                           Poll poll) {
  if constexpr (!Block::kStartsEarly) return !poll();
  u64 end_ns = 0;
  UNJAM_NO_UNROLL
  for (bool is_last = false;;) {
    const Watch watch = poll();
    if (!watch || is_last) return !watch;
    if (end_ns == 0) end_ns = block.now_ns() + spin_budget_ns;
    is_last = !(is_in_batch || is_claimed(watch.seen)) || block.now_ns() >= end_ns;
    if (is_last) block.await_stream();
  }
}

// Publishes the saved context and the output so far. Pairs with poll_claim, poll_earlier_calls and
// Backlog::refill.
UNJAM_PORTABLE void release_channel(Channel& channel, u64 channel_seq,
                                    cuda::memory_order order = kRelease) {
  device_atomic(channel.claim).store(2 * channel_seq, order);
}

UNJAM_PORTABLE WorkItem work_item_of(const CallSpec& call, u64 work_item) {
  Lane& lane = *call.lane;
  const u32 channel = low_half(work_item) & (call.shape.channels - 1U);
  return {call.operation,
          call.seq,
          {call.shape, channel, call.inbox, lane.peers(), lane.counts(call.shape.members, channel)},
          work_item >> ctz(call.shape.channels),
          low_half(work_item - call.seq.work_item),
          nullptr};
}

}  // namespace unjam::core
