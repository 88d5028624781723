#include "runtime/submit/sequencer.hpp"

namespace unjam::core {
namespace {

// See StartedCall::count.
u64 count_for_reports(const Request& request) {
  const Operation& operation = request.operation;
  if (operation.collective != Collective::kAllToAllUneven) return operation.count;
  u64 sent = 0;
  u64 received = 0;
  for (const PeerSplit& split : request.splits)
    sent += split.input_bytes, received += split.output_bytes;
  return std::max(sent, received) / size_of(operation.type);
}

}  // namespace

void Sequencer::number(const Target& target, const Request& request, std::optional<u64> settled,
                       Task& task, CallSpec& call) {
  HostLane& lane = *request.lane;
  count(target, request);
  if (request.tag) {
    call.tag = *request.tag;
    return number_by_tag(target, lane, call);
  }
  const bool is_reserved =
      target.mode.capture != 0 || (lane.in_graphs() && settled != lane.reservations_made);
  if (is_reserved) {
    number_by_reservation(target, lane, task, call);
  } else {
    call.seq = take_seq(lane.control->next, call.operation);
  }
  const u64 first = call.seq.work_item;
  HazardTracker& hazards = is_reserved ? lane.reservation.hazards : lane.hazards;
  call.dependency_distance =
      hazards.add(request.footprint, first, first + call.operation.work_items);
  // Programs written for NCCL often wait for only the last of several calls. So where they are
  // served, a submission starts on a lane only when all earlier ones there have finished.
  const u64 id = target.record.submission.id;
  const bool is_first_on_lane = std::exchange(lane.last_submission_id, id) != id;
  if (is_first_on_lane && settings_.holds_syncs) call.dependency_distance = 0;
}

void Sequencer::count(const Target& target, const Request& request) {
  SubmissionRecord& record = target.record;
  HostLane& lane = *request.lane;
  const Operation& operation = request.operation;
  if (record.groups.empty() || record.groups.back() != request.group) {
    record.groups.push_back(request.group);
  }
  if (target.mode.capture == 0) {
    record.started.push_back({request.group, &lane, request.tag.value_or(lane.calls),
                              count_for_reports(request), operation.collective, operation.type,
                              operation.root, request.site, kind_of(operation)});
    ++lane.calls;
    if (request.tag) lane.tag_sum += weight_of_tag(*request.tag);
  } else {
    ++lane.captured_calls;
  }
  // A graph's call never ends for the proxy, which cannot know when it is replayed.
  lane.for_remote_lanes(operation.collective, &RemoteLane::begin_call);
  departures_.check_call(*request.group, lane, operation);
}

void Sequencer::number_by_tag(const Target& target, HostLane& lane, CallSpec& call) {
  const SubmissionRef& submission = target.record.submission;
  call.numbering = Numbering::kTag;
  // The dispatcher takes calls with a captured tag as they arrive, so they must arrive in order.
  if (target.mode.capture != 0 || lane.tag_chains.contains(call.tag)) {
    target.enqueue.chains.push_back(&lane.tag_chains[call.tag]);
    target.enqueue.has_chained_tag = true;
  }
  if (target.mode.capture != 0) return;
  call.id = ++last_call_id_;
  const LastWithTag own{call.id, submission.id, submission.slot};
  const auto [entry, is_first] = lane.pending_tags.try_emplace(call.tag, own);
  const LastWithTag previous = std::exchange(entry->second, own);
  // A repeated tag often comes with the same buffers, so the call waits for all before it.
  call.dependency_distance = is_first ? kNoLimit : 0;
  if (previous.submission_id != submission.id) {
    call.previous_id = previous.id;
    call.previous_submission_id = previous.submission_id;
    call.previous_submission_slot = previous.submission_slot;
  }
}

// Blocking calls that are captured on one stream share a reservation. An async submission has its
// own: it is skipped if its graph is replayed too soon, and numbers that nobody uses would block
// the lane for good.
void Sequencer::number_by_reservation(const Target& target, HostLane& lane, Task& task,
                                      CallSpec& call) {
  const SubmitMode& mode = target.mode;
  const u64 id = target.record.submission.id;
  OpenReservation& open = lane.reservation;
  const u64 capture = !mode.async && mode.shared_stream ? mode.capture : 0;
  Stream stream = mode.shared_stream.value_or(nullptr);
  const bool continues = capture != 0 && open.capture == capture && open.stream == stream;
  if (open.submission_id != id && !continues) {
    EnqueueArgs& args = target.enqueue.args;
    open = {&args.reservations[args.reservation_count++], id, capture, stream};
    *open.entry = {lane.device, &task.origin, &lane.control->next, {}};
    target.enqueue.chains.push_back(&lane.chain);
    target.enqueue.reserving.push_back(&lane);
    lane.reservations_made += mode.capture == 0 ? 1 : 0;
  }
  add_to_reservation(*open.entry, call);
}

}  // namespace unjam::core
