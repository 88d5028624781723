// Blocking calls that are short enough for the fast paths, also when other members do not take one.

#include <thread>
#include <utility>

#include "tests/support/harness.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU_AND_CUDA(FastPath);

// On a GPU the first uses the LL protocol in all-reduce, reduce and broadcast. The last is not
// aligned.
constexpr std::array<std::size_t, 3> kFastPathCounts = {5'000, 20'000, 20'001};
constexpr std::array kFastPathTypes = {DataType::kFloat32, DataType::kBfloat16, DataType::kUint32};

// `make` gets each case's call and its number, and makes the call.
template <class Make>
void try_short_calls(const Job& job, Make make) {
  run_job(job, [&](RankFixture& rank) {
    use_simple_staging(rank, rank.world());
    int number = 0;
    for (const Collective collective : kCollectives) {
      for (const std::size_t count : kFastPathCounts) {
        ++number;
        const CheckedCall checked(rank, rank.world(),
                                  {.collective = collective,
                                   .count = count,
                                   .type = kFastPathTypes.at((number + number / 3) % 3),
                                   .peer = number % rank.size(),
                                   .in_place = number % 2 == 0,
                                   .seed = static_cast<std::uint64_t>(number)});
        rank.host_barrier();
        make(rank, checked, number);
        checked.verify();
      }
    }
  });
}

void run_blocking(RankFixture& rank, const CheckedCall& checked) {
  rank.stream().run(rank.world(), checked.call());
}

TEST_P(FastPath, AllMembersTakeIt) {
  for (const auto& [ranks, plan] : {std::pair(2, "one_shot"), std::pair(4, "two_shot")}) {
    try_short_calls({.ranks = ranks, .settings = {{"UNJAM_ALGO", plan}}},
                    [](RankFixture& rank, const CheckedCall& checked, int /*number*/) {
                      run_blocking(rank, checked);
                    });
  }
}

// With four members, the first fills each work item's slots, and the second takes one more round.
TEST_P(FastPath, AsLongAsASlotAndOneElementLonger) {
  run_job({.ranks = 4}, [](RankFixture& rank) {
    use_simple_staging(rank, rank.world());
    for (const std::size_t count : {kMiB, kMiB + 1}) {
      const CheckedCall checked(rank, rank.world(), {.count = count, .type = DataType::kFloat32});
      rank.host_barrier();
      run_blocking(rank, checked);
      checked.verify();
    }
  });
}

TEST_P(FastPath, ALateMemberLeavesTheRestToTheInterpreter) {
  try_short_calls({.ranks = 3, .settings = {{"UNJAM_ALGO", "two_shot"}}},
                  [](RankFixture& rank, const CheckedCall& checked, int number) {
                    if (number / 2 % rank.size() == rank.index()) std::this_thread::sleep_for(3ms);
                    run_blocking(rank, checked);
                  });
}

TEST_P(FastPath, BesideAMemberWhoseCallIsAsync) {
  for (const char* in_place_reads : {"0", "1"}) {
    try_short_calls({.ranks = 3, .settings = {{"UNJAM_LEND", in_place_reads}}},
                    [](RankFixture& rank, const CheckedCall& checked, int number) {
                      if (number / 2 % rank.size() != rank.index())
                        return run_blocking(rank, checked);
                      MUST(checked.start().wait());
                    });
  }
}

}  // namespace
}  // namespace unjam::test
