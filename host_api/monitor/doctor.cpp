#include "host_api/monitor/doctor.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "base/log.hpp"
#include "host_api/monitor/story.hpp"

namespace unjam::core {
namespace {

using namespace std::chrono_literals;

// A proof takes two rounds, and so comes about a second after the deadlock.
constexpr Nanoseconds kSuspiciousAge = 400ms;
constexpr Nanoseconds kRoundGap = 400ms;
constexpr Nanoseconds kLookPeriod = 100ms;

// A rank that was stopped for so long gets as long again to catch up, before it blames anyone.
constexpr Nanoseconds kLongAbsence = 1s;

// Leaves room in a message for the story. Ending any one group breaks the circle.
constexpr std::size_t kMostGroupsEnded = 128;

// Over a shorter time, a daemon that runs may show no heartbeat.
constexpr Nanoseconds kShortestComparison = 300ms;

// The age of the rank's oldest call that no report has covered.
Nanoseconds unreported_age(const Snapshot& snapshot) {
  u32 age_ms = 0;
  for (const Snapshot::Call& call : snapshot.calls) {
    const Snapshot::Job& job = snapshot.jobs[call.job];
    if (job.reported == 0) age_ms = most(age_ms, job.age_ms);
  }
  return std::chrono::milliseconds(age_ms);
}

}  // namespace

void Doctor::tick() {
  const auto now = Clock::now();
  if (now - std::exchange(last_tick_, now) >= kLongAbsence) caught_up_at_ = now + kLongAbsence;
  if (!survey_.is_open() && needs_a_look()) survey_.open();
  std::optional<Scene> scene = survey_.try_close();
  if (!scene) return;
  if (now - before_at_ < kShortestComparison) before_ = {};
  examine(*scene);
  before_ = std::move(*scene);
  before_at_ = now;
  next_look_ = now + kRoundGap;
}

bool Doctor::needs_a_look() {
  if (jobs_.has_overdue()) return true;
  const auto now = Clock::now();
  if (now < next_look_)
    return false;  // So `unjam status` cannot keep rounds too close for a proof.
  if (status_.has_questions()) return true;
  next_look_ = now + kLookPeriod;
  if (now - jobs_.oldest_start() >= least(kSuspiciousAge, rank_.settings.stall_report)) return true;
  before_ = {};
  return false;
}

void Doctor::examine(const Scene& scene) {
  const std::vector<Deadlock> deadlocks = find_deadlocks(before_, scene);
  for (const Deadlock& deadlock : deadlocks) end_deadlock(scene, deadlock);

  const Waits waits = waits_in(before_, scene);
  if (deadlocks.empty() && should_report(scene, waits)) report_stall(scene, waits);
  if (jobs_.has_overdue()) jobs_.time_out_overdue(waits_as_error(scene, waits));
  status_.answer([&](StatusFormat format) {
    const auto write = format == StatusFormat::kJson  ? status_as_json
                       : format == StatusFormat::kDot ? status_as_dot
                                                      : status_as_text;
    return write(scene, waits, rank_.job);
  });
}

// All of its ranks find it, and the lowest speaks.
void Doctor::end_deadlock(const Scene& scene, const Deadlock& deadlock) {
  if (static_cast<int>(std::ranges::min(deadlock.jobs, {}, &JobAt::rank).rank) != rank_.rank)
    return;
  const Waits waits = waits_in(before_, scene, deadlock.calls);
  log("deadlock in job {}:\n  {}", rank_.job, waits_as_text(scene, waits, ";\n  "));
  log_raw(report_as_json(scene, waits, "deadlock", rank_.job, rank_.rank));

  std::set<u64> keys;
  for (const CallAt call : deadlock.calls) {
    if (keys.size() < kMostGroupsEnded) keys.insert(scene[call].group);
  }
  Message verdict{Topic::kDeadlock};
  for (const u64 key : keys) verdict.text.append(reinterpret_cast<const char*>(&key), sizeof key);
  verdict.bytes = verdict.text.size();
  verdict.text += "deadlock: " + waits_as_error(scene, waits);
  for (int peer = 0; peer < rank_.size; ++peer) rank_.mesh.send(peer, verdict);
  carry_out(verdict);
}

// All at once: a program that has heard of one group's end must not find another still sound.
void Doctor::carry_out(const Message& verdict) {
  if (verdict.bytes > verdict.text.size()) return;
  std::set<u64> keys;
  for (u64 at = 0, key = 0; at + sizeof key <= verdict.bytes; at += sizeof key) {
    std::memcpy(&key, &verdict.text[at], sizeof key);
    keys.insert(key);
  }
  // The code is the one that these calls would have ended with in time.
  groups_.fail_where([&](const GroupState& group) { return keys.contains(group.key); },
                     {Code::kTimeout, verdict.text.substr(verdict.bytes)}, Tell::kNobody);
}

// Ranks pass the threshold at about the same time, so each gives way to a lower one that is close.
bool Doctor::should_report(const Scene& scene, const Waits& waits) const {
  // The dead do not come late, and their groups are about to fail.
  const Nanoseconds threshold =
      waits.miss_the_dead() ? kSuspiciousAge : rank_.settings.stall_report;
  const u64 waiting = waits.waiting();
  if (last_tick_ < caught_up_at_) return false;
  if (!contains(waiting, rank_.rank) || unreported_age(scene[rank_.rank]) < threshold) return false;
  for (int lower = 0; lower < rank_.rank; ++lower) {
    const Nanoseconds age = unreported_age(scene[lower]);
    if (contains(waiting, lower) && age.count() != 0 && age + kRoundGap >= threshold) return false;
  }
  return true;
}

void Doctor::report_stall(const Scene& scene, const Waits& waits) {
  log("rank {} of job {} has waited for {:.1f} s{}:\n  {}", rank_.rank, rank_.job,
      to_seconds(unreported_age(scene[rank_.rank])),
      waits.has_circle ? ", in a suspected cycle" : "", waits_as_text(scene, waits, ";\n  "));
  log_raw(report_as_json(scene, waits, waits.miss_the_dead() ? "lost" : "stall", rank_.job,
                         rank_.rank));
  jobs_.note_reported();
  for (int peer = 0; peer < rank_.size; ++peer) rank_.mesh.send(peer, {Topic::kReported});
}

}  // namespace unjam::core
