#include "base/fail.hpp"
#include "host_api/guarded.hpp"
#include "host_api/handles.hpp"

namespace unjam {
namespace {

using core::Access;
using core::Runtime;

void check_members(std::span<const int> ranks, int own, int size) {
  core::RankSet seen;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size) {
      core::fail(Code::kInvalidArgument, "a group cannot have rank {}: the job has ranks 0 to {}",
                 rank, size - 1);
    }
    if (seen.contains(rank)) {
      core::fail(Code::kInvalidArgument, "a group cannot have rank {} twice", rank);
    }
    seen.insert(rank);
  }
  if (!seen.contains(own)) {
    core::fail(Code::kInvalidArgument, "rank {} cannot make a group that it is not a member of",
               own);
  }
}

Path path_to_other_host(const Runtime& runtime, int rank) {
  const core::RemotePath path = runtime.comm.remote_lanes->path_to(rank);
  return {path.kind, "it is on another host, and " + path.reason};
}

}  // namespace

Context core::finish_joining(const std::shared_ptr<Runtime>& runtime) {
  const std::vector<int> everyone = runtime->comm.everyone();
  Group world = Access::make_group(runtime, runtime->next_key(everyone), everyone,
                                   runtime->comm.settings.timeout);
  runtime->confirm_join();
  return Access::make_context(runtime, std::move(world));
}

Context::Context(std::shared_ptr<Runtime> runtime, Group world)
    : runtime_(std::move(runtime)), world_(std::move(world)) {}

Context::Context(Context&& other) noexcept = default;

Context& Context::operator=(Context&& other) noexcept {
  Context previous(std::move(other));
  std::swap(runtime_, previous.runtime_);
  std::swap(world_, previous.world_);
  return *this;
}

Context::~Context() {
  if (!runtime_) return;
  // Nobody is left to tell if this runs out of memory.
  static_cast<void>(core::guarded([&] { return Runtime::close(runtime_), Status(); }));
}

int Context::rank() const noexcept { return runtime_->comm.rank; }
int Context::size() const noexcept { return runtime_->comm.size; }
int Context::cuda_device() const noexcept { return runtime_->comm.device->traits().ordinal; }
const Group& Context::world() const noexcept { return world_; }

DeviceKind Context::device() const noexcept {
  return cuda_device() < 0 ? DeviceKind::kCpu : DeviceKind::kCuda;
}

Result<Path> Context::path_to(int rank) const {
  return core::guarded<Result<Path>>([&] {
    const core::CommState& comm = runtime_->comm;
    if (rank < 0 || rank >= comm.size) {
      core::fail(Code::kInvalidArgument, "there is no path to rank {}: the job has ranks 0 to {}",
                 rank, comm.size - 1);
    }
    const core::PeerInfo& peer = comm.peers[rank];
    if (peer.host != comm.peers[comm.rank].host) return path_to_other_host(*runtime_, rank);
    const core::LocalPath& path = comm.paths[peer.local_rank];
    return Path{core::name_of(path.kind), path.reason};
  });
}

Result<Group> Context::make_group(std::span<const int> ranks) const {
  const CallSite site = CallSite::returning_to(__builtin_return_address(0));
  return make_group(ranks, runtime_->comm.settings.timeout);
}

Result<Group> Context::make_group(std::span<const int> ranks,
                                  std::chrono::nanoseconds timeout) const {
  const CallSite site = CallSite::returning_to(__builtin_return_address(0));
  return core::guarded<Result<Group>>([&] {
    check_members(ranks, rank(), size());
    if (timeout.count() <= 0) core::fail(Code::kInvalidArgument, "the timeout must be positive");
    return Access::make_group(runtime_, runtime_->next_key(ranks), {ranks.begin(), ranks.end()},
                              timeout);
  });
}

Result<Allocation> Context::allocate(std::size_t bytes) const {
  return core::guarded<Result<Allocation>>([&] {
    const core::CommState& own = runtime_->comm;
    return core::allocate_for_user(own.device->memory(), bytes, own.settings.export_mode);
  });
}

Counters Context::counters() const { return runtime_->counters(); }
ProtocolCounters Context::protocol_counters() const { return runtime_->protocol_counters(); }

Result<std::vector<GroupCounters>> Context::group_counters() const {
  return core::guarded<Result<std::vector<GroupCounters>>>([&] {
    runtime_->comm.origin.check();
    return runtime_->counter_survey().await_fresh();
  });
}

void Context::on_rescue(std::function<void(bool)> listener) const {
  if (runtime_->comm.origin.is_foreign()) return;
  const std::lock_guard lock(runtime_->comm.mutex);
  runtime_->sync_rescue().set_listener(std::move(listener));
}

void Context::abort(std::string_view reason) const {
  if (runtime_->comm.origin.is_foreign()) return;
  const std::lock_guard lock(runtime_->comm.mutex);
  for (const auto& [key, group] : runtime_->groups.all()) group->notice->release_streams();
  runtime_->failures.fail_all(core::aborted_by(rank(), reason));
}

}  // namespace unjam
