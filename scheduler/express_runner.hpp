#pragma once

#include "collectives/express.hpp"
#include "scheduler/lane.hpp"

namespace unjam::core {

// Tries ticket `index` of a small call straight away, and returns whether it is done. If not, the
// strand is free again, and a Runner can take the ticket up where this left it.
template <class Team>
UNJAM_PORTABLE bool run_express(Team& team, InterpreterSpace& space, const CallSpec& call,
                                const ExpressPlan& plan, u32 index, u64 patience_ns) {
  Lane& lane = *call.lane;
  const u64 ticket = call.place.ticket + index;
  const Assignment work = assignment_of(call, ticket);
  Strand& strand = lane.strands[work.end.strand];

  const bool behind = static_cast<bool>(
      poll_earlier_calls(team, lane, call.shape.strands, call.place.ticket, call.lead));
  const bool claimed = team.leads() && try_claim(lane, call.shape.strands, ticket);
  bool done = false;
  if (!team.any(behind || (team.leads() && !claimed))) {
    // Only after the claim: a failure may have cut the strand's last ticket short.
    const bool hindered = (team.rank() == Team::kSize / 2 && lane.has_failed()) ||
                          (team.rank() == Team::kSize / 4 && strand.cursor.step != 0);
    done = Express<Team>(team, space, work, plan).run(strand.cursor, hindered, patience_ns);
  }
  team.sync();
  if (claimed) release_strand(strand, work.turn + (done ? 1 : 0));
  return done;
}

}  // namespace unjam::core
