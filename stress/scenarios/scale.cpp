// Many threads, groups and messages.

#include <thread>

#include "stress/scenarios/actor.hpp"

namespace unjam::stress {
namespace {

void many_threads(Actor& actor) {
  constexpr int kThreads = 12;
  constexpr int kCallsEach = 4;
  std::vector<Trials> trials(kThreads);
  for (Trials& own : trials) {
    const Membership group = actor.split();
    for (int i = 0; i < kCallsEach; ++i) {
      own.push_back(actor.make().any_collective(group, kCallsEach * group.number + i));
    }
  }
  actor.line_up();

  std::vector<Status> statuses(kThreads);
  const auto serve = [&](int thread) {
    actor.gpu().make_current();
    for (const Trial& trial : trials[thread]) {
      actor.begin(Step::kWaiting);
      actor.library().start(trial)();
    }
  };
  {
    std::vector<std::jthread> threads;
    for (const int thread : actor.order(kThreads, 0)) {
      threads.emplace_back(
          [&, thread] { statuses[thread] = Actor::attempt([&] { serve(thread); }); });
    }
  }
  for (const Status& status : statuses) status.check();
  for (const Trials& own : trials) actor.verify(own);
}

// Each group is of all three ranks, or else leaves one of them by itself.
void many_groups(Actor& actor) {
  constexpr int kGroups = 200;
  Trials trials;
  for (int i = 0; i < kGroups; ++i) {
    const Membership group = actor.split(i % 4 == actor.rank() ? 1 : 0);
    trials.push_back(actor.make().collective(group, {.count = kSmallCount + i}, i));
  }
  actor.line_up();
  for (const int i : actor.order(kGroups, 0)) actor.start(trials[i]);
  actor.wait_for_started();
  actor.verify(trials);
}

// Each rank lists its sends and receives by peer, in an order of its own.
void many_sends(Actor& actor) {
  constexpr int kMessagesToEach = 1000;
  Trials trials;
  for (const int part : actor.order(2 * static_cast<std::size_t>(actor.size()), 0)) {
    const int peer = part / 2;
    for (int i = 0; i < kMessagesToEach && peer != actor.rank(); ++i) {
      const std::size_t count = i % 250 == 0 ? kLargeCount : 1 + i % kSmallCount;
      trials.push_back(part % 2 == 0 ? actor.make().send(actor.world(), peer, count, i)
                                     : actor.make().receive(actor.world(), peer, count, i));
    }
  }
  actor.line_up();
  actor.run_batch(trials);
  actor.finish(trials);
}

}  // namespace

Scenarios scale_scenarios() {
  return {
      {"many_threads", "12 threads a rank, each with a group of its own", 2, 0, many_threads},
      // NCCL takes hundreds of MiB and much of a second for each communicator.
      {"many_groups", "a call on each of 200 groups, in any order", 3, kNative, many_groups},
      {"many_sends", "a batch of 2,000 sends and 2,000 receives", 3, 0, many_sends},
  };
}

}  // namespace unjam::stress
