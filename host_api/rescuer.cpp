#include "host_api/rescuer.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "host_api/wording.hpp"

namespace unjam::core {
namespace {

using namespace std::chrono_literals;

// A rank that is stopped never answers, and may have no part in the stall.
constexpr Nanoseconds kLongestRound = 200ms;

// While a peer is merely late, the questions thin out.
constexpr Nanoseconds kShortestGap = 2ms;
constexpr Nanoseconds kLongestGap = 200ms;

// The outcome is gone once the context has given the job up.
bool holds_syncs(const JobRecord& record) {
  return record.held && record.outcome && record.outcome->rescued_groups.empty();
}

// Each bucket of a tagged lane counts as a lane.
u64 key_of(const HostLane& lane, u64 bucket) { return mix(lane.key, bucket); }

void describe_lane(const HostLane& lane, OrderReport& report) {
  if (!lane.shape.tagged && lane.calls + lane.captured_calls != 0) {
    report.lanes.push_back({lane.key, lane.calls, lane.captured_calls});
  }
  for (const auto& [bucket, sum] : lane.finished_tags) {
    report.lanes.push_back({key_of(lane, bucket), 0, sum});
  }
}

}  // namespace

void Rescuer::tick() {
  const auto now = Clock::now();
  if (unanswered_ != 0) {
    if (now >= round_end_) conclude();
    return;
  }
  if (jobs_.calls_finished() != finished_before_) gap_ = {}, next_round_ = now;
  if (now < next_round_ || !stall_.consume() || !rank_.settings.rescues) return;
  if (may_rescue()) ask();
}

void Rescuer::ask() {
  ++round_;
  unanswered_ = all_of(rank_.size) & ~only(rank_.rank) & ~gone_;
  answers_.assign(rank_.size, {});
  round_end_ = Clock::now() + kLongestRound;
  for (int peer = 0; peer < rank_.size; ++peer) {
    rank_.mesh.send(peer, {Topic::kAskOrder, Code::kOk, round_});
  }
}

void Rescuer::answer(int peer, const Message& question) {
  jobs_.reap();
  const std::string report = describe().encode();
  for (u64 at = 0; at < report.size(); at += kMaxTextBytes) {
    rank_.mesh.send(peer, {Topic::kOrder, Code::kOk, question.key, at, report.size(),
                           report.substr(at, kMaxTextBytes)});
  }
}

void Rescuer::deliver(int peer, const Message& piece) {
  if (piece.key != round_ || !contains(unanswered_, peer)) return;
  answers_[peer] += piece.text;
  if (answers_[peer].size() < piece.bytes) return;
  unanswered_ &= ~only(peer);
  if (unanswered_ == 0) conclude();
}

void Rescuer::note_gone(int peer) {
  gone_ |= only(peer);
  if (unanswered_ == only(peer)) conclude();
  unanswered_ &= ~gone_;
}

void Rescuer::conclude() {
  unanswered_ = 0;
  std::vector<OrderReport> reports;
  for (const std::string& answer : std::exchange(answers_, {})) {
    reports.push_back(OrderReport::decode(answer).value_or(OrderReport{}));
  }
  jobs_.reap();
  reports[rank_.rank] = describe();
  gap_ = std::clamp(2 * gap_, kShortestGap, kLongestGap);
  if (may_rescue() && is_in_crossed_wait(reports, rank_.rank)) {
    rescue();
    gap_ = {};
  }
  next_round_ = Clock::now() + gap_;
  finished_before_ = jobs_.calls_finished();
}

OrderReport Rescuer::describe() const {
  using Reach = OrderReport::Reach;
  OrderReport report;
  for (const auto& [key, group] : groups_.all()) {
    if (group->status.ok()) report.groups.push_back(key);
    for (const HostLane& lane : group->lanes) describe_lane(lane, report);
  }
  for (const JobRecord& record : jobs_.records()) {
    const JobRef& job = record.job;
    if (record.started.empty()) continue;
    const Reach reach = !job.async                                     ? Reach::kUnknown
                        : !job.posted || rank_.daemon.has_reached(job) ? Reach::kReached
                                                                       : Reach::kNotYet;
    const bool is_held = record.held && record.outcome;
    // Written by Submitter::launch.
    const u64 order =
        is_held ? record.outcome->order.load(std::memory_order_relaxed) : record.order;
    for (const auto& [group, lane, number] : record.started) {
      const u64 members =
          lane->peer < 0 ? group->rank_set() : only(rank_.rank) | only(group->ranks[lane->peer]);
      if (members == only(rank_.rank) || !group->status.ok()) continue;
      const bool tagged = lane->shape.tagged;
      const u64 key = tagged ? key_of(*lane, HostLane::bucket_of(number)) : lane->key;
      report.calls.push_back({group->key, key, members, number, order, tagged ? 1U : 0U, reach});
    }
  }
  std::ranges::stable_sort(report.calls, {}, &OrderReport::PendingCall::job);
  return report;
}

bool Rescuer::may_rescue() const {
  bool any = false;
  for (const JobRecord& record : jobs_.records()) {
    if (!holds_syncs(record)) continue;
    if (record.outcome->dropped) return false;
    any = true;
  }
  return any;
}

void Rescuer::rescue() {
  const JobRecord* oldest = nullptr;
  u64 newest_id = 0;
  for (const JobRecord& record : jobs_.records()) {
    if (!holds_syncs(record)) continue;
    for (const GroupState* group : record.groups) {
      record.outcome->rescued_groups.push_back(group->key);
    }
    if (oldest == nullptr || record.job.id < oldest->job.id) oldest = &record;
    newest_id = most(newest_id, record.job.id);
  }
  jobs_.distrust_holders();
  rank_.daemon.announce_rescue(newest_id);
  if (oldest == nullptr || std::exchange(logged_, true)) return;
  log("rank {} is rescued: ranks started calls in different orders, so a device sync may now "
      "return before its {} on {} has finished. Wait for a call before you use its result. Later "
      "rescues are not logged",
      rank_.rank, describe_call(oldest->first_call, oldest->first_tag),
      describe_group(oldest->groups.front()->ranks));
}

void Rescuer::note_drop(Outcome& outcome) {
  // Written by note_wait.
  if (!outcome.held || outcome.awaited.load(std::memory_order_relaxed)) return;
  if (rank_.origin.is_foreign()) return;
  const std::lock_guard lock(rank_.mutex);
  outcome.dropped = true;
  if (outcome.rescued_groups.empty()) return;
  const Status status(
      Code::kAborted,
      fmt::format("rank {} dropped a rescued call without waiting for it. Ranks started calls in "
                  "different orders, so a device sync did not wait for that call, and its result "
                  "may have been read unfinished",
                  rank_.rank));
  log("{}", status.message());  // The program may make no other call.
  groups_.fail_where(
      [&](const GroupState& group) {
        return std::ranges::count(outcome.rescued_groups, group.key);
      },
      status, Tell::kPeers);
}

}  // namespace unjam::core
