#pragma once

// Each rank receives from the one before it and sends to the one after. Serves all-reduce,
// reduce-scatter and all-gather, and as a chain reduce and broadcast. Needs two ranks or more.

#include "collectives/move.hpp"

namespace unjam::core {

struct Ring {
  // A chunk's last move only receives, so it shares a step with the next chunk's first.
  UNJAM_PORTABLE static u32 stride(const Plan& plan) { return most(move_count(plan) - 1, 1U); }

  UNJAM_PORTABLE static u32 move_count(const Plan& plan) {
    if (is_rooted(plan.collective)) return 1;
    return plan.is(Collective::kAllReduce) ? 2 * plan.members - 1 : plan.members;
  }

  UNJAM_PORTABLE static Move move(const Plan& plan, u32 hop) {
    switch (plan.collective) {
      case Collective::kAllReduce: return all_reduce(plan, hop);
      case Collective::kReduceScatter: return reduce_scatter(plan, hop);
      case Collective::kAllGather: return all_gather(plan, hop);
      case Collective::kReduce: return reduce(plan);
      default: return broadcast(plan);
    }
  }

 private:
  UNJAM_PORTABLE static u32 behind(const Plan& plan, u32 places) {
    return plan.around(plan.members - places);
  }

  // The `hop`th rank on a piece's way to its owner adds its input; the owner finishes it.
  UNJAM_PORTABLE static Move gathering(const Plan& plan, u32 hop, Region input) {
    const u64 before = only(behind(plan, 1));
    const bool last = hop == plan.members - 1;
    Move move = in_phase(hop, input.bytes).read(input.at);
    if (hop > 0) move.receive(before).reduce(last, hop > 1 ? before : 0);
    return last ? move : move.send(only(plan.around(1)));
  }

  // The `hop`th rank on a piece's way from its owner keeps it and passes it on.
  UNJAM_PORTABLE static Move spreading(const Plan& plan, u32 hop, Move move, u64 output_at) {
    if (hop > 0) move.receive(only(behind(plan, 1)));
    if (hop < plan.members - 1) move.send(only(plan.around(1)));
    return move.write(output_at);
  }

  UNJAM_PORTABLE static Move all_reduce(const Plan& plan, u32 hop) {
    const u32 turn = plan.members - 1;
    const u32 owner = behind(plan, hop < turn ? hop + 1 : hop - turn);
    const Region piece = part_of(plan.bytes, plan.members, owner);
    if (hop < turn) return gathering(plan, hop, piece);
    const Move move = hop == turn ? gathering(plan, hop, piece) : in_phase(hop, piece.bytes);
    return spreading(plan, hop - turn, move, piece.at);
  }

  UNJAM_PORTABLE static Move reduce_scatter(const Plan& plan, u32 hop) {
    Move move = gathering(plan, hop, {behind(plan, hop + 1) * plan.bytes, plan.bytes});
    return hop == plan.members - 1 ? move.write(0) : move;
  }

  UNJAM_PORTABLE static Move all_gather(const Plan& plan, u32 hop) {
    Move move = in_phase(hop, plan.bytes);
    return spreading(plan, hop, hop == 0 ? move.read(0) : move, behind(plan, hop) * plan.bytes);
  }

  UNJAM_PORTABLE static Move reduce(const Plan& plan) {
    Move move = gathering(plan, behind(plan, plan.root + 1), {0, plan.bytes});
    return plan.at_root() ? move.write(0) : move;
  }

  UNJAM_PORTABLE static Move broadcast(const Plan& plan) {
    const u32 hop = behind(plan, plan.root);
    Move move = in_phase(hop, plan.bytes);
    return spreading(plan, hop, hop == 0 ? move.read(0) : move, 0);
  }
};

}  // namespace unjam::core
