#pragma once

// A FastPlan describes a call for the LL or the direct protocol: whose data a member takes, whom it
// gives data to, and where that data lies. The CPU computes it, because that would take the GPU
// longer than a short call does.

#include <array>
#include <span>

#include "collectives/move.hpp"
#include "transport/link/lane_layout.hpp"

namespace unjam::core {

// How a call's data travels. Every call can run as kStaged, and gives the same bits that way.
enum class Protocol : u8 {
  kStaged,  // Through slots, a chunk at a time, by the Interpreter.
  kLl,      // In one hop, as flagged words.
  kDirect,  // From the members' inputs straight to their outputs.
};

// The bytes of each buffer that a work item handles.
struct Slicing {
  u64 stride;  // Between two work items.
  u64 length;
  u64 end;

  UNJAM_PORTABLE Region of(u32 work_item) const {
    const u64 at = min(end, stride * work_item);
    return {at, min(length, end - at)};
  }
};

// This member's buffers, as far as they concern one member. An unused address is 0.
//
// For the LL protocol, `input` is what that member gets and `output` is where its data goes. For
// the direct protocol, they are what that member reads and writes, in its own address space.
struct PeerBuffers {
  u64 input;
  u64 output;
  u64 input_bytes;  // These two are set only for an uneven all-to-all.
  u64 output_bytes;
};

struct alignas(8) FastPlan {
  Protocol protocol;
  // Masks of members. The first two include this one if it uses its own input, or its own output.
  u8 sources;
  u8 targets;
  // For LL, the peers whose headers it needs. For direct, those that use its buffers.
  u8 awaited;
  // For direct: it can finish without these peers if it stages its data, and does so if they are
  // late.
  u8 optional;
  bool reduces;
  // For direct: each target gets a part of its own, whose address here is in PeerBuffers::input.
  bool scatters;
  // For LL, a slice has at most 2^bits words. For direct, a chunk has 2^bits bytes.
  u8 bits;
  // In a graph, the addresses are valid only while the lane has this mapping_epoch. Otherwise 0.
  u64 mapping_epoch;
  Slicing slicing;
  std::array<PeerBuffers, kMaxFastMembers> peers;
};

// The plan of a call's shape, with each buffer's offset plus one in place of its address. The
// direct protocol also needs a lane of local members who may map each other's buffers.
FastPlan lay_out_fast_plan(const Operation& operation, const LaneShape& shape);

// Turns the offsets into this process's addresses, and fills in the sizes of all parts. `splits`
// are those of Operation::splits.
void place_buffers(FastPlan& plan, const Operation& operation, u32 self,
                   std::span<const PeerSplit> splits);

}  // namespace unjam::core
