#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/interrupt.hpp"
#include "base/poll_backoff.hpp"
#include "collectives/executor/step.hpp"

namespace unjam::core {

// The CPU's copy-and-reduce loops.
void run_step_on_cpu(const Step& step);

// The Block of the CPU back end, which is one thread. base/block.hpp describes the interface.
struct CpuBlock {
  static constexpr u32 kSize = 1;
  static constexpr bool kStartsEarly = false;
  static constexpr u32 kPollsForAClockRead = 1;

  static u32 thread_index() { return 0; }
  static void assume_shared(const void* /*space*/) {}
  static bool is_leader() { return true; }
  static void sync() {}
  static bool any(bool vote) { return vote; }
  static void sync_without_post_warps() {}
  static u32 reduce_or(u32 bits) { return bits; }
  static u64 reduce_max(u64 value) { return value; }
  static u64 now_ns() { return Nanoseconds(Clock::now().time_since_epoch()).count(); }
  static bool move(const Step& step, bool vote = false) { return run_step_on_cpu(step), vote; }
  static void await_stream() {}
  static void all_peers_arrived() {}
  static void about_to_exit() {}
  static void serve_others() {}

  // Yields or sleeps, because the peer may be waiting for this very core.
  static void pause(u64 waited_ns) {
    if (waited_ns < 1'000) return;
    thread_local PollBackoff backoff;
    const auto now = Clock::now();
    const bool is_crowded = backoff.is_crowded(now);
    if (waited_ns < 2'000'000 && !is_crowded) return backoff.yield(now);
    const Nanoseconds sleep(std::min<u64>(waited_ns / 32, 1'000'000));
    std::this_thread::sleep_for(is_crowded ? std::max(sleep, PollBackoff::kSleep) : sleep);
  }
  static void idle(u64 quiet_ns) {
    InterruptibleWait::poll();
    pause(quiet_ns);
  }
};

}  // namespace unjam::core
