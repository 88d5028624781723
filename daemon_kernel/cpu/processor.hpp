#pragma once

// What the CPU's loops use of the processor at hand. None of it changes a result's bits.

#include <cstring>

#include "base/portable.hpp"

// Sanitizers cannot see streaming stores.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)

#include <emmintrin.h>

#define UNJAM_WITH_WIDE_VECTORS [[gnu::target("avx2"), gnu::flatten]]

namespace unjam::core {

inline bool has_wide_vectors() { return __builtin_cpu_supports("avx2"); }

// Whether a transfer to a peer should pass by the caches. AMD's cores often share none, and there
// this made a large all-reduce a fifth faster. On a Xeon it was a third slower.
inline bool should_stream(u64 bytes) { return bytes >= 16 * kKiB && __builtin_cpu_is("amd"); }

// `to` is aligned to 16 bytes. No release orders these stores before finish_streaming().
inline void stream_to(std::byte* to, const void* from, u64 bytes) {
  const u64 whole = bytes / 16;
  for (u64 i = 0; i < whole; ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                     _mm_loadu_si128(static_cast<const __m128i*>(from) + i));
  }
  std::memcpy(to + 16 * whole, static_cast<const std::byte*>(from) + 16 * whole, bytes % 16);
}

inline void finish_streaming() { _mm_sfence(); }

}  // namespace unjam::core

#else

#define UNJAM_WITH_WIDE_VECTORS

namespace unjam::core {

inline bool has_wide_vectors() { return false; }
inline bool should_stream(u64 /*bytes*/) { return false; }
inline void stream_to(std::byte* to, const void* from, u64 bytes) { std::memcpy(to, from, bytes); }
inline void finish_streaming() {}

}  // namespace unjam::core

#endif
