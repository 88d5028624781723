#pragma once

// Macros, integer types and limits for code that compiles for both the GPU and the CPU.

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define UNJAM_PORTABLE __host__ __device__ __forceinline__
#define UNJAM_OUT_OF_LINE __host__ __device__ __noinline__ inline
#else
#define UNJAM_PORTABLE inline
#define UNJAM_OUT_OF_LINE inline
#endif

#ifdef __CUDA_ARCH__
#define UNJAM_UNROLL _Pragma("unroll")
#define UNJAM_UNROLL_TWICE _Pragma("unroll 2")
#define UNJAM_NO_UNROLL _Pragma("unroll 1")
#else
#define UNJAM_UNROLL
#define UNJAM_UNROLL_TWICE
#define UNJAM_NO_UNROLL
#endif

namespace unjam::core {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

constexpr u64 kKiB = 1024;
constexpr u64 kMiB = 1024 * kKiB;

// Tells the GPU's compiler that `pointer` is into a block's shared memory. A conversion is safer
// than __builtin_assume: nvcc 13.0 drops a whole function that assumes the same thing twice.
template <class T>
UNJAM_PORTABLE T* in_shared(T* pointer) {
#ifdef __CUDA_ARCH__
  return static_cast<T*>(__cvta_shared_to_generic(__cvta_generic_to_shared(pointer)));
#else
  return pointer;
#endif
}

// These take their arguments by value, because device code cannot bind std::min's references to
// host constants.
template <class T>
UNJAM_PORTABLE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
UNJAM_PORTABLE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

UNJAM_PORTABLE constexpr u64 divide_up(u64 value, u64 by) { return (value + by - 1) / by; }
UNJAM_PORTABLE constexpr u64 round_up(u64 value, u64 to) { return divide_up(value, to) * to; }

constexpr u32 kMaxJobRanks = 2048;

// The most ranks on one host, and the most members of one lane, so that a set of them fits a u64.
constexpr u32 kMaxRanks = 64;

}  // namespace unjam::core
