// Aborts and destroys that get no help from peers.

#include <thread>

#include "stress/scenarios/actor.hpp"

namespace unjam::stress {
namespace {

// Makes a group for each rank, and starts a call on all but its own, so that none can finish.
std::vector<Membership> start_hopeless_calls(Actor& actor) {
  std::vector<Membership> groups;
  Trials trials;
  for (int absent = 0; absent < actor.size(); ++absent) {
    groups.push_back(actor.split());
    if (absent == actor.rank()) continue;
    trials.push_back(actor.make().collective(groups.back(), {.count = kLargeCount}, 0));
  }
  actor.line_up();
  for (const Trial& trial : trials) actor.start(trial);
  actor.meet();
  return groups;
}

void abort_quickly(Actor& actor, const Membership& group) {
  actor.begin(Step::kTearingDown);
  actor.expect_quick("an abort", 1s, [&] { actor.library().abort(group); });
}

void leave_quickly(Actor& actor) {
  actor.begin(Step::kTearingDown);
  actor.expect_quick("a destroy", 1s, [&] { actor.library().leave(); });
}

// NCCL has no handle left that could tell how they ended.
void expect_calls_to_have_failed(Actor& actor) {
  if (actor.on_nccl()) return;
  actor.expect_quick("the end of the calls", 1s, [&] {
    if (actor.count_successes() == 0) return;
    actor.complain(Outcome::kFinished, "calls that a rank never made have succeeded");
  });
}

// Nothing is left running, and the CUDA context has come to no harm.
void expect_usable_device(Actor& actor) {
  actor.begin(Step::kInCuda);
  actor.gpu().synchronize_device();
  actor.gpu().allocate_and_free();
}

void abort_in_flight(Actor& actor) {
  const std::vector<Membership> groups = start_hopeless_calls(actor);
  for (const int i : actor.order(groups.size(), 0)) abort_quickly(actor, groups[i]);
  expect_calls_to_have_failed(actor);
  actor.expect_usable(actor.world());
}

// One rank after the other, while the rest sit in a barrier.
void destroy_in_flight(Actor& actor) {
  start_hopeless_calls(actor);
  for (const int turn : Dice{actor.options().seed}.order(actor.size())) {
    if (turn == actor.rank()) {
      leave_quickly(actor);
      expect_calls_to_have_failed(actor);
    }
    actor.meet();
  }
  expect_usable_device(actor);
  actor.join();
  actor.expect_usable(actor.world());
}

// The survivors do not wait to hear of the death. One aborts first, and the other only destroys.
void teardown_dead_peer(Actor& actor) {
  const Membership survivors = actor.split(actor.is_culprit() ? 1 : 0);
  const std::vector<Membership> groups = start_hopeless_calls(actor);
  if (actor.is_culprit()) actor.die();
  std::this_thread::sleep_for(50ms);
  if (survivors.rank == 0) {
    for (const int i : actor.order(groups.size(), 0)) abort_quickly(actor, groups[i]);
  }
  actor.expect_usable(survivors);
  actor.meet();
  leave_quickly(actor);
  expect_calls_to_have_failed(actor);
  expect_usable_device(actor);
}

// Each of two graphs is replayed once by all ranks, and then by all but the culprit. One's group is
// aborted, and the other's context destroyed.
void teardown_live_graphs(Actor& actor) {
  const Membership first = actor.split();
  const Membership second = actor.split();
  std::vector<std::function<void()>> graphs;
  const auto get_stuck_in_graph = [&](const Membership& group) {
    const Trials trials{actor.make().collective(group, {.count = kLargeCount}, 0)};
    actor.line_up();
    graphs.push_back(actor.gpu().capture(actor.stream(), [&] { actor.run_batch(trials); }));
    graphs.back()();
    actor.finish(trials);
    actor.meet();
    if (!actor.is_culprit()) graphs.back()();
    actor.meet();
  };
  const auto expect_free_stream = [&] {
    actor.begin(Step::kWaiting);
    actor.expect_quick("the end of a replay", 1s, [&] { actor.device().synchronize(); });
    actor.meet();
  };

  get_stuck_in_graph(first);
  if (!actor.is_culprit()) abort_quickly(actor, first);
  expect_free_stream();
  actor.expect_usable(actor.world());

  get_stuck_in_graph(second);
  if (!actor.is_culprit()) leave_quickly(actor);
  expect_free_stream();
  if (actor.is_culprit()) leave_quickly(actor);
  graphs.clear();
  expect_usable_device(actor);
  actor.join();
  actor.expect_usable(actor.world());
}

}  // namespace

Scenarios teardown_scenarios() {
  constexpr unsigned kInFlight = kSleeps | kAsync | kProcesses;
  return {
      {"abort_in_flight", "aborts in any order, with calls in flight", 3, kInFlight,
       abort_in_flight},
      {"destroy_in_flight", "destroys in any order, with calls in flight", 3, kInFlight,
       destroy_in_flight},
      {"teardown_dead_peer", "abort and destroy after a peer was killed", 3, kInFlight | kKills,
       teardown_dead_peer},
      {"teardown_live_graphs", "abort and destroy while CUDA graphs replay", 2,
       kSleeps | kGpuOnly | kProcesses, teardown_live_graphs},
  };
}

}  // namespace unjam::stress
