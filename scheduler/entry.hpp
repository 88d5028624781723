#pragma once

// The short way into a work item: claim its channel, and run the LL or the direct protocol. If that
// stops, a Runner resumes the work item from its saved context.

#include "collectives/executor/direct_protocol.hpp"
#include "collectives/executor/ll_protocol.hpp"
#include "scheduler/lane.hpp"

namespace unjam::core {

struct EntryOptions {
  DirectLimits limits;
  // Other blocks of its launch may be about to run the work items before it.
  bool is_in_batch;
};

// Runs work item `index` of a call, and returns whether it is done. If so, one thread has called
// `finish`, which must release the channel. If not, the channel is free again.
template <Protocol kProtocol, class Block, class Finish>
UNJAM_PORTABLE bool enter_work_item(Block& block, InterpreterSpace& shared, FastSpace& space,
                                    const CallSpec& call, const FastPlan& plan, u32 index,
                                    EntryOptions options, Finish finish) {
  Lane& lane = *call.lane;
  const u32 channels = call.shape.channels;
  const u64 work_item = call.seq.work_item + index;
  Channel& channel = lane.channels[low_half(work_item) & (channels - 1)];
  const auto passes = [&](auto poll) {
    return passes_by_stream_order(block, options.limits.spin_budget_ns, options.is_in_batch, poll);
  };

  // On the GPU, different warps do these in parallel.
  if (index_in_role(block, WarpRole::kLink) < kMaxFastMembers) {
    const Endpoint end = work_item_of(call, work_item).end;
    Link<Block>(block, shared.link, end).locate();
  }
  if (index_in_role(block, WarpRole::kMoves) == 0) shared.work = work_item_of(call, work_item);
  if (index_in_role(block, WarpRole::kHeaders) == 0)
    Handshake<Block>::prepare(space, call.operation, call.seq, kProtocol);
  const bool is_claimant = index_in_role(block, WarpRole::kControl) == 0;
  const bool is_behind = index_in_role(block, WarpRole::kChannels) < channels && !passes([&] {
                           return poll_earlier_calls(block, lane, channels, call.seq.work_item,
                                                     call.dependency_distance);
                         });
  const bool has_claim =
      is_claimant && passes([&] { return poll_claim(lane, channels, work_item); });

  bool is_done = false;
  if (!block.any(is_behind || is_claimant != has_claim)) {
    // Only now: a failure may have cut the channel's previous work item short.
    const bool has_failed = is_claimant && lane.has_failed();
    if constexpr (kProtocol == Protocol::kLl) {
      is_done = LlProtocol<Block>(block, shared, space, plan)
                    .run(channel.cursor, has_failed || (is_claimant && channel.cursor.step != 0),
                         options.limits.spin_budget_ns);
      block.sync();
    } else {
      options.limits.may_offer = has_valid_mappings(plan, lane);
      is_done = !block.any(has_failed) && DirectProtocol<Block>::run(block, shared, space, plan,
                                                                     channel.cursor, options.limits)
                                                  .progress == Progress::kDone;
    }
  }
  const u64 channel_seq = work_item >> ctz(channels);
  if (has_claim && is_done) finish(channel, channel_seq + 1);
  if (has_claim && !is_done) release_channel(channel, channel_seq);
  return is_done;
}

}  // namespace unjam::core
