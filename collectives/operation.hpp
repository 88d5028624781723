#pragma once

#include "base/portable.hpp"
#include "unjam/types.hpp"

namespace unjam::core {

enum class Algorithm : u8 {
  kOneShot,
  kTwoShot,
  kRing,
  kTree,
  // These depend on which members share a host; see collectives/hosts/routes.hpp.
  kHostRing,
  kHostTree,
  kSpanning,
  // These also depend on the speeds of the links; see collectives/stragglers/.
  kOptcc,
  kWeighted,
  // The daemon sees this value for every plan whose moves the CPU computes, such as the five above.
  // It then reads the moves from a table; see collectives/plan_table.hpp.
  kFromTable,
};

// Calls whose buffers hold more than this get Simple staging.
constexpr u64 kLargeCallBytes = 64 * kKiB;

struct PlanTableEntry;

// What an uneven all-to-all exchanges with one peer, in bytes.
struct PeerSplit {
  u64 input_at;
  u64 input_bytes;
  u64 output_at;
  u64 output_bytes;
};

// A validated call, with the plan chosen for it. The choice depends only on the call's signature
// and on settings that ranks share, so members that make the same call choose the same plan.
struct Operation {
  const std::byte* input;
  std::byte* output;
  u64 count;
  u64 scale;            // The bits of a double for floating types, else of an int64; or an address.
  union {               // In host memory.
    PeerSplit* splits;  // One for each member, if it is uneven or an all-gather has offsets.
    PlanTableEntry* plan_table;  // For Algorithm::kFromTable.
  };
  Collective collective;
  DataType type;
  ReduceOp op;
  Algorithm algorithm;
  u16 root : 12;
  u16 kind : 4;  // See kind_of.
  // The call is divided into this many parts, which run on consecutive channels of the lane.
  u8 work_items;
  bool large : 1;     // It should use Simple staging.
  bool is_short : 1;  // It is `large`, but the scheduler still treats it as short.
  bool scale_is_address : 1;
  // It has a plan table, and may run another plan version; see
  // collectives/executor/plan_version.hpp.
  bool adaptive : 1;
};
static_assert(sizeof(Operation) == 48);

constexpr Collective kLastCollective = Collective::kBarrier;

// The bit-fields of Operation and Signature must hold a root, and 1 + a collective.
static_assert(kMaxJobRanks <= 1U << 12 && static_cast<u32>(kLastCollective) + 1 < 1U << 4);

// The collective that error messages name for an Operation or a Signature. The `kind` field is 0,
// or 1 + the Call::kind that the caller gave.
template <class Described>
constexpr Collective kind_of(const Described& call) {
  return call.kind != 0 ? static_cast<Collective>(call.kind - 1) : call.collective;
}

UNJAM_PORTABLE constexpr bool reduces(Collective collective) {
  return collective == Collective::kAllReduce || collective == Collective::kReduce ||
         collective == Collective::kReduceScatter;
}

UNJAM_PORTABLE constexpr bool is_rooted(Collective collective) {
  return collective == Collective::kReduce || collective == Collective::kBroadcast ||
         collective == Collective::kGather || collective == Collective::kScatter;
}

// Whether each member's block goes to all the others, or comes from them all.
constexpr bool moves_blocks(Collective collective) {
  return collective == Collective::kAllGather || collective == Collective::kReduceScatter;
}

UNJAM_PORTABLE constexpr bool is_all_to_all(Collective collective) {
  return collective == Collective::kAllToAll || collective == Collective::kAllToAllUneven;
}

UNJAM_PORTABLE constexpr bool is_pairwise(Collective collective) {
  return collective == Collective::kSend || collective == Collective::kReceive;
}

// Whether a member that only sends can finish before its receivers have started.
constexpr bool may_run_ahead(Collective collective) {
  return is_rooted(collective) || is_pairwise(collective);
}

// Whether an in-place call is known never to write the part of its input that it sends.
constexpr bool preserves_sent_input(Collective collective) {
  return is_rooted(collective) || is_pairwise(collective) || collective == Collective::kAllGather ||
         collective == Collective::kReduceScatter;
}

// Whether partial results travel between ranks, and so get rounded on the way.
UNJAM_PORTABLE constexpr bool relays(Algorithm algorithm) {
  return algorithm >= Algorithm::kRing && algorithm != Algorithm::kWeighted;
}

// Whether the plan's moves depend on the speeds of the links.
constexpr bool follows_speeds(Algorithm algorithm) {
  return algorithm == Algorithm::kOptcc || algorithm == Algorithm::kWeighted;
}

// The sizes of a rank's buffers, in multiples of `count` elements; 0 for one that it does not use.
struct Extent {
  u32 input;
  u32 output;
};

constexpr Extent extent_of(Collective collective, u32 members, bool at_root) {
  const u32 root_only = at_root ? 1 : 0;
  switch (collective) {
    case Collective::kAllReduce: return {1, 1};
    case Collective::kReduce: return {1, root_only};
    case Collective::kBroadcast: return {root_only, 1};
    case Collective::kAllGather: return {1, members};
    case Collective::kReduceScatter: return {members, 1};
    case Collective::kGather: return {1, root_only * members};
    case Collective::kScatter: return {root_only * members, 1};
    case Collective::kAllToAll: return {members, members};
    case Collective::kSend: return {1, 0};
    case Collective::kReceive: return {0, 1};
    default: return {0, 0};
  }
}

}  // namespace unjam::core
