#include "tests/command/program.hpp"

namespace unjam::command_test {
namespace {

using testing::HasSubstr;

using Demo = OnBackend;
ON_BOTH_BACKENDS(Demo);

TEST_P(Demo, ChecksAllOfGpt2SmallInEachStep) {
  constexpr std::uint64_t kParameters = 124'439'808;  // As its authors released it.
  const Outcome outcome = run_here("demo --steps 2 --seed 7");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr(on_gpu() ? "GPU" : "processes on the CPU"));
  EXPECT_THAT(outcome.out,
              HasSubstr("148 gradient all-reduces (" + std::to_string(kParameters) + " param"));

  const std::vector<Row> steps = table_rows(outcome.out);
  ASSERT_EQ(steps.size(), 2U) << outcome.out;
  for (const Row& step : steps) {
    ASSERT_EQ(step.size(), 6U);
    EXPECT_GT(std::stod(step[1]), 0);
    EXPECT_GT(std::stoull(step[4]), 4 * kParameters);
    EXPECT_EQ(step[5], "0");
  }
}

}  // namespace
}  // namespace unjam::command_test
