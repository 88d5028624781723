#pragma once

// Decides how each call gets its sequence number, which is its position in its lane's order:
// - an untagged call takes the lane's next number here;
// - in a graph, or behind a replay that has not begun, it gets a fixed offset in a range of numbers
//   that the device reserves when the stream, or a replay, gets there;
// - a tagged call is numbered by the daemon, once all members have posted the tag.
// The caller holds CommState::mutex.

#include "runtime/groups/departures.hpp"
#include "runtime/groups/request.hpp"
#include "runtime/submit/stream_launcher.hpp"
#include "runtime/submit/submission_record.hpp"
#include "runtime/submit/submit_mode.hpp"

namespace unjam::core {

class Sequencer {
 public:
  // The submission that the calls belong to.
  struct Target {
    const SubmitMode& mode;
    SubmissionRecord& record;
    StreamEnqueue& enqueue;  // Collects what the stream must do for the numbers to hold.
  };

  Sequencer(const Settings& settings, Departures& departures)
      : settings_(settings), departures_(departures) {}

  // Counts the call on its lane and in the record, and numbers `call`. `task` is the call's state
  // on the device. `settled` is what StreamLauncher::settled_reservations has said of the lane.
  void number(const Target& target, const Request& request, std::optional<u64> settled, Task& task,
              CallSpec& call);

 private:
  void count(const Target& target, const Request& request);
  void number_by_tag(const Target& target, HostLane& lane, CallSpec& call);
  static void number_by_reservation(const Target& target, HostLane& lane, Task& task,
                                    CallSpec& call);

  const Settings& settings_;
  Departures& departures_;
  u64 last_call_id_ = 0;
};

}  // namespace unjam::core
