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
  UNJAM_PORTABLE Gate(const CallSpec& call, const SeqNum& seq)
      : call_(call),
        channel_(low_half(seq.work_item) & (call.shape.channels - 1U)),
        channel_seq_(seq.work_item >> ctz(u32{call.shape.channels})) {}

  UNJAM_PORTABLE void tell(u32 peer) const {
    std::byte* const inbox = call_.lane->peers()[peer].inbox;
    // Only a hint. Pairs with has_come.
    system_atomic(call_.shape.control(inbox, channel_, call_.shape.self).arrival)
        .store(channel_seq_ + 1, kRelaxed);
  }

  // A peer that has no gate shows by its header that it has come.
  UNJAM_PORTABLE bool has_come(u32 peer) const {
    EdgeControl& control = call_.shape.control(call_.inbox, channel_, peer);
    // Hints from tell, and from whatever writes a header.
    const u64 arrival = system_atomic(control.arrival).load(kRelaxed);
    const u64 header = system_atomic(control.header[channel_seq_ % kSlots][0]).load(kRelaxed);
    return arrival > channel_seq_ || belongs_to(header, low_half(channel_seq_));
  }

  // It also opens if the call has failed, or if other workers have run its first work item.
  UNJAM_PORTABLE bool is_open() const {
    // A hint from release_channel.
    const u64 claim = device_atomic(call_.lane->channels[channel_].claim).load(kRelaxed);
    if (call_.lane->has_failed() || channel_seq_of_claim(claim) > channel_seq_) return true;
    UNJAM_NO_UNROLL
    for (u32 peer = 0; peer < call_.shape.members; ++peer) {
      if (!has_come(peer)) return false;
    }
    return true;
  }

 private:
  const CallSpec& call_;
  u32 channel_;
  u64 channel_seq_;
};

}  // namespace unjam::core
