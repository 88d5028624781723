#pragma once

#include "daemon_kernel/gpu/tile.cuh"

namespace unjam::core {

// Vectors that a thread copies at once. Short transfers take small tiles, to spread over more
// warps.
constexpr u32 kLongUnroll = 16;
constexpr u32 kShortUnroll = 4;
constexpr u32 kLongTransferBytes = 32 * kKiB;

// Returns where it stopped.
template <class Tile>
__device__ __forceinline__ u32 copy_tile(const Step& step, const Transfer& transfer, Tile tile) {
  typename Tile::Units units = {};
  tile.load(step, transfer, first_of(step.contributors(transfer)), units);
  tile.store(step, transfer, units);
  return tile.end();
}

template <class Unit, u32 kUnroll>
__device__ __forceinline__ u32 copy_units(const Step& step, const Transfer& transfer, u32 at,
                                          u32 end) {
#pragma unroll 1
  while (end - at >= sizeof(Unit))
    at = copy_tile(step, transfer, Tile<Unit, kUnroll, false>(at, end));
  return at;
}

// For tails, and for unaligned buffers.
__device__ __noinline__ inline void copy_ragged(const Step& step, const Transfer& transfer, u32 at,
                                                u32 end) {
  if (misalignment(transfer) % 4 == 0) at = copy_units<u32, 8>(step, transfer, at, end);
  copy_units<u8, 8>(step, transfer, at, end);
}

// Takes every kWarps-th tile of a transfer, from `at` on.
__device__ __forceinline__ void copy_tiles(const Step& step, const Transfer& transfer, u32 at,
                                           u32 tile_bytes) {
  using LongTile = Tile<uint4, kLongUnroll, true>;
  if (transfer.to == 0 && transfer.output == nullptr) return;
  for (; at < transfer.bytes; at += kWarps * tile_bytes) {
    const u32 end = least(at + tile_bytes, transfer.bytes);
    u32 done = at;
    if (misalignment(transfer) == 0) {
      done = end - at == LongTile::kBytes
                 ? copy_tile(step, transfer, LongTile(at, end))
                 : copy_units<uint4, kShortUnroll>(step, transfer, at, end);
    }
    if (done != end) copy_ragged(step, transfer, done, end);
  }
}

}  // namespace unjam::core
