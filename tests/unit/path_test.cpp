#include "runtime/submit/path.hpp"

#include <gtest/gtest.h>

#include <array>
#include <memory>

namespace unjam::core {
namespace {

// A sync guard can outlast its call's slot, which holds a reserved number.
TEST(SubmissionPaths, ASyncGuardRunsNoCallWhoseNumberIsReserved) {
  const PathLimits limits{16, 64 * kKiB, 8 * kMiB, true, true};
  std::array<Request, 1> requests{};
  requests[0].operation.work_items = 1;
  requests[0].plan = std::make_shared<CachedPlan>();
  const auto path_of = [&](bool is_async, bool reserves_seqs) {
    const SubmitMode mode{.async = is_async, .stream = {}, .has_sync_guard = is_async};
    return choose_path(limits, requests, mode, {0, true, reserves_seqs});
  };
  EXPECT_EQ(path_of(true, true), Path::kQueued);
  EXPECT_EQ(path_of(true, false), Path::kInline);
  EXPECT_EQ(path_of(false, true), Path::kInline);
}

}  // namespace
}  // namespace unjam::core
