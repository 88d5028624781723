#include "daemon_kernel/daemon.hpp"
#include "daemon_kernel/gpu/gpu_block.cuh"
#include "daemon_kernel/gpu/kernels.hpp"
#include "daemon_kernel/probe.hpp"

namespace unjam::core {
namespace {

// The tile buffers follow it.
struct alignas(128) SharedMemory {
  GpuBlock::Space block;
  WorkerSpace worker;
  std::array<volatile char, kWarps> warmed;
};

// The shuffle hides where the address comes from. Otherwise the compiler recomputes it at nearly
// every use, from a special register that is slow to read.
__device__ SharedMemory& shared_memory() {
  extern __shared__ SharedMemory shared[];
  const auto address = static_cast<u32>(__cvta_generic_to_shared(shared));
  return *static_cast<SharedMemory*>(__builtin_assume_aligned(
      __cvta_shared_to_generic(__shfl_sync(~0U, address, 0)), alignof(SharedMemory)));
}

__global__ void __launch_bounds__(kBlockThreads, 1)
    unjam_daemon(const __grid_constant__ LaunchArgs args, u32 tile_bits) {
  // Touch every cache line of the arguments now, so that their misses overlap.
  const u32 line = min<u32>(threadIdx.x / kWarpSize * 64, sizeof args - 1);
  const char touched = reinterpret_cast<const char*>(&args)[line];
  shared_memory().warmed[threadIdx.x / kWarpSize] = touched;
  // Only a single call with a block for each work item may let the next kernel start early. In a
  // batch, the arrival of one block's peers says nothing about the other blocks' peers. If that
  // block went on to take charge, the next kernel would start as soon as the other blocks had
  // exited.
  const auto with_block = [&](auto use) {
    SharedMemory& shared = shared_memory();
    if (threadIdx.x == kBlockThreads - 1)
      shared.block.tile_buffers = {reinterpret_cast<std::byte*>(&shared + 1), tile_bits};
    GpuBlock block(shared.block, args.role == Role::kRun && args.calls == 1 &&
                                     args.blocks == args.work_item_count());
    return use(block, shared.worker);
  };
  run_daemon(with_block, args, blockIdx.x);
}

__global__ void unjam_enqueue(const __grid_constant__ RankView rank,
                              const __grid_constant__ EnqueueArgs enqueue_args) {
  SubmissionOps(rank).enqueue(enqueue_args);
}

__global__ void unjam_probe(const __grid_constant__ ProbeArgs args) { run_probe(args); }

}  // namespace

const void* daemon_kernel() { return reinterpret_cast<const void*>(&unjam_daemon); }
u32 daemon_shared_bytes(u32 tile_bits) {
  return sizeof(SharedMemory) + kWarps * tile_buffer_bytes(tile_bits) + kTileRows * kRowBytes;
}
const void* enqueue_kernel() { return reinterpret_cast<const void*>(&unjam_enqueue); }
const void* probe_kernel() { return reinterpret_cast<const void*>(&unjam_probe); }

}  // namespace unjam::core
