#pragma once

// What the interpreter hands to a back end's copy-and-reduce loops.

#include <array>

#include "collectives/move.hpp"

namespace unjam::core {

// One chunk of one move. Its sources and targets may have any alignment. A target may be the same
// memory as a source, but may not overlap it in another way.
struct Transfer {
  const std::byte* input;  // Or null.
  std::byte* output;       // Or null.
  u64 from;
  Partials partials;
  u64 to;
  u64 peer_at;  // Added to the peers' addresses.
  u32 bytes;    // 0 if the move has no chunk in this step.
  Action action;

  UNJAM_PORTABLE void skip_copy_in_place() {
    if (action == Action::kCopy && output == input) output = nullptr;
  }
};

// How a call's elements combine.
struct ReduceParams {
  DataType type;
  ReduceOp op;
  u16 members;       // The size of the group.
  const u64* scale;  // By member.
};

// The transfers that a block runs between two barriers, and the peers' addresses.
struct Step {
  const Transfer* transfers;
  const std::byte* const* source;  // By member.
  std::byte* const* target;
  u32 count;
  u32 self;
  ReduceParams reduce_params;
  bool is_staged;               // The peers' addresses are slots, which are worth caching.
  const HostSizes* host_sizes;  // Or null.

  // The members whose data a transfer reads, this one included.
  UNJAM_PORTABLE u64 contributors(const Transfer& transfer) const {
    return transfer.from | (transfer.input != nullptr ? bit(self) : 0);
  }
  UNJAM_PORTABLE const std::byte* data_of(const Transfer& transfer, u32 member) const {
    return member == self ? transfer.input : in_shared(source)[member] + transfer.peer_at;
  }
  // The members that it writes to.
  UNJAM_PORTABLE u64 receivers(const Transfer& transfer) const {
    return transfer.to | (transfer.output != nullptr ? bit(self) : 0);
  }
  UNJAM_PORTABLE std::byte* target_of(const Transfer& transfer, u32 member) const {
    return member == self ? transfer.output : in_shared(target)[member] + transfer.peer_at;
  }
};

}  // namespace unjam::core
