// The members' direct plans together do a call's work once, cut up as its staged plan is.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>
#include <utility>
#include <vector>

#include "collectives/executor/plain_sum.hpp"
#include "collectives/planner/fast_plan.hpp"
#include "collectives/plans/plan.hpp"

namespace unjam::core {
namespace {

// The bytes from `first` up to `second`.
using ByteRanges = std::vector<std::pair<u64, u64>>;

// Ranges that overlap stay apart unless `may_overlap`.
ByteRanges joined(ByteRanges ranges, bool may_overlap) {
  std::ranges::sort(ranges);
  ByteRanges result;
  for (const auto& [begin, end] : ranges) {
    if (begin == end) continue;
    const bool joins = !result.empty() && (may_overlap ? begin <= result.back().second
                                                       : begin == result.back().second);
    if (!joins) result.emplace_back(begin, end);
    result.back().second = std::max(result.back().second, end);
  }
  return result;
}

// One call on all of its members.
class DirectCall {
 public:
  // All but `self` and `work_item` count.
  explicit DirectCall(const Plan& call) : call_(call), splits_(call.members) {
    for (u32 self = 0; self < call.members; ++self) {
      for (u64 peer = 0, sent = 0, taken = 0; is_uneven() && peer < call.members; ++peer) {
        const u64 input_bytes = call.bytes * ((self + 2 * peer) % 3) / 2;
        const u64 output_bytes = call.bytes * ((peer + 2 * u64{self}) % 3) / 2;
        splits_[self].push_back({sent, input_bytes, taken, output_bytes});
        sent += input_bytes, taken += output_bytes;
      }
      plans_.push_back(direct_plan_of(self));
    }
  }

  // Returns what is wrong, if anything.
  std::string flaw() const {
    for (u32 owner = 0; owner < call_.members; ++owner) {
      if (plans_[owner].protocol != Protocol::kDirect) return "it is not direct";
      ByteRanges output;
      for (u32 work_item = 0; work_item < call_.work_items; ++work_item) {
        const Uses direct = direct_uses(owner, work_item);
        const Uses staged = staged_uses(owner, work_item);
        if (!direct.flaw.empty()) return direct.flaw;
        if (joined(direct.written, false) != joined(staged.written, true))
          return fmt::format("work item {} writes other bytes of member {}", work_item, owner);
        if (joined(direct.read, true) != joined(staged.read, true))
          return fmt::format("work item {} reads other bytes of member {}", work_item, owner);
        output.insert(output.end(), direct.written.begin(), direct.written.end());
      }
      if (joined(output, false) != joined({{0, output_bytes_of(owner)}}, false))
        return fmt::format("member {}'s output is not written exactly once", owner);
    }
    return {};
  }

 private:
  static constexpr u64 kInput = u64{1} << 40;
  static constexpr u64 kOutput = u64{2} << 40;

  // What one work item does with one member's buffers.
  struct Uses {
    ByteRanges read;
    ByteRanges written;
    std::string flaw;
  };

  bool is_uneven() const { return call_.is(Collective::kAllToAllUneven); }
  Collective collective_of(u32 member) const {
    return call_.is(Collective::kSend) && member == 1 ? Collective::kReceive : call_.collective;
  }
  u64 output_bytes_of(u32 member) const {
    if (is_uneven()) return splits_[member].back().output_at + splits_[member].back().output_bytes;
    return extent_of(collective_of(member), call_.members, member == call_.root).output *
           call_.bytes;
  }

  FastPlan direct_plan_of(u32 self) const {
    Operation operation{};
    operation.input = std::bit_cast<std::byte*>(kInput);
    operation.output = std::bit_cast<std::byte*>(kOutput);
    operation.count = is_uneven() ? 0 : call_.bytes;
    operation.collective = collective_of(self);
    operation.type = DataType::kUint8;
    operation.algorithm = call_.algorithm;
    operation.root = call_.root;
    operation.work_items = static_cast<u8>(call_.work_items);
    operation.large = true;
    const LaneShape shape = collective_lane(call_.members, self, false);
    FastPlan plan = lay_out_fast_plan(operation, shape);
    const std::vector<Peer> peers(call_.members, {operation.output, nullptr, 0, 0, false});
    complete_fast_plan(plan, operation, shape, peers, splits_[self]);
    return plan;
  }

  Uses staged_uses(u32 owner, u32 work_item) const {
    Plan plan = call_;
    plan.collective = collective_of(owner), plan.self = owner, plan.work_item = work_item;
    plan.splits = is_uneven() ? splits_[owner].data() : nullptr;
    Uses uses;
    for (u32 i = 0; i < move_count(plan); ++i) {
      const Move move = move_of(plan, i);
      if (move.input_at != kNowhere)
        uses.read.emplace_back(move.input_at, move.input_at + move.bytes);
      if (move.output_at != kNowhere)
        uses.written.emplace_back(move.output_at, move.output_at + move.bytes);
    }
    return uses;
  }

  // A member adds its slice's offset to the addresses that the owner has announced to it.
  Uses direct_uses(u32 owner, u32 work_item) const {
    Uses uses;
    const auto add = [](ByteRanges& ranges, u64 start, Region slice) {
      ranges.emplace_back(start + slice.at, start + slice.at + slice.bytes);
    };
    for (u32 member = 0; member < call_.members; ++member) {
      const FastPlan& plan = plans_[member];
      const auto slice_for = [&](u32 target) {
        return is_uneven() ? part_of(plan.peers[target].bytes.input, call_.work_items, work_item)
                           : plan.slicing.of(work_item);
      };
      const FastPeer& announced = plans_[owner].peers[member];
      const bool reads = contains(plan.sources, owner);
      const bool writes = contains(plan.targets, owner);
      if (writes) add(uses.written, announced.output - kOutput, slice_for(owner));
      if (reads && !plan.scatters) add(uses.read, announced.input - kInput, slice_for(owner));
      for (u32 target = 0; reads && plan.scatters && target < call_.members; ++target)
        add(uses.read, plan.peers[target].input - kInput, slice_for(target));

      if (member != owner && contains(plans_[owner].awaited, member) != (reads || writes))
        uses.flaw = fmt::format("member {} is wrong about waiting for {}", owner, member);
      const int sources = reduces(call_.collective) ? static_cast<int>(call_.members) : 1;
      if (writes && std::popcount(plan.sources) != sources)
        uses.flaw = fmt::format("member {} has the wrong number of sources", member);
    }
    return uses;
  }

  Plan call_;
  std::vector<std::vector<PeerSplit>> splits_;
  std::vector<FastPlan> plans_;
};

void expect_direct_shares(Collective collective, Algorithm algorithm, u32 members, u32 root) {
  // Empty pieces and work items, both roundings of part_of, and both kinds of two_shot plan.
  for (const u64 bytes : {0, 1, 16, 17, 250, 4'097, 65'536, 65'537, 1'000'003}) {
    for (const u32 work_items : {1, 3, 16}) {
      const Plan call{collective, algorithm, members, 0, root, 0, work_items, bytes, nullptr};
      ASSERT_EQ(DirectCall(call).flaw(), "") << fmt::format(
          "collective {}, algorithm {}, {} members, root {}, {} bytes, {} work items",
          static_cast<int>(collective), static_cast<int>(algorithm), members, root, bytes,
          work_items);
    }
  }
}

TEST(DirectShares, CoverEachOutputOnceAndMatchTheStagedWorkItems) {
  using enum Collective;
  expect_direct_shares(kSend, Algorithm::kOneShot, 2, 0);
  for (const Collective collective : {kAllReduce, kReduce, kBroadcast, kAllGather, kReduceScatter,
                                      kGather, kScatter, kAllToAll, kAllToAllUneven}) {
    for (const Algorithm algorithm : {Algorithm::kOneShot, Algorithm::kTwoShot}) {
      for (u32 members = 1; members <= kMaxFastMembers; ++members) {
        if (!has_plan(collective, algorithm, members)) continue;
        for (u32 root = 0; root < (is_rooted(collective) ? members : 1); ++root)
          expect_direct_shares(collective, algorithm, members, root);
      }
    }
  }
}

TEST(Divisors, GiveTheBitsOfADivision) {
  constexpr u32 kFractionMask = (1U << 23) - 1;
  std::vector<u32> fractions = {0, 1, 2, 3, 1U << 22, kFractionMask - 1, kFractionMask};
  std::mt19937 random(1);
  while (fractions.size() < 200) fractions.push_back(random() & kFractionMask);
  for (u32 count = 1; count <= kMaxFastMembers; ++count) {
    const Divisor divisor(count);
    for (u32 sign_and_exponent = 0; sign_and_exponent < 512; ++sign_and_exponent) {
      for (const u32 fraction : fractions) {
        const auto value = std::bit_cast<float>(sign_and_exponent << 23 | fraction);
        if (!Divisor::can_divide(value)) continue;
        ASSERT_EQ(std::bit_cast<u32>(divisor.divide(value)),
                  std::bit_cast<u32>(value / static_cast<float>(count)))
            << fmt::format("{:a} / {}", value, count);
      }
    }
  }
}

TEST(Divisors, RefuseOnlyTinyAndNonFiniteValues) {
  using Limits = std::numeric_limits<float>;
  for (const float sign : {1.0F, -1.0F}) {
    for (const float size : {0.0F, 0x1p-100F, 1.0F, Limits::max()})
      EXPECT_TRUE(Divisor::can_divide(sign * size)) << sign * size;
    for (const float size :
         {Limits::denorm_min(), Limits::min(), Limits::infinity(), Limits::quiet_NaN()}) {
      EXPECT_FALSE(Divisor::can_divide(sign * size)) << sign * size;
    }
  }
}

}  // namespace
}  // namespace unjam::core
