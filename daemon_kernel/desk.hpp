#pragma once

// The daemon's bookkeeping: takes in submissions, matches tags, and keeps the task queue filled.
// One worker at a time does a bounded amount of it, in passing. It never waits for anything, so a
// blocked call cannot hold up the ones behind it.

#include "daemon_kernel/jobs.hpp"
#include "scheduler/backlog.hpp"
#include "scheduler/tag_matcher.hpp"

namespace unjam::core {

struct DeskSpace {
  Submission submission;
  u64 control;
  u64 taken;  // Of the submission's calls.
  u32 slot;
  u32 lanes;
};

template <class Team>
class Desk {
 public:
  UNJAM_PORTABLE Desk(Team& team, DeskSpace& space, const RankView& rank)
      : team_(team), space_(space), rank_(rank), state_(*rank.state), jobs_(rank) {}

  // Does nothing if another worker is at it. Returns whether calls or letters came in or went out.
  UNJAM_PORTABLE bool visit() {
    if (!team_.any(team_.leads() && try_enter())) return false;
    bool busy = take_in();
    if (team_.leads()) space_.lanes = state_.active.size();
    team_.sync();
    learn_of_failures();
    busy |= team_.any(team_.leads() && match_tags());
    const bool any_idle = team_.any(refill());
    if (team_.leads()) {
      if (any_idle) drop_idle_lanes();
      report_quiet();
      state_.desk.failures_seen = high_half(space_.control);
      // Only a hint of when to come again, read by Worker::desk_is_due.
      device_atomic(state_.desk_visited_ns).store(team_.now_ns(), kRelaxed);
      device_atomic(state_.desk.lock).store(0, kRelease);  // Pairs with try_enter.
    }
    return busy;
  }

 private:
  static constexpr u64 kCallsPerVisit = 32;

  UNJAM_PORTABLE bool try_enter() {
    // Pairs with the release at the end of visit.
    if (device_atomic(state_.desk.lock).exchange(1, kAcquire) != 0) return false;
    // Pairs with the host's release in DaemonMemory::write_control.
    space_.control = system_atomic(rank_.board->control).load(kAcquire);
    return true;
  }

  UNJAM_PORTABLE bool take_in() {
    Submission& submission = space_.submission;
    u64 budget = kCallsPerVisit;
    while (budget != 0 && team_.any(team_.leads() && next_job())) {
      fetch_from_host(team_, submission, rank_.submissions[space_.slot]);
      team_.sync();
      const u64 first = space_.taken;
      const u64 end = least(submission.count, first + budget);
      budget -= end - first;
      for (u64 i = first; i < end && submission.calls != nullptr; ++i) {
        fetch_from_host(team_, submission.tasks[i].call, submission.calls[i]);
      }
      team_.sync();
      if (team_.leads()) admit_calls(first, end);
    }
    return budget != kCallsPerVisit;
  }

  UNJAM_PORTABLE bool next_job() {
    DeskState& desk = state_.desk;
    if (desk.intake_slot == 0) {
      u32 slot = 0;
      if (rank_.arrivals.try_read(desk.arrivals_read, slot)) {
        ++desk.arrivals_read;
      } else if (rank_.submitted.try_read(desk.submissions_read, slot)) {
        ++desk.submissions_read;
      } else {
        return false;
      }
      desk.intake_slot = slot + 1;
      desk.intake_done = 0;
    }
    space_.slot = desk.intake_slot - 1;
    space_.taken = desk.intake_done;
    return true;
  }

  UNJAM_PORTABLE void admit_calls(u64 first, u64 end) {
    const Submission& submission = space_.submission;
    if (submission.calls == nullptr) submission.tasks[0].call = submission.single;
    for (u64 i = first; i < end; ++i) {
      submission.tasks[i].job = submission.job;
      admit(submission.tasks[i]);
    }
    state_.desk.intake_done = end;
    if (end == submission.count) {
      state_.desk.intake_slot = 0;
      rank_.jobs[submission.job.slot].admitted_id = submission.job.id;
    }
  }

  UNJAM_PORTABLE void admit(Task& task) {
    CallSpec& call = task.call;
    Lane& lane = *call.lane;
    if (!lane.active) {
      lane.active = true;
      state_.desk.tagged_lanes += lane.shape.tagged ? 1 : 0;
      if (high_half(space_.control) != 0) check_board(lane);
      state_.active.add(lane);
    }
    if (call.numbering == Numbering::kTag) {
      const bool follows = rank_.jobs[call.previous_job_slot].admitted_id >= call.previous_job_id;
      return TagMatcher(lane, state_.buckets.data()).add(task, follows);
    }
    if (call.numbering == Numbering::kArrival) {
      if (!lane.numbered) lane.numbered = true, lane.next = call.place;
      call.place = take_place(lane.next, call.operation);
    }
    Backlog(lane).insert(task);
  }

  UNJAM_PORTABLE void check_board(Lane& lane) {
    // Ordered by the acquire of the control word, which the host changes afterwards.
    if (system_atomic(lane.board->failed).load(kRelaxed) != 0) lane.fail();
  }

  UNJAM_PORTABLE void learn_of_failures() {
    if (high_half(space_.control) == state_.desk.failures_seen) return;
    for (u32 i = team_.rank(); i < space_.lanes; i += Team::kSize) check_board(state_.active.at(i));
    team_.sync();
  }

  UNJAM_PORTABLE bool match_tags() {
    bool busy = false;
    for (u32 i = 0, left = state_.desk.tagged_lanes; left != 0; ++i) {
      Lane& lane = state_.active.at(i);
      if (!lane.shape.tagged) continue;
      --left;
      if (lane.unmatched == 0) continue;
      TagMatcher matcher(lane, state_.buckets.data());
      if (lane.has_failed()) {
        matcher.purge(
            [&](Task& task) { jobs_.add(JobRef(task.job), task.call.operation.tickets, true); });
      } else {
        busy |= matcher.exchange();
      }
    }
    return busy;
  }

  // Lanes are independent here, so each gets a thread. Returns whether one of this thread's is
  // idle.
  UNJAM_PORTABLE bool refill() {
    bool any_idle = false;
    for (u32 i = team_.rank(); i < space_.lanes; i += Team::kSize) {
      Lane& lane = state_.active.at(i);
      const bool drained = Backlog(lane).refill(team_.now_ns(), [&](const JobRef& job) {
        if (job.direct) jobs_.release_hold(job);
      });
      lane.idle = drained && lane.unmatched == 0;
      any_idle |= lane.idle;
    }
    return any_idle;
  }

  UNJAM_PORTABLE void drop_idle_lanes() {
    for (u32 i = space_.lanes; i-- != 0;) {
      Lane& lane = state_.active.at(i);
      if (!lane.idle) continue;
      lane.active = false;
      state_.desk.tagged_lanes -= lane.shape.tagged ? 1 : 0;
      state_.active.remove(i);
    }
  }

  // The host lets go of a group after its jobs have retired, so its lanes were dropped just now at
  // the latest. If this is the only worker, no scan can still hold one, and the memory is free.
  UNJAM_PORTABLE void report_quiet() {
    const u32 released = low_half(space_.control);
    if (released == state_.desk.quiet_reported) return;
    // Pairs with Presence::enlist and Presence::resign: a later worker sees the lanes gone.
    if (device_atomic(state_.workers).fetch_add(0, kAcqRel) != 1) return;
    state_.desk.quiet_reported = released;
    system_atomic(rank_.board->quiet).store(released, kRelease);  // See DaemonMemory::is_quiet.
  }

  Team& team_;
  DeskSpace& space_;
  const RankView& rank_;
  RankState& state_;
  Jobs jobs_;
};

}  // namespace unjam::core
