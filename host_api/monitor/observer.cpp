#include "host_api/monitor/observer.hpp"

#include <algorithm>
#include <unordered_map>

#include "host_api/monitor/threads.hpp"
#include "host_api/sites/locator.hpp"
#include "host_api/wording.hpp"

namespace unjam::core {
namespace {

// Each bucket of a tagged lane counts as a lane.
u64 key_of(const HostLane& lane, u64 bucket) { return mix(lane.key, bucket); }

void add_group(const GroupState& group, Snapshot& snapshot) {
  const std::vector<Stride> strides = strides_of(group.ranks, group.self);
  snapshot.groups.push_back({group.key, static_cast<u32>(snapshot.names.size()),
                             static_cast<u32>(snapshot.strides.size()),
                             static_cast<u16>(group.name.size()), static_cast<u16>(group.size()),
                             static_cast<u16>(group.self), static_cast<u8>(strides.size()),
                             std::ranges::any_of(group.lanes, &HostLane::in_graphs)});
  snapshot.strides.insert(snapshot.strides.end(), strides.begin(), strides.end());
  snapshot.names.insert(snapshot.names.end(), group.name.begin(), group.name.end());
  for (const HostLane& lane : group.lanes) {
    if (!lane.shape.tagged && lane.calls + lane.captured_calls != 0) {
      snapshot.lanes.push_back({lane.key, lane.calls, lane.captured_calls});
    }
    for (const auto& [bucket, sum] : lane.finished_tags) {
      snapshot.lanes.push_back({key_of(lane, bucket), 0, sum});
    }
  }
}

// A call surely needs those whose data it takes. A sender may finish alone while staging has room.
Snapshot::Needs needs_of(const StartedCall& call) {
  using enum Snapshot::Needs;
  const GroupState& group = *call.group;
  const LaneShape& shape = call.lane->shape;
  if (shape.tagged || !has_count(call.collective)) return kAll;
  if (call.count == 0) return kNobody;
  const bool at_root = call.root == group.self;
  switch (call.collective) {
    case Collective::kSend:
      return call.count * size_of(call.type) > 2 * shape.staging_bytes() ? kAll : kNobody;
    case Collective::kBroadcast:
    case Collective::kScatter: return at_root ? kNobody : kRoot;
    case Collective::kReduce:
    case Collective::kGather: return at_root ? kAll : kNobody;
    default: return kAll;
  }
}

u64 order_of(const JobRecord* record) {
  if (!record->held || !record->outcome) return record->order;
  return record->outcome->order.load(std::memory_order_relaxed);  // Written by Submitter::launch.
}

}  // namespace

// Puts each site in a snapshot once, however many calls have it.
class Observer::SiteList {
 public:
  u32 add(Site site, Snapshot& snapshot) {
    if (const auto known = numbers_.find(site.word()); known != numbers_.end())
      return known->second;
    if (!site || snapshot.sites.size() == Snapshot::kMostSites) return 0;
    const Location location = locate(site);
    snapshot.sites.push_back({static_cast<u32>(snapshot.names.size()),
                              static_cast<u32>(location.text.size()), location.line});
    snapshot.names.insert(snapshot.names.end(), location.text.begin(), location.text.end());
    return numbers_[site.word()] = static_cast<u32>(snapshot.sites.size());
  }

 private:
  std::unordered_map<std::uintptr_t, u32> numbers_;
};

Snapshot Observer::look(bool with_sites) const {
  jobs_.reap();
  Snapshot snapshot;
  snapshot.host.process = process_key();
  snapshot.host.finished = jobs_.calls_finished();
  snapshot.host.heartbeat =
      mix(BoardWatch(rank_.daemon.view().board->stall).read(), launcher_.statistics().stall_exits);
  snapshot.host.is_overdue = jobs_.has_overdue() ? 1 : 0;
  snapshot.ended = absentees_.ended;
  snapshot.dead = absentees_.dead;
  for (const auto& [key, group] : groups_.all()) {
    if (group->status.ok()) add_group(*group, snapshot);
  }

  std::vector<std::pair<u64, const JobRecord*>> records;
  for (const JobRecord& record : jobs_.records()) {
    const bool is_holder = record.line.has_value();
    if (record.job.id == 0 || record.job.captured || is_holder) continue;
    records.emplace_back(order_of(&record), &record);
  }
  std::ranges::sort(records);
  const auto now = Clock::now();
  SiteList sites;
  for (const auto& [order, record] : records) {
    add_job(*record, now, with_sites ? &sites : nullptr, snapshot);
  }
  if (!snapshot.sleepers.empty()) count_threads(snapshot);
  return snapshot;
}

void Observer::add_job(const JobRecord& record, Clock::time_point now, SiteList* sites,
                       Snapshot& snapshot) const {
  const auto index = static_cast<u32>(snapshot.jobs.size());
  const auto age = std::chrono::duration_cast<std::chrono::milliseconds>(now - record.since);
  snapshot.jobs.push_back({record.job.id, record.waits_for,
                           record.stream ? reinterpret_cast<std::uintptr_t>(*record.stream) + 1 : 0,
                           static_cast<u32>(least<u64>(age.count(), ~0U)), reach_of(record),
                           !record.job.async, record.outcome && !record.outcome->callbacks.empty(),
                           record.reported});
  for (const pid_t thread : record.sleepers) {
    snapshot.sleepers.push_back({static_cast<u64>(thread), record.job.id});
  }
  for (const StartedCall& call : record.started) {
    const GroupState& group = *call.group;
    const HostLane& lane = *call.lane;
    const bool is_alone = lane.peer < 0 ? group.size() == 1 : lane.peer == group.self;
    if (is_alone || !group.status.ok()) continue;
    const bool tagged = lane.shape.tagged;
    const int other = lane.peer >= 0 ? lane.peer : is_rooted(call.collective) ? call.root : 0;
    snapshot.calls.push_back({group.key,
                              tagged ? key_of(lane, HostLane::bucket_of(call.number)) : lane.key,
                              call.number, call.count, index, call.collective, call.type, tagged,
                              needs_of(call), static_cast<u32>(group.ranks[other]),
                              sites != nullptr ? sites->add(call.site, snapshot) : 0});
  }
}

Reach Observer::reach_of(const JobRecord& record) const {
  const JobRef& job = record.job;
  const bool needs_no_stream =
      job.async ? !job.posted : rank_.device->traits().waiting == Waiting::kInline;
  if (needs_no_stream || rank_.daemon.has_reached(job)) return Reach::kReached;
  return job.async ? Reach::kNotYet : Reach::kUnknown;
}

}  // namespace unjam::core
