#include "runtime/runtime.hpp"

#include "base/fail.hpp"
#include "runtime/group_builder.hpp"
#include "runtime/submit/mismatch_site.hpp"

namespace unjam::core {

Runtime::Runtime(std::string job_name, int own_rank, int size, const Settings& settings,
                 std::unique_ptr<Device> device, std::shared_ptr<OobChannel> oob)
    : comm(std::move(job_name), own_rank, size, settings, std::move(device), std::move(oob)),
      groups(comm, [this](const GroupState& group) { note_release(group); }),
      failures(
          comm, groups,
          [this](const MismatchedCall& call) {
            return describe_mismatch_site(submissions, comm.rank, call);
          },
          [this](const GroupState& group, const Status& status) {
            monitor_.post_mortem().note_failure(group, status);
          }),
      departures(
          comm, groups, failures,
          [this](const HostLane& lane) { return submissions.has_only_ignored_receives(lane); }),
      launcher(*comm.device, comm.daemon.view(),
               {[this] { tick_on_launcher(); },
                [this](const Error& error) { note_device_failure(error); }}) {}

std::shared_ptr<Runtime> Runtime::open(std::string job_name, int rank, int size,
                                       const Settings& settings, std::unique_ptr<Device> device,
                                       std::shared_ptr<OobChannel> oob) {
  // A forked child has no threads to join, and must not free the parent's GPU memory.
  const auto destroy = [](const Runtime* runtime) {
    if (!runtime->comm.origin.is_foreign()) delete runtime;
  };
  return {new Runtime(std::move(job_name), rank, size, settings, std::move(device), std::move(oob)),
          destroy};
}

void Runtime::note_release(const GroupState& group) {
  failures.note_release(group);
  staging.note_release(group);
  submissions.history().note_release(group);
}

void Runtime::note_device_failure(const Error& error) {
  const Status status(error.code(), fmt::format("rank {} {}", comm.rank, error.what()));
  const std::lock_guard lock(comm.mutex);
  submissions.refuse_calls(status);
  failures.fail_all(status);
  submissions.abandon(status);
}

u64 Runtime::next_key(std::span<const int> members) {
  comm.origin.check();
  u64 hash = 0;
  for (const int member : members) hash = mix(hash, member);
  const std::lock_guard lock(comm.mutex);
  return mix(hash, groups_made_[hash]++);
}

bool Runtime::has_room_for(std::size_t members) {
  const std::lock_guard lock(comm.mutex);
  groups.free_released();
  return groups.has_room_for(members);
}

// A dropped group's memory is freed only after the daemon has run again. Making a group runs it,
// but a rank that is out of lanes or memory does not get that far. So this runs an empty call.
void Runtime::reclaim_dropped_groups() noexcept {
  using namespace std::chrono_literals;
  const auto awaits_daemon = [this] {
    const std::lock_guard lock(comm.mutex);
    return groups.awaits_daemon();
  };
  try {
    if (!awaits_daemon()) return;
    const Request noop_call = make_request(comm, *uploads_, barrier(), {});
    submitter.start({&noop_call, 1}, std::nullopt);
    for (const auto end = Clock::now() + 100ms; awaits_daemon() && Clock::now() < end;) {
      sleep_for(200us);
    }
  } catch (const std::exception&) {  // The new group is then refused, with its own cause.
  }
}

GroupState& Runtime::make_group(u64 key, std::vector<int> members, Nanoseconds timeout) {
  GroupState* group = nullptr;
  if (!has_room_for(members.size())) reclaim_dropped_groups();
  try {
    {
      const std::lock_guard lock(comm.mutex);
      submissions.refusal().check();
      groups.free_released();
      group = &groups.add(key, members);
    }
    build_group(*this, *group, uploads_, timeout);
    return *group;
  } catch (const Error& error) {
    comm.oob_gather.withdraw(key, members, error.status());
    if (group == nullptr) throw;
    {
      const std::lock_guard lock(comm.mutex);
      failures.fail(*group, error.status(), Tell::kPeers);
    }
    drop_group(*group);
    if (error.code() == Code::kOutOfMemory) reclaim_dropped_groups();  // For the next attempt.
    throw;
  }
}

void Runtime::drop_group(GroupState& group) {
  if (comm.origin.is_foreign()) return;
  const std::lock_guard lock(comm.mutex);
  departures.leave(group);
  group.has_handle = false;
  groups.release_if_unused(group);
}

ProtocolCounters Runtime::protocol_counters() {
  if (comm.origin.is_foreign()) return {};
  const std::lock_guard lock(comm.mutex);
  return {.ll_calls = comm.daemon.counter(Counter::kLlCalls),
          .direct_calls = comm.daemon.counter(Counter::kDirectCalls),
          .staged_calls = comm.daemon.counter(Counter::kStagedCalls),
          .exported_bytes = exporter.exported_bytes()};
}

Counters Runtime::counters() {
  if (comm.origin.is_foreign()) return {};
  const std::lock_guard lock(comm.mutex);
  submissions.reap();
  const DaemonLauncher::Statistics background = launcher.statistics();
  return {.calls_started = submissions.calls_started(),
          .calls_finished = submissions.calls_finished(),
          .daemon_launches = background.launches + streams.launches(),
          .stall_exits = background.stall_exits,
          .preemptions = comm.daemon.counter(Counter::kPreemptions),
          .context_saves = comm.daemon.counter(Counter::kContextSaves),
          .live_daemons = background.running + submissions.on_streams(),
          .wide_lanes = staging.lanes_with_staging(),
          .device_bytes = comm.daemon.device_bytes() + comm.heaps.device_bytes()};
}

}  // namespace unjam::core
