// Ranks under `ulimit -v`.

#include <sys/resource.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include "tests/support/harness.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU(AddressLimit);

// Sets the limit this far above the current size of the process, which under a sanitizer is
// terabytes.
class Headroom {
 public:
  explicit Headroom(std::uint64_t bytes) {
    std::uint64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    EXPECT_EQ(getrlimit(RLIMIT_AS, &usual_), 0);
    limit_ = {pages * getpagesize() + bytes, usual_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_AS, &limit_), 0);
  }
  Headroom(const Headroom&) = delete;
  Headroom& operator=(const Headroom&) = delete;
  ~Headroom() { setrlimit(RLIMIT_AS, &usual_); }

  [[nodiscard]] std::string as_ulimit() const {
    return "ulimit -v " + std::to_string(limit_.rlim_cur / kKiB);
  }

 private:
  rlimit usual_{};
  rlimit limit_{};
};

const Job kFourProcesses{.ranks = 4,
                         .launch = Launch::kProcesses,
                         .settings = {{"UNJAM_LEND", "1"}, {"UNJAM_ALGO", "two_shot"}},
                         .joined = false};

TEST_P(AddressLimit, FourRanksGrowTheirHeapsAndExportInFourGibibytes) {
  run_job(kFourProcesses, [](RankFixture& rank) {
    const Headroom headroom(4096 * kMiB);
    rank.adopt(MUST(Context::join(rank.id(), rank.index(), rank.size(), rank.options())));
    const std::uint64_t first_bytes = rank.context().counters().device_bytes;
    std::vector<Group> groups;
    for (int i = 0; i < 8; ++i) use_simple_staging(rank, groups.emplace_back(rank.make_group()));
    EXPECT_GT(rank.context().counters().device_bytes, first_bytes);
    for (const Group& group : groups) expect_usable(rank, group);

    const auto imported = [] {
      std::ifstream maps("/proc/self/maps");
      int buffers = 0;
      for (std::string line; std::getline(maps, line);) {
        buffers += line.find("unjam-buffer") != std::string::npos ? 1 : 0;
      }
      return buffers;
    };
    // The rank's own block, and each peer's once for all groups.
    EXPECT_TRUE(eventually([&] { return imported() == rank.size(); }));
    rank.host_barrier();  // Exports end with their contexts.
  });
}

TEST_P(AddressLimit, AnAllocationPastTheLimitNamesIt) {
  run_job(kFourProcesses, [](RankFixture& rank) {
    const Headroom headroom(4096 * kMiB);
    rank.adopt(MUST(Context::join(rank.id(), rank.index(), rank.size(), rank.options())));
    EXPECT_FAILURE(rank.context().allocate(5120 * kMiB), Code::kOutOfMemory,
                   {"RLIMIT_AS", headroom.as_ulimit()});
    expect_usable(rank, rank.world());
  });
}

}  // namespace
}  // namespace unjam::test
