// How a rank joins its job: the ranks compare settings, learn where their peers are, and map each
// other's heaps.

#include "runtime/group_builder.hpp"
#include "runtime/paths/host_paths.hpp"
#include "runtime/runtime.hpp"
#include "runtime/topology_setup.hpp"
#include "transport/wire/secret.hpp"

namespace unjam::core {
namespace {

// Keys of the all-gathers and the group that come before any of the program's.
enum : u64 { kInitInfoKey = 1, kReachKey, kPathsKey, kUploadsKey, kJoinedKey, kRingsKey };

// What each rank tells the others as it joins.
struct InitInfo {
  DeviceId device;
  u8 is_gpu;
  u8 algorithm;
  u8 reproducible;
  u8 host_links;
  u32 max_dense;
  u64 rates;
  u32 size;
  u32 first_on_host;  // The lowest rank of its host.
  u64 nonce;
  GpuLocation gpu_location;
  ProcessId process;
  std::int64_t time;
};

u64 digest_of_rates(const Settings& settings) {
  u64 digest = settings.adapts ? 1 : 0;
  for (const auto& [rank, speed] : settings.speeds) digest = mix(digest, pack(rank, speed));
  return digest;
}

InitInfo init_info_of(CommState& comm) {
  const Settings& settings = comm.settings;
  return {comm.device->memory().id(),
          comm.device->traits().ordinal >= 0,
          static_cast<u8>(settings.algorithm ? 1 + static_cast<u8>(*settings.algorithm) : 0),
          settings.reproducible,
          settings.host_links,
          settings.max_dense,
          digest_of_rates(settings),
          static_cast<u32>(comm.size),
          static_cast<u32>(comm.local_ranks().front()),
          random_key()[0],
          gpu_location_of(comm),
          own_process_id(settings.host_id, comm.device->traits().ordinal),
          unix_time()};
}

void note_processes(CommState& comm, std::span<const InitInfo> infos) {
  const std::lock_guard lock(comm.mutex);
  comm.job.started_at = infos.front().time;
  for (const InitInfo& info : infos) {
    const auto& bus_id = info.gpu_location.bus_id;
    comm.job.processes.push_back({info.process, {bus_id.begin(), std::ranges::find(bus_id, 0)}});
  }
}

// Names a setting that must be equal on all ranks and is not; null if there is none.
const char* first_difference(const InitInfo& a, const InitInfo& b) {
  if (a.size != b.size) return "the job's size";
  if (a.is_gpu != b.is_gpu) return "their back end (UNJAM_DEVICE)";
  if (a.algorithm != b.algorithm) return "UNJAM_ALGO";
  if (a.reproducible != b.reproducible) return "UNJAM_REPRODUCIBLE";
  if (a.host_links != b.host_links) return "UNJAM_LINK";
  if (a.max_dense != b.max_dense) return "UNJAM_MAX_DENSE";
  if (a.rates != b.rates) return "UNJAM_RATES";
  return nullptr;
}

void check_settings(const CommState& comm, std::span<const InitInfo> infos) {
  for (int peer = 0; peer < comm.size; ++peer) {
    if (const char* const setting = first_difference(infos[peer], infos[comm.rank])) {
      fail_naming_rank(Code::kInvalidSetting, "rank {} and rank {} differ in {}", comm.rank, peer,
                       setting);
    }
  }
  const auto& speeds = comm.settings.speeds;
  if (!speeds.empty() && speeds.rbegin()->first >= static_cast<u32>(comm.size)) {
    fail(Code::kInvalidSetting, "UNJAM_RATES names rank {}, but the job has ranks 0 to {}",
         speeds.rbegin()->first, comm.size - 1);
  }
}

// A rank's reach is only itself until its paths are settled.
std::vector<PeerInfo> peer_infos_of(std::span<const InitInfo> infos) {
  std::vector<PeerInfo> peers;
  std::vector<u8> host_sizes;
  for (u32 rank = 0; rank < infos.size(); ++rank) {
    const u32 first = infos[rank].first_on_host;
    if (first >= rank) host_sizes.push_back(0);
    const u32 host = first >= rank ? static_cast<u32>(host_sizes.size() - 1) : peers[first].host;
    const u8 local_rank = host_sizes[host]++;
    peers.push_back({host, local_rank, local_rank, bit(local_rank)});
  }
  return peers;
}

std::vector<LocalGpu> local_gpus_of(const CommState& comm, std::span<const InitInfo> infos) {
  std::vector<LocalGpu> gpus;
  for (const int peer : comm.local_ranks()) {
    gpus.push_back({infos[peer].device, comm.job.processes[peer].bus_id});
  }
  return gpus;
}

// Sets CommState::peers, and opens the heaps.
HostPaths agree_with_peers(CommState& comm) {
  const std::vector<InitInfo> infos =
      comm.oob_gather.gather(kInitInfoKey, comm.everyone(), init_info_of(comm), "join");
  check_settings(comm, infos);
  note_processes(comm, infos);
  comm.oob_gather.set_max_direct(comm.settings.max_dense);
  comm.peers = peer_infos_of(infos);
  HostPaths paths(comm, local_gpus_of(comm, infos), mix(infos[0].nonce, kPathsKey));
  std::vector<GpuLocation> gpu_locations(infos.size());
  std::ranges::transform(infos, gpu_locations.begin(), &InitInfo::gpu_location);
  follow_topology(comm, gpu_locations, kRingsKey);
  comm.heaps.open(infos[0].nonce, paths.device_peers());
  return paths;
}

// Completes CommState::peers, and sets CommState::paths.
void share_paths(CommState& comm, const HostPaths& paths) {
  struct Reach {
    u64 local_ranks;
    u32 slowest_peer_path;
    u32 max_blocks;
    NicInfo nics;
  };
  Reach own{paths.reach(),
            static_cast<u32>(paths.slowest_peer_path()),
            comm.daemon.view().max_blocks,
            {}};
  if (comm.remote_lanes != nullptr) {
    own.nics = comm.remote_lanes->open_nics(comm.device->traits().ordinal,
                                            comm.peers[comm.rank].local_rank);
  }
  const std::vector<Reach> all = comm.oob_gather.gather(kReachKey, comm.everyone(), own, "join");
  for (int rank = 0; rank < comm.size; ++rank) {
    comm.peers[rank].reach = all[rank].local_ranks;
    comm.peers[rank].nics = all[rank].nics;
    comm.peers[rank].max_blocks = static_cast<u8>(all[rank].max_blocks);
    comm.peers[rank].slowest_peer_path = static_cast<PathKind>(all[rank].slowest_peer_path);
  }
  comm.paths = paths.own_paths();
  if (comm.device->traits().ordinal >= 0) return;
  std::ranges::fill(comm.paths, LocalPath{PathKind::kSharedMemory, "both ranks run on the CPU"});
}

}  // namespace

void Runtime::join(const std::function<RemoteLanes*()>& connect) {
  if (!comm.settings.trace.empty()) tracer_.emplace(comm, groups);
  start_service();  // First, so that `unjam status` gets an answer while peers are missing.
  RemoteLanes* const remote_lanes = connect();
  {
    const std::lock_guard lock(comm.mutex);
    comm.remote_lanes = remote_lanes;
  }
  HostPaths paths = agree_with_peers(comm);
  // This creates the heap's first segment, which all peers map before the world group exists.
  make_uploads_group();
  paths.prove();
  share_paths(comm, paths);
  comm.heaps.map_delivered();
  has_mapper_ = paths.has_several_gpus();
  if (has_mapper_) mapper_.start([this] { map_peer_memory(); });
  launcher.start();
}

void Runtime::make_uploads_group() {
  {
    const std::lock_guard lock(comm.mutex);
    uploads_ = &groups.add(kUploadsKey, {comm.rank});
    uploads_->internal = true;
  }
  build_group(*this, *uploads_, nullptr, comm.settings.timeout);
}

// Without this barrier, a rank could fail in its last steps while its peers' joins succeed.
void Runtime::confirm_join() { comm.oob_gather.gather(kJoinedKey, comm.everyone(), u8{}, "join"); }

// Each rank that hears it fails and passes it on. Ranks that are still at the rendezvous listen
// only to rank 0, so rank 0 tells all.
void Runtime::tell_of_failed_join(const msg::JoinFailed& failure) {
  const RankSet others = comm.rank == 0 ? RankSet::range(0, comm.size)
                                        : comm.oob_gather.partners_among(comm.everyone());
  for (const int peer : comm.local_ranks() | others) comm.oob.send(peer, failure);
}

}  // namespace unjam::core
