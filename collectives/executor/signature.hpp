#pragma once

// The headers that members compare before they use each other's data, and the sequence numbers that
// order a lane's calls.

#include <cuda/std/bit>

#include "collectives/operation.hpp"
#include "transport/link/link.hpp"

namespace unjam::core {

// The arguments of a call that must match on all members.
struct Signature {
  u64 count : 48;  // For an uneven all-to-all, the bytes that the writer sends to the reader.
  u64 root : 12;
  u64 kind : 4;
  Collective collective;
  DataType type;
  ReduceOp op;
  // The plan of an adaptive call; see plan_version.hpp. It is not compared.
  u8 plan_version;
  u32 ordinal;  // The number of earlier calls on the lane.

  UNJAM_PORTABLE u64 sizes() const { return u64{count} | u64{root} << 48 | u64{kind} << 60; }
  UNJAM_PORTABLE u32 kinds() const {
    return static_cast<u32>(collective) | static_cast<u32>(type) << 8 | static_cast<u32>(op) << 16;
  }
  UNJAM_PORTABLE bool operator==(const Signature& other) const {
    return sizes() == other.sizes() && kinds() == other.kinds() && ordinal == other.ordinal;
  }
};

// Every work item starts by sending a Header to each member of its lane. Its address does not
// depend on the plan, so members that chose different plans still see the mismatch.
struct Header {
  Signature signature;
  u64 scale;
  // A hash of the lane's earlier signatures. A sender that finished early has not compared those.
  u32 history;
  // 1 + the heap offset of the writer's Simple staging, in units of kHeapGrain; 0 if it has none.
  u32 advert : 31;
  u32 offers_direct : 1;
  // With that offer: the reader's part of the writer's buffers, in the reader's address space. In
  // an all-to-all the reader only writes, and `input` has the bytes that an uneven one expects of
  // it, with the top bit set.
  u64 input;
  u64 output;
};
static_assert(sizeof(Header) == sizeof(HeaderWords));

// A call's position in its lane. The lane's work item t runs on channel t % channels, where its
// channel_seq is t / channels.
struct SeqNum {
  u64 work_item;
  u32 ordinal;
  u32 history;
};

UNJAM_PORTABLE Signature signature_of(const Operation& operation, u32 ordinal) {
  const Collective collective =
      is_pairwise(operation.collective) ? Collective::kSend : operation.collective;
  return {
      operation.count, operation.root, operation.kind, collective, operation.type, operation.op, 0,
      ordinal};
}

// The effect of a run of calls on a lane's SeqNum, wherever the run starts. The history is a
// polynomial hash of the calls' signatures, so a whole run can be applied at once.
struct SeqDelta {
  u64 work_items = 0;
  u32 calls = 0;
  u32 history = 0;
  u32 factor = 1;  // Multiplies the history from before the run.

  UNJAM_PORTABLE static SeqDelta of(const Operation& operation) {
    constexpr u32 kOddFactor = 0x9e3779b1;
    const Signature signature = signature_of(operation, 0);
    return {operation.work_items, 1, high_half(mix(mix(0, signature.sizes()), signature.kinds())),
            kOddFactor};
  }

  // The sequence number after this run, if the run begins at `start`.
  UNJAM_PORTABLE SeqNum after(const SeqNum& start) const {
    return {start.work_item + work_items, start.ordinal + calls, start.history * factor + history};
  }
  UNJAM_PORTABLE SeqDelta then(const SeqDelta& next) const {
    const SeqNum end = next.after({work_items, calls, history});
    return {end.work_item, end.ordinal, end.history, factor * next.factor};
  }
};

// Returns the lane's next sequence number for `operation`, and advances `next` past it.
UNJAM_PORTABLE SeqNum take_seq(SeqNum& next, const Operation& operation) {
  const SeqNum seq = next;
  next = SeqDelta::of(operation).after(seq);
  return seq;
}

// The two signatures of a call on which this member and `peer` disagree.
struct Mismatch {
  Signature mine;
  Signature theirs;
  u32 peer;
  bool known;  // False if that call's headers have been overwritten.
};

// Finds the earliest call on which the inbox's headers differ from this member's own.
UNJAM_PORTABLE Mismatch find_earlier_mismatch(const LaneShape& shape, std::byte* inbox, u32 peer) {
  Mismatch found{{}, {}, peer, false};
  for (u32 slot = 0; slot < shape.channels * kSlots; ++slot) {
    EdgeControl& own = shape.control(inbox, slot / kSlots, shape.self);
    // Pairs with Link::write_header; read_header then confirms that the words belong together.
    const u32 flag = high_half(system_atomic(own.header[slot % kSlots][0]).load(kRelaxed));
    HeaderWords own_words{};
    HeaderWords peer_words{};
    if (flag == 0 || read_header(own, flag - 1, own_words) ||
        read_header(shape.control(inbox, slot / kSlots, peer), flag - 1, peer_words)) {
      continue;
    }
    const auto mine = cuda::std::bit_cast<Header>(own_words);
    auto theirs = cuda::std::bit_cast<Header>(peer_words);
    if (mine.signature.collective == Collective::kAllToAllUneven) {
      theirs.signature.count = mine.signature.count;
    }
    // Equal histories single out the first call that differed.
    if (mine.history == theirs.history && !(mine.signature == theirs.signature)) {
      found = {mine.signature, theirs.signature, peer, true};
    }
  }
  return found;
}

}  // namespace unjam::core
