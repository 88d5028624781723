#include "daemon_kernel/gpu/block_team.cuh"
#include "daemon_kernel/gpu/kernels.hpp"
#include "daemon_kernel/worker.hpp"

namespace unjam::core {
namespace {

__global__ void __launch_bounds__(kBlockThreads, 1)
    unjam_daemon(const __grid_constant__ Instance instance) {
  __shared__ BlockTeam::Space team_space;
  __shared__ WorkerSpace worker_space;
  [[maybe_unused]] __shared__ volatile char warmed[kWarps];
  // Each line of the arguments misses the cache once. Better all now than one after another.
  const u32 line = threadIdx.x / kWarpSize * 64;
  if (line < sizeof instance) warmed[line / 64] = reinterpret_cast<const char*>(&instance)[line];
  BlockTeam team(team_space,
                 instance.job.direct && instance.blocks == instance.call.operation.tickets);
  run_daemon(team, worker_space, instance, blockIdx.x);
}

__global__ void unjam_post(const __grid_constant__ RankView rank,
                           const __grid_constant__ JobRef job) {
  Jobs(rank).post(job);
}

}  // namespace

const void* daemon_kernel() { return reinterpret_cast<const void*>(&unjam_daemon); }
const void* post_kernel() { return reinterpret_cast<const void*>(&unjam_post); }

}  // namespace unjam::core
