// Steps both members of a direct call by hand. Real ranks would seldom test a withdrawal, because a
// peer nearly always learns of the failure before it comes to the buffers.

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "collectives/executor/direct_protocol.hpp"
#include "daemon_kernel/cpu/cpu_block.hpp"

namespace unjam::core {
namespace {

// A sum in place, of which each member's share has several chunks.
class Withdrawals : public testing::Test {
 protected:
  static constexpr u8 kChunks = 4;
  static constexpr u8 kHalvings = 11;  // To chunks of 1 KiB.
  static constexpr u64 kWords = 2 * kKiB * kChunks / sizeof(u32);
  static constexpr std::chrono::seconds kNever{60};

  struct WatchedBlock : CpuBlock {
    bool move(const Step& step, bool vote) const {
      (*before_move)();
      return CpuBlock::move(step, vote);
    }

    std::function<void()>* before_move;
  };

  struct Member {
    explicit Member(u32 self) : shape(collective_lane(2, self, false)) {}

    void connect(Member& first, Member& second) {
      peers = {Peer{first.inbox.data(), nullptr, 0, 0, false},
               Peer{second.inbox.data(), nullptr, 0, 0, false}};
      operation.input = operation.output = reinterpret_cast<std::byte*>(words.data());
      operation.count = kWords;
      operation.collective = Collective::kAllReduce;
      operation.type = DataType::kUint32;
      operation.algorithm = Algorithm::kTwoShot;
      operation.work_items = 1;
      operation.large = true;
      plan = lay_out_fast_plan(operation, shape);
      complete_fast_plan(plan, operation, shape, peers, {});
    }

    FastWork work() { return {operation, plan, shape, inbox.data(), counts.data(), 0, 0, 0, 0, 0}; }
    Progress run(u8 chunks = kChunks) {
      return DirectProtocol(block, *shared, space, work(), {0, chunks, kHalvings, true, false})
          .run(cursor, true, false)
          .progress;
    }
    void withdraw(Nanoseconds patience) {
      DirectProtocol(block, *shared, space, work(), {})
          .withdraw(CpuBlock::now_ns() + patience.count());
    }
    u64 summed_words() const { return std::ranges::count(words, 2); }

    LaneShape shape;
    std::vector<std::byte> inbox{shape.inbox_bytes()};
    std::vector<u32> words = std::vector<u32>(kWords, 1);
    std::array<Peer, 2> peers{};
    std::array<EdgeCounts, 2> counts{};
    std::unique_ptr<InterpreterSpace> shared = std::make_unique<InterpreterSpace>();
    DirectSpace space{};
    Operation operation{};
    FastPlan plan{};
    Cursor cursor{0, true, 0, DirectPhase::kNone};
    std::function<void()> before_move = [] {};
    WatchedBlock block{{}, &before_move};
  };

  static constexpr u64 kWordsInAChunk = kWords / 2 / kChunks;

  void SetUp() override {
    owner.connect(owner, peer);
    peer.connect(owner, peer);
    ASSERT_EQ(owner.run(), Progress::kBlocked);  // It has offered its buffer.
  }

  Member owner{0};
  Member peer{1};
};

TEST_F(Withdrawals, AreNotNeededByACallThatWaitsForItsPeersShare) {
  EXPECT_EQ(peer.run(1), Progress::kMoved);
  EXPECT_EQ(owner.run(), Progress::kBlocked);
  EXPECT_EQ(owner.summed_words(), kWords / 2 + kWordsInAChunk);
  EXPECT_EQ(peer.run(), Progress::kDone);
  EXPECT_EQ(owner.run(), Progress::kDone);
  EXPECT_EQ(owner.summed_words(), kWords);
  EXPECT_EQ(peer.summed_words(), kWords);
}

TEST_F(Withdrawals, KeepOutAPeerThatComesLater) {
  owner.withdraw(kNever);
  peer.before_move = [] { ADD_FAILURE() << "the peer moved data"; };
  for (int attempt = 0; attempt < 2; ++attempt) EXPECT_EQ(peer.run(), Progress::kBlocked);
  EXPECT_EQ(owner.summed_words(), 0);
}

TEST_F(Withdrawals, KeepOutAPreemptedPeerWithoutWaitingForIt) {
  EXPECT_EQ(peer.run(1), Progress::kMoved);
  const auto start = Clock::now();
  owner.withdraw(kNever);
  EXPECT_LT(Clock::now() - start, kNever / 2);
  EXPECT_EQ(peer.run(), Progress::kBlocked);
  EXPECT_EQ(owner.summed_words(), kWordsInAChunk);
}

TEST_F(Withdrawals, WaitForTheChunkThatAPeerIsMoving) {
  std::future<u64> summed_at_end;
  peer.before_move = [&] {
    ASSERT_FALSE(summed_at_end.valid()) << "the peer began another chunk";
    summed_at_end = std::async(std::launch::async,
                               [&] { return owner.withdraw(kNever), owner.summed_words(); });
    auto withdrawn = system_atomic(peer.shape.control(peer.inbox.data(), 0, 0).withdrawn);
    while (withdrawn.load() == 0) std::this_thread::yield();
    EXPECT_EQ(summed_at_end.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  };
  EXPECT_EQ(peer.run(), Progress::kBlocked);
  ASSERT_EQ(summed_at_end.wait_for(kNever / 2), std::future_status::ready);
  EXPECT_EQ(summed_at_end.get(), kWordsInAChunk);
  EXPECT_EQ(owner.summed_words(), kWordsInAChunk);
}

TEST_F(Withdrawals, GiveUpOnAPeerThatHasDiedWhileActive) {
  constexpr std::chrono::milliseconds kPatience{10};
  peer.before_move = [&] {
    const auto start = Clock::now();
    owner.withdraw(kPatience);
    EXPECT_GE(Clock::now() - start, kPatience);
  };
  peer.run(1);
}

}  // namespace
}  // namespace unjam::core
