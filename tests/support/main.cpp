#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/support/backend.hpp"
#include "tests/support/deadline.hpp"
#include "unjam/context.hpp"

namespace unjam::test {

std::ostream& operator<<(std::ostream& out, Backend backend) {
  return out << (backend == Backend::kCuda ? "cuda" : "cpu");
}

void BackendTest::SetUp() {
  if (on_cuda() && cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
}

namespace {

constexpr int kAllSkipped = 77;  // ctest's SKIP_RETURN_CODE.

class DeadlineListener : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override { allow_time(kDefaultTime); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override {
    set_deadline(Clock::time_point::max());
  }
};

}  // namespace
}  // namespace unjam::test

int main(int argc, char** argv) {
  // Ranks that are threads share one GPU's hardware queues, and 8 are too few.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);

  testing::InitGoogleTest(&argc, argv);
  testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  tests.listeners().Append(new unjam::test::DeadlineListener);
  const int result = RUN_ALL_TESTS();
  const bool all_skipped = tests.skipped_test_count() > 0 && tests.successful_test_count() == 0;
  return result == 0 && all_skipped ? unjam::test::kAllSkipped : result;
}
