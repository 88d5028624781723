#pragma once

#include <mutex>
#include <vector>

#include "daemon_kernel/daemon_memory.hpp"
#include "runtime/base/job_info.hpp"
#include "runtime/base/local_path.hpp"
#include "runtime/base/settings.hpp"
#include "transport/control/fork.hpp"
#include "transport/control/oob_all_gather.hpp"
#include "transport/memory/heaps.hpp"
#include "transport/wire/remote_lanes.hpp"

namespace unjam::core {

// Slots beyond UNJAM_MAX_PENDING, so that a full queue can still be waited for.
constexpr u32 kReserveSlots = 1024;

inline u32 slots_for(const Settings& settings) {
  return settings.max_pending * (settings.holds_syncs ? 2 : 1) + kReserveSlots;
}

// Where a rank is.
struct PeerInfo {
  u32 host;       // Hosts are numbered by their lowest ranks.
  u8 local_rank;  // Among its host's ranks, from the lowest.
  u8 order;       // Its position in its host's preferred ring.
  u64 reach;      // By local rank, the ranks of its host that its device reaches and is reached by.
  // The slowest kind among the pairs of its host that use peer memory. It is kSameGpu if no two
  // GPUs there do, and on the CPU.
  PathKind slowest_peer_path = PathKind::kSameGpu;
  u8 max_blocks = 1;
  NicInfo nics = {};  // In a job on several hosts.
};

// The services that every part of a context uses.
struct CommState {
  CommState(std::string name, int own_rank, int job_size, Settings chosen,
            std::unique_ptr<Device> own_device, std::shared_ptr<OobChannel> own_oob);

  std::vector<int> everyone() const;
  // The ranks of this host, with this one.
  RankSet local_ranks() const { return RankSet::range(0, size) - oob.remote_ranks(); }
  // Whether the job spans hosts, and has too many ranks for all to talk to each other.
  bool is_in_large_job() const {
    return size > static_cast<int>(settings.max_dense) && !oob.remote_ranks().empty();
  }

  const Origin origin;
  const std::string job_name;
  JobInfo job = own_job_info(job_name);  // Completed under the mutex as the rank joins.
  const int rank;
  const int size;
  const Settings settings;
  const std::unique_ptr<Device> device;
  DaemonMemory daemon;
  const std::shared_ptr<OobChannel> oob_owner;
  OobChannel& oob = *oob_owner;
  // Null if the job has one host. The OOB channel owns it. Set under the mutex as the rank joins.
  RemoteLanes* remote_lanes = nullptr;
  OobAllGather oob_gather;
  Heaps heaps;
  std::vector<std::shared_ptr<void>> pinned_blocks;
  Arena pinned;
  std::vector<PeerInfo> peers;   // By rank. Fixed once the job has joined.
  std::vector<LocalPath> paths;  // To the ranks of this host, by local rank. Likewise.

  // Guards `daemon`, the groups and the submission table. It is never held across a CUDA call,
  // which can wait for the driver's lock, so a timeout or an abort always gets through.
  std::mutex mutex;
};

}  // namespace unjam::core
