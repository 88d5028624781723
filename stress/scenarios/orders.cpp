// Ways in which ranks may disagree on order and still finish. The first round is the very first use
// of its groups.

#include <thread>

#include "stress/scenarios/actor.hpp"

namespace unjam::stress {
namespace {

constexpr int kOrderRounds = 3;

using Groups = std::vector<Membership>;

// Of four ranks: two groups of all, and the rows and columns of a grid.
Groups overlapping_groups(Actor& actor) {
  return {actor.world(), actor.split(), actor.split(actor.rank() / 2),
          actor.split(actor.rank() % 2)};
}

// Each round has a call on each of the groups, and `perform` gets them in this rank's own order.
void in_rounds(Actor& actor, const Groups& groups, const std::function<void(Trials&)>& perform) {
  for (int round = 0; round < kOrderRounds; ++round) {
    Trials trials;
    for (const int i : actor.order(groups.size(), round)) {
      trials.push_back(actor.make().any_collective(groups[i], 1000 * round + i));
    }
    actor.line_up();
    perform(trials);
    actor.finish(trials);
  }
}

void async_orders(Actor& actor) {
  in_rounds(actor, overlapping_groups(actor), [&](const Trials& trials) {
    for (const Trial& trial : trials) actor.start(trial);
    actor.wait_for_started();
  });
}

// All-reduces, since a small call with a root can finish before its peers have come.
void with_between_starts(Actor& actor, const std::function<void()>& cuda_call) {
  const Groups groups{actor.world(), actor.split()};
  for (int round = 0; round < kOrderRounds; ++round) {
    Trials trials;
    for (const int i : actor.order(groups.size(), round)) {
      trials.push_back(actor.make().collective(groups[i], {.count = kLargeCount}, round));
    }
    actor.line_up();
    actor.start(trials[0]);
    std::this_thread::sleep_for(500us);  // For its kernel to become resident.
    actor.begin(Step::kInCuda);
    cuda_call();
    actor.start(trials[1]);
    actor.wait_for_started();
    actor.verify(trials);
  }
}

void device_syncs(Actor& actor) {
  with_between_starts(actor, [&] { actor.gpu().synchronize_device(); });
}

void frees(Actor& actor) {
  with_between_starts(actor, [&] { actor.gpu().allocate_and_free(); });
}

void kernel_loads(Actor& actor) {
  with_between_starts(actor, [&] { actor.gpu().launch_new_kernel(actor.stream()); });
}

// The program's own kernels lie between the calls in that queue.
void one_queue(Actor& actor) {
  actor.gpu().keep_busy(actor.stream(), 0ns);  // Loads the kernel.
  in_rounds(actor, overlapping_groups(actor), [&](const Trials& trials) {
    for (const Trial& trial : trials) {
      actor.start(trial);
      actor.gpu().keep_busy(actor.stream(), 10us);
    }
    actor.wait_for_started();
  });
}

void tagged_orders(Actor& actor) {
  constexpr int kTags = 24;
  for (int round = 0; round < kOrderRounds; ++round) {
    Trials trials;
    for (const int tag : actor.order(kTags, round)) {
      trials.push_back(actor.make().any_collective(actor.world(), kTags * round + tag));
      trials.back().call.tag = tag;
    }
    actor.line_up();
    for (const Trial& trial : trials) actor.start(trial);
    actor.wait_for_started();
    actor.verify(trials);
  }
}

// Twelve calls of 16 blocks are more than the 132 SMs of an H100. Rank 1 starts only when all of
// rank 0's are queued.
void block_streams(Actor& actor, const std::function<void(const Trial&, Stream)>& block) {
  constexpr std::size_t kCalls = 12;
  Groups groups{actor.world()};
  while (groups.size() < kCalls) groups.push_back(actor.split());
  std::vector<Stream> streams;
  while (streams.size() < kCalls) streams.push_back(actor.gpu().add_stream());

  for (int round = 0; round < 2; ++round) {
    Trials trials;
    for (const int i : actor.order(kCalls, round)) {
      trials.push_back(actor.make().collective(groups[i], {.count = kMiB}, round));
    }
    actor.line_up();
    if (actor.rank() == 1) actor.meet();
    actor.begin(Step::kCalling);
    for (std::size_t i = 0; i < kCalls; ++i) block(trials[i], streams[i]);
    if (actor.rank() == 0) actor.meet();
    actor.begin(Step::kWaiting);
    for (std::size_t i = 0; i < kCalls; ++i) actor.library().wait(trials[i].group, streams[i]);
    actor.verify(trials);
  }
}

void blocked_streams(Actor& actor) {
  block_streams(actor, [&](const GroupCall& call, Stream stream) {
    actor.library().run({&call, 1}, stream);
  });
}

void waiting_streams(Actor& actor) {
  block_streams(actor, [&](const GroupCall& call, Stream stream) {
    actor.library().native(call.group).start(call.call, stream).value().stream_wait(stream).check();
  });
}

void one_batch(Actor& actor) {
  in_rounds(actor, overlapping_groups(actor), [&](Trials& trials) {
    const auto counts = [](int from, int to) { return 1000 * from + to + 1; };
    trials.push_back(actor.make().all_to_all(actor.world(), counts, 0));
    actor.run_batch(trials);
  });
}

Trials send_then_receive(Actor& actor, std::size_t bytes, int label) {
  const std::size_t count = bytes / sizeof(float);
  const int next = (actor.rank() + 1) % actor.size();
  const int previous = (actor.rank() + actor.size() - 1) % actor.size();
  Trials trials{actor.make().send(actor.world(), next, count, label),
                actor.make().receive(actor.world(), previous, count, label)};
  actor.line_up();
  return trials;
}

// NCCL connects two ranks in their first message, and would hang there at any size.
void connect_ring(Actor& actor) {
  if (!actor.on_nccl()) return;
  const Trials trials = send_then_receive(actor, kKiB, -1);
  actor.run_batch(trials);
  actor.finish(trials);
}

void async_sends_first(Actor& actor) {
  connect_ring(actor);
  for (const std::size_t bytes : {16 * kMiB, kKiB}) {
    const Trials trials = send_then_receive(actor, bytes, static_cast<int>(bytes));
    for (const Trial& trial : trials) actor.start(trial);
    actor.wait_for_started();
    actor.verify(trials);
  }
}

void blocking_sends_first(Actor& actor) {
  connect_ring(actor);
  for (int round = 0; round < kOrderRounds; ++round) {
    const Trials trials = send_then_receive(actor, 64 * kKiB, round);
    for (const Trial& trial : trials) actor.run(trial);
    actor.finish(trials);
  }
}

// The others start when rank 0's daemon has stalled and left, and only then join it in the barrier.
void blocked_host(Actor& actor) {
  in_rounds(actor, overlapping_groups(actor), [&](const Trials& trials) {
    if (actor.rank() != 0) std::this_thread::sleep_for(30ms);
    for (const Trial& trial : trials) actor.start(trial);
    if (actor.rank() == 0) actor.meet();
    actor.wait_for_started();
    if (actor.rank() != 0) actor.meet();
  });
}

}  // namespace

Scenarios order_scenarios() {
  constexpr unsigned kAroundCuda = kAsync | kProcesses;
  constexpr const char* kQueues = "CUDA_DEVICE_MAX_CONNECTIONS";
  return {
      {"async_orders", "async calls on overlapping groups, in any order", 4, kAsync, async_orders},
      {"device_syncs", "opposite orders, with a device sync between the starts", 2, kAroundCuda,
       device_syncs},
      {"frees", "opposite orders, with a cudaFree between the starts", 2, kAroundCuda, frees},
      {"kernel_loads",
       "opposite orders, with a kernel's first launch between the starts",
       2,
       kAroundCuda,
       kernel_loads,
       {{"CUDA_MODULE_LOADING", "LAZY"}}},
      {"one_queue",
       "async calls in any order, with one hardware queue",
       4,
       kAroundCuda,
       one_queue,
       {{kQueues, "1"}}},
      {"tagged_orders", "tagged calls on one group, in any order", 4, kNative, tagged_orders},
      {"blocked_streams",
       "blocking calls on 12 streams would exhaust the SMs",
       2,
       kGpuOnly | kProcesses,
       blocked_streams,
       {{kQueues, "32"}}},
      {"waiting_streams",
       "waits on 12 streams would exhaust the SMs",
       2,
       kNative | kGpuOnly | kProcesses,
       waiting_streams,
       {{kQueues, "32"}}},
      {"one_batch", "calls in any order within one batch", 4, 0, one_batch},
      {"async_sends_first", "all send 16 MiB before they receive, async", 2, kAsync,
       async_sends_first},
      {"blocking_sends_first", "all send 64 KiB before they receive, blocking", 3, 0,
       blocking_sends_first},
      {"blocked_host", "a rank starts its calls, then sits in a host barrier", 4, kAsync,
       blocked_host},
  };
}

}  // namespace unjam::stress
