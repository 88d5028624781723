// Large calls on buffers from Context::allocate, which peers map.

#include <cstdint>
#include <fstream>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "tests/support/harness.hpp"
#include "tests/support/protocols.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU_AND_CUDA(RegisteredBuffers);
SUITE_ON_CPU(ExportedPages);

// Counts of uint32. The first has several chunks, and does not fit a sender's slots.
constexpr std::size_t kLongExport = 7 * kMiB / 4;
constexpr std::size_t kShortExport = 40'000;

Job exporting_job(int ranks, Variables settings = {}, Launch launch = Launch::kThreads) {
  settings["UNJAM_LEND"] = "1";
  return {.ranks = ranks, .launch = launch, .settings = settings};
}

// For a plan that the direct protocol can stand in for.
void use_until_exported(RankFixture& rank, const Group& group, const Call& call) {
  repeat_until_direct(rank, [&] { MUST(complete(group, call)); });
}

void try_exporting(RankFixture& rank, const Shape& shape) {
  const CheckedCall checked(rank, rank.world(), shape);
  checked.complete();
  checked.reset();
  rank.stream().run(rank.world(), checked.call());
  checked.verify();
}

void export_all_blocks(RankFixture& rank) {
  // An all-to-all has only the one_shot plan. Later buffers lie in the same block of the arena.
  const CheckedCall checked(rank, rank.world(),
                            {.collective = Collective::kAllToAll, .count = kShortExport});
  use_until_exported(rank, rank.world(), checked.call());
}

// A block of Context::allocate, even in a CUDA process.
struct ExportedWords {
  ExportedWords(RankFixture& rank, std::size_t words)
      : memory(MUST(rank.context().allocate(4 * words))),
        buffer({memory, static_cast<std::byte*>(memory.get())}, 4 * words, rank.stream()) {}

  void fill(std::uint32_t value) const {
    buffer.write(std::vector<std::uint32_t>(buffer.bytes() / 4, value));
  }
  [[nodiscard]] bool are_all(std::uint32_t value) const {
    return buffer.read<std::uint32_t>() == std::vector<std::uint32_t>(buffer.bytes() / 4, value);
  }
  [[nodiscard]] Call sum() const {
    return all_reduce(buffer.data(), buffer.data(), buffer.bytes() / 4, DataType::kUint32);
  }

  Allocation memory;
  Buffer buffer;
};

TEST_P(RegisteredBuffers, EveryCollectiveUnderEveryPlan) {
  for (const char* plan : kPlans) {
    run_job(exporting_job(3, {{"UNJAM_ALGO", plan}}), [](RankFixture& rank) {
      export_all_blocks(rank);
      std::uint64_t seed = 0;
      for (const Collective collective : kCollectives) {
        for (const std::size_t count : {kShortExport, kShortExport + 1}) {
          for (const bool in_place : {false, true}) {
            try_exporting(rank, {.collective = collective,
                                 .count = count,
                                 .peer = 1,
                                 .in_place = in_place,
                                 .seed = ++seed});
          }
        }
      }
    });
  }
}

TEST_P(RegisteredBuffers, LongCallsPreemptedAfterEveryStep) {
  run_job(exporting_job(3, {{"UNJAM_POLICY", "every_step"}, {"UNJAM_ALGO", "two_shot"}}),
          [](RankFixture& rank) {
            export_all_blocks(rank);
            for (const Collective collective :
                 {Collective::kAllReduce, Collective::kBroadcast, Collective::kReduce}) {
              try_exporting(
                  rank,
                  {.collective = collective, .count = kLongExport, .peer = 2, .in_place = true});
            }
            try_exporting(rank, {.collective = Collective::kAllGather,
                                 .count = kLongExport / 3 / 4 * 4,
                                 .in_place = true});
          });
}

TEST_P(RegisteredBuffers, OnlyOneMemberIsShifted) {
  run_job(exporting_job(3, {{"UNJAM_ALGO", "two_shot"}}), [](RankFixture& rank) {
    export_all_blocks(rank);
    const std::size_t shift = rank.index() == 1 ? 4 : 0;
    try_exporting(
        rank,
        {.count = kLongExport, .in_place = true, .input_shift = shift, .output_shift = shift});
    try_exporting(rank, {.count = kShortExport, .input_shift = shift});
    try_exporting(rank, {.count = kShortExport, .output_shift = shift});
  });
}

TEST_P(RegisteredBuffers, BetweenProcessesAsBuffersComeAndGo) {
  run_job(exporting_job(2, {{"UNJAM_ALGO", "two_shot"}}, Launch::kProcesses),
          [](RankFixture& rank) {
            for (std::uint32_t round = 1; round <= 4; ++round) {
              const ExportedWords words(rank, kLongExport);
              use_until_exported(rank, rank.world(), words.sum());
              words.fill(round << (8 * rank.index()));
              MUST(complete(rank.world(), words.sum()));
              EXPECT_TRUE(words.are_all(round * 257));
            }
          });
}

TEST_P(RegisteredBuffers, AnAbortNeedsNothingFromALateImporter) {
  run_job(exporting_job(2, {{"UNJAM_ALGO", "two_shot"}}), [](RankFixture& rank) {
    const Group group = rank.make_group();
    const ExportedWords words(rank, kLongExport);
    use_until_exported(rank, group, words.sum());
    if (rank.index() == 0) {
      const Work work = MUST(group.start(words.sum()));
      std::this_thread::sleep_for(kPause);
      group.abort();
      EXPECT_FAILURE(work.wait(), Code::kAborted);
      words.fill(3);
    }
    rank.host_barrier();
    if (rank.index() == 1) EXPECT_FAILURE(complete(group, words.sum()), Code::kAborted);
    rank.host_barrier();
    if (rank.index() == 0) {
      EXPECT_TRUE(words.are_all(3));
    }
  });
}

// The mappings of exported host memory in this process, and the KiB that have been touched through
// each.
std::vector<std::size_t> mapped_exports() {
  std::vector<std::size_t> touched;
  std::ifstream maps("/proc/self/smaps");
  bool is_export = false;
  for (std::string line; std::getline(maps, line);) {
    is_export |= line.find("unjam-buffer") != std::string::npos;
    if (!is_export || !line.starts_with("Rss:")) continue;
    touched.push_back(std::stoul(line.substr(4)));
    is_export = false;
  }
  return touched;
}

void await_mappings(std::size_t count) {
  Activity::note_step("waiting for exported buffers to be mapped or unmapped", Where());
  while (mapped_exports().size() != count) std::this_thread::sleep_for(5ms);
}

TEST_P(ExportedPages, AreUsedInPlaceAndGoWithTheBuffer) {
  run_job(exporting_job(2, {{"UNJAM_ALGO", "two_shot"}}, Launch::kProcesses),
          [](RankFixture& rank) {
            {
              const ExportedWords words(rank, kLongExport);
              use_until_exported(rank, rank.world(), words.sum());
              await_mappings(2);
              // Each rank touches its own half of both buffers.
              const std::vector<std::size_t> touched = mapped_exports();
              EXPECT_GE(std::min(touched.at(0), touched.at(1)), words.buffer.bytes() / 2 / kKiB);
              rank.host_barrier();
            }
            await_mappings(0);
            rank.host_barrier();
          });
}

TEST_P(ExportedPages, OutliveGroupsAndGoWithEitherContext) {
  run_job(
      exporting_job(2, {{"UNJAM_ALGO", "two_shot"}}, Launch::kProcesses), [](RankFixture& rank) {
        std::optional<ExportedWords> words(std::in_place, rank, kShortExport);
        for (const bool aborts : {true, false}) {
          std::optional<Group> group = rank.make_group();
          use_until_exported(rank, *group, words->sum());
          if (rank.index() == 0 && aborts) group->abort();
          group.reset();
          std::this_thread::sleep_for(kPause);
          EXPECT_EQ(mapped_exports().size(), 2);
          EXPECT_GE(rank.context().protocol_counters().exported_bytes, words->buffer.bytes());
          rank.host_barrier();
        }
        if (rank.index() == 0) rank.leave();
        await_mappings(1);
        if (rank.index() == 1) {
          EXPECT_TRUE(
              eventually([&] { return rank.context().protocol_counters().exported_bytes == 0; }));
        }
      });
}

}  // namespace
}  // namespace unjam::test
