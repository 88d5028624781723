// Which blocks of background launches exit when work is making progress and more blocks would help.

#include "daemon_kernel/exit_policy.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "daemon_kernel/daemon_memory.hpp"

namespace unjam::core {
namespace {

// Returns how many blocks stay on each launch slot.
std::array<u32, kLaunchSlots> blocks_that_stay(const std::array<u32, kLaunchSlots>& resident_blocks,
                                               u32 max_blocks) {
  constexpr u64 kNow = 1'000'000'000;
  const std::unique_ptr<Device> device = make_cpu_device();
  const DaemonMemory memory(*device, 16, max_blocks, Policy::kSticky, false);
  std::array<LaunchArgs, kLaunchSlots> launches{};
  std::deque<ExitPolicySpace> spaces;
  std::vector<std::pair<u32, ExitPolicy>> blocks;
  for (u32 launch_slot = 0; launch_slot < kLaunchSlots; ++launch_slot) {
    LaunchArgs& args = launches.at(launch_slot);
    args.rank = memory.view();
    args.role = Role::kBackground;
    args.blocks = max_blocks;
    args.launch_slot = launch_slot;
    for (u32 i = 0; i < resident_blocks.at(launch_slot); ++i) {
      ExitPolicy& block =
          blocks.emplace_back(launch_slot, ExitPolicy(spaces.emplace_back(), args, args.first.call))
              .second;
      block.begin(kNow, 0);
      EXPECT_FALSE(block.should_exit(kNow, false, true));
    }
  }
  std::array<u32, kLaunchSlots> staying = resident_blocks;
  for (auto& [launch_slot, block] : blocks) {
    block.note_scan({.claimed = true, .more = true, .woken = true, .stalled = false}, kNow);
    if (!block.should_exit(kNow, false, true)) continue;
    block.end(kNow);
    --staying.at(launch_slot);
  }
  return staying;
}

TEST(ExitPolicies, FreeALaunchSlotForMoreBlocks) {
  using Blocks = std::array<u32, kLaunchSlots>;
  EXPECT_EQ(blocks_that_stay({1, 2}, 16), Blocks({0, 2}));
  EXPECT_EQ(blocks_that_stay({5, 2}, 16), Blocks({5, 0}));
  EXPECT_EQ(blocks_that_stay({1, 1}, 16), Blocks({0, 1}));
  EXPECT_EQ(blocks_that_stay({0, 3}, 16), Blocks({0, 3}));
  EXPECT_EQ(blocks_that_stay({1, 15}, 16), Blocks({1, 15}));
}

}  // namespace
}  // namespace unjam::core
