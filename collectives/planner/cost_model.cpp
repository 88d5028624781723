#include "collectives/planner/cost_model.hpp"

#include <algorithm>
#include <bit>

#include "collectives/hosts/alltoall_lanes.hpp"
#include "collectives/hosts/plane_rings.hpp"
#include "collectives/hosts/rank_schedule.hpp"
#include "collectives/planner/algorithms.hpp"
#include "collectives/planner/fast_plan.hpp"
#include "collectives/stragglers/plan_builder.hpp"

namespace unjam::core {
namespace {

// A sparse lane uses Simple from a smaller size: it has Simple staging from the start, and its LL
// slots are short.
constexpr u64 kLargeSparseCallBytes = 8 * kKiB;

// The bytes that the busiest rank moves, and the shape of the plan's pipeline.
struct Load {
  u64 link = 0;
  u64 local_link = 0;  // On a network: a rank's bytes to or from the others of its host.
  u64 touched = 0;     // Read and written.
  u64 longest_move = 0;
  u32 hops = 1;
  u32 stride = 1;
  u32 sub_schedules = 1;
  bool has_incast = false;
};

// Adds up the moves of the ranks behind one link.
class CostStats {
 public:
  explicit CostStats(Load& load) : load_(load) {}

  // `beyond` is the mask of peers on the other side of the link.
  void add(const Move& move, u64 beyond) {
    sent_ += move.bytes * std::popcount(move.to & beyond);
    received_ += move.bytes * std::popcount(move.from & beyond);
    local_sent_ += move.bytes * std::popcount(move.to & ~beyond);
    local_received_ += move.bytes * std::popcount(move.from & ~beyond);
    const int own_buffers =
        (move.input_at != kNowhere ? 1 : 0) + (move.output_at != kNowhere ? 1 : 0);
    touched_ += move.bytes * (std::popcount(move.from) + std::popcount(move.to) + own_buffers);
    senders_ |= move.from & beyond;
    load_.longest_move = std::max(load_.longest_move, move.bytes);
    load_.hops = std::max(load_.hops, move.phase);
  }

  void end_rank() {
    load_.has_incast |= std::popcount(std::exchange(senders_, 0)) > 2;
    load_.link = std::max(load_.link, std::max(sent_, received_));
    load_.local_link = std::max(
        {load_.local_link, std::exchange(local_sent_, 0), std::exchange(local_received_, 0)});
    load_.touched = std::max(load_.touched, std::exchange(touched_, 0));
  }

 private:
  Load& load_;
  u64 sent_ = 0;
  u64 received_ = 0;
  u64 local_sent_ = 0;
  u64 local_received_ = 0;
  u64 touched_ = 0;
  u64 senders_ = 0;
};

Load load_on_one_host(const PlanRequest& request, Algorithm algorithm) {
  Load load;
  const u32 members = request.shape.members;
  load.sub_schedules = work_items_per_slice(algorithm);
  Load across;  // Between the halves of the ring.
  CostStats first_half(across);
  for (u32 self = 0; self < members; ++self) {
    CostStats stats(load);
    for (u32 work_item = 0; work_item < load.sub_schedules; ++work_item) {
      const Plan plan{request.collective, algorithm,          members,       self,   0,
                      work_item,          load.sub_schedules, request.bytes, nullptr};
      load.stride = stride_of(plan);
      for (u32 i = 0; i < move_count(plan); ++i) {
        const Move move = move_of(plan, i);
        stats.add(move, ~u64{0});
        if (request.rates.has_shared_link && self < members / 2)
          first_half.add(move, ~low_bits(members / 2));
      }
    }
    stats.end_rank();
  }
  first_half.end_rank();
  load.link = std::max(load.link, across.link);
  return load;
}

Load load_on_hosts(const PlanRequest& request, Algorithm algorithm) {
  const Layout& layout = *request.layout;
  Load load;
  for (u32 host = 0; host < layout.hosts(); ++host) {
    // In a sparse group, three hosts represent all: a tree's root, an inner node and a leaf.
    if (request.is_sparse && host > 1 && host + 1 < layout.hosts()) continue;
    CostStats stats(load);
    for (const u32 self : layout.on_host(host)) {
      const PeerMap peer_map =
          request.is_sparse ? PeerMap::sparse(layout, self) : PeerMap::dense(layout.members());
      const u64 remote = ~peer_map.mask_of(layout.on_host(host));
      const ScheduleParams params{layout,
                                  peer_map,
                                  self,
                                  request.collective,
                                  0,
                                  request.bytes,
                                  spreads_over_planes(request.bytes)};
      const RankSchedule schedule = schedule_of(params, algorithm);
      load.sub_schedules = static_cast<u32>(schedule.sub_schedules.size());
      for (const SubSchedule& sub_schedule : schedule.sub_schedules) {
        load.stride = sub_schedule.stride;
        for (const Move& move : sub_schedule.moves) stats.add(move, remote);
      }
      stats.end_rank();
    }
  }
  if ((algorithm == Algorithm::kHostRing || algorithm == Algorithm::kHostTree) &&
      !moves_blocks(request.collective)) {
    // Every second step stays inside the host, and costs little next to a step between hosts.
    load.stride /= 2;
    load.hops = layout.fullest_host() > 1 ? (load.hops + 1) / 2 : std::max(load.hops / 2, 1U);
  }
  return load;
}

bool spans_hosts(const PlanRequest& request) {
  return request.layout != nullptr && request.layout->hosts() > 1;
}

bool exceeds(const PlanRequest& request, u64 limit) {
  const u32 members = request.is_sparse ? request.layout->members() : request.shape.members;
  const Extent extent = extent_of(request.collective, members, true);
  return request.bytes * std::max(extent.input, extent.output) >
         (request.is_sparse ? kLargeSparseCallBytes : limit);
}

bool is_large(const PlanRequest& request) {
  return exceeds(request, may_run_ahead(request.collective) ? kLargeCallBytes
                                                            : request.rates.max_flagged_bytes);
}

bool prefers_direct(const PlanRequest& request) {
  return request.rates.direct == DirectUse::kPreferred && request.shape.members <= kMaxFastMembers;
}

// The direct protocol does best with one work item for each block.
u64 most_work_items(const PlanRequest& request) {
  const u32 channels = request.shape.channels;
  return prefers_direct(request) && !request.shape.tagged
             ? std::min(channels, request.rates.workers)
             : channels;
}

// Whether the one_shot plan would take the LL protocol.
bool fits_ll(const PlanRequest& request) {
  return !is_large(request) &&
         request.bytes <= most_work_items(request) * request.shape.ll_slot_bytes;
}

// A flat ring or tree is never a faster all-reduce than its hierarchical form.
bool is_dominated(const PlanRequest& request, Algorithm algorithm) {
  return (algorithm == Algorithm::kRing || algorithm == Algorithm::kTree) &&
         !moves_blocks(request.collective) && has_plan(request, Algorithm::kHostRing);
}

// The plans for stragglers get no time here, since it depends on link speeds; see
// plan_selector.hpp.
PlanChoice lay_out_for_speeds(const PlanRequest& request, Algorithm algorithm) {
  const LaneShape& shape = request.shape;
  const u32 sub_schedules = spans_hosts(request) ? StragglerPlanBuilder::sub_schedule_count(
                                                       *request.layout, request.reproducible)
                                                 : 1;
  const u64 worth = request.bytes / (u64{shape.members} * 4 * kKiB);
  const u64 work_items =
      std::clamp<u64>(worth / sub_schedules, 1, shape.channels / sub_schedules) * sub_schedules;
  return {algorithm, static_cast<u8>(work_items), is_large(request), 0, true};
}

}  // namespace

bool goes_sparse(const Layout& layout, u32 max_dense, std::optional<Algorithm> preferred,
                 bool reproducible) {
  if (layout.max_neighbours() > kMaxRanks) return false;
  const bool needs_all_edges = reproducible || (preferred && !relays(*preferred));
  return layout.members() > kMaxRanks ||
         (layout.hosts() > 1 && layout.members() > max_dense && !needs_all_edges);
}

bool has_plan(const PlanRequest& request, Algorithm algorithm) {
  const Collective collective = request.collective;
  if (follows_speeds(algorithm)) {
    return collective == Collective::kAllReduce && request.shape.members > 1 &&
           (request.is_meshed() || algorithm == Algorithm::kOptcc);
  }
  if (algorithm == Algorithm::kHostTree && collective == Collective::kBarrier) {
    return request.is_sparse;
  }
  if (algorithm == Algorithm::kHostRing || algorithm == Algorithm::kHostTree) {
    if (!spans_hosts(request) || (!request.is_sparse && request.layout->fullest_host() == 1))
      return false;
    return collective == Collective::kAllReduce ||
           (algorithm == Algorithm::kHostRing && moves_blocks(collective) &&
            has_plane_rings(*request.layout));
  }
  if (algorithm == Algorithm::kSpanning) return request.is_sparse && is_rooted(collective);
  return (!request.is_sparse || algorithm == Algorithm::kRing) &&
         has_plan(collective, algorithm, request.shape.members);
}

PlanChoice estimate(const PlanRequest& request, Algorithm algorithm) {
  if (follows_speeds(algorithm)) return lay_out_for_speeds(request, algorithm);
  const LaneShape& shape = request.shape;
  const Rates& rates = request.rates;
  const Load load = spans_hosts(request) ? load_on_hosts(request, algorithm)
                                         : load_on_one_host(request, algorithm);
  const bool large = is_large(request);

  // A call spreads over as many channels as it can keep busy.
  const u64 tagged_slice = shape.tagged ? u64{rates.min_tagged_slots} * shape.simple_slot_bytes : 0;
  // Sends come many at a time, and share the blocks.
  const bool is_send = is_pairwise(request.collective) && prefers_direct(request);
  // A thread of the LL protocol takes one word at a time.
  const u64 ll_slice = std::min<u64>(shape.ll_slot_bytes,
                                     ll_slice_bytes(std::min<u32>(shape.members, kMaxFastMembers)));
  const u64 worth_a_work_item = large ? std::max({rates.min_simple_slice, tagged_slice,
                                                  is_send ? u64{shape.simple_slot_bytes} / 2 : 0})
                                : is_pairwise(request.collective) ? shape.ll_slot_bytes
                                                                  : ll_slice;
  // A sender can run ahead by as many slots as the call has work items.
  const u64 run_ahead_bytes = u64{kSlots} * (large ? shape.simple_slot_bytes : shape.ll_slot_bytes);
  const u64 to_run_ahead = divide_up(load.longest_move, run_ahead_bytes);
  const bool can_run_ahead =
      may_run_ahead(request.collective) && !large && to_run_ahead <= shape.channels;
  const u64 most = std::max(most_work_items(request), can_run_ahead ? to_run_ahead : 0);
  const u64 slices = std::clamp<u64>(divide_up(load.longest_move, worth_a_work_item), 1,
                                     std::max<u64>(most / load.sub_schedules, 1));
  const u64 work_items = slices * load.sub_schedules;

  const u64 chunk = large ? shape.simple_slot_bytes : shape.ll_slot_bytes;
  const u64 rounds = std::max<u64>(divide_up(load.longest_move, slices * chunk), 1);
  const auto workers =
      static_cast<double>(std::min<u64>(work_items, std::min<u32>(rates.workers, shape.channels)));
  const double flag_factor = large ? 1 : 2;
  const double link_rate = rates.link_bytes_per_ns * (load.has_incast ? rates.incast_share : 1);
  const double local_ns = rates.local_bytes_per_ns == 0
                              ? 0
                              : static_cast<double>(load.local_link) / rates.local_bytes_per_ns;
  const double link_ns = std::max(static_cast<double>(load.link) / link_rate, local_ns);
  const double work_ns = static_cast<double>(load.touched) / (workers * rates.worker_bytes_per_ns);
  const double transfer_ns = flag_factor * std::max(link_ns, work_ns);
  // The transfer time is spread over the steady-state steps. Filling the pipeline adds further
  // steps of the same length.
  const double step_ns = (large ? rates.simple_step_ns : rates.ll_step_ns) *
                             static_cast<double>(work_items) / workers +
                         transfer_ns / static_cast<double>(rounds * load.stride);
  const u64 steps = (rounds - 1) * load.stride + load.hops;
  const u64 slower = !large && rounds > 1 ? 1 : 0;  // It cannot take the LL protocol.
  const bool is_from_table = request.is_sparse || algorithm > Algorithm::kTree ||
                             (algorithm == Algorithm::kRing && request.layout != nullptr &&
                              !request.layout->is_in_order());
  return {algorithm,     static_cast<u8>(work_items),
          large,         step_ns * static_cast<double>(steps + slower),
          is_from_table, large && !exceeds(request, kLargeCallBytes)};
}

PlanChoice choose_plan(const PlanRequest& request) {
  const LaneShape& shape = request.shape;
  if (request.is_sparse && is_all_to_all(request.collective)) {
    const u32 work_items =
        shape.channels + alltoall_lane_count(request.layout->members(), shape.channels);
    return {Algorithm::kOneShot, static_cast<u8>(work_items), true, 0, true};
  }
  // An uneven all-to-all has different sizes on each rank, so the choice must not depend on them.
  if (request.collective == Collective::kAllToAllUneven) {
    return {Algorithm::kOneShot, static_cast<u8>(most_work_items(request)), true, 0};
  }
  std::optional<Algorithm> preferred = request.preferred;
  if (request.is_sparse && preferred == Algorithm::kTree) {
    preferred = is_rooted(request.collective) ? Algorithm::kSpanning : Algorithm::kHostTree;
  }
  if (preferred && has_plan(request, *preferred)) return estimate(request, *preferred);

  if (prefers_direct(request) && fits_ll(request)) return estimate(request, Algorithm::kOneShot);

  std::optional<PlanChoice> best;
  for (const Algorithm algorithm :
       {Algorithm::kOneShot, Algorithm::kSpanning, Algorithm::kTwoShot, Algorithm::kRing,
        Algorithm::kHostRing, Algorithm::kTree, Algorithm::kHostTree}) {
    if (!has_plan(request, algorithm) || is_dominated(request, algorithm)) continue;
    const bool rounds_once = request.reproducible && reduces(request.collective);
    if (relays(algorithm) && (rounds_once || prefers_direct(request))) continue;
    const PlanChoice choice = estimate(request, algorithm);
    // A plan that rounds between hops has to be clearly faster.
    if (!best || choice.time_ns < best->time_ns * (relays(algorithm) ? 0.9 : 1)) best = choice;
    // Only the first plan lets the senders of a small call finish before their peers arrive.
    const u64 eager_bytes = u64{shape.channels} * kSlots * shape.ll_slot_bytes;
    if (is_rooted(request.collective) && request.bytes <= eager_bytes) break;
  }
  return best.value();
}

}  // namespace unjam::core
