// How much memory a lane takes, how blocks are handed out, and which calls' buffers collide.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <new>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/groups/hazards.hpp"
#include "scheduler/lane.hpp"
#include "transport/memory/arena.hpp"

namespace unjam::core {
namespace {

void expect_within_budget(const LaneShape& shape) {
  SCOPED_TRACE(testing::Message() << int{shape.members} << " members, tagged: " << shape.tagged);
  EXPECT_LE(
      round_up(shape.inbox_bytes(), kHeapGrain) + round_up(Lane::bytes_for(shape), kHeapGrain),
      512 * kKiB);
  EXPECT_LE(shape.staging_bytes(), 8 * kMiB);
  EXPECT_LE(shape.members * shape.ll_slot_bytes, kLlScratchBytes);
  // Empty slots would meet any budget.
  EXPECT_GE(shape.ll_slot_bytes, 16U);
  EXPECT_GT(shape.simple_slot_bytes, shape.ll_slot_bytes);
}

TEST(MemoryBudget, HoldsForEveryLaneOfEveryGroupSize) {
  for (const bool tagged : {false, true}) {
    for (u32 members = 1; members <= kMaxRanks; ++members) {
      expect_within_budget(collective_lane(members, 0, tagged));
    }
    for (const bool receives : {false, true}) expect_within_budget(pair_lane(receives, tagged));
  }
}

class Arenas : public testing::Test {
 protected:
  static constexpr u64 kSegment = 16 * kHeapGrain;

  u64 offset_of(const Arena::Allocation& block) const { return block.get() - heap.data(); }

  alignas(kHeapGrain) std::array<std::byte, 64 * kSegment> heap{};
  u64 grown = 0;
  Arena arena{[this](u64 bytes) {
    bytes = round_up(bytes, kSegment);
    if (bytes > heap.size() - grown) throw std::bad_alloc();
    grown += bytes;
    return std::span(heap).subspan(grown - bytes, bytes);
  }};
};

TEST_F(Arenas, BlocksAreAlignedAndApart) {
  const Arena::Allocation empty = arena.allocate(0);
  const Arena::Allocation odd = arena.allocate(kHeapGrain + 1);
  const Arena::Allocation last = arena.allocate(1);
  EXPECT_EQ(offset_of(empty), 0U);
  EXPECT_EQ(offset_of(odd), kHeapGrain);
  EXPECT_EQ(offset_of(last), 3 * kHeapGrain);
  EXPECT_EQ(grown, kSegment);
}

TEST_F(Arenas, TheOldestMemoryIsReusedFirst) {
  Arena::Allocation first = arena.allocate(kSegment);
  const Arena::Allocation second = arena.allocate(1);
  first.reset();
  EXPECT_EQ(offset_of(arena.allocate(1)), 0U);
  EXPECT_EQ(grown, 2 * kSegment);
}

TEST_F(Arenas, ABlockKnowsHowMuchOfItWasInUseBefore) {
  EXPECT_EQ(Arena::reused_bytes(arena.allocate(2 * kHeapGrain)), 0U);
  const Arena::Allocation within = arena.allocate(kHeapGrain);
  const Arena::Allocation across = arena.allocate(3 * kHeapGrain);
  const Arena::Allocation beyond = arena.allocate(kSegment);
  EXPECT_EQ(Arena::reused_bytes(within), kHeapGrain);
  EXPECT_EQ(Arena::reused_bytes(across), kHeapGrain);
  EXPECT_EQ(Arena::reused_bytes(beyond), 0U);
}

TEST_F(Arenas, AHoleThatIsTooSmallIsPassedOver) {
  Arena::Allocation hole = arena.allocate(kHeapGrain);
  const Arena::Allocation wall = arena.allocate(kHeapGrain);
  hole.reset();
  EXPECT_EQ(offset_of(arena.allocate(2 * kHeapGrain)), 2 * kHeapGrain);
}

TEST_F(Arenas, ABlockCanBeKeptToOneSegment) {
  const Arena::Allocation first = arena.allocate(kSegment - kHeapGrain);
  Arena::Allocation whole = arena.allocate(2 * kHeapGrain, Arena::Extent::kOneSegment);
  EXPECT_EQ(offset_of(whole), kSegment);
  EXPECT_EQ(offset_of(arena.allocate(kHeapGrain, Arena::Extent::kOneSegment)),
            kSegment - kHeapGrain);
  whole.reset();
  EXPECT_EQ(offset_of(arena.allocate(2 * kHeapGrain)), kSegment - kHeapGrain);
  EXPECT_EQ(offset_of(arena.allocate(kSegment + 1, Arena::Extent::kOneSegment)), 2 * kSegment);
}

TEST_F(Arenas, NeighboursJoinInWhateverOrderTheyReturn) {
  std::array order = {0, 1, 2, 3};
  do {
    std::array<Arena::Allocation, order.size()> blocks;
    for (Arena::Allocation& block : blocks) block = arena.allocate(kSegment / blocks.size());
    for (const int i : order) blocks[i].reset();
    ASSERT_EQ(offset_of(arena.allocate(kSegment)), 0U);
    ASSERT_EQ(grown, kSegment);
  } while (std::next_permutation(order.begin(), order.end()));
}

TEST_F(Arenas, StayUsableAfterGrowingFails) {
  const Arena::Allocation kept = arena.allocate(kHeapGrain);
  EXPECT_THROW(arena.allocate(heap.size()), std::bad_alloc);
  EXPECT_EQ(offset_of(arena.allocate(kHeapGrain)), kHeapGrain);
  EXPECT_EQ(offset_of(arena.allocate(2 * kSegment)), kHeapGrain);
  EXPECT_EQ(grown, 3 * kSegment);
}

TEST_F(Arenas, ThreadsNeverShareABlock) {
  const auto churn = [&](u8 thread) {
    std::mt19937 random(thread);
    std::array<Arena::Allocation, 8> blocks;
    for (int round = 0; round < 1000; ++round) {
      Arena::Allocation& block = blocks[random() % blocks.size()];
      for (u64 at = 0; block && at < block.get_deleter().bytes; at += kHeapGrain) {
        ASSERT_EQ(block.get()[at], std::byte{thread});
      }
      const u64 bytes = 1 + random() % (4 * kHeapGrain);
      block = arena.allocate(bytes);
      std::fill_n(block.get(), bytes, std::byte{thread});
    }
  };
  std::vector<std::jthread> threads;
  for (u8 thread = 1; thread <= 4; ++thread) threads.emplace_back(churn, thread);
  threads.clear();

  const u64 all = grown;
  EXPECT_EQ(offset_of(arena.allocate(all)), 0U);
  EXPECT_EQ(grown, all);
}

class CallsOnALane : public testing::Test {
 protected:
  Range bytes(u64 begin, u64 end) const { return {&memory_[begin], end - begin}; }

  // Returns the work item under which all must have finished before this call starts.
  u64 add(Range read, Range written, u64 work_items = 1) {
    const u64 first = std::exchange(next_work_item, next_work_item + work_items);
    return first - hazards_.add({read, written}, first, next_work_item);
  }

  u64 next_work_item = 0;

 private:
  std::array<std::byte, 1024> memory_{};
  HazardTracker hazards_;
};

TEST_F(CallsOnALane, OverlapIfTheirBuffersOnlyTouch) {
  EXPECT_EQ(add(bytes(0, 8), bytes(8, 16)), 0U);
  EXPECT_EQ(add(bytes(16, 24), bytes(24, 32)), 0U);
}

TEST_F(CallsOnALane, MayShareAnInput) {
  add(bytes(0, 8), bytes(8, 16));
  EXPECT_EQ(add(bytes(0, 8), bytes(16, 24)), 0U);
}

TEST_F(CallsOnALane, IgnoreEmptyBuffers) {
  add(bytes(0, 8), bytes(0, 8));
  EXPECT_EQ(add(bytes(4, 4), bytes(4, 4)), 0U);
  EXPECT_EQ(add({}, {}), 0U);
}

TEST_F(CallsOnALane, ReadAfterAWrite) {
  add({}, bytes(0, 8), 3);
  EXPECT_EQ(add(bytes(7, 16), {}), 3U);
}

TEST_F(CallsOnALane, WriteAfterARead) {
  add(bytes(7, 16), {}, 3);
  EXPECT_EQ(add({}, bytes(0, 8)), 3U);
}

TEST_F(CallsOnALane, WriteAfterAWrite) {
  add({}, bytes(0, 32), 3);
  EXPECT_EQ(add({}, bytes(8, 16)), 3U);
}

TEST_F(CallsOnALane, WaitForTheLastConflictAndNoLaterCall) {
  add({}, bytes(0, 8), 2);
  add({}, bytes(8, 16), 3);
  add({}, bytes(16, 24), 4);
  EXPECT_EQ(add(bytes(0, 16), {}), 5U);
}

TEST_F(CallsOnALane, MissNoConflictHoweverOld) {
  std::mt19937 random(1);
  const auto some_bytes = [&] {
    const u64 begin = random() % 1000;
    return bytes(begin, begin + random() % 16);
  };
  std::vector<std::pair<Footprint, u64>> earlier;
  for (int call = 0; call < 500; ++call) {
    const Footprint footprint{some_bytes(), some_bytes()};
    const u64 finished = add(footprint.read, footprint.written, 1 + random() % kMaxChannels);
    for (const auto& [other, end] : earlier) {
      ASSERT_TRUE(end <= finished || !other.conflicts_with(footprint)) << "call " << call;
    }
    earlier.emplace_back(footprint, next_work_item);
  }
}

}  // namespace
}  // namespace unjam::core
