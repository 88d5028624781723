#pragma once

#include "collectives/move.hpp"

namespace unjam::core {

// Each rank owns one piece of the buffer. Phase 0 sends every piece to its owner. Phase 1 reduces
// it there, in rank order, and sends out the result. Phase 2 collects the results. Serves
// all-reduce, reduce and broadcast.
//
// The root of a large call owns no piece, so that its link carries the buffer only once. In a small
// call it does own one, because shorter pieces fit LL slots better.
struct TwoShot {
  // If all members are owners, each edge carries an input in one step and a result in the next.
  UNJAM_PORTABLE static u32 stride(const Plan& plan) { return skips_root(plan) ? 1 : 2; }
  UNJAM_PORTABLE static u32 move_count(const Plan& plan) { return 2 * plan.members; }

  UNJAM_PORTABLE static Move move(const Plan& plan, u32 index) {
    const u32 owner = plan.around(index / 2);
    if (skips_root(plan) && owner == plan.root) return no_move();
    const Region piece = piece_of(plan, owner);
    if (index == 0) return own_piece(plan, piece);
    if (owner == plan.self) return no_move();
    if (index % 2 == 0) return to_owner(plan, owner, piece);
    if (!contains(recipients(plan), plan.self)) return no_move();
    return in_phase(2, piece.bytes).receive(bit(owner)).write(piece.at);
  }

  UNJAM_PORTABLE static bool skips_root(const Plan& plan) {
    return !plan.is(Collective::kAllReduce) && plan.bytes > kLargeCallBytes;
  }

 private:
  UNJAM_PORTABLE static Region piece_of(const Plan& plan, u32 owner) {
    const u32 skipped = skips_root(plan) ? 1 : 0;
    return part_of(plan.bytes, plan.members - skipped, owner - (owner > plan.root ? skipped : 0));
  }

  UNJAM_PORTABLE static u64 recipients(const Plan& plan) {
    if (plan.is(Collective::kReduce)) return bit(plan.root);
    return low_bits(plan.members) & ~(plan.is(Collective::kBroadcast) ? bit(plan.root) : 0);
  }

  UNJAM_PORTABLE static Move to_owner(const Plan& plan, u32 owner, Region piece) {
    Move move = in_phase(0, piece.bytes).read(piece.at).send(bit(owner));
    if (!plan.is(Collective::kBroadcast)) return move;
    return plan.at_root() ? move.write(piece.at) : no_move();
  }

  UNJAM_PORTABLE static Move own_piece(const Plan& plan, Region piece) {
    Move move = in_phase(1, piece.bytes).send(recipients(plan) & plan.others());
    if (!plan.is(Collective::kReduce) || plan.at_root()) move.write(piece.at);
    if (!plan.is(Collective::kBroadcast)) {
      return move.read(piece.at).receive(plan.others()).reduce(true);
    }
    return plan.at_root() ? move.read(piece.at) : move.receive(bit(plan.root));
  }
};

}  // namespace unjam::core
