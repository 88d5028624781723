#pragma once

#include <mutex>
#include <vector>

#include "daemon_kernel/daemon_memory.hpp"
#include "host_api/settings.hpp"
#include "transport/exchange.hpp"
#include "transport/fork.hpp"
#include "transport/heaps.hpp"

namespace unjam::core {

// Slots beyond UNJAM_MAX_PENDING, so that a full queue can still be waited for.
constexpr u32 kReserveSlots = 1024;

inline u32 slots_for(const Settings& settings) {
  return settings.max_pending * (settings.holds_syncs ? 2 : 1) + kReserveSlots;
}

// The services that every part of a context uses.
struct Rank {
  Rank(std::string job_name, int own_rank, int job_size, Settings chosen,
       std::unique_ptr<Device> own_device, std::shared_ptr<Mesh> own_mesh);

  const Origin origin;
  const std::string job;  // Its name on this host.
  const int rank;
  const int size;
  const Settings settings;
  const std::unique_ptr<Device> device;
  DaemonMemory daemon;
  const std::shared_ptr<Mesh> mesh_owner;
  Mesh& mesh = *mesh_owner;
  Exchange exchange;
  Heaps heaps;
  std::vector<std::shared_ptr<void>> pinned_blocks;
  Arena pinned;
  // By rank, the ranks that its device reaches and is reached by. Fixed once the job has joined.
  std::vector<u64> device_peers;

  // Guards `daemon`, the groups and the job table. It is never held across a CUDA call, which can
  // wait for the driver's lock, so a timeout or an abort always gets through.
  std::mutex mutex;
};

}  // namespace unjam::core
