#pragma once

// The short way into a work item: claim its channel, and run the LL or the direct protocol. If that
// stops, a Runner resumes the work item from its saved context.

#include "collectives/executor/direct_protocol.hpp"
#include "collectives/executor/ll_protocol.hpp"
#include "scheduler/lane.hpp"

namespace unjam::core {

// The protocols' state in the block's shared memory.
struct ProtocolSpace {
  InterpreterSpace interpreter;
  DirectSpace direct;
};

// A work item of a call whose sequence number is known.
struct Entry {
  const CallSpec& call;
  const FastPlan& plan;
  SeqNum seq;
  u32 index;
  // Other blocks of its launch may be about to run the work items before it.
  bool is_in_batch;

  UNJAM_PORTABLE u64 work_item() const { return seq.work_item + index; }
  UNJAM_PORTABLE u32 channel_index() const {
    return low_half(work_item()) & (call.shape.channels - 1U);
  }
  UNJAM_PORTABLE u64 channel_seq() const { return work_item() >> ctz(u32{call.shape.channels}); }
  UNJAM_PORTABLE Channel& channel() const { return call.lane->channels[channel_index()]; }

  UNJAM_PORTABLE FastWork work() const {
    return {call.operation,
            plan,
            call.shape,
            call.inbox,
            call.lane->counts(call.shape.members, channel_index()),
            channel_seq(),
            channel_index(),
            index,
            seq.ordinal,
            seq.history};
  }

  // For one thread, after enter_work_item has returned true.
  UNJAM_PORTABLE void finish(cuda::memory_order order = kRelease) const {
    release_channel(channel(), channel_seq() + 1, order);
  }
};

// Returns whether the work item is done. If so, the caller must release the channel, with
// Entry::finish. If not, the channel is free again. It ends with a barrier.
template <Protocol kProtocol, class Block>
UNJAM_PORTABLE bool enter_work_item(Block& block, ProtocolSpace& space, const Entry& entry,
                                    DirectLimits limits) {
  const CallSpec& call = entry.call;
  Lane& lane = *call.lane;
  const u32 channels = call.shape.channels;
  const auto passes = [&](auto poll) {
    return passes_by_stream_order(block, limits.spin_budget_ns, entry.is_in_batch, poll);
  };
  bool has_claim = false;
  bool stops = false;
  if (block.is_leader()) {
    has_claim = passes([&] { return poll_claim(lane, channels, entry.work_item()); });
    stops = !has_claim;
  }
  if (index_in_role(block, WarpRole::kChannels) < channels) {
    stops |= !passes([&] {
      return poll_earlier_calls(block, lane, channels, entry.seq.work_item,
                                call.dependency_distance);
    });
  }
  bool is_done = false;
  if (!block.any(stops)) {
    // Only now: a failure may have cut the channel's previous work item short.
    const bool has_failed = lane.has_failed();
    Cursor& saved = entry.channel().cursor;
    const FastWork work = entry.work();
    if constexpr (kProtocol == Protocol::kLl) {
      is_done = LlProtocol<Block>(block, space.interpreter, work)
                    .run(saved, has_failed | (saved.step != 0), limits.spin_budget_ns);
    } else {
      is_done = DirectProtocol<Block>(block, space.interpreter, space.direct, work, limits)
                    .run(saved, has_valid_mappings(entry.plan, lane), has_failed)
                    .progress == Progress::kDone;
    }
    block.sync();
    if (is_done) return true;
    has_claim = block.is_leader();
  }
  if (has_claim) release_channel(entry.channel(), entry.channel_seq());
  return block.sync(), false;
}

// The same for an item in shared memory, out of line. The block must have synced since its last
// vote; see GpuBlock.
template <class Block>
UNJAM_OUT_OF_LINE bool enter_loaded_item(Block block, ProtocolSpace& space, const EntryItem& loaded,
                                         DirectLimits limits, bool is_in_batch) {
  block.assume_shared(&space);
  const EntryItem& item = *in_shared(&loaded);
  const Entry entry{item.call, item.fast_plan, item.call.seq, low_half(item.index), is_in_batch};
  if (entry.plan.protocol == Protocol::kLl)
    return enter_work_item<Protocol::kLl>(block, space, entry, limits);
  return enter_work_item<Protocol::kDirect>(block, space, entry, limits);
}

UNJAM_PORTABLE Entry entry_of(const EntryItem& item) {
  return {item.call, item.fast_plan, item.call.seq, low_half(item.index), false};
}

}  // namespace unjam::core
