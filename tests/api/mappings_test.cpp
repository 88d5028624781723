// The rules by which peers map a program's own GPU memory. Ranks are processes, since threads share
// their addresses anyway.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/support/gpu.hpp"
#include "tests/support/harness.hpp"
#include "tests/support/protocols.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CUDA(Mappings);
SUITE_ON_CUDA(Gates);

enum class MemoryKind : std::uint8_t { kCudaMalloc, kPieces };

constexpr std::size_t kUngatedBytes = 6 * kMiB;
constexpr std::size_t kGatedBytes = 12 * kMiB;
// Far more than whatever else changes the GPU's free memory.
constexpr std::size_t kNoticeableBytes = 192 * kMiB;
// A word whose bytes are all 1.
constexpr std::uint32_t kOnes = 0x0101'0101;

// Words that the library has not allocated. Everything is queued on the rank's stream 0.
class OwnWords {
 public:
  OwnWords(RankFixture& rank, MemoryKind kind, std::size_t bytes) : rank_(rank), bytes_(bytes) {
    if (kind == MemoryKind::kPieces) range_.emplace(kPieces, bytes / kPieces);
    allocate();
  }

  // Pieces keep their addresses, and cudaMalloc tends to give the same one again.
  void allocate() {
    if (!range_) allocation_ = gpu::allocate(bytes_);
    for (std::size_t piece = 0; range_ && piece < kPieces; ++piece) range_->map(piece);
  }
  void free() {
    allocation_.reset();
    for (std::size_t piece = 0; range_ && piece < kPieces; ++piece) range_->unmap(piece);
  }
  // Of a range, only a piece in the middle changes.
  void replace() {
    if (!range_) return free(), allocate();
    range_->unmap(1);
    range_->map(1);
  }

  [[nodiscard]] Call sum() const {
    return all_reduce(data(), data(), bytes_ / 4, DataType::kUint32);
  }
  void fill(std::uint8_t byte) const { gpu::fill(rank_.stream().handle(), data(), byte, bytes_); }
  [[nodiscard]] bool are_all(std::uint32_t word) const {
    std::vector<std::uint8_t> bytes(bytes_);
    rank_.stream().transfer(bytes.data(), data(), bytes_);
    return std::memcmp(bytes.data(), &word, 4) == 0 &&
           std::memcmp(bytes.data(), &bytes[4], bytes_ - 4) == 0;
  }

  void run_sum(const Group& group) const {
    rank_.stream().run(group, sum());
    rank_.stream().sync();
  }
  void reach_direct(const Group& group, Where where = Where()) const {
    repeat_until_direct(
        rank_, [&] { run_sum(group); }, where);
  }

  // Checks a sum over both ranks, which `make` runs and waits for, and returns its protocol.
  Protocol check_sum(std::uint8_t byte, const std::function<void()>& make) const {
    fill(static_cast<std::uint8_t>(byte + rank_.index()));
    rank_.stream().sync();
    rank_.host_barrier();
    const Protocol protocol = protocol_of(rank_, make);
    EXPECT_TRUE(are_all((2 * byte + 1) * kOnes)) << "in the sum of " << int{byte};
    return protocol;
  }
  Protocol check_sum(std::uint8_t byte) const {
    return check_sum(byte, [&] { run_sum(rank_.world()); });
  }

 private:
  static constexpr std::size_t kPieces = 3;

  [[nodiscard]] void* data() const { return range_ ? range_->data() : allocation_.get(); }

  RankFixture& rank_;
  std::size_t bytes_;
  std::shared_ptr<void> allocation_;
  std::optional<gpu::PiecewiseRange> range_;
};

void run_two_processes(const std::function<void(RankFixture&)>& body, Variables settings = {},
                       const Variables& environment = {}) {
  // Links of PCIe would have the cost model choose a ring.
  settings.merge(Variables{{"UNJAM_LEND", "1"}, {"UNJAM_ALGO", "two_shot"}});
  run_job({.ranks = 2,
           .launch = Launch::kProcesses,
           .settings = settings,
           .environment = [&](int /*rank*/) { return environment; },
           .streams = 2},
          body);
}

void run_with_all_mapped_in_graphs(const std::function<void(RankFixture&)>& body) {
  run_two_processes(body, {}, {{"NCCL_GRAPH_REGISTER", "1"}});
}

void on_both_kinds(const std::function<void(RankFixture&, MemoryKind)>& body) {
  run_two_processes([&](RankFixture& rank) {
    for (const MemoryKind kind : {MemoryKind::kCudaMalloc, MemoryKind::kPieces}) {
      SCOPED_TRACE(kind == MemoryKind::kPieces ? "pieces" : "cudaMalloc");
      body(rank, kind);
      rank.host_barrier();
    }
  });
}

std::uint64_t exported_bytes_of(const RankFixture& rank) {
  return rank.context().protocol_counters().exported_bytes;
}

// A CheckedCall's buffers lie in a block of the rank's arena, which is exported too.
bool has_no_words_exported(const RankFixture& rank) {
  constexpr std::uint64_t kArenaBlockBytes = 8 * kMiB;
  const std::uint64_t bytes = exported_bytes_of(rank);
  return bytes == 0 || bytes == kArenaBlockBytes;
}

bool within_a_second(const std::function<bool()>& condition) {
  const Clock::time_point end = Clock::now() + scaled(1s);
  while (!condition() && Clock::now() < end) std::this_thread::sleep_for(2ms);
  return condition();
}

// Rank 0 frees the words, which are all that it has exported. Rank 1 keeps its own meanwhile.
void expect_memory_back(
    RankFixture& rank, OwnWords& words, const std::function<void()>& then = [] {}) {
  words.reach_direct(rank.world());
  then();
  if (rank.index() == 0) {
    EXPECT_GE(exported_bytes_of(rank), kNoticeableBytes / 2);  // The peer's share.
    const std::size_t before = gpu::free_bytes();
    words.free();
    EXPECT_TRUE(within_a_second([&] { return has_no_words_exported(rank); }))
        << exported_bytes_of(rank);
    EXPECT_TRUE(within_a_second([&] {
      return gpu::free_bytes() >= before + kNoticeableBytes / 6 * 5;
    })) << gpu::free_bytes()
        << " after " << before;
  }
  rank.host_barrier();
}

TEST_P(Mappings, AnAddressThatIsUsedAgainIsNeverStale) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    OwnWords words(rank, kind, kUngatedBytes);
    for (std::uint8_t round = 1; round <= 3; ++round) {
      words.reach_direct(rank.world());
      EXPECT_EQ(words.check_sum(round), Protocol::kDirect);
      if (round == 3 || round % 2 == rank.index()) words.replace();
      words.check_sum(10 + round);
    }
  });
}

TEST_P(Mappings, FreedMemoryComesBackWithinASecond) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    OwnWords words(rank, kind, kNoticeableBytes);
    expect_memory_back(rank, words);
    words.free();
    EXPECT_TRUE(within_a_second([&] { return exported_bytes_of(rank) == 0; }));
  });
}

// A process closes no IPC handle while it has a graph; see DeviceUse.
TEST_P(Mappings, FreedPiecesComeBackBesideAGraphAndOtherMemoryAfterIt) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    const CheckedCall small(rank, rank.world(), {});
    std::optional graph = gpu::capture(rank.stream().handle(),
                                       [&] { rank.stream().run(rank.world(), small.call()); });
    (*graph)(rank.stream().handle());
    small.verify();
    OwnWords words(rank, kind, kNoticeableBytes);
    expect_memory_back(rank, words, [&] {
      if (kind == MemoryKind::kCudaMalloc) graph.reset();
    });
    words.free();
    EXPECT_TRUE(eventually([&] { return has_no_words_exported(rank); }));
  });
}

TEST_P(Mappings, AWorkingSetOverTheLimitIsMappedInPart) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    constexpr std::uint64_t kLimit = 1024 * kMiB;
    std::deque<OwnWords> all;
    while (all.size() * kNoticeableBytes < kLimit + kNoticeableBytes)
      all.emplace_back(rank, kind, kNoticeableBytes);
    all.front().reach_direct(rank.world());
    std::uint64_t most = 0;
    for (int round = 0; round < 5; ++round) {
      for (const OwnWords& words : all) {
        words.run_sum(rank.world());
        most = std::max(most, exported_bytes_of(rank));
      }
      std::this_thread::sleep_for(10ms);
    }
    EXPECT_LE(most, kLimit);
    if (gpu::free_bytes() > 10 * kLimit) {
      EXPECT_GT(most, kLimit - 2 * kNoticeableBytes);
    }
    all.back().check_sum(1);
    rank.host_barrier();
    all.clear();
    EXPECT_TRUE(eventually([&] { return exported_bytes_of(rank) == 0; }));
  });
}

TEST_P(Mappings, NoPeerWritesAfterAnAbort) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    // Rank 1's kernel either starts after the abort, or is likely to be moving data during it.
    for (const bool is_late : {true, false}) {
      const Group group = rank.make_group();
      const OwnWords words(rank, kind, is_late ? kUngatedBytes : 48 * kMiB);
      words.reach_direct(group);
      words.fill(1);
      if (rank.index() == 1) rank.stream().delay(is_late ? 100ms : 3ms);
      for (int call = 0; call < (is_late ? 1 : 40); ++call) rank.stream().run(group, words.sum());
      if (rank.index() == 0) words.fill(3);
      rank.host_barrier();
      std::this_thread::sleep_for(4ms);
      if (rank.index() == 0) group.abort();
      rank.stream().sync();
      rank.host_barrier();
      if (rank.index() == 0) {
        EXPECT_TRUE(words.are_all(3 * kOnes)) << (is_late ? "late peer" : "moving peer");
      }
      rank.host_barrier();
    }
  });
}

TEST_P(Mappings, UnmappingWhileACallWaitsForALatePeerMakesNoDeadlock) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    const CheckedCall waiting(rank, rank.make_group(), {.seed = 1});
    const CheckedCall needed_first(rank, rank.make_group(), {.seed = 2});
    OwnWords words(rank, kind, kUngatedBytes);
    words.reach_direct(rank.world());
    if (rank.index() == 1) rank.stream().run(waiting.group(), waiting.call());
    rank.host_barrier();
    if (rank.index() == 0) words.free();
    std::this_thread::sleep_for(3 * kPause);  // Rank 1 is now asked to unmap.
    rank.host_barrier();
    rank.stream(1).run(needed_first.group(), needed_first.call());
    rank.stream(1).sync();
    if (rank.index() == 0) rank.stream().run(waiting.group(), waiting.call());
    waiting.verify();
    needed_first.verify();
    rank.host_barrier();
    words.free();
    EXPECT_TRUE(within_a_second([&] { return has_no_words_exported(rank); }));
  });
}

TEST_P(Mappings, AReplayRightAfterItsMemoryIsReplacedUsesTheNewMemory) {
  on_both_kinds([](RankFixture& rank, MemoryKind kind) {
    OwnWords words(rank, kind, kUngatedBytes);
    words.reach_direct(rank.world());
    const auto graph =
        gpu::capture(rank.stream().handle(), [&] { rank.stream().run(rank.world(), words.sum()); });
    const auto replay = [&] {
      graph(rank.stream().handle());
      rank.stream().sync();
    };
    const bool is_replaceable = kind == MemoryKind::kPieces;
    EXPECT_EQ(words.check_sum(1, replay), is_replaceable ? Protocol::kStaged : Protocol::kDirect);
    if (is_replaceable) words.replace();
    words.check_sum(2, replay);
  });
}

TEST_P(Mappings, AGraphOutlivesTheMemoryBehindItsAddresses) {
  run_with_all_mapped_in_graphs([](RankFixture& rank) {
    for (const std::size_t bytes : {kUngatedBytes, kGatedBytes}) {
      OwnWords words(rank, MemoryKind::kPieces, bytes);
      words.reach_direct(rank.world());
      const auto graph = gpu::capture(rank.stream().handle(),
                                      [&] { rank.stream().run(rank.world(), words.sum()); });
      const auto replay = [&] {
        graph(rank.stream().handle());
        rank.stream().sync();
      };
      EXPECT_EQ(words.check_sum(1, replay), Protocol::kDirect);
      if (rank.index() == 0) {
        words.free();
        std::this_thread::sleep_for(100ms);
        words.allocate();
      }
      words.check_sum(2, replay);
      words.reach_direct(rank.world());
      words.check_sum(3, replay);
      rank.host_barrier();
    }
  });
}

// A sync lets the host number plain calls again, so ranks may differ in who numbers a call.
TEST_P(Mappings, PlainCallsAfterAndBetweenReplays) {
  run_with_all_mapped_in_graphs([](RankFixture& rank) {
    const Group& world = rank.world();
    // Their sizes differ, so calls that are paired wrongly fail.
    const OwnWords large_in_graph(rank, MemoryKind::kPieces, kUngatedBytes);
    const OwnWords small_in_graph(rank, MemoryKind::kCudaMalloc, 1024);
    const OwnWords large(rank, MemoryKind::kCudaMalloc, kGatedBytes);
    const OwnWords small(rank, MemoryKind::kCudaMalloc, 512);
    large_in_graph.reach_direct(world);
    large.reach_direct(world);
    const auto graph = gpu::capture(rank.stream().handle(), [&] {
      rank.stream().run(world, large_in_graph.sum());
      rank.stream().run(world, small_in_graph.sum());
    });
    constexpr std::string_view kSteps = "sgsgglsglllgsslg";  // Graph, small call and large call.
    for (const int syncing_ranks : {0, 1, 2}) {
      for (const OwnWords* words : {&large_in_graph, &small_in_graph, &large, &small})
        words->fill(1);
      for (const char step : kSteps) {
        if (step == 'g') graph(rank.stream().handle());
        if (step != 'g') rank.stream().run(world, (step == 's' ? small : large).sum());
        if (rank.index() < syncing_ranks) rank.stream().sync();
      }
      SCOPED_TRACE(syncing_ranks);
      const auto doubled_by = [&](char step) { return kOnes << std::ranges::count(kSteps, step); };
      EXPECT_TRUE(large_in_graph.are_all(doubled_by('g')));
      EXPECT_TRUE(small_in_graph.are_all(doubled_by('g')));
      EXPECT_TRUE(large.are_all(doubled_by('l')));
      EXPECT_TRUE(small.are_all(doubled_by('s')));
    }
    EXPECT_EQ(large.check_sum(1), Protocol::kDirect);
    MUST(world.status());
  });
}

TEST_P(Gates, WaitForALatePeerOfAnyKindOrAnAbort) {
  run_two_processes(
      [](RankFixture& rank) {
        const Group group = rank.make_group();
        const OwnWords words(rank, MemoryKind::kPieces, kGatedBytes);
        words.reach_direct(group);
        // Only the last has no gate. With held syncs, the second has one before its sync guard.
        const std::array<std::function<void()>, 3> ways = {
            [&] { words.run_sum(group); },
            [&] { MUST(rank.stream().start(group, words.sum()).wait()); },
            [&] { MUST(complete(group, words.sum())); }};
        std::uint8_t byte = 0;
        const auto expect_direct = [&](int early_way, int late_way, Clock::duration delay) {
          const Protocol protocol = words.check_sum(++byte, [&] {
            const bool is_late = byte % 2 == rank.index();
            if (is_late) std::this_thread::sleep_for(delay);
            ways.at(is_late ? late_way : early_way)();
          });
          EXPECT_EQ(protocol, Protocol::kDirect) << early_way << " before " << late_way;
        };
        for (int early_way = 0; early_way < 3; ++early_way) {
          for (int late_way = 0; late_way < 3; ++late_way) {
            for (const auto delay : {0ms, 5ms}) expect_direct(early_way, late_way, delay);
          }
        }
        expect_direct(0, 0, 150ms);  // Longer than a gate stays.

        words.fill(7);
        if (rank.index() == 0) rank.stream().run(group, words.sum());
        rank.host_barrier();
        std::this_thread::sleep_for(10ms);
        if (rank.index() == 1) group.abort();
        const Clock::time_point aborted = Clock::now();
        rank.stream().sync();
        EXPECT_LT(Clock::now() - aborted, scaled(1s));
        EXPECT_FAILURE(group.status(), Code::kAborted);
        EXPECT_TRUE(words.are_all(7 * kOnes));
        words.check_sum(1);
      },
      {{"UNJAM_HOLD_SYNCS", "1"}});
}

}  // namespace
}  // namespace unjam::test
