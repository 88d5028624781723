#include "runtime/groups/planning.hpp"

#include <cstring>
#include <set>

#include "collectives/hosts/alltoall_lanes.hpp"
#include "collectives/planner/algorithms.hpp"
#include "collectives/planner/group_lane.hpp"
#include "collectives/planner/plan_selector.hpp"
#include "collectives/plans/plan.hpp"

namespace unjam::core {
namespace {

constexpr std::size_t kMaxCachedPlans = 1024;

// Builds this rank's schedule, and serialises it; see collectives/plan_table.hpp.
std::vector<u64> build_plan_table(Request& request, const PlanRequest& query,
                                  const PlanChoice& choice) {
  const u64 bytes = query.bytes;
  const GroupState& group = *request.group;
  const Operation& operation = request.operation;
  const ScheduleParams params{
      group.layout,      group.peer_map, static_cast<u32>(group.self), operation.collective,
      operation.root,    bytes,          spreads_over_planes(bytes),   group.set_speeds,
      query.reproducible};
  if (!is_all_to_all(operation.collective)) {
    RankSchedule schedule = schedule_of(params, choice.algorithm);
    schedule.split_into_work_items(choice.work_items);
    schedule.pad_to(operation.work_items);
    return plan_table_of(schedule, group.size(), {});
  }
  std::vector<void*> alltoall_lanes;
  for (const HostLane* lane : request.lane->alltoall_lanes) alltoall_lanes.push_back(lane->device);
  std::vector<PeerSplit> splits = std::exchange(request.splits, {});
  for (u64 at = 0; splits.size() < group.size(); at += bytes) {
    splits.push_back({at, bytes, at, bytes});
  }
  return plan_table_of(all_to_all_schedule(params, splits, request.lane->shape), group.size(),
                       alltoall_lanes);
}

// For what a group decides once. Its members may start a tagged and an untagged call in either
// order, and the two lanes' slots can differ.
PlanRequest as_untagged(PlanRequest query) {
  query.shape = group_lane(*query.layout, query.is_sparse, query.rates, query.shape.self, false);
  return query;
}

// Creates them on first use. The caller holds the group's plans_mutex.
PlanVersions& plan_versions_of(CommState& comm, GroupState& group, const PlanRequest& query) {
  if (!group.plan_versions) {
    auto plan_versions = std::make_unique<PlanVersions>(group, as_untagged(query), comm.pinned);
    const std::lock_guard lock(comm.mutex);
    group.plan_versions = std::move(plan_versions);
  }
  return *group.plan_versions;
}

void apply_choice(Operation& operation, const PlanChoice& choice) {
  operation.algorithm = choice.is_from_table ? Algorithm::kFromTable : choice.algorithm;
  operation.work_items = choice.work_items;
  operation.large = choice.large;
  operation.is_short = choice.is_short;
}

// An Operation holds either a plan table or an all-gather's offsets, but not both. So the offsets
// are applied to the moves, in a private copy of the cached table.
void apply_output_offsets(Request& request) {
  auto plan = std::make_shared<CachedPlan>(*request.plan);
  auto* const tables = reinterpret_cast<std::byte*>(plan->plan_table.data());
  const std::vector<PeerSplit> blocks = std::exchange(request.splits, {});
  std::set<u32> adjusted;  // Work items can share their moves, which must be adjusted only once.
  for (u32 work_item = 0; work_item < request.operation.work_items; ++work_item) {
    PlanTableEntry entry{};
    std::memcpy(&entry, tables + work_item * sizeof entry, sizeof entry);
    if (!adjusted.insert(entry.moves_at).second) continue;
    for (u32 i = 0; i < entry.move_count; ++i) {
      std::byte* const at = tables + entry.moves_at + i * sizeof(Move);
      Move move{};
      std::memcpy(&move, at, sizeof move);
      apply_output_offset(move, blocks.front().output_bytes, blocks.data());
      std::memcpy(at, &move, sizeof move);
    }
  }
  request.plan = std::move(plan);
}

void choose_cached_plan(CommState& comm, Request& request) {
  const Settings& settings = comm.settings;
  GroupState& group = *request.group;
  Operation& operation = request.operation;
  const bool is_sparse = group.is_sparse && !is_pairwise(operation.collective);
  if (is_sparse && is_all_to_all(operation.collective))
    group.lazy_maker->add_alltoall_lanes(*request.lane);

  const u64 bytes = operation.count * size_of(operation.type);
  const u64 key = bytes << 16 | u64{operation.root} << 5 |
                  static_cast<u64>(operation.collective) << 1 | (request.tag ? 1 : 0);
  const std::lock_guard lock(group.plans_mutex);
  if (const auto found = group.plans.find(key); found != group.plans.end()) {
    request.plan = found->second;
    operation.adaptive = request.plan->is_adaptive;
    return apply_choice(operation, request.plan->choice);
  }
  const LaneShape& shape = request.lane->shape;
  const bool has_layout = !is_pairwise(operation.collective) &&
                          (group.layout.hosts() > 1 || !group.layout.is_in_order());
  // Both ends of a pair lane must choose the same plan, so a send and a receive are planned as the
  // same collective, the one in their signature.
  const PlanRequest query{signature_of(operation, 0).collective,
                          bytes,
                          shape,
                          group.rates,
                          settings.algorithm,
                          settings.reproducible,
                          has_layout ? &group.layout : nullptr,
                          is_sparse};
  PlanChoice choice = choose_plan(query);
  const bool may_adapt = can_adapt(query, settings.min_adaptive_bytes_per_host);
  if (may_adapt && !group.set_speeds.empty()) {
    if (!group.for_set_speeds) {
      group.for_set_speeds = plan_for_speeds(as_untagged(query), group.set_speeds,
                                             settings.min_adaptive_bytes_per_host);
    }
    if (*group.for_set_speeds)
      choice.algorithm = **group.for_set_speeds, choice.is_from_table = true;
  }
  operation.adaptive = may_adapt && settings.adapts;
  choice.is_from_table |= operation.adaptive;
  // Every plan version must fit the call's number of work items.
  PlanChoice padded = choice;
  if (operation.adaptive || (may_adapt && follows_speeds(choice.algorithm)))
    padded.work_items = adaptive_work_items(query, choice);
  apply_choice(operation, padded);
  auto plan = std::make_shared<CachedPlan>(
      CachedPlan{padded, lay_out_fast_plan(operation, shape), operation.adaptive});
  if (choice.is_from_table) plan->plan_table = build_plan_table(request, query, choice);
  if (operation.adaptive) {
    const auto version_latch =
        std::bit_cast<std::array<u64, 4>>(plan_versions_of(comm, group, query).version_latch());
    plan->plan_table.insert(plan->plan_table.begin(), version_latch.begin(), version_latch.end());
  }
  request.plan = plan;
  // Such a table holds this call's splits, which the key does not cover.
  if (choice.is_from_table && operation.collective == Collective::kAllToAllUneven) return;
  if (group.plans.size() == kMaxCachedPlans) group.plans.clear();
  group.plans[key] = std::move(plan);
}

}  // namespace

void plan_request(CommState& comm, Request& request) {
  choose_cached_plan(comm, request);
  const Operation& operation = request.operation;
  if (operation.collective == Collective::kAllGather &&
      operation.algorithm == Algorithm::kFromTable && !request.splits.empty()) {
    apply_output_offsets(request);
  }
}

}  // namespace unjam::core
