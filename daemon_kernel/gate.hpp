#pragma once

// A large call's blocks would each hold an SM while a peer is late. So the stream first runs a
// *gate*: one block that waits for the peers, and serves the rank's other calls meanwhile. The
// call's own launch follows it, at full width. A gate may open at any time, since that only costs
// speed.

#include "daemon_kernel/rank_state.hpp"

namespace unjam::core {

// The gate of a call whose members are all on this host. Each function is for one thread.
class Gate {
 public:
  UNJAM_PORTABLE explicit Gate(const CallSpec& call)
      : lane_(*call.lane), work_(work_item_of(call, call.seq.work_item)) {}

  UNJAM_PORTABLE void tell(u32 peer) const {
    const Endpoint& end = work_.end;
    // Only a hint. Pairs with poll.
    system_atomic(end.shape.control(end.peers[peer].inbox, end.channel, end.shape.self).arrival)
        .store(work_.channel_seq + 1, kRelaxed);
  }

  // A peer that has no gate shows by its header that it has come.
  UNJAM_PORTABLE Watch poll(u32 peer) const {
    const Endpoint& end = work_.end;
    EdgeControl& control = end.shape.control(end.inbox, end.channel, peer);
    const u32 channel_seq = low_half(work_.channel_seq);
    // Hints from tell and Handshake::send.
    const u64 arrival = system_atomic(control.arrival).load(kRelaxed);
    const u64 header = system_atomic(control.header[channel_seq % kSlots][0]).load(kRelaxed);
    const bool has_come = arrival > work_.channel_seq || belongs_to(header, channel_seq);
    return has_come ? Watch{} : Watch{&control.arrival, arrival};
  }

  // It also opens if the call has failed, or if other workers have run its first work item.
  UNJAM_PORTABLE bool is_open() const {
    // A hint from release_channel.
    const u64 claim = device_atomic(lane_.channels[work_.end.channel].claim).load(kRelaxed);
    if (lane_.has_failed() || channel_seq_of_claim(claim) > work_.channel_seq) return true;
    UNJAM_NO_UNROLL
    for (u32 peer = 0; peer < work_.end.shape.members; ++peer) {
      if (poll(peer)) return false;
    }
    return true;
  }

 private:
  Lane& lane_;
  WorkItem work_;
};

}  // namespace unjam::core
