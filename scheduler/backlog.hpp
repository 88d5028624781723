#pragma once

// Orders a lane's calls by place, and shows workers the first few. For the desk alone.

#include <utility>

#include "scheduler/lane.hpp"

namespace unjam::core {

class Backlog {
 public:
  UNJAM_PORTABLE explicit Backlog(Lane& lane) : lane_(lane) {}

  // Calls from several streams arrive out of order, but each stream's come in order: the search
  // starts at the last or the newest call where it can.
  UNJAM_PORTABLE void insert(Task& task) {
    const auto precedes = [&](const Task* other) {
      return other != nullptr && other->call.place.ticket < task.call.place.ticket;
    };
    Task** link = &lane_.backlog;
    if (precedes(lane_.backlog_last)) {
      link = &lane_.backlog_last->next;
    } else if (precedes(lane_.backlog_newest)) {
      link = &lane_.backlog_newest->next;
    }
    while (precedes(*link)) link = &(*link)->next;
    task.next = *link;
    *link = lane_.backlog_newest = &task;
    if (task.next == nullptr) lane_.backlog_last = &task;
  }

  // Gives berths to as many calls as fit, and returns whether the lane has nothing left to run.
  // A berthed task may finish and vanish at once, so `berthed` gets a copy of its job.
  template <class Berthed>
  UNJAM_PORTABLE bool refill(u64 now_ns, Berthed berthed) {
    const u32 strands = lane_.shape.strands;
    std::array<u64, kMaxStrands> turns{};
    // Pair with release_strand: a finished ticket's berth is no longer read.
    UNJAM_UNROLL
    for (u32 s = 0; s < kMaxStrands; ++s) {
      if (s < strands) turns[s] = device_atomic(lane_.strands[s].claim).load(kFencedAcquire);
    }
    if (lane_.backlog != nullptr) device_fence();
    for (u64& turn : turns) turn = turn_of_claim(turn);

    Task* const first = lane_.backlog;
    Task* rest = first;
    for (; rest != nullptr && fits(*rest, turns); rest = rest->next) {
      if (lane_.backlog_last == rest) lane_.backlog_last = nullptr;
      if (lane_.backlog_newest == rest) lane_.backlog_newest = nullptr;
      fill_berths(*rest, turns, now_ns);
    }
    lane_.backlog = rest;
    if (first != rest) device_fence();
    for (Task* task = first; task != rest;) {
      const JobRef job = task->job;
      show_berths(*std::exchange(task, task->next), turns);
      berthed(job);
    }

    bool idle = lane_.backlog == nullptr;
    for (u32 s = 0; s < strands; ++s) idle &= turns[s] >= lane_.berthed_turns[s];
    return idle;
  }

 private:
  using Turns = std::array<u64, kMaxStrands>;

  UNJAM_PORTABLE u32 strand_of(u64 ticket) const {
    return low_half(ticket) & (lane_.shape.strands - 1U);
  }
  UNJAM_PORTABLE u64 turn_of(u64 ticket) const { return ticket >> first_of(lane_.shape.strands); }
  UNJAM_PORTABLE bool has_finished(u64 ticket, const Turns& turns) const {
    return turns[strand_of(ticket)] > turn_of(ticket);
  }

  UNJAM_PORTABLE bool fits(const Task& task, const Turns& turns) const {
    const u64 first = task.call.place.ticket;
    for (u64 ticket = first; ticket < first + task.call.operation.tickets; ++ticket) {
      if (ticket >= kBerths && !has_finished(ticket - kBerths, turns)) return false;
    }
    return true;
  }

  UNJAM_PORTABLE void fill_berths(Task& task, const Turns& turns, u64 now_ns) {
    const u64 first = task.call.place.ticket;
    const u64 end = first + task.call.operation.tickets;
    const u64 traits = Traits::of(task.call, lane_.key).bits;
    for (u64 ticket = first; ticket < end; ++ticket) {
      // A direct call's instance may have run it already, and the berth may be a later ticket's.
      if (has_finished(ticket, turns)) continue;
      Berth& berth = lane_.berths[ticket % kBerths];
      // Atomic because a slow scan may still be reading the last occupant; `occupant` orders them.
      device_atomic(berth.job_id).store(task.job.id, kRelaxed);
      device_atomic(berth.since_ns).store(now_ns, kRelaxed);
      device_atomic(berth.traits).store(traits, kRelaxed);
      berth.task = &task;
      u64& berthed_turns = lane_.berthed_turns[strand_of(ticket)];
      berthed_turns = most(berthed_turns, turn_of(ticket) + 1);
    }
  }

  UNJAM_PORTABLE void show_berths(const Task& task, const Turns& turns) {
    const u64 first = task.call.place.ticket;
    const u64 end = first + task.call.operation.tickets;
    for (u64 ticket = first; ticket < end; ++ticket) {
      if (has_finished(ticket, turns)) continue;
      // Publishes the berth and its task. Pairs with the acquire in TaskQueue::inspect.
      device_atomic(lane_.berths[ticket % kBerths].occupant).store(ticket + 1, kFencedRelease);
    }
  }

  Lane& lane_;
};

}  // namespace unjam::core
