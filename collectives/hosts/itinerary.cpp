#include "collectives/hosts/itinerary.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/fail.hpp"
#include "collectives/hosts/routes.hpp"
#include "collectives/listing.hpp"

namespace unjam::core {

Roster Roster::dense(u32 members) {
  std::vector<u32> all(members);
  std::iota(all.begin(), all.end(), 0);
  return Roster(std::move(all));
}

Roster Roster::sparse(const Layout& layout, u32 self) {
  const std::span<const u32> near = layout.beside(self);
  std::vector<u32> members(near.begin(), near.end());
  for (const u32 member : far_neighbours(layout, self)) {
    if (std::ranges::count(members, member) == 0) members.push_back(member);
  }
  return Roster(std::move(members));
}

u32 Roster::index_of(u32 member) const {
  const auto found = std::ranges::find(members_, member);
  if (found == members_.end()) fail(Code::kSystem, "a plan needs an edge that its lane lacks");
  return static_cast<u32>(found - members_.begin());
}

u64 Roster::mask_of(std::span<const u32> members) const {
  u64 mask = 0;
  for (const u32 member : members) mask |= mask_of(member);
  return mask;
}

void Itinerary::share_out(u32 count) {
  const auto leg_count = static_cast<u32>(legs.size());
  tickets.clear();
  for (u32 i = 0; i < count; ++i) {
    tickets.push_back({i % leg_count, i / leg_count, count / leg_count});
  }
}

Itinerary itinerary_of(const Trip& trip, Algorithm algorithm) {
  switch (algorithm) {
    case Algorithm::kRing: return {ring_through_hosts(trip)};
    case Algorithm::kHostRing: return {ring_of_hosts(trip)};
    case Algorithm::kHostTree: return {trees_of_hosts(trip)};
    case Algorithm::kSpanning: return {along_spanning_tree(trip)};
    default: break;
  }
  std::vector<Leg> legs(tickets_per_slice(algorithm));
  for (u32 ticket = 0; ticket < legs.size(); ++ticket) {
    const Plan plan{trip.collective, algorithm, trip.layout.members(),         trip.self,
                    trip.root,       ticket,    static_cast<u32>(legs.size()), trip.bytes,
                    nullptr};
    legs[ticket].stride = stride_of(plan);
    for (u32 i = 0; i < move_count(plan); ++i) legs[ticket].moves.push_back(move_of(plan, i));
  }
  return {std::move(legs)};
}

std::vector<u64> list(const Itinerary& itinerary, u32 members, std::span<void* const> side_lanes) {
  std::vector<u64> words(itinerary.tickets.size() * sizeof(ListedTicket) / sizeof(u64));
  const auto append = [&]<class Record>(const std::vector<Record>& table) {
    if (table.empty()) return 0U;
    const std::size_t end = words.size();
    words.resize(end + table.size() * sizeof(Record) / sizeof(u64));
    std::memcpy(&words[end], table.data(), table.size() * sizeof(Record));
    return static_cast<u32>(end * sizeof(u64));
  };
  std::vector<ListedTicket> by_leg;
  for (const Leg& leg : itinerary.legs) {
    by_leg.push_back({append(leg.moves), append(leg.splits), leg.stride,
                      static_cast<u16>(leg.moves.size()), static_cast<u16>(members), 0, 1,
                      leg.side_lane < 0 ? nullptr : side_lanes[leg.side_lane]});
  }
  for (std::size_t i = 0; i < itinerary.tickets.size(); ++i) {
    ListedTicket entry = by_leg[itinerary.tickets[i].leg];
    entry.slice = itinerary.tickets[i].slice;
    entry.slices = itinerary.tickets[i].slices;
    std::memcpy(&words[i * sizeof entry / sizeof(u64)], &entry, sizeof entry);
  }
  return words;
}

}  // namespace unjam::core
