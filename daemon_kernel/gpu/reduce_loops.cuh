#pragma once

// Reduces the sources of a loaded tile, in its buffer: any type, operator and alignment.

#include "collectives/executor/plain_sum.hpp"
#include "daemon_kernel/gpu/tile.cuh"

namespace unjam::core {

// Calls `reduce` with this thread's vector of each row of the first span, and stores the result
// there.
template <class Reduce>
__device__ __forceinline__ void reduce_rows(const Tile& tile, Reduce reduce) {
#pragma unroll 1
  for (u32 row_at = 0; row_at < tile.bytes; row_at += kRowBytes) {
    const u32 own_at = row_at + warp_lane() * kVectorBytes;
    std::byte* const own = tile.buffer + min(own_at, tile.bytes - 1) / kVectorBytes * kVectorBytes;
    const uint4 result = reduce(own);
    __syncwarp();  // A shifted read includes the next thread's vector.
    if (own_at < tile.bytes) *reinterpret_cast<uint4*>(own) = result;
  }
}

template <class T>
__device__ __noinline__ void reduce_any(Tile tile) {
  __builtin_assume(__isShared(&tile.step) && __isShared(&tile.transfer) && __isShared(tile.buffer));
  const Reduction<T> reduction(tile.step, tile.transfer);
  const u64 sources = tile.step.contributors(tile.transfer);
  reduce_rows(tile, [&](const std::byte* own) {
    return same_bits<uint4>(reduction.elements(sources, [&](u32 member) {
      const u32 span = __popcll(sources & (bit(member) - 1));
      return same_bits<std::array<T, kVectorBytes / sizeof(T)>>(
          read_shifted(own + span * tile.span_bytes, misalignment(tile.source(member))));
    }));
  });
}

// A faster loop for sums. `shifts` has the sources' misalignments, in four bits each.
template <class T>
__device__ __noinline__ void sum_shifted(Tile tile, u32 sources, u64 shifts) {
  __builtin_assume(__isShared(tile.buffer));
  reduce_rows(tile, [&](const std::byte* from) {
    PlainSum<T, uint4> sum;
#pragma unroll 2
    for (u32 i = 0; i < sources; ++i, from += tile.span_bytes) {
      const u32 shift = shifts >> 4 * i & 15;
      sum.add(shift != 0 ? read_shifted(from, shift) : *reinterpret_cast<const uint4*>(from));
    }
    return sum.result();
  });
}

// The result starts at the buffer's first byte.
__device__ __forceinline__ void reduce(const Tile& tile, u32 sources, u64 shifts) {
  const ReduceParams& params = tile.step.reduce_params;
  if (params.op == ReduceOp::kSum && sources <= 16 &&
      with_plain_type(params, sources,
                      [&](auto zero) { sum_shifted<decltype(zero)>(tile, sources, shifts); })) {
    return;
  }
  with_type(params.type, [&](auto zero) { reduce_any<decltype(zero)>(tile); });
}

}  // namespace unjam::core
