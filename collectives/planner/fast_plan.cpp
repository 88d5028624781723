#include "collectives/planner/fast_plan.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "collectives/plans/direct.hpp"
#include "collectives/plans/plan.hpp"

namespace unjam::core {
namespace {

// What a block reads or writes of one chunk, whichever is more. That takes a GPU about 80 us, and
// it is idle for 2 us between two chunks.
constexpr u64 kChunkTrafficBytes = 4 * kMiB;

u8 mask_of(u64 members) { return static_cast<u8>(members); }

Plan whole_plan(const Operation& operation, const LaneShape& shape) {
  return {operation.collective,
          operation.algorithm,
          shape.members,
          shape.self,
          operation.root,
          0,
          1,
          operation.count * size_of(operation.type),
          nullptr};
}

// The LL protocol sends the messages of the one_shot plan, if each is a single slot.
std::optional<FastPlan> lay_out_ll(const Operation& operation, const LaneShape& shape) {
  if (operation.large || operation.algorithm != Algorithm::kOneShot) return {};
  const Plan whole = whole_plan(operation, shape);
  const u64 slice_bytes = part_of(whole.bytes, operation.work_items, 0).bytes;
  const Region last = part_of(whole.bytes, operation.work_items, operation.work_items - 1);
  if (slice_bytes > shape.ll_slot_bytes || (last.bytes == 0 && whole.bytes != 0)) return {};

  FastPlan plan{};
  plan.protocol = Protocol::kLl;
  plan.bits = static_cast<u8>(std::bit_width(shape.members - 1U));
  plan.slicing = {slice_bytes, slice_bytes, whole.bytes};
  for (u32 i = 0; i < move_count(whole); ++i) {
    const Move move = move_of(whole, i);
    plan.awaited |= mask_of(move.from);
    if (move.bytes == 0) continue;
    plan.reduces |= move.action != Action::kCopy;
    const u64 own = move.input_at != kNowhere && move.output_at != kNowhere ? bit(shape.self) : 0;
    plan.sources |= mask_of(move.from | own);
    plan.targets |= mask_of(move.to | own);
    for (u32 member = 0; member < shape.members; ++member) {
      if (contains(move.to | own, member)) plan.peers[member].input = move.input_at + 1;
      if (contains(move.from | own, member)) plan.peers[member].output = move.output_at + 1;
    }
  }
  return plan;
}

// All other members, for a member who takes no data and whose data fits in its slots.
u64 optional_peers(const Operation& operation, const LaneShape& shape) {
  if (!may_run_ahead(operation.collective)) return 0;
  const Plan whole = whole_plan(operation, shape);
  const u64 slot_bytes = operation.large ? shape.simple_slot_bytes : shape.ll_slot_bytes;
  for (u32 i = 0; i < move_count(whole); ++i) {
    const Move move = move_of(whole, i);
    if (move.from != 0 || move.bytes > u64{operation.work_items} * kSlots * slot_bytes) return 0;
  }
  return low_bits(shape.members) - bit(shape.self);
}

FastPlan lay_out_direct(const Operation& operation, const LaneShape& shape) {
  Plan whole = whole_plan(operation, shape);
  whole.work_items = operation.work_items;
  const DirectShare own = direct_share_of(whole, shape.self);
  FastPlan plan{};
  plan.protocol = Protocol::kDirect;
  plan.sources = mask_of(own.sources);
  plan.targets = mask_of(own.targets);
  plan.optional = mask_of(optional_peers(operation, shape));
  plan.reduces = reduces(operation.collective);
  plan.scatters = is_all_to_all(operation.collective);
  const u32 busiest = std::max({std::popcount(own.sources), std::popcount(own.targets), 1});
  plan.bits = static_cast<u8>(std::countr_zero(kChunkTrafficBytes / std::bit_ceil(busiest)));
  plan.slicing = {own.stride, own.length, own.bytes};
  for (u32 member = 0; member < shape.members; ++member) {
    const DirectShare share = direct_share_of(whole, member);
    const bool reads = contains(share.sources, shape.self);
    const bool writes = contains(share.targets, shape.self);
    if (member != shape.self && (reads || writes)) plan.awaited |= mask_of(bit(member));
    if (reads || plan.scatters) plan.peers[member].input = share.input_at + 1;
    if (writes) plan.peers[member].output = share.output_at + 1;
  }
  return plan;
}

}  // namespace

FastPlan lay_out_fast_plan(const Operation& operation, const LaneShape& shape) {
  if (relays(operation.algorithm) || follows_speeds(operation.algorithm) ||
      shape.members > kMaxFastMembers) {
    return {};
  }
  const std::optional<FastPlan> ll = lay_out_ll(operation, shape);
  return ll ? *ll : lay_out_direct(operation, shape);
}

void complete_fast_plan(FastPlan& plan, const Operation& operation, const LaneShape& shape,
                        std::span<const Peer> peers, std::span<const PeerSplit> splits) {
  const u32 self = shape.self;
  for (u32 member = 0; member < shape.members; ++member) {
    FastPeer& peer = plan.peers[member];
    if (operation.collective == Collective::kAllToAllUneven) {
      const PeerSplit& split = splits[member];
      peer.input = split.input_at + 1;
      peer.output = split.output_bytes != 0 ? split.output_at + 1 : 0;
      peer.bytes = {split.input_bytes, split.output_bytes};
    } else if (!splits.empty() && peer.output != 0) {
      peer.output = splits[member].output_at + 1;
    }
    if (peer.input != 0) peer.input += reinterpret_cast<std::uintptr_t>(operation.input) - 1;
    if (peer.output != 0) peer.output += reinterpret_cast<std::uintptr_t>(operation.output) - 1;

    const u32 from = peers[member].from(self, member);
    peer.control_out = &shape.control(peers[member].inbox, 0, from);
    if (plan.protocol != Protocol::kLl || member == self) continue;
    peer.slots = {shape.ll_slots(peers[member].inbox, 0, from, member + self - from),
                  shape.ll_slots(peers[self].inbox, 0, member, self)};
  }
  // A copy in place has nothing to do.
  if (!plan.reduces && plan.peers[self].input == plan.peers[self].output)
    plan.targets &= mask_of(~bit(self));
}

bool is_one_chunk(const FastPlan& plan, const Operation& operation) {
  if (plan.protocol != Protocol::kDirect) return true;
  u64 longest = plan.slicing.length;
  for (const FastPeer& peer : plan.peers) {
    if (peer.bytes.input != 0)
      longest = std::max(longest, part_of(peer.bytes.input, operation.work_items, 0).bytes);
  }
  return longest <= bit(plan.bits);
}

}  // namespace unjam::core
