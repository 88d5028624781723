#include "shared_contexts.hpp"

#include <algorithm>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Utils.hpp>
#include <vector>

#include "callbacks.hpp"
#include "errors.hpp"
#include "gil.hpp"
#include "rescue.hpp"
#include "timeouts.hpp"

namespace unjam::pytorch {
namespace {

using Clock = std::chrono::steady_clock;

// How long teardown waits for posted receives, whose senders may be late.
constexpr std::chrono::milliseconds kReceiveGrace{500};
constexpr std::chrono::milliseconds kPollPeriod{1};

struct OpenContexts {
  std::mutex mutex;
  std::vector<std::weak_ptr<SharedContexts>> registry;
  // No process group uses them, but their graphs may be replaying.
  std::vector<std::shared_ptr<SharedContexts>> kept_for_graphs;
};

OpenContexts& open_contexts() {
  static OpenContexts all;
  return all;
}

bool all_ranks_agree(const Context& context, bool own) {
  const Call call = all_reduce(&own, &own, 1, DataType::kBool, ReduceOp::kLogicalAnd);
  context.world().set_name("init");  // It has no other call.
  check(context.world().run(call));
  return own;
}

// As ProcessGroupNCCL reads it: 0 leaves a failed call blocked, 2 lets its stream go on, and 1 and
// 3 end the process.
const char* chosen_on_failure() {
  const int mode =
      c10d::getCvarInt({"TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING"}, 3);
  TORCH_CHECK_VALUE(mode >= 0 && mode <= 3, "unjam: TORCH_NCCL_ASYNC_ERROR_HANDLING is ", mode,
                    ", but must be from 0 to 3");
  return mode == 0 ? "hold" : mode == 2 ? "log" : "exit";
}

}  // namespace

std::shared_ptr<SharedContexts> SharedContexts::join(const UniqueId& id, int rank, int size,
                                                     std::optional<int> gpu,
                                                     std::chrono::milliseconds timeout) {
  const std::int64_t seconds = std::clamp<std::int64_t>((timeout.count() + 999) / 1000, 1, 1e9);
  Options options{DeviceKind::kCpu,
                  {},
                  {{"UNJAM_TIMEOUT_S", std::to_string(seconds)}, {"UNJAM_ON_FAILURE", "log"}}};
  Options cpu_options = options;
  // With a GPU, UNJAM_MAX_BLOCKS in the environment is meant for the GPU.
  if (gpu) cpu_options.settings["UNJAM_MAX_BLOCKS"] = "1";
  Context cpu = unwrap(Context::join(id, rank, size, cpu_options));

  std::optional<Context> cuda;
  if (all_ranks_agree(cpu, gpu.has_value())) {
    options.device = DeviceKind::kCuda;
    options.cuda_device = gpu;
    options.settings["UNJAM_HOLD_SYNCS"] = "1";
    options.settings["UNJAM_ON_FAILURE"] = chosen_on_failure();
    cuda = unwrap(Context::join(id.derive(0), rank, size, options));
    watch_rescues_of(*cuda);
  }
  auto shared = std::make_shared<SharedContexts>(std::move(cpu), std::move(cuda));
  release_those_without_graphs();
  const std::lock_guard lock(open_contexts().mutex);
  std::erase_if(open_contexts().registry, [](const auto& other) { return other.expired(); });
  open_contexts().registry.push_back(shared);
  return shared;
}

std::vector<std::shared_ptr<SharedContexts>> SharedContexts::all() {
  std::vector<std::shared_ptr<SharedContexts>> live;
  const std::lock_guard lock(open_contexts().mutex);
  for (const std::weak_ptr<SharedContexts>& entry : open_contexts().registry) {
    if (std::shared_ptr<SharedContexts> shared = entry.lock()) live.push_back(std::move(shared));
  }
  return live;
}

void SharedContexts::release_those_without_graphs() {
  std::vector<std::shared_ptr<SharedContexts>> kept;
  {
    const std::lock_guard lock(open_contexts().mutex);
    kept.swap(open_contexts().kept_for_graphs);
  }
  for (const std::shared_ptr<SharedContexts>& shared : kept) shared->keep_if_it_has_graphs();
}

// Closing the contexts would cut a replay short, and the host cannot tell whether one is running.
void SharedContexts::keep_if_it_has_graphs() {
  if (std::ranges::none_of(all_groups(), &Groups::may_replay)) return;
  const std::lock_guard lock(open_contexts().mutex);
  open_contexts().kept_for_graphs.push_back(shared_from_this());
}

Status SharedContexts::close_all(bool lets_calls_finish) {
  const std::vector<std::shared_ptr<SharedContexts>> live = all();
  for (const std::shared_ptr<SharedContexts>& shared : live) {
    if (!lets_calls_finish) break;
    for (const std::shared_ptr<Groups>& groups : shared->all_groups())
      groups->finish_second_phases();
  }
  // Leave all groups first. Otherwise a peer could wait for this rank in one context while this
  // rank waits for it in another.
  for (const std::shared_ptr<SharedContexts>& shared : live) {
    for (const std::shared_ptr<Groups>& groups : shared->all_groups()) shared->leave(groups);
  }
  Status unseen;
  for (const std::shared_ptr<SharedContexts>& shared : live) {
    const Status found = lets_calls_finish ? shared->drain(false) : Status();
    if (unseen.ok()) unseen = found;
    shared->close();
  }
  finish_callbacks();
  return unseen;
}

SharedContexts::SharedContexts(Context cpu, std::optional<Context> cuda)
    : contexts_(std::make_shared<Contexts>(Contexts{std::move(cpu), std::move(cuda)})) {}

std::shared_ptr<const SharedContexts::Contexts> SharedContexts::contexts() const {
  const std::lock_guard lock(mutex_);
  return contexts_;
}

void SharedContexts::close() {
  // A context waits for its callbacks, which take the GIL to release tensors.
  const WithoutGil unlocked;
  std::shared_ptr<const Contexts> last;
  const std::lock_guard lock(mutex_);
  last.swap(contexts_);
}

std::shared_ptr<Groups> SharedContexts::make_groups(std::span<const int> members,
                                                    std::chrono::milliseconds timeout,
                                                    const std::shared_ptr<const Hooks>& hooks) {
  const std::shared_ptr<const Contexts> open = contexts();
  TORCH_CHECK(open, "unjam: the process is exiting");
  static_cast<void>(forget_finished(true, false));
  Group cpu = unwrap(open->cpu.make_group(members, limit_of(timeout)));
  std::optional<Group> cuda;
  if (open->cuda) cuda = unwrap(open->cuda->make_group(members, limit_of(timeout)));
  auto groups = std::make_shared<Groups>(std::move(cpu), std::move(cuda),
                                         open->cuda ? open->cuda->cuda_device() : -1, hooks);
  const std::lock_guard lock(mutex_);
  std::erase_if(groups_, [](const auto& other) { return other.expired(); });
  groups_.push_back(groups);
  return groups;
}

std::vector<std::shared_ptr<Groups>> SharedContexts::all_groups() const {
  std::vector<std::shared_ptr<Groups>> all;
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<Groups>& entry : groups_) {
    if (std::shared_ptr<Groups> groups = entry.lock()) all.push_back(std::move(groups));
  }
  return all;
}

// Peers now learn which of their calls will never be matched, so nobody waits for those.
void SharedContexts::leave(const std::shared_ptr<Groups>& groups) {
  groups->leave();
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(destroyed_, groups) == 0) destroyed_.push_back(groups);
}

Status SharedContexts::destroy(const std::shared_ptr<Groups>& groups) {
  groups->finish_second_phases();
  leave(groups);
  if (!std::ranges::all_of(all_groups(), &Groups::has_left)) {
    const Clock::time_point receive_deadline = Clock::now() + kReceiveGrace;
    while (groups->pending_calls() != 0 && !groups->has_calls_to_finish() &&
           groups->status().ok() && Clock::now() < receive_deadline) {
      std::this_thread::sleep_for(kPollPeriod);
    }
    return forget_finished(true, true);
  }
  Status unseen = drain(true);
  keep_if_it_has_graphs();
  return unseen;
}

// Drops the destroyed groups that have finished, and returns an unseen failure among them. A group
// with such a failure is dropped only if the caller will raise it.
Status SharedContexts::forget_finished(bool gives_up_receives, bool caller_raises) {
  Status unseen;
  const std::lock_guard lock(mutex_);
  std::erase_if(destroyed_, [&](const std::shared_ptr<Groups>& groups) {
    const bool is_busy = gives_up_receives ? groups->has_calls_to_finish() || groups->has_graphs()
                                           : groups->has_calls();
    if (is_busy && groups->status().ok()) return false;
    const Status failure = groups->unseen_failure();
    if (unseen.ok()) unseen = failure;
    if (!failure.ok() && !caller_raises) return false;
    groups->cancel();
    return true;
  });
  return unseen;
}

// Waits for the pending calls of all groups. It needs no deadline, since each call has a timeout.
Status SharedContexts::drain(bool caller_raises) {
  const Clock::time_point receive_deadline = Clock::now() + kReceiveGrace;
  for (Status unseen;; std::this_thread::sleep_for(kPollPeriod)) {
    const bool gives_up_receives = Clock::now() >= receive_deadline;
    const bool is_busy = std::ranges::any_of(all_groups(), [&](const auto& groups) {
      return groups->status().ok() &&
             (gives_up_receives ? groups->has_calls_to_finish() : groups->pending_calls() != 0);
    });
    const Status found = forget_finished(gives_up_receives, caller_raises);
    if (unseen.ok()) unseen = found;
    if (!is_busy) return unseen;
    if (!has_ctrl_c()) continue;
    for (const std::shared_ptr<Groups>& groups : all_groups()) {
      if (groups->pending_calls() != 0) groups->abort("it was interrupted");
    }
  }
}

std::vector<GroupCounters> SharedContexts::group_counters(DeviceKind device) const {
  const std::shared_ptr<const Contexts> open = contexts();
  if (open && device == DeviceKind::kCpu) return unwrap(open->cpu.group_counters());
  if (open && open->cuda) return unwrap(open->cuda->group_counters());
  return {};
}

std::optional<Counters> SharedContexts::counters(DeviceKind device) const {
  const std::shared_ptr<const Contexts> open = contexts();
  if (open && device == DeviceKind::kCpu) return open->cpu.counters();
  if (open && open->cuda) return open->cuda->counters();
  return {};
}

ProtocolCounters SharedContexts::protocol_counters(DeviceKind device) const {
  const std::shared_ptr<const Contexts> open = contexts();
  if (open && device == DeviceKind::kCpu) return open->cpu.protocol_counters();
  if (open && open->cuda) return open->cuda->protocol_counters();
  return {};
}

}  // namespace unjam::pytorch
