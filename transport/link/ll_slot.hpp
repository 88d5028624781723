#pragma once

#include "transport/link/lane_layout.hpp"

namespace unjam::core {

// The slot of one LL message. Its payload moves eight bytes at a time, as two flagged words.
struct alignas(16) LlSlot {
  u64* words;
  u32 message;

  // `slots` points to the edge's first slot.
  UNJAM_PORTABLE static LlSlot of(u64* slots, u32 ll_slot_bytes, u32 message) {
    return {slots + message % kSlots * ll_slot_bytes / 4, message};
  }

  UNJAM_PORTABLE u64* at(u32 offset) const { return words + offset / 4; }

  // These two pair with each other.
  UNJAM_PORTABLE WordPair load(u32 offset, cuda::memory_order order = kRelaxed) const {
    return load_pair(at(offset), order);
  }
  UNJAM_PORTABLE void store(u32 offset, u64 payload, cuda::memory_order order = kRelaxed) const {
    store_pair(at(offset),
               {flagged(message, low_half(payload)), flagged(message, high_half(payload))}, order);
  }

  UNJAM_PORTABLE bool is_complete(const WordPair& pair) const {
    return ((high_half(pair[0]) ^ (message + 1)) | (high_half(pair[1]) ^ (message + 1))) == 0;
  }
  // What to wait for, unless `pair`, which was loaded from `offset`, is complete.
  UNJAM_PORTABLE Watch watch_for(const WordPair& pair, u32 offset) const {
    if (!belongs_to(pair[0], message)) return {at(offset), pair[0]};
    return belongs_to(pair[1], message) ? Watch{} : Watch{at(offset) + 1, pair[1]};
  }
  UNJAM_PORTABLE static u64 payload_of(const WordPair& pair) {
    return pack(low_half(pair[1]), low_half(pair[0]));
  }
};

}  // namespace unjam::core
