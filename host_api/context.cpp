#include <functional>
#include <numeric>

#include "base/fail.hpp"
#include "host_api/device_choice.hpp"
#include "host_api/guarded.hpp"
#include "host_api/handles.hpp"
#include "transport/bootstrap.hpp"
#include "transport/cuda_driver.hpp"

namespace unjam {
namespace {

using core::Access;
using core::Runtime;

using GpuChoice = std::function<std::optional<int>(const core::Settings&)>;

Context make_context(const std::shared_ptr<Runtime>& runtime) {
  std::vector<int> everyone(runtime->rank.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  Group world = Access::make_group(runtime, runtime->next_key(everyone), everyone);
  runtime->confirm_join(everyone);
  return Access::make_context(runtime, std::move(world));
}

// All that can fail comes after the rank has its place in the job, so that its peers hear of it.
Result<Context> open(const UniqueId& id, int rank, int size, const Options& options,
                     const GpuChoice& choose_gpu) {
  core::Bootstrap bootstrap(id, rank, size);
  std::shared_ptr<Runtime> runtime;
  auto context = core::guarded<Result<Context>>([&] {
    const core::Settings settings = core::read_settings(options);
    runtime = Runtime::open(bootstrap.job(), rank, size, settings, choose_gpu(settings));
    runtime->join(bootstrap);
    return make_context(runtime);
  });
  if (context.ok()) return context;
  if (runtime) {
    const core::Message words = core::last_words(rank, context.status());
    for (int peer = 0; peer < size; ++peer) runtime->rank.mesh.send(peer, words);
    Runtime::close(std::exchange(runtime, nullptr));
  }
  bootstrap.give_up(context.status());
  return context;
}

void check_members(std::span<const int> ranks, int own, int size) {
  core::u64 seen = 0;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= size) {
      core::fail(Code::kInvalidArgument, "a group cannot have rank {}: the job has ranks 0 to {}",
                 rank, size - 1);
    }
    if (core::contains(seen, rank)) {
      core::fail(Code::kInvalidArgument, "a group cannot have rank {} twice", rank);
    }
    seen |= core::only(rank);
  }
  if (!core::contains(seen, own)) {
    core::fail(Code::kInvalidArgument, "rank {} cannot make a group that it is not a member of",
               own);
  }
}

}  // namespace

Result<Context> Context::join(const UniqueId& id, int rank, int size, const Options& options) {
  const auto choose_gpu = [&](const core::Settings& /*settings*/) { return options.cuda_device; };
  return core::guarded<Result<Context>>([&] { return open(id, rank, size, options, choose_gpu); });
}

Result<Context> Context::join_from_environment(const Options& options) {
  return core::guarded<Result<Context>>([&] {
    const core::Launch launch = core::read_launch(core::read_id(options));
    return open(launch.id, launch.rank, launch.size, options, [&](const core::Settings& settings) {
      const int gpus = settings.device == DeviceKind::kCpu ? 0 : core::count_gpus();
      return options.cuda_device.value_or(launch.local_rank() % core::most(gpus, 1));
    });
  });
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

int Context::rank() const noexcept { return runtime_->rank.rank; }
int Context::size() const noexcept { return runtime_->rank.size; }
int Context::cuda_device() const noexcept { return runtime_->rank.device->traits().ordinal; }
const Group& Context::world() const noexcept { return world_; }

DeviceKind Context::device() const noexcept {
  return cuda_device() < 0 ? DeviceKind::kCpu : DeviceKind::kCuda;
}

Result<Group> Context::make_group(std::span<const int> ranks) const {
  return core::guarded<Result<Group>>([&] {
    check_members(ranks, rank(), size());
    return Access::make_group(runtime_, runtime_->next_key(ranks), {ranks.begin(), ranks.end()});
  });
}

Result<Allocation> Context::allocate(std::size_t bytes) const {
  return core::guarded<Result<Allocation>>(
      [&] { return runtime_->rank.device->memory().allocate(core::most<core::u64>(bytes, 1)); });
}

Counters Context::counters() const { return runtime_->counters(); }

void Context::abort(std::string_view reason) const {
  if (runtime_->rank.origin.is_foreign()) return;
  const std::lock_guard lock(runtime_->rank.mutex);
  runtime_->groups.fail_where([](const core::GroupState&) { return true; },
                              core::aborted_by(rank(), reason), core::Tell::kPeers);
}

Result<Allocation> allocate(std::size_t bytes, const Options& options) {
  return core::guarded<Result<Allocation>>([&] {
    return core::memory_of(core::read_settings(options).device, options.cuda_device)
        .allocate(core::most<core::u64>(bytes, 1));
  });
}

int cuda_device_count() noexcept { return core::count_gpus(); }

const char* version() noexcept { return UNJAM_VERSION; }

}  // namespace unjam
