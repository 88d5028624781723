// The plans for slow links, with rates that are set by hand.

#include <string>

#include "tests/support/harness.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU_AND_CUDA(SlowLinks);

constexpr std::array kRates = {"off", "1=0.875", "0=0.5,3=0.4"};
// Enough for rates to have a say on three hosts, and no multiple of anything.
constexpr std::size_t kSteeredCount = 110'003;

TEST_P(SlowLinks, BothPlansSumAnySize) {
  for (const char* plan : {"optcc", "weighted"}) {
    for (const char* rates : kRates) {
      run_job(
          {.ranks = 4, .settings = {{"UNJAM_ALGO", plan}, {"UNJAM_RATES", rates}}}, [](Rank& rank) {
            for (const std::size_t count :
                 {std::size_t{0}, std::size_t{1}, kSmallCount, kSteeredCount}) {
              Trial(rank, rank.world(), {.count = count, .in_place = count % 2 == 0}).complete();
            }
            Trial(rank, rank.world(), {.count = 70'001, .type = DataType::kUint8, .in_place = true})
                .complete();
            for (const ReduceOp op : {ReduceOp::kAverage, ReduceOp::kScaledSum, ReduceOp::kMax}) {
              Trial(rank, rank.world(), {.count = 515, .type = DataType::kFloat32, .op = op})
                  .complete();
            }
            Trial(rank, rank.world(), {.collective = Collective::kAllGather, .count = 5})
                .complete();
          });
    }
  }
}

TEST_P(SlowLinks, ReproducibleBitsDoNotDependOnRates) {
  for (const char* plan : {"auto", "weighted"}) {
    for (const char* rates : kRates) {
      const Variables settings{
          {"UNJAM_REPRODUCIBLE", "1"}, {"UNJAM_ALGO", plan}, {"UNJAM_RATES", rates}};
      run_job({.ranks = 4, .settings = settings}, [](Rank& rank) {
        Trial(rank, rank.world(),
              {.count = kSteeredCount, .type = DataType::kFloat32, .rounds = true})
            .complete();
      });
    }
  }
}

}  // namespace
}  // namespace unjam::test
