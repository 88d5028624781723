#pragma once

// How the members of a call divide its work when each can use the others' buffers.
//
// A member's work is one pass: it reads the same region of some members' inputs, may reduce them in
// rank order, and writes the result to some members' outputs. Data is pushed where it can be, so
// that only reductions and a root's input are read across a link. A work item covers the same
// elements as in the call's staged plan, so each work item can choose its protocol by itself.

#include "collectives/plans/two_shot.hpp"

namespace unjam::core {

struct DirectShare {
  u64 sources;
  u64 targets;
  u64 input_at;  // In each source.
  u64 output_at;
  u64 bytes;
  // Work item i handles up to `length` bytes from i * stride on.
  u64 stride;
  u64 length;
};

// An all-reduce, reduce or broadcast, of which each member takes a piece.
inline DirectShare direct_piece_of(const Plan& plan, u32 member) {
  const u64 all = low_bits(plan.members);
  // With more than two members, a root that took a piece would carry more than the buffer.
  const bool is_two_shot = plan.algorithm == Algorithm::kTwoShot;
  const bool skips_root =
      is_two_shot ? TwoShot::skips_root(plan) : is_rooted(plan.collective) && plan.members > 2;
  if (skips_root && member == plan.root) return {};
  const u64 sources = plan.is(Collective::kBroadcast) ? bit(plan.root) : all;
  const u64 targets = plan.is(Collective::kReduce) ? bit(plan.root) : all;
  const auto piece_of = [&](u64 bytes) {
    const u32 skipped = skips_root ? 1 : 0;
    return part_of(bytes, plan.members - skipped, member - (member > plan.root ? skipped : 0));
  };
  if (is_two_shot) {
    const Region piece = piece_of(plan.bytes);
    const u64 slice = part_of(piece.bytes, plan.work_items, 0).bytes;
    return {sources, targets, piece.at, piece.at, piece.bytes, slice, slice};
  }
  const u64 slice = part_of(plan.bytes, plan.work_items, 0).bytes;
  const Region piece = piece_of(slice);
  return {sources, targets, piece.at, piece.at, plan.bytes - piece.at, slice, piece.bytes};
}

// For the one_shot and two_shot plans. In an all-to-all, `input_at` is instead where each member's
// block for `member` lies.
inline DirectShare direct_share_of(const Plan& plan, u32 member) {
  const u64 all = low_bits(plan.members);
  const u64 own = bit(member);
  const u64 block_at = member * plan.bytes;
  const auto whole_block = [&](u64 sources, u64 targets, u64 input_at, u64 output_at) {
    const u64 slice = part_of(plan.bytes, plan.work_items, 0).bytes;
    return DirectShare{sources, targets, input_at, output_at, plan.bytes, slice, slice};
  };
  switch (plan.collective) {
    case Collective::kAllGather: return whole_block(own, all, 0, block_at);
    case Collective::kReduceScatter: return whole_block(all, own, block_at, 0);
    case Collective::kGather: return whole_block(own, bit(plan.root), 0, block_at);
    case Collective::kScatter: return whole_block(bit(plan.root), own, block_at, 0);
    case Collective::kAllToAll:
    case Collective::kAllToAllUneven: return whole_block(own, all, block_at, block_at);
    case Collective::kSend:
    case Collective::kReceive: return member == 0 ? whole_block(own, bit(1), 0, 0) : DirectShare{};
    default: return direct_piece_of(plan, member);
  }
}

}  // namespace unjam::core
