#include "collectives/part.hpp"

#include "collectives/hosts/side_lanes.hpp"

namespace unjam::core {

Part part_in(const Itinerary& itinerary, u32 index, const Trip& trip) {
  const Itinerary::Ticket& ticket = itinerary.tickets[index];
  const Leg& leg = itinerary.legs[ticket.leg];
  Part part{{},
            leg.stride,
            leg.side_lane < 0 ? trip.roster : side_roster(trip.layout, trip.self, leg.side_lane)};
  for (const Move& move : leg.moves)
    part.moves.push_back(slice_of(move, ticket.slices, ticket.slice));
  return part;
}

}  // namespace unjam::core
