#pragma once

// The GPU's copy-and-reduce loops, for all protocols. The warps take their shares of a step's
// transfers with no barrier between them, so that one warp's loads overlap another's stores. A
// block needs about 128 KiB of loads in flight. So the loops are out of line, where they have all
// the registers to themselves.

#include "daemon_kernel/gpu/plain_loops.cuh"
#include "daemon_kernel/gpu/reduce_loops.cuh"

namespace unjam::core {

// The warps' tile buffers.
struct TileBuffers {
  std::byte* first;
  u32 tile_bits;  // See tile_buffer_bytes.
};

// Runs this warp's tiles of a transfer that is not plain. It is number `warp` of `warps`.
__device__ __noinline__ inline void run_tiles(const Step& step, const Transfer& transfer,
                                              const TileBuffers& buffers, u32 warp, u32 warps) {
  std::byte* const buffer =
      buffers.first + threadIdx.x / kWarpSize * tile_buffer_bytes(buffers.tile_bits);
  __builtin_assume(__isShared(&step) && __isShared(&transfer) && __isShared(buffer));
  const u32 sources = __popcll(step.contributors(transfer));
  const u32 source_bits = 32 - __clz(sources - 1) + (sources > kPaddedSpans ? 1 : 0);
  // A short transfer has short tiles, so that more warps share it.
  const u32 fair_bits = 32 - __clz((transfer.bytes - 1) / kWarps | (kRowBytes - 1));
  const u32 tile_bytes = 1U << min(buffers.tile_bits - source_bits, fair_bits);
#pragma unroll 1
  for (u32 at = warp * tile_bytes; at < transfer.bytes; at += warps * tile_bytes) {
    const Tile tile{step,   transfer,
                    buffer, tile_bytes + kVectorBytes,
                    at,     min(tile_bytes, transfer.bytes - at)};
    const u64 shifts = tile.load();
    const bool copies = transfer.action == Action::kCopy;
    if (!copies) reduce(tile, sources, shifts);
    __syncwarp();
    tile.store(copies ? low_half(shifts) : 0);
    __syncwarp();
  }
}

// Like run_step, in fewer instructions, for a step of one transfer.
__device__ __noinline__ inline void run_only_transfer(const Step& step,
                                                      const TileBuffers& buffers) {
  const Transfer& transfer = *step.transfers;
  __builtin_assume(__isShared(&step) && __isShared(&transfer));
  const u32 warp = threadIdx.x / kWarpSize;
  if (transfer.bytes == 0 || step.receivers(transfer) == 0) return;
  if (!run_if_plain(step, transfer, warp)) run_tiles(step, transfer, buffers, warp, kWarps);
}

__device__ __noinline__ inline void run_step(const Step& step, const TileBuffers& buffers) {
  __builtin_assume(__isShared(&step));
  // The shuffle tells the compiler that the value is uniform across the warp.
  u32 warp = __shfl_sync(~0U, threadIdx.x / kWarpSize, 0);
#pragma unroll 1
  for (u32 first = 0; first < step.count; first += kWarpSize) {
    // Each thread looks at one transfer, and counts the warps that its rows need.
    const Transfer& own = step.transfers[min(first + warp_lane(), step.count - 1)];
    __builtin_assume(__isShared(&own));
    const bool is_busy =
        first + warp_lane() < step.count && own.bytes != 0 && step.receivers(own) != 0;
    const u32 own_warps = min((own.bytes + 128) / (kRowBytes - 2 * kVectorBytes) + 2, kWarps);
#pragma unroll 1
    for (u32 busy = __ballot_sync(~0U, is_busy); busy != 0; busy = clear_lowest_bit(busy)) {
      // Short transfers go to different warps. The one before the first takes the edges.
      const u32 warps = __shfl_sync(~0U, own_warps, ctz(busy));
      if (warp < warps) {
        const Transfer& transfer = step.transfers[first + ctz(busy)];
        __builtin_assume(__isShared(&transfer));
        const u32 position = (warp - 1) % kWarps;
        if (!run_if_plain(step, transfer, position))
          run_tiles(step, transfer, buffers, warp, warps);
      }
      warp = (warp - warps) % kWarps;
    }
  }
}

}  // namespace unjam::core
