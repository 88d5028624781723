// Which reports show ranks that wait for each other because of their orders.

#include "host_api/start_order.hpp"

#include <gtest/gtest.h>

#include <map>

namespace unjam::core {
namespace {

using Reach = OrderReport::Reach;

// Each lane is its own group, of all ranks.
class Starter {
 public:
  Starter& starts(u64 lane, Reach reach = Reach::kReached) {
    return add(lane, lanes_[lane].calls, false, reach);
  }
  Starter& starts_tag(u64 lane, u64 tag) { return add(lane, tag, true, Reach::kReached); }
  Starter& in_the_same_job() {
    calls_.back().job = calls_.end()[-2].job;
    return *this;
  }
  Starter& has_finished(u64 lane, u64 history = 0) {
    ++lanes_[lane].calls;
    lanes_[lane].history += history;
    return *this;
  }

  OrderReport report() const {
    OrderReport made{{1, 2, 3}, {}, calls_};
    for (const auto& [key, lane] : lanes_) made.lanes.push_back({key, lane.calls, lane.history});
    return made;
  }

 private:
  Starter& add(u64 lane, u64 number, bool tagged, Reach reach) {
    calls_.push_back({lane, lane, ~u64{0}, number, calls_.size(), tagged ? 1U : 0U, reach});
    ++lanes_[lane].calls;
    return *this;
  }

  std::map<u64, OrderReport::LaneState> lanes_;
  std::vector<OrderReport::PendingCall> calls_;
};

std::vector<int> crossed(std::initializer_list<Starter> starters) {
  std::vector<OrderReport> reports;
  for (const Starter& starter : starters) {
    reports.push_back(OrderReport::decode(starter.report().encode()).value());
  }
  std::vector<int> ranks;
  for (int rank = 0; rank < static_cast<int>(reports.size()); ++rank) {
    if (is_in_crossed_wait(reports, rank)) ranks.push_back(rank);
  }
  return ranks;
}

const std::vector<int> kNobody;
const std::vector<int> kBoth{0, 1};

TEST(StartOrder, OppositeOrdersCross) {
  EXPECT_EQ(crossed({Starter().starts(1), Starter().starts(2)}), kBoth);
  EXPECT_EQ(crossed({Starter().starts_tag(1, 7), Starter().starts_tag(1, 8)}), kBoth);
  EXPECT_EQ(crossed({Starter().starts(1), Starter().starts(2), Starter()}), kBoth);
}

TEST(StartOrder, ALatePeerDoesNot) {
  EXPECT_EQ(crossed({Starter().starts(1).starts(2), Starter()}), kNobody);
  EXPECT_EQ(crossed({Starter().starts(1).starts(2), Starter().starts(1)}), kNobody);
  EXPECT_EQ(crossed({Starter().starts(1).starts(2), Starter().starts(2)}), kNobody);
}

TEST(StartOrder, NorDoStreamsThatArriveOutOfOrder) {
  EXPECT_EQ(crossed({Starter().starts(1).starts(2, Reach::kNotYet),
                     Starter().starts(1, Reach::kNotYet).starts(2)}),
            kNobody);
}

TEST(StartOrder, StartedCallsCrossOnlyWhileTheDeviceLacksThem) {
  const auto opposite = [](Reach second) {
    return crossed({Starter().starts(1).starts(2, second), Starter().starts(2).starts(1, second)});
  };
  EXPECT_EQ(opposite(Reach::kReached), kNobody);
  EXPECT_EQ(opposite(Reach::kNotYet), kBoth);
  EXPECT_EQ(opposite(Reach::kUnknown), kBoth);
}

TEST(StartOrder, ABatchHasNoOrder) {
  const Reach reach = Reach::kUnknown;
  EXPECT_EQ(crossed({Starter().starts(1, reach).starts(2, reach).in_the_same_job(),
                     Starter().starts(2, reach).starts(1, reach).in_the_same_job()}),
            kNobody);
}

TEST(StartOrder, ACallThatAPeerHasFinishedIsNotTakenForMissing) {
  EXPECT_EQ(crossed({Starter().starts(1), Starter().has_finished(1).starts(2)}), kNobody);
  EXPECT_EQ(crossed({Starter().starts_tag(1, 7), Starter().has_finished(1, 77).starts(2)}),
            kNobody);
}

TEST(StartOrder, ATagsSecondUseIsAnotherCall) {
  EXPECT_EQ(crossed({Starter().starts_tag(1, 7).starts_tag(1, 7),
                     Starter().starts_tag(1, 7).starts_tag(1, 8)}),
            kBoth);
}

TEST(StartOrder, ASilentRankProvesNothing) {
  EXPECT_FALSE(is_in_crossed_wait(std::vector{Starter().starts(1).report(), OrderReport()}, 0));
}

TEST(StartOrder, ReportsThatAreCutOrPaddedAreRefused) {
  const std::string whole = Starter().starts(1).report().encode();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_FALSE(OrderReport::decode(whole.substr(0, size))) << size;
  }
  EXPECT_FALSE(OrderReport::decode(whole + 'x'));
}

}  // namespace
}  // namespace unjam::core
