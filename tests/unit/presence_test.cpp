// Which blocks of background instances leave, when work is moving and more blocks would help.

#include "daemon_kernel/presence.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "daemon_kernel/daemon_memory.hpp"

namespace unjam::core {
namespace {

// Returns how many blocks stay on each seat.
std::array<u32, kSeats> blocks_that_stay(const std::array<u32, kSeats>& seated, u32 max_blocks) {
  constexpr u64 kNow = 1'000'000'000;
  const std::unique_ptr<Device> device = make_cpu_device();
  const DaemonMemory memory(*device, 16, max_blocks, Policy::kSticky, false);
  std::array<Instance, kSeats> instances{};
  std::deque<PresenceSpace> spaces;
  std::vector<std::pair<u32, Presence>> blocks;
  for (u32 seat = 0; seat < kSeats; ++seat) {
    Instance& instance = instances.at(seat);
    instance.rank = memory.view();
    instance.role = Role::kBackground;
    instance.blocks = max_blocks;
    instance.seat = seat;
    for (u32 i = 0; i < seated.at(seat); ++i) {
      Presence& block = blocks.emplace_back(seat, Presence(spaces.emplace_back(), instance)).second;
      block.begin(kNow, 0);
      EXPECT_FALSE(block.should_leave(kNow, false, true));
    }
  }
  std::array<u32, kSeats> staying = seated;
  for (auto& [seat, block] : blocks) {
    block.note_scan({.claimed = true, .more = true, .woken = true, .stalled = false}, kNow);
    if (!block.should_leave(kNow, false, true)) continue;
    block.end(kNow);
    --staying.at(seat);
  }
  return staying;
}

TEST(Presences, FreeASeatForHelpers) {
  using Blocks = std::array<u32, kSeats>;
  EXPECT_EQ(blocks_that_stay({1, 2}, 16), Blocks({0, 2}));
  EXPECT_EQ(blocks_that_stay({5, 2}, 16), Blocks({5, 0}));
  EXPECT_EQ(blocks_that_stay({1, 1}, 16), Blocks({0, 1}));
  EXPECT_EQ(blocks_that_stay({0, 3}, 16), Blocks({0, 3}));
  EXPECT_EQ(blocks_that_stay({1, 15}, 16), Blocks({1, 15}));
}

}  // namespace
}  // namespace unjam::core
