#pragma once

// The library's kernels, as handles for cudaLaunchKernelExC.

#include "base/portable.hpp"

namespace unjam::core {

constexpr u32 kBlockThreads = 512;
constexpr u32 kWarpSize = 32;
constexpr u32 kWarps = kBlockThreads / kWarpSize;

// A warp's tile buffer holds 2^tile_bits bytes of its sources. A block needs about 128 KiB of loads
// in flight, so it gets the most that its GPU's shared memory allows.
constexpr u32 kLeastTileBits = 11;
constexpr u32 kMostTileBits = 13;
// It also has room for a further vector from each of so many sources.
constexpr u32 kPaddedSpans = 16;
UNJAM_PORTABLE constexpr u32 tile_buffer_bytes(u32 tile_bits) {
  return (1U << tile_bits) + kPaddedSpans * 16;
}
// A warp reads so many rows at once, and may read that far past the end of its buffer.
constexpr u32 kTileRows = 4;

// Takes a LaunchArgs, and its tile_bits as a u32.
const void* daemon_kernel();
u32 daemon_shared_bytes(u32 tile_bits);

// Takes a RankView and an EnqueueArgs, and runs SubmissionOps::enqueue on one thread.
const void* enqueue_kernel();

// Takes a ProbeArgs, and runs run_probe on one thread.
const void* probe_kernel();

}  // namespace unjam::core
