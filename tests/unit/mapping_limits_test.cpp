// When a process may close peers' IPC handles, and how much it may export.

#include <gtest/gtest.h>

#include <chrono>
#include <future>

#include "runtime/groups/export_budget.hpp"
#include "transport/memory/device_use.hpp"

namespace unjam::core {
namespace {

bool runs_as_idle() {
  bool has_run = false;
  const bool says_so = DeviceUse::run_if_idle([&] { has_run = true; });
  EXPECT_EQ(says_so, has_run);
  return has_run;
}

TEST(DeviceUses, AreIdleOnlyOnceEverySubmissionHasEnded) {
  EXPECT_TRUE(runs_as_idle());
  DeviceUse::begin();
  DeviceUse::begin();
  DeviceUse::await_launches_allowed();
  EXPECT_FALSE(runs_as_idle());
  DeviceUse::end();
  EXPECT_FALSE(runs_as_idle());
  DeviceUse::end();
  EXPECT_TRUE(runs_as_idle());
}

TEST(DeviceUses, HoldUpLaunchesButNotSubmissionsDuringAnAction) {
  std::future<void> launch;
  EXPECT_TRUE(DeviceUse::run_if_idle([&] {
    DeviceUse::begin();
    launch = std::async(std::launch::async, DeviceUse::await_launches_allowed);
    EXPECT_EQ(launch.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  }));
  launch.get();
  EXPECT_FALSE(runs_as_idle());
  DeviceUse::end();
  EXPECT_TRUE(runs_as_idle());
}

MemoryPiece piece_with(u64 id, u64 bytes) { return {id, 0, bytes, 0, bytes}; }

TEST(ExportBudgets, CountWholeGrainsUpToTheLimit) {
  constexpr u64 kLimit = 3 * kSegmentGrain;
  ExportBudget budget;
  ExportBudget::Share small = budget.take(piece_with(1, 1), kLimit);
  EXPECT_EQ(budget.used_bytes(), kSegmentGrain);
  EXPECT_FALSE(budget.take(piece_with(2, 2 * kSegmentGrain + 1), kLimit));
  const ExportBudget::Share large = budget.take(piece_with(3, 2 * kSegmentGrain), kLimit);
  EXPECT_TRUE(large);
  EXPECT_FALSE(budget.take(piece_with(4, 1), kLimit));
  EXPECT_EQ(budget.used_bytes(), kLimit);
  small.reset();
  EXPECT_TRUE(budget.take(piece_with(4, 1), kLimit));
  EXPECT_EQ(budget.used_bytes(), 2 * kSegmentGrain);
}

TEST(ExportBudgets, CountAPieceOnceUntilItsLastShareIsGone) {
  ExportBudget budget;
  const MemoryPiece piece = piece_with(1, kSegmentGrain);
  ExportBudget::Share first = budget.take(piece, kSegmentGrain);
  ExportBudget::Share second = budget.take(piece, 0);  // It keeps no more memory alive.
  EXPECT_TRUE(second);
  first.reset();
  EXPECT_EQ(budget.used_bytes(), kSegmentGrain);
  second.reset();
  EXPECT_EQ(budget.used_bytes(), 0);
  EXPECT_FALSE(budget.take(piece, 0));
}

TEST(ExportBudgets, AreOneForEachGpu) {
  EXPECT_EQ(&ExportBudget::of(0), &ExportBudget::of(0));
  EXPECT_NE(&ExportBudget::of(0), &ExportBudget::of(1));
}

}  // namespace
}  // namespace unjam::core
