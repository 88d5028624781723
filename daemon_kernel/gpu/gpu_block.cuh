#pragma once

#include <cub/block/block_reduce.cuh>
#include <cuda/ptx>

#include "base/block.hpp"
#include "daemon_kernel/gpu/kernels.hpp"
#include "daemon_kernel/gpu/warp_loops.cuh"

namespace unjam::core {

// The Block of the GPU back end, which is a CUDA thread block. base/block.hpp describes the
// interface.
class GpuBlock {
 public:
  static constexpr u32 kSize = kBlockThreads;
  static constexpr bool kStartsEarly = true;
  static constexpr u32 kPollsForAClockRead = 16;
  using Reduce = cub::BlockReduce<u64, kSize>;

  struct Space {
    Reduce::TempStorage reduce;
    u64 result;
    TileBuffers tile_buffers;
    u32 ballots[2][kWarps];  // Double-buffered, so that reduce_or needs only one barrier.
  };

  // With `overlaps`, the stream's next kernel may start while this one finishes.
  __device__ GpuBlock(Space& space, bool overlaps) : space_(space), overlaps_(overlaps) {}

  // Reads the register afresh each time. Otherwise the compiler computes every address that depends
  // on it before the daemon's loop, and then has to spill them.
  __device__ u32 thread_index() const {
    u32 index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
  }
  __device__ void assume_shared(const void* space) const {
    __builtin_assume(__isShared(space) && __isShared(&space_));
  }
  __device__ bool is_leader() const { return threadIdx.x == 0; }
  __device__ void sync() const { __syncthreads(); }
  __device__ bool any(bool vote) const { return __syncthreads_or(vote) != 0; }

  __device__ void sync_without_post_warps() const {
    if (index_in_role(*this, WarpRole::kPost) < kMaxRanks) return;
    asm volatile("barrier.sync 1, %0;" : : "n"(kSize - kMaxRanks) : "memory");
  }

  __device__ u32 reduce_or(u32 bits) {
    u32* const ballots = space_.ballots[parity_ ^= 1];
    bits = __reduce_or_sync(~0U, bits);
    if (warp_lane() == 0) ballots[thread_index() / kWarpSize] = bits;
    sync();
    return __reduce_or_sync(~0U, ballots[thread_index() % kWarps]);
  }

  __device__ u64 reduce_max(u64 value) {
    const auto larger = [](u64 a, u64 b) { return a < b ? b : a; };
    const u64 result = Reduce(space_.reduce).Reduce(value, larger);
    if (is_leader()) space_.result = result;
    sync();
    value = space_.result;
    sync();
    return value;
  }

  __device__ u64 now_ns() const { return cuda::ptx::get_sreg_globaltimer(); }

  // A long wait backs off, to leave memory bandwidth to the blocks that are working.
  __device__ void pause(u64 waited_ns) const {
    if (waited_ns > 20'000) __nanosleep(500);
  }

  // An idle block backs off too. Without that, 16 idle blocks per rank slowed a training step by a
  // quarter.
  __device__ void idle(u64 quiet_ns) const {
    if (quiet_ns > 8'000) __nanosleep(low_half(min<u64>(quiet_ns / 8, 20'000)));
  }

  __device__ bool move(const Step& step, bool vote = false) const {
    step.count == 1 ? run_only_transfer(step, space_.tile_buffers)
                    : run_step(step, space_.tile_buffers);
    return any(vote);
  }

  __device__ void await_stream() const {
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
  }

  // The next kernel's blocks occupy SMs while they wait, and serve no call. So they may start only
  // once this call no longer depends on a kernel that has yet to be launched.
  __device__ void all_peers_arrived() const {
#if __CUDA_ARCH__ >= 900
    if (overlaps_) cudaTriggerProgrammaticLaunchCompletion();
#endif
  }
  __device__ void about_to_exit() const {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
  }
  __device__ void serve_others() { overlaps_ = false; }

 private:
  Space& space_;
  bool overlaps_;
  u8 parity_ = 0;
};

}  // namespace unjam::core
