#pragma once

// The LL protocol's loads, stores and arithmetic, on eight bytes at a time.

#include "collectives/executor/plain_sum.hpp"

namespace unjam::core {

// load_word and store_word access up to eight bytes at any alignment.
UNJAM_PORTABLE u64 load_word(const std::byte* from, u32 bytes) {
  u64 word = 0;
  if (bytes == 8 && reinterpret_cast<std::uintptr_t>(from) % 8 == 0) {
    memcpy(&word, __builtin_assume_aligned(from, 8), 8);
  } else {
    UNJAM_UNROLL
    for (u32 i = 0; i < 8; ++i) word |= i < bytes ? static_cast<u64>(from[i]) << 8 * i : 0;
  }
  return word;
}

UNJAM_PORTABLE void store_word(std::byte* to, u32 bytes, u64 word) {
  if (bytes == 8 && reinterpret_cast<std::uintptr_t>(to) % 8 == 0) {
    memcpy(__builtin_assume_aligned(to, 8), &word, 8);
  } else {
    UNJAM_UNROLL
    for (u32 i = 0; i < 8; ++i) {
      if (i < bytes) to[i] = static_cast<std::byte>(word >> 8 * i);
    }
  }
}

// One word from each member, `stride` words apart.
struct MemberWords {
  const u64* first;
  u32 stride;

  UNJAM_PORTABLE u64 of(u32 member) const { return first[std::size_t{member} * stride]; }
};

UNJAM_OUT_OF_LINE u64 reduce_any_words(ReduceParams params, MemberWords words) {
  u64 result = 0;
  with_type(params.type, [&]<class T>(T /*zero*/) {
    result =
        same_bits<u64>(Reduction<T>(params).elements(low_bits(params.members), [&](u32 member) {
          return same_bits<std::array<T, 8 / sizeof(T)>>(words.of(member));
        }));
  });
  return result;
}

UNJAM_PORTABLE u64 reduce_words(const ReduceParams& params, MemberWords words) {
  u64 result = 0;
  bool is_exact = false;
  with_plain_type(params, params.members, [&]<class T>(T /*zero*/) {
    PlainSum<T, u64> sum;
    UNJAM_UNROLL_TWICE
    for (u32 member = 0; member < params.members; ++member) sum.add(words.of(member));
    is_exact = params.op == ReduceOp::kSum || sum.average(Divisor(params.members), words.of(0));
    result = sum.result();
  });
  return is_exact ? result : reduce_any_words(params, words);
}

}  // namespace unjam::core
