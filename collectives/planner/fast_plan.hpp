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

// In the LL protocol, each member has a share of a GPU block's threads. So many of those carry its
// header.
constexpr u32 kLlHeaderThreads = 8;
// The longest slice of which each thread has one word.
constexpr u64 ll_slice_bytes(u32 members) {
  return 4 * kKiB / cuda::std::bit_ceil(members) - sizeof(u64) * kLlHeaderThreads;
}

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

// What concerns one member. An unused address is 0.
struct FastPeer {
  struct Slots {
    u64* out;
    u64* in;
  };
  struct Bytes {
    u64 input;
    u64 output;
  };

  // In this member's buffers. For the LL protocol, `input` is what that member gets and `output` is
  // where its data goes. For the direct protocol, they are what that member reads and writes, in
  // its own address space.
  u64 input;
  u64 output;
  EdgeControl* control_out;  // This and the slots are those of channel 0.
  union {
    Slots slots;  // For the LL protocol.
    Bytes bytes;  // For the direct protocol. They are 0 except in an uneven all-to-all.
  };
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
  // For direct: each target gets a part of its own, whose address here is in FastPeer::input.
  bool scatters;
  // For LL, the members fit in so many bits. For direct, a chunk has 2^bits bytes.
  u8 bits;
  std::array<u64, 2> signature;  // With an ordinal of 0.
  // In a graph, the addresses are valid only while the lane has this mapping_epoch. Otherwise 0.
  u64 mapping_epoch;
  Slicing slicing;
  std::array<FastPeer, kMaxFastMembers> peers;
};

// The plan of a call's shape, with each buffer's offset plus one in place of its address. The
// direct protocol also needs a lane of local members who may map each other's buffers.
FastPlan lay_out_fast_plan(const Operation& operation, const LaneShape& shape);

// Turns the offsets into this process's addresses, and fills in the rest but for the signature.
// `splits` are those of Operation::splits.
void complete_fast_plan(FastPlan& plan, const Operation& operation, const LaneShape& shape,
                        std::span<const Peer> peers, std::span<const PeerSplit> splits);

// Whether each work item of a completed plan moves all its data at once.
bool is_one_chunk(const FastPlan& plan, const Operation& operation);

}  // namespace unjam::core
