#include "runtime/submit/submission_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "runtime/base/format.hpp"
#include "runtime/base/notices.hpp"
#include "runtime/call_sites/locator.hpp"
#include "transport/memory/device_use.hpp"

namespace unjam::core {
namespace {

std::optional<SubmissionEnd> failure_of_groups(const SubmissionRecord& record) {
  for (const GroupState* group : record.groups) {
    if (!group->status.ok()) return SubmissionEnd{group->status, group->notice};
  }
  return {};
}

std::string describe_calls(const SubmissionRecord& record) {
  const GroupState& group = *record.first.group;
  const std::string first =
      fmt::format("{} on {}{}", describe_call(record.first.operation, record.first.tag),
                  describe_group(group.ranks, group.name), describe_site(record.first.site));
  return record.calls > 1 ? fmt::format("batch of {} calls, from {} on", record.calls, first)
                          : first;
}

}  // namespace

void SubmissionTable::refuse_calls(const Status& status) {
  if (refusal_.ok()) refusal_ = status;
}

SubmissionRecord* SubmissionTable::reserve(bool for_user, u64 more) {
  const auto full = [&] {
    return in_use_ + more >= slots_for(comm_.settings) ||
           (for_user && user_submissions_ == comm_.settings.max_pending);
  };
  if (full()) reap();
  if (full()) return nullptr;
  if (free_.empty()) {
    free_.push(static_cast<u32>(records_.size()));
    records_.emplace_back();
  }
  SubmissionRecord& record = records_[free_.top()];
  record.submission = {};
  record.submission.id = ++last_id_;
  record.submission.slot = free_.top();
  free_.pop();
  return &record;
}

void SubmissionTable::commit(SubmissionRecord& record) {
  ++in_use_;
  user_submissions_ += record.calls != 0 ? 1 : 0;
  for (GroupState* group : record.groups) {
    ++group->submissions;
    group->captured_submissions += record.submission.captured ? 1 : 0;
  }
  for (GroupState* group : record.touched_groups) ++group->submissions;
  DeviceUse::begin();
  if (record.submission.captured) {
    captured_.push_back(record.submission.slot);
  } else {
    calls_started_ += record.calls;
    on_streams_ += record.submission.async ? 0 : 1;
    earliest_deadline_ = std::min(earliest_deadline_, record.deadline);
  }
  launcher_.add(record.submission, record.calls != 0);
}

void SubmissionTable::note_guarded(SubmissionRecord& record, std::optional<Stream> stream) {
  record.has_sync_guard = true;
  guarded_stream_ = guarded_++ == 0 || guarded_stream_ == stream ? stream : std::nullopt;
  launcher_.set_guarded(guarded_stream_ ? guarded_ : 0);
}

void SubmissionTable::distrust_sync_guards() {
  guarded_stream_.reset();
  launcher_.set_guarded(0);
}

SubmissionRecord* SubmissionTable::find(const SubmissionRef& submission) {
  return records_[submission.slot].submission.id == submission.id ? &records_[submission.slot]
                                                                  : nullptr;
}

void SubmissionTable::cancel(const SubmissionRef& submission, const Status& status) {
  SubmissionRecord* record = find(submission);
  if (record == nullptr) return;
  std::erase(captured_, submission.slot);
  finish(*record, {status, nullptr});
}

void SubmissionTable::reap() {
  bool any = false;
  while (const std::optional<Completion> cq_entry = comm_.daemon.take_completion()) {
    any = true;
    if (cq_entry->failed) {
      unexplained_.push_back(cq_entry->slot);
    } else {
      finish(records_[cq_entry->slot], {});
    }
  }
  failures_.check_for_mismatches();
  any |= std::erase_if(unexplained_, [&](u32 slot) { return try_fail(records_[slot]); }) != 0;
  if (any) finished_.notify_all();
}

// Ends a submission that the daemon has failed, once one of its groups has the cause.
bool SubmissionTable::try_fail(SubmissionRecord& record) {
  const std::optional<SubmissionEnd> end = failure_of_groups(record);
  if (!end) return false;
  if (!may_go_unnoticed(record, end->status.code())) end->notice->require(end->status);
  finish(record, *end);
  return true;
}

// Programs leave receives posted that no peer will ever answer, and never look at them.
bool SubmissionTable::may_go_unnoticed(const SubmissionRecord& record, Code code) {
  const auto receives = [](const StartedCall& call) {
    return call.collective == Collective::kReceive;
  };
  return (code == Code::kPeerLost || code == Code::kAborted) && !record.submission.captured &&
         record.completion && !record.completion->awaited.load(std::memory_order_relaxed) &&
         std::ranges::all_of(record.started, receives);
}

bool SubmissionTable::has_only_ignored_receives(const HostLane& lane) const {
  bool has_any = false;
  for (const SubmissionRecord& record : records_) {
    if (std::ranges::count(record.started, &lane, &StartedCall::lane) == 0) continue;
    if (!may_go_unnoticed(record, Code::kPeerLost)) return false;
    // Written by has_finished in work.cpp.
    const bool was_polled = record.completion->polled.load(std::memory_order_relaxed);
    if (was_polled || !record.sleepers.empty()) return false;
    has_any = true;
  }
  return has_any;
}

void SubmissionTable::require_notice_of_pending(const GroupState& group) {
  reap();
  if (group.status.ok() || group.submissions == 0) return;
  for (const SubmissionRecord& record : records_) {
    if (record.submission.captured || std::ranges::count(record.groups, &group) == 0) continue;
    if (!may_go_unnoticed(record, group.status.code())) group.notice->require(group.status);
  }
}

void SubmissionTable::end_unreached_failures() {
  constexpr std::chrono::milliseconds kTimeForTheDaemonToLearn{50};
  const auto now = Clock::now();
  for (SubmissionRecord& record : records_) {
    if (!record.completion || record.submission.captured || !record.submission.enqueued) continue;
    const std::optional<SubmissionEnd> end = failure_of_groups(record);
    if (!end || may_go_unnoticed(record, end->status.code())) continue;
    if (!record.failure_seen_at) record.failure_seen_at = now;
    if (now - *record.failure_seen_at < kTimeForTheDaemonToLearn ||
        comm_.daemon.has_reached(record.submission))
      continue;
    end->notice->require(end->status);
    publish(record, *end);
  }
  finished_.notify_all();
}

std::optional<SubmissionEnd> SubmissionTable::end_awaited_by(const SubmissionRecord& record) {
  const CompletionState* const completion = record.awaited_completion.get();
  if (completion == nullptr) return failure_of_groups(record);
  if (const SubmissionRecord* const awaited = find(completion->submission))
    return failure_of_groups(*awaited);
  return SubmissionEnd{completion->status, completion->notice};
}

void SubmissionTable::finish(SubmissionRecord& record, const SubmissionEnd& end) {
  launcher_.remove(record.submission);
  history_.add(record, !end.status.ok());
  if (const auto since = std::exchange(record.stalled_since, std::nullopt)) {
    report_end_of_stall(comm_.job, comm_.rank, Clock::now() - *since, !end.status.ok());
  }
  --in_use_;
  user_submissions_ -= record.calls != 0 ? 1 : 0;
  if (!record.submission.captured) {
    calls_finished_ += record.calls;
    on_streams_ -= record.submission.async ? 0 : 1;
  }
  if (std::exchange(record.has_sync_guard, false)) {
    --guarded_;
    launcher_.set_guarded(guarded_stream_ ? guarded_ : 0);
  }
  if (const auto guard_stream = std::exchange(record.guard_stream, std::nullopt))
    guard_streams_.release(*guard_stream);
  for (const StartedCall& call : record.started) {
    HostLane* const lane = call.lane;
    const u64 tag = call.number;
    lane->for_remote_lanes(call.collective, &RemoteLane::end_call);
    if (!lane->shape.tagged) continue;
    lane->finished_tags[bucket_of_tag(tag)] += weight_of_tag(tag);
    const auto last = lane->pending_tags.find(tag);
    if (last != lane->pending_tags.end() && last->second.submission_id == record.submission.id) {
      lane->pending_tags.erase(last);
    }
  }
  for (GroupState* group : record.groups) {
    --group->submissions;
    group->captured_submissions -= record.submission.captured ? 1 : 0;
    groups_.release_if_unused(*group);
  }
  for (GroupState* group : record.touched_groups) {
    --group->submissions;
    groups_.release_if_unused(*group);
  }
  DeviceUse::end();
  publish(record, end);

  // The vectors keep their memory for the slot's next submission.
  record.submission.id = 0;
  record.calls = 0;
  record.groups.clear();
  record.started.clear();
  record.touched_groups.clear();
  record.exports.clear();
  record.sleepers.clear();
  record.stream.reset();
  record.awaited_completion.reset();
  record.start.reset();
  record.reported = false;
  record.failure_seen_at.reset();
  record.host_memory.reset();
  record.device_memory.reset();
  record.graph_end.reset();
  record.deadline = Clock::time_point::max();
  free_.push(record.submission.slot);
}

void SubmissionTable::publish(SubmissionRecord& record, const SubmissionEnd& end) {
  const std::shared_ptr<CompletionState> completion = std::move(record.completion);
  if (!completion) return;
  completion->status = end.status;
  completion->notice = end.notice;
  completion->done.store(true, std::memory_order_release);  // Pairs with CompletionState::is_done.
  for (auto& callback : std::exchange(completion->callbacks, {}))
    add_callback(completion, callback);
}

bool SubmissionTable::add_callback(const std::shared_ptr<CompletionState>& completion,
                                   std::function<void(const Status&)>& callback) {
  if (!completion->is_done()) {
    completion->callbacks.push_back(std::move(callback));
    return true;
  }
  // Shared, so that the user's captures are never destroyed under the mutex.
  auto shared = std::make_shared<std::function<void(const Status&)>>(std::move(callback));
  std::function<void()> bound = [completion, shared] {
    std::exchange(*shared, nullptr)(completion->status);
  };
  if (callbacks_.try_add(bound)) return true;
  callback = std::move(*shared);
  return false;
}

void SubmissionTable::abandon(const Status& status) {
  for (SubmissionRecord& record : records_) publish(record, {status, nullptr});
  finished_.notify_all();
}

void SubmissionTable::restart_timeout(const SubmissionRef& submission, Nanoseconds timeout) {
  SubmissionRecord* const record = find(submission);
  if (record == nullptr) return;
  record->since = Clock::now();  // Deadlock analysis takes the time left from the age.
  record->reported = false;
  record->timeout = timeout;
  record->deadline = deadline_in(timeout, record->since);
  earliest_deadline_ = std::min(earliest_deadline_, record->deadline);
}

void SubmissionTable::interrupt(const SubmissionRef& submission) {
  const SubmissionRecord* const record = find(submission);
  if (record == nullptr || record->calls == 0) return;
  fail_groups(*record,
              {Code::kAborted, fmt::format("rank {} was interrupted while it waited for its {}",
                                           comm_.rank, describe_calls(*record))});
  end_unreached_failures();  // The wait calls this again until it has ended.
}

void SubmissionTable::expire(const SubmissionRef& submission, Nanoseconds waited) {
  SubmissionRecord* const record = find(submission);
  if (record == nullptr) return;
  record->timeout = waited;
  earliest_deadline_ = record->deadline = Clock::now();
  comm_.oob.wake();
}

Status SubmissionTable::failure_of(const SubmissionRef& submission) {
  const SubmissionRecord* const record = find(submission);
  const std::optional<SubmissionEnd> end =
      record != nullptr ? failure_of_groups(*record) : std::nullopt;
  return end ? end->status : Status();
}

bool SubmissionTable::has_overdue() {
  const auto now = Clock::now();
  if (now < earliest_deadline_) return false;
  earliest_deadline_ = Clock::time_point::max();
  for (const SubmissionRecord& record : records_) {
    earliest_deadline_ = std::min(earliest_deadline_, record.deadline);
  }
  return now >= earliest_deadline_;
}

void SubmissionTable::time_out_overdue(std::string_view cause) {
  const auto now = Clock::now();
  for (SubmissionRecord& record : records_) {
    if (record.deadline <= now) time_out(record, cause);
  }
}

Clock::time_point SubmissionTable::oldest_start() const {
  auto oldest = Clock::now();
  if (pending() == 0) return oldest;
  for (const SubmissionRecord& record : records_) {
    if (record.calls != 0 && !record.submission.captured) oldest = std::min(oldest, record.since);
  }
  return oldest;
}

bool SubmissionTable::note_reported(u64 heading_id) {
  bool has_found = false;
  for (SubmissionRecord& record : records_) {
    record.reported = record.submission.id != 0;
    if (!record.reported || record.submission.id != heading_id) continue;
    has_found = true;
    if (!record.stalled_since) record.stalled_since = record.since;
  }
  return has_found;
}

void SubmissionTable::time_out(SubmissionRecord& record, std::string_view cause) {
  record.deadline = Clock::time_point::max();
  const std::string what = describe_calls(record) + (record.calls > 1 ? "," : "");
  fail_groups(record, {Code::kTimeout,
                       fmt::format("rank {}'s {} timed out after {:g} s{}{}", comm_.rank, what,
                                   to_seconds(record.timeout), cause.empty() ? "" : ": ", cause)});
}

void SubmissionTable::fail_groups(const SubmissionRecord& record, const Status& status) {
  for (GroupState* group : record.groups) failures_.fail(*group, status, Tell::kPeers);
}

void SubmissionTable::check_graphs() {
  ControlBlock& control_block = *comm_.daemon.view().control_block;
  // Plain ids, from ExitPolicy::wait_is_over and SubmissionOps::enqueue; they publish nothing.
  const u64 overdue = system_atomic(control_block.overdue).load(kRelaxed);
  const u64 overrun = system_atomic(control_block.overrun).load(kRelaxed);
  std::erase_if(captured_, [&](u32 slot) {
    SubmissionRecord& record = records_[slot];
    if (record.submission.id == overdue) time_out(record);
    if (record.submission.id == overrun) {
      fail_groups(record, {Code::kInvalidArgument,
                           fmt::format("rank {} replayed a graph whose call was still running: a "
                                       "captured start needs a stream_wait in the same graph",
                                       comm_.rank)});
    }
    // Pairs with the release in CudaGraphs::watch_capture.
    if (!record.awaited || !record.graph_end->load(std::memory_order_acquire)) return false;
    finish(record, {});
    return true;
  });
}

}  // namespace unjam::core
