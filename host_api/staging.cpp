#include "host_api/staging.hpp"

#include <bit>

namespace unjam::core {
namespace {

RankSet near_writers(const Rank& rank, const GroupState& group, const HostLane& lane) {
  RankSet writers;
  for (u32 index = 0; index < lane.shape.members && lane.takes_data(); ++index) {
    const int writer = group.rank_in(lane, index);
    if (writer != rank.rank && !rank.mesh.is_far(writer)) writers.insert(writer);
  }
  return writers;
}

}  // namespace

Staging set_staging_aside(Rank& rank, const GroupState& group, const HostLane& lane) {
  Staging staging;
  const u64 bytes = lane.shape.staging_bytes();
  if (!near_writers(rank, group, lane).empty()) {
    staging.near = rank.heaps.allocate(group.staging_where, bytes);
  }
  if (lane.proxied) {
    const Where where = lane.proxied->reaches_device_memory() ? Where::kDevice : Where::kHost;
    staging.far = rank.heaps.allocate(where, 2 * bytes);
    lane.proxied->set_staging(staging.far.get(), where);
  }
  return staging;
}

u64 end_of_near_staging(Rank& rank, const GroupState& group, const HostLane& lane) {
  if (!lane.staging.near) return 0;
  return rank.heaps.offset_of(group.staging_where, lane.staging.near.get()) +
         lane.shape.staging_bytes();
}

bool is_staging_mapped(Rank& rank, const GroupState& group, const HostLane& lane) {
  return rank.heaps.is_mapped_by(group.staging_where, near_writers(rank, group, lane),
                                 end_of_near_staging(rank, group, lane));
}

void offer_staging(Rank& rank, const GroupState& group, const HostLane& lane) {
  // A member that takes nothing from its own host only has to agree.
  const u64 offset =
      lane.staging.near ? rank.heaps.offset_of(group.staging_where, lane.staging.near.get()) : 0;
  StagingOffer& offer = lane.board->offer;
  system_atomic(offer.far).store(std::bit_cast<u64>(lane.staging.far.get()), kRelaxed);
  // Publishes both. Pairs with the acquire in Interpreter::greet.
  system_atomic(offer.near).store(1 + offset / kHeapGrain, kRelease);
}

}  // namespace unjam::core
