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
  ExpressPlan express;
  u64 control;
  u64 taken;  // Of the submission's calls.
  u32 slot;
  u32 lanes;
  bool may_be_express;
};

// What a worker is prepared to do at the desk.
struct Readiness {
  int least_priority;  // Of an express job that it would run at once, if the rank has other work.
  bool is_free;        // It holds no ticket.
  bool lingers;        // It has just had work, and so expects more.
};

enum class Visit : u8 {
  kQuiet,
  kBusy,     // Calls or letters came in or went out.
  kExpress,  // The worker must run the space's submission, or else announce it as tried.
};

template <class Team>
class Desk {
 public:
  UNJAM_PORTABLE Desk(Team& team, DeskSpace& space, const RankView& rank)
      : team_(team), space_(space), rank_(rank), state_(*rank.state), jobs_(rank) {}

  // Does nothing if another worker is at it. Only the leader's `readiness` counts.
  UNJAM_PORTABLE Visit visit(const Readiness& readiness) {
    if (!team_.any(team_.leads() && try_enter())) return Visit::kQuiet;
    // Pairs with the host's release in DaemonMemory::write_control. Another warp than the leader's
    // makes this trip to the host.
    if (team_.rank() == Team::kSize - 1)
      space_.control = system_atomic(rank_.board->control).load(kAcquire);
    const Visit taken = take_in(readiness);
    if (team_.leads()) space_.lanes = state_.active.size();
    team_.sync();
    learn_of_failures();
    const bool has_letters = team_.any(team_.leads() && match_tags());
    const bool any_idle = team_.any(refill());
    if (team_.leads()) {
      if (any_idle) drop_idle_lanes();
      report_quiet();
      state_.desk.failures_seen = high_half(space_.control);
      // Only a hint of when to come again, read by Worker::desk_is_due.
      device_atomic(state_.desk_visited_ns).store(team_.now_ns(), kRelaxed);
      device_atomic(state_.desk.lock).store(0, kRelease);  // Pairs with try_enter.
    }
    return taken == Visit::kQuiet && has_letters ? Visit::kBusy : taken;
  }

 private:
  static constexpr u64 kCallsPerVisit = 32;
  // A whole round of the worker's loop takes several times as long as one of these polls.
  static constexpr u32 kLingeringPolls = 8;

  UNJAM_PORTABLE bool try_enter() {
    // Pairs with the release at the end of visit.
    return device_atomic(state_.desk.lock).exchange(1, kAcquire) == 0;
  }

  UNJAM_PORTABLE Visit take_in(const Readiness& readiness) {
    Submission& submission = space_.submission;
    const bool is_idle = team_.leads() && readiness.is_free && state_.active.size() == 0;
    u32 polls = is_idle && readiness.lingers ? kLingeringPolls : 1;
    u64 budget = kCallsPerVisit;
    for (; budget != 0 && team_.any(team_.leads() && next_job(polls)); polls = 1) {
      fetch_from_host(team_, submission, rank_.submissions[space_.slot]);
      const bool may_be_express = space_.may_be_express && budget == kCallsPerVisit;
      if (may_be_express) {
        fetch_from_host(team_, space_.express, rank_.board->express_plans[space_.slot], 1);
      }
      team_.sync();
      if (may_be_express && submission.job.express &&
          team_.any(team_.leads() &&
                    (is_idle || submission.single.priority >= readiness.least_priority))) {
        if (team_.leads()) state_.desk.intake_slot = 0;
        return Visit::kExpress;
      }
      const u64 first = space_.taken;
      const u64 end = least(submission.count, first + budget);
      budget -= end - first;
      for (u64 i = first; i < end && submission.calls != nullptr; ++i) {
        fetch_from_host(team_, submission.tasks[i].call, submission.calls[i], low_half(i));
      }
      team_.sync();
      if (team_.leads()) admit_calls(first, end);
    }
    return budget != kCallsPerVisit ? Visit::kBusy : Visit::kQuiet;
  }

  UNJAM_PORTABLE bool next_job(u32 polls) {
    DeskState& desk = state_.desk;
    space_.may_be_express = false;
    if (desk.intake_slot == 0) {
      u32 entry = 0;
      UNJAM_NO_UNROLL
      while (!take_entry(entry)) {
        if (--polls == 0) return false;
      }
      desk.intake_slot = (entry & ~kArrivalTried) + 1;
      desk.intake_done = 0;
      space_.may_be_express = entry < kExpressSlots;
    }
    space_.slot = desk.intake_slot - 1;
    space_.taken = desk.intake_done;
    return true;
  }

  // Streams' jobs come first.
  UNJAM_PORTABLE bool take_entry(u32& entry) {
    DeskState& desk = state_.desk;
    const u64 arrival = rank_.arrivals.peek(desk.arrivals_read);
    const bool is_submitted = rank_.submitted.try_read(desk.submissions_read, entry);
    if (belongs_to(arrival, desk.arrivals_read)) {
      return rank_.arrivals.try_read(desk.arrivals_read++, entry);
    }
    desk.submissions_read += is_submitted ? 1 : 0;
    return is_submitted;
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
