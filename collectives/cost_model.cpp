#include "collectives/cost_model.hpp"

#include <bit>

#include "collectives/plan.hpp"

namespace unjam::core {
namespace {

// What the busiest rank does, in bytes, and how the plan is laid out in time.
struct Load {
  u64 link = 0;
  u64 written = 0;
  u64 longest_move = 0;
  u32 hops = 1;
  u32 stride = 1;
  bool is_crowded = false;
};

Load load_of(const PlanRequest& request, Algorithm algorithm) {
  Load load;
  const u32 members = request.shape.members;
  const u32 tickets = tickets_per_slice(algorithm);
  for (u32 self = 0; self < members; ++self) {
    u64 sent = 0;
    u64 received = 0;
    u64 kept = 0;
    u64 senders = 0;
    for (u32 ticket = 0; ticket < tickets; ++ticket) {
      const Plan plan{request.collective, algorithm, members, self, 0, ticket, tickets,
                      request.bytes,      nullptr};
      load.stride = stride_of(plan);
      for (u32 i = 0; i < move_count(plan); ++i) {
        const Move move = move_of(plan, i);
        sent += move.bytes * std::popcount(move.to);
        received += move.bytes * std::popcount(move.from);
        kept += move.output_at != kNowhere ? move.bytes : 0;
        senders |= move.from;
        load.longest_move = most(load.longest_move, move.bytes);
        load.hops = most(load.hops, move.phase);
      }
    }
    load.is_crowded |= std::popcount(senders) > 2;
    load.link = most(load.link, most(sent, received));
    load.written = most(load.written, sent + kept);
  }
  return load;
}

bool is_large(const PlanRequest& request) {
  const Extent extent = extent_of(request.collective, request.shape.members, true);
  return request.bytes * most(extent.input, extent.output) > kLargeCallBytes;
}

}  // namespace

PlanChoice estimate(const PlanRequest& request, Algorithm algorithm) {
  const LaneShape& shape = request.shape;
  const Rates& rates = request.rates;
  const Load load = load_of(request, algorithm);
  const bool large = is_large(request);

  // A call spreads over as many strands as it can keep busy.
  const u32 share = tickets_per_slice(algorithm);
  const u64 worth_a_ticket = large ? least<u64>(4 * kKiB, shape.wide_bytes) : shape.narrow_bytes;
  const u64 slices =
      least<u64>(most<u64>(divide_up(load.longest_move, worth_a_ticket), 1), shape.strands / share);
  const u64 tickets = slices * share;

  const u64 chunk = large ? shape.wide_bytes : shape.narrow_bytes;
  const u64 rounds = most<u64>(divide_up(load.longest_move, slices * chunk), 1);
  const auto workers = static_cast<double>(least<u64>(tickets, rates.workers));
  const double flag_factor = large ? 1 : 2;
  const double link_rate = rates.link_bytes_per_ns * (load.is_crowded ? rates.crowded_share : 1);
  const double transfer_ns =
      flag_factor * most(static_cast<double>(load.link) / link_rate,
                         static_cast<double>(load.written) / (workers * rates.worker_bytes_per_ns));
  // The transfer is spread over the steady steps, and filling the pipeline adds more of the same.
  const double step_ns =
      (large ? rates.wide_step_ns : rates.narrow_step_ns) * static_cast<double>(tickets) / workers +
      transfer_ns / static_cast<double>(rounds * load.stride);
  const u64 steps = (rounds - 1) * load.stride + load.hops;
  return {algorithm, static_cast<u8>(tickets), large, step_ns * static_cast<double>(steps)};
}

PlanChoice choose_plan(const PlanRequest& request) {
  const LaneShape& shape = request.shape;
  // Its sizes differ from rank to rank, so nothing may depend on them.
  if (request.collective == Collective::kAllToAllUneven) {
    return {Algorithm::kOneShot, shape.strands, true, 0};
  }
  if (request.preferred && has_plan(request.collective, *request.preferred, shape.members)) {
    return estimate(request, *request.preferred);
  }
  PlanChoice best = estimate(request, Algorithm::kOneShot);
  // Only in one shot can the senders of a small call finish before their peers arrive.
  const u64 eager_bytes = u64{shape.strands} * kSlots * shape.narrow_bytes;
  if (is_rooted(request.collective) && request.bytes <= eager_bytes) return best;

  for (const Algorithm algorithm : {Algorithm::kTwoShot, Algorithm::kRing, Algorithm::kTree}) {
    if (!has_plan(request.collective, algorithm, shape.members)) continue;
    if (request.reproducible && reduces(request.collective) && relays(algorithm)) continue;
    const PlanChoice choice = estimate(request, algorithm);
    // A plan that rounds between hops has to be clearly faster.
    if (choice.time_ns < best.time_ns * (relays(algorithm) ? 0.9 : 1)) best = choice;
  }
  return best;
}

}  // namespace unjam::core
