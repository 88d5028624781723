#pragma once

// Numbers the calls of a lane that has been captured in a CUDA graph.
//
// The host cannot number them, because it does not see when a graph is replayed. Instead, a kernel
// on the stream *reserves* the lane's next sequence numbers, for one submission or for a graph's
// whole run of blocking calls. Each call has a fixed offset in the reserved range. The host chains
// those kernels with events, so they run one at a time, in the order of their launches. Once
// all of them have run, the host numbers the lane's plain calls itself again.

#include "scheduler/lane.hpp"

namespace unjam::core {

// The range of sequence numbers that one kernel reserves. It is in host memory, and can grow until
// its capture ends.
struct SeqReservation {
  Lane* lane;
  SeqNum* origin;
  SeqNum* next;  // LaneControl::next.
  SeqDelta delta;
};

// For the host: appends `call` to the reservation, and gives it its offset there.
inline void add_to_reservation(SeqReservation& reservation, CallSpec& call) {
  call.numbering = Numbering::kReservation;
  call.origin = reservation.origin;
  call.seq = reservation.delta.after({});
  call.factor = reservation.delta.factor;
  reservation.delta = reservation.delta.then(SeqDelta::of(call.operation));
}

// For one thread. The end of its kernel publishes all that it writes: to the next reservation, to
// the host, and to resolve_seq.
UNJAM_PORTABLE void reserve_seqs(SeqReservation& entry, u64 mapping_epoch) {
  const SeqReservation reservation = fetch_by_one_thread(entry);
  const SeqNum start = fetch_by_one_thread(*reservation.next);
  *reservation.origin = start;
  *reservation.next = reservation.delta.after(start);
  // An earlier call may be reading it, in has_valid_mappings.
  device_atomic(reservation.lane->mapping_epoch).store(mapping_epoch, kRelaxed);
}

// A call's sequence number. If it has an offset instead, the stream must have run the reservation's
// kernel.
UNJAM_PORTABLE SeqNum seq_of(const CallSpec& call) {
  if (call.numbering != Numbering::kReservation) return call.seq;
  const SeqDelta before{call.seq.work_item, call.seq.ordinal, call.seq.history, call.factor};
  return before.after(fetch_by_one_thread(*call.origin));
}

// For one thread, on a private copy of the call.
UNJAM_PORTABLE void resolve_seq(CallSpec& call) { call.seq = seq_of(call); }

}  // namespace unjam::core
