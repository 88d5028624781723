#pragma once

// Copies that are not plain.

#include "daemon_kernel/gpu/shifted_tile.cuh"

namespace unjam::core {

// For less than a vector.
__device__ __noinline__ inline void copy_tail(const Step& step, const Transfer& transfer, u32 at) {
  at += warp_lane();
  if (at >= transfer.bytes) return;
  const std::byte value = step.data_of(transfer, first_of(step.contributors(transfer)))[at];
#pragma unroll 1
  for (u64 rest = transfer.to; rest != 0; rest = without_first(rest)) {
    step.target[first_of(rest)][at] = value;
  }
  if (transfer.output != nullptr) transfer.output[at] = value;
}

// Takes the whole vectors of every kWarps-th tile, from `at` on.
__device__ __noinline__ inline void copy_tiles(const Step& step, const Transfer& transfer, u32 at,
                                               u32 tile_bytes) {
  __builtin_assume(__isShared(&step));
  __builtin_assume(__isShared(&transfer));
  const u32 source = first_of(step.contributors(transfer));
  for (; at < transfer.bytes; at += kWarps * tile_bytes) {
    ShiftedTile<kLongUnroll> tile(at, least(at + tile_bytes, transfer.bytes));
    uint4 vectors[kLongUnroll] = {};
    tile.load(step, transfer, source, vectors);
    tile.settle(step, transfer, source, vectors);
    tile.store(step, transfer, vectors);
  }
}

}  // namespace unjam::core
