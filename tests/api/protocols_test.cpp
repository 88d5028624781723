// The LL, direct and staged protocols. Each case checks by the counters that the one it means has
// run.

#include "tests/support/protocols.hpp"

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "tests/support/harness.hpp"

namespace unjam::test {
namespace {

SUITE_ON_CPU_AND_CUDA(Protocols);

// Over 64 KiB in a type of two bytes, so that no collective takes the LL protocol.
constexpr std::size_t kDirectCount = 33'024;
constexpr std::array kTwoShotCollectives = {Collective::kAllReduce, Collective::kReduce,
                                            Collective::kBroadcast};
// For a case in which a member must come after the others, which no test can make sure of.
constexpr int kTriesToComeLast = 8;

// Makes a call, and waits for it.
using Caller = std::function<void(RankFixture&, const Call&)>;

void call_blocking(RankFixture& rank, const Call& call) {
  rank.stream().run(rank.world(), call);
  rank.stream().sync();
}

void call_async(RankFixture& rank, const Call& call) { MUST(complete(rank.world(), call)); }

void call_behind_stream(RankFixture& rank, const Call& call) {
  MUST(rank.stream().start(rank.world(), call).wait());
}

// The CPU's cost model would choose rings, which are always staged.
Job mapping_job(int ranks, const char* plan = "one_shot", Variables settings = {}) {
  settings.merge(Variables{{"UNJAM_LEND", "1"}, {"UNJAM_ALGO", plan}});
  return {.ranks = ranks, .settings = settings};
}

// Later buffers lie in the same block of the rank's arena, so peers have mapped them too.
void reach_direct(RankFixture& rank, std::optional<std::uint64_t> tag = {}) {
  const CheckedCall checked(rank, rank.world(), {.count = kLargeCount, .tag = tag});
  repeat_until_direct(rank, [&] { call_async(rank, checked.call()); });
}

// The Interpreter sends the first two messages of each edge on each of the 16 channels.
void reach_ll(RankFixture& rank) {
  const CheckedCall checked(rank, rank.world(), {.count = 1});
  for (int call = 0; call < 32; ++call) call_blocking(rank, checked.call());
}

// Runs the call, checks its result, and returns its protocol.
Protocol run_checked(RankFixture& rank, const CheckedCall& checked, const Caller& caller,
                     std::chrono::microseconds delay = {}) {
  checked.reset();
  rank.host_barrier();
  std::this_thread::sleep_for(delay);
  const Protocol protocol = protocol_of(rank, [&] { caller(rank, checked.call()); });
  checked.verify();
  return protocol;
}

// For a protocol that runs only if the members with `comes_last` find the others waiting. It is
// required of the members with `is_checked`.
void expect_if_last(RankFixture& rank, const Shape& shape, const Caller& caller, Protocol expected,
                    bool comes_last, bool is_checked) {
  const CheckedCall checked(rank, rank.world(), shape);
  Protocol protocol = Protocol::kNone;
  for (int attempt = 0; attempt < kTriesToComeLast; ++attempt) {
    protocol = run_checked(rank, checked, caller, comes_last ? 500us * (1 << attempt) : 0us);
    if (holds_on_all(rank, !is_checked || protocol == expected)) return;
  }
  if (is_checked) {
    EXPECT_EQ(protocol, expected) << describe(shape);
  }
}

// A member that waits for a late one leaves the call to the Interpreter, so the last is checked.
void expect_ll(RankFixture& rank, const Shape& shape, const Caller& caller = call_blocking) {
  const bool is_last = static_cast<int>(shape.seed % rank.size()) == rank.index();
  expect_if_last(rank, shape, caller, Protocol::kLl, is_last, is_last);
}

void expect_at_once(RankFixture& rank, const Shape& shape, const Caller& caller,
                    Protocol expected) {
  EXPECT_EQ(run_checked(rank, CheckedCall(rank, rank.world(), shape), caller), expected)
      << describe(shape);
}

void expect_direct(RankFixture& rank, const Shape& shape, const Caller& caller = call_blocking) {
  const bool is_root = rank.index() == shape.peer;
  switch (shape.collective) {
    // A member that only sends stages its data rather than wait for a receiver.
    case Collective::kBroadcast:
    case Collective::kScatter:
      return expect_if_last(rank, shape, caller, Protocol::kDirect, is_root, true);
    case Collective::kReduce:
    case Collective::kGather:
      if (rank.size() == 2)
        return expect_if_last(rank, shape, caller, Protocol::kDirect, !is_root, true);
      // Several senders cannot all be last; see DirectTakesSendersWhoseDataOutgrowsTheirSlots.
      EXPECT_NE(
          run_checked(rank, CheckedCall(rank, rank.world(), shape), caller, is_root ? 0us : 500us),
          Protocol::kLl);
      return;
    default: break;
  }
  // A peer would overwrite what has yet to be sent.
  const bool must_stage = shape.collective == Collective::kAllToAll && shape.in_place;
  expect_at_once(rank, shape, caller, must_stage ? Protocol::kStaged : Protocol::kDirect);
}

// Each collective with each count, in place and not. Types and roots take turns.
std::vector<Shape> varied_shapes(const RankFixture& rank, std::span<const Collective> collectives,
                                 const std::vector<std::size_t>& counts) {
  constexpr std::array kTypes = {DataType::kFloat32, DataType::kBfloat16, DataType::kUint32};
  std::vector<Shape> shapes;
  for (const Collective collective : collectives) {
    for (const std::size_t count : counts) {
      for (const bool in_place : {false, true}) {
        const std::size_t number = shapes.size();
        shapes.push_back({.collective = collective,
                          .count = count,
                          .type = kTypes.at(number % kTypes.size()),
                          .peer = static_cast<int>(number / 3 % rank.size()),
                          .in_place = in_place,
                          .seed = number});
      }
    }
  }
  return shapes;
}

std::vector<Shape> odd_direct_shapes(const RankFixture& rank) {
  return varied_shapes(rank, kCollectives, {kDirectCount + 1});
}

// On the CPU the LL protocol takes at most 32 bytes. On a GPU the last has several work items.
std::vector<std::size_t> ll_counts() {
  return on_cuda() ? std::vector<std::size_t>{3, 1'001} : std::vector<std::size_t>{3, 8};
}

// All ranks' buffers shifted alike, then each rank's by its own amounts.
std::vector<Shape> shifted(const RankFixture& rank, std::vector<Shape> shapes) {
  std::vector<Shape> all;
  for (Shape& shape : shapes) {
    const std::size_t element = size_of(shape.type);
    shape.input_shift = shape.output_shift = element;
    all.push_back(shape);
    shape.input_shift = element * rank.index();
    shape.output_shift = 3 * rank.index() + 1;
    all.push_back(shape);
  }
  return all;
}

// Each reduction of the loops for plain sums, and two that take the general ones.
std::vector<Shape> reductions_of(std::size_t count, bool rounds) {
  std::vector<Shape> shapes;
  for (const DataType type : {DataType::kFloat32, DataType::kBfloat16, DataType::kFloat16}) {
    for (const ReduceOp op :
         {ReduceOp::kSum, ReduceOp::kAverage, ReduceOp::kMax, ReduceOp::kScaledSum}) {
      for (const Collective collective : {Collective::kAllReduce, Collective::kReduceScatter}) {
        shapes.push_back({.collective = collective,
                          .count = count,
                          .type = type,
                          .op = op,
                          .rounds = rounds,
                          .seed = shapes.size()});
      }
    }
  }
  return shapes;
}

TEST_P(Protocols, LlTakesEveryCollective) {
  for (const int ranks : {2, 3, 4, 8}) {
    run_job(mapping_job(ranks), [](RankFixture& rank) {
      reach_ll(rank);
      for (const Shape& shape : varied_shapes(rank, kCollectives, ll_counts()))
        expect_ll(rank, shape);
    });
  }
}

TEST_P(Protocols, LlTakesShiftedBuffersEveryReductionAndAsyncCalls) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_ll(rank);
    for (const Shape& shape : shifted(rank, varied_shapes(rank, kCollectives, {7})))
      expect_ll(rank, shape);
    for (const Shape& shape : reductions_of(7, false)) expect_ll(rank, shape);
    for (const Shape& shape : varied_shapes(rank, kCollectives, {7}))
      expect_ll(rank, shape, call_async);
  });
}

TEST_P(Protocols, LlLeavesTheWaitForALateMemberToTheInterpreter) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_ll(rank);
    const bool is_late = rank.index() == 1;
    expect_if_last(rank, {.count = 5}, call_blocking, Protocol::kStaged, is_late, !is_late);
  });
}

TEST_P(Protocols, DirectTakesEveryCollective) {
  for (const int ranks : {2, 3, 4, 8}) {
    run_job(mapping_job(ranks), [](RankFixture& rank) {
      reach_direct(rank);
      const std::size_t count = kDirectCount + rank.size() % 4;
      for (const Shape& shape : varied_shapes(rank, kCollectives, {count + 1}))
        expect_direct(rank, shape);
    });
  }
}

TEST_P(Protocols, DirectTakesSendersWhoseDataOutgrowsTheirSlots) {
  for (const auto& [collective, plan] :
       {std::pair{Collective::kGather, "one_shot"}, std::pair{Collective::kReduce, "one_shot"},
        std::pair{Collective::kReduce, "two_shot"}}) {
    const Shape shape{.collective = collective, .count = 1'100'001};
    run_job(mapping_job(3, plan), [&](RankFixture& rank) {
      const CheckedCall checked(rank, rank.world(), shape);
      repeat_until_direct(rank, [&] { call_async(rank, checked.call()); });
      EXPECT_EQ(run_checked(rank, checked, call_blocking, rank.index() == 2 ? 3ms : 0ms),
                Protocol::kDirect);
    });
  }
}

TEST_P(Protocols, DirectTakesTwoShotPlans) {
  for (const int ranks : {2, 3, 8}) {
    run_job(mapping_job(ranks, "two_shot"), [](RankFixture& rank) {
      reach_direct(rank);
      for (const Shape& shape :
           varied_shapes(rank, kTwoShotCollectives, {kDirectCount, kDirectCount + 1})) {
        expect_direct(rank, shape);
      }
    });
  }
}

TEST_P(Protocols, DirectTakesShiftedBuffersAndEveryReduction) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_direct(rank);
    for (const Shape& shape : shifted(rank, odd_direct_shapes(rank))) expect_direct(rank, shape);
    for (const Shape& shape : reductions_of(kDirectCount + 1, false)) expect_direct(rank, shape);
  });
}

TEST_P(Protocols, DirectTakesAsyncAndTaggedCalls) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_direct(rank);
    reach_direct(rank, 0);
    for (Shape& shape : odd_direct_shapes(rank)) {
      expect_direct(rank, shape, call_async);
      const bool is_alone = static_cast<int>(shape.seed % 3) == rank.index();
      expect_direct(rank, shape, is_alone ? call_behind_stream : call_blocking);
      // Tags are matched first, so no member can be made to come last.
      if (shape.collective != Collective::kAllReduce && shape.collective != Collective::kAllGather)
        continue;
      shape.tag = shape.seed;
      expect_direct(rank, shape, is_alone ? call_async : call_blocking);
    }
  });
}

TEST_P(Protocols, SyncGuardsRunTheirCallsInline) {
  run_job(mapping_job(2, "one_shot", {{"UNJAM_HOLD_SYNCS", "1"}}), [](RankFixture& rank) {
    reach_ll(rank);
    reach_direct(rank);
    for (const Shape& shape : varied_shapes(rank, kCollectives, {7}))
      expect_ll(rank, shape, call_behind_stream);
    for (const Shape& shape : odd_direct_shapes(rank))
      expect_direct(rank, shape, call_behind_stream);
  });
}

TEST_P(Protocols, DirectWaitsForALateMemberUnlessItCanSendAhead) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_direct(rank);
    for (const Shape& shape : odd_direct_shapes(rank)) {
      const bool is_late = static_cast<int>(shape.seed % 3) == rank.index();
      const Protocol protocol = run_checked(rank, CheckedCall(rank, rank.world(), shape),
                                            call_blocking, is_late ? 3ms : 0ms);
      if (shape.collective == Collective::kAllReduce ||
          shape.collective == Collective::kAllGather ||
          shape.collective == Collective::kReduceScatter) {
        EXPECT_EQ(protocol, Protocol::kDirect) << describe(shape);
      }
    }
    expect_if_last(rank, {.collective = Collective::kBroadcast, .count = kDirectCount},
                   call_blocking, Protocol::kStaged, rank.index() == 2, true);
  });
}

// Rank 2 comes only after rank 1 has finished. The one of ranks 0 and 1 that receives comes first.
TEST_P(Protocols, DirectWaitsForNoMemberThatStagingDoesWithout) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_direct(rank);
    for (const Collective collective :
         {Collective::kBroadcast, Collective::kScatter, Collective::kGather, Collective::kReduce}) {
      const bool root_sends =
          collective == Collective::kBroadcast || collective == Collective::kScatter;
      const CheckedCall checked(rank, rank.world(),
                                {.collective = collective, .count = kDirectCount});
      rank.host_barrier();
      if (rank.index() == (root_sends ? 0 : 1)) std::this_thread::sleep_for(scaled(5ms));
      if (rank.index() == 2) rank.host_barrier();
      const Work work = rank.stream().start(rank.world(), checked.call());
      if (rank.index() == 1) MUST(work.wait());
      if (rank.index() != 2) rank.host_barrier();
      MUST(work.wait());
      checked.verify();
    }
  });
}

TEST_P(Protocols, DirectResumesAfterEveryChunk) {
  for (const char* plan : {"one_shot", "two_shot"}) {
    run_job(mapping_job(3, plan, {{"UNJAM_POLICY", "every_step"}}), [plan](RankFixture& rank) {
      reach_direct(rank);
      // Each work item has several chunks, even if there are 16.
      for (const Shape& shape : varied_shapes(rank, kTwoShotCollectives, {400'001}))
        expect_direct(rank, shape);
      if (plan != std::string_view("one_shot")) return;
      for (const Shape& shape : odd_direct_shapes(rank)) expect_direct(rank, shape);
      EXPECT_GT(rank.context().counters().context_saves, 0);
    });
  }
}

// Runs a call on words that the rank has laid out by itself, and returns the output.
std::vector<std::uint32_t> direct_output_of(RankFixture& rank,
                                            const std::vector<std::uint32_t>& input,
                                            std::size_t output_words,
                                            const std::function<Call(void*, void*)>& describe) {
  const Buffer from = rank.buffer_of(input);
  const Buffer to = rank.buffer_of(std::vector<std::uint32_t>(output_words));
  const Call call = describe(from.data(), to.data());
  EXPECT_EQ(protocol_of(rank, [&] { call_blocking(rank, call); }), Protocol::kDirect);
  return to.read<std::uint32_t>();
}

std::uint32_t word_between(int from, int to, std::size_t index) {
  return static_cast<std::uint32_t>((from + 1) << 28 | to << 24 | index);
}

TEST_P(Protocols, DirectTakesUnevenAllToAllsAndGathersAtOffsets) {
  run_job(mapping_job(3), [](RankFixture& rank) {
    reach_direct(rank);
    const int self = rank.index();
    const auto count_between = [](int from, int to) {
      return std::array<std::size_t, 4>{0, 1, 5'003, 30'000}.at((from + 2 * to) % 4);
    };
    // The output's parts lie in reverse order, with a word between them that must stay 0.
    std::vector<Split> sent(rank.size());
    std::vector<Split> received(rank.size());
    std::vector<std::uint32_t> input;
    std::vector<std::uint32_t> expected;
    for (int to = 0, from = rank.size() - 1; from >= 0; ++to, --from) {
      sent[to] = {input.size(), count_between(self, to)};
      for (std::size_t i = 0; i < sent[to].count; ++i) input.push_back(word_between(self, to, i));
      received[from] = {expected.size(), count_between(from, self)};
      for (std::size_t i = 0; i < received[from].count; ++i)
        expected.push_back(word_between(from, self, i));
      expected.push_back(0);
    }
    EXPECT_TRUE(direct_output_of(rank, input, expected.size(), [&](void* from, void* to) {
                  return all_to_all(from, sent, to, received, DataType::kUint32);
                }) == expected);

    std::vector<std::size_t> offsets(rank.size());
    input.clear();
    expected.clear();
    for (std::size_t i = 0; i < kDirectCount; ++i) input.push_back(word_between(self, 0, i));
    for (int place = 0; place < rank.size(); ++place) {
      const int from = (self + place) % rank.size();
      offsets[from] = expected.size();
      for (std::size_t i = 0; i < kDirectCount; ++i) expected.push_back(word_between(from, 0, i));
      expected.push_back(0);
    }
    EXPECT_TRUE(direct_output_of(rank, input, expected.size(), [&](void* from, void* to) {
                  return all_gather(from, to, offsets, kDirectCount, DataType::kUint32);
                }) == expected);
  });
}

TEST_P(Protocols, DirectTakesABatchWithMoreWorkItemsThanBlocks) {
  run_job(mapping_job(3, "one_shot", {{"UNJAM_MAX_BLOCKS", "2"}}), [](RankFixture& rank) {
    // Too long for a pair's slots, so that a sender waits for its receiver.
    const std::size_t count = on_cuda() ? 530'001 : 70'001;
    std::vector<CheckedCall> checked_calls;
    for (const Collective collective : {Collective::kReceive, Collective::kSend}) {
      for (const int peer : {rank.next(), rank.previous()}) {
        checked_calls.emplace_back(rank, rank.world(),
                                   Shape{.collective = collective, .count = count, .peer = peer});
      }
    }
    Batch batch;
    for (const CheckedCall& checked : checked_calls) MUST(batch.add(rank.world(), checked.call()));
    const std::function<void()> run = [&] {
      MUST(batch.run(rank.stream().handle()));
      rank.stream().sync();
    };
    const std::function<void()> start = [&] { MUST(MUST(batch.start()).wait()); };
    repeat_until_direct(rank, run);
    for (const std::function<void()>& make : {run, start, rank.index() == 0 ? start : run}) {
      for (const CheckedCall& checked : checked_calls) checked.reset();
      EXPECT_EQ(protocol_of(rank, make), Protocol::kDirect);
      for (const CheckedCall& checked : checked_calls) checked.verify();
    }
  });
}

TEST_P(Protocols, AllStageIfOneMemberDoesNotOffer) {
  Job job = mapping_job(3);
  job.joined = false;
  run_job(job, [](RankFixture& rank) {
    Options options = rank.options();
    if (rank.index() == 1) options.settings["UNJAM_LEND"] = "0";
    rank.adopt(MUST(Context::join(rank.id(), rank.index(), rank.size(), options)));
    rank.host_barrier();
    use_simple_staging(rank, rank.world());
    EXPECT_EQ(rank.context().protocol_counters().exported_bytes != 0, rank.index() != 1);
    for (const Shape& shape : shifted(rank, odd_direct_shapes(rank))) {
      expect_at_once(rank, shape, shape.input_shift % 2 == 0 ? call_blocking : call_async,
                     Protocol::kStaged);
    }
  });
}

// With four members, the first fills each work item's slots, and the second takes one more round.
TEST_P(Protocols, StagedAsLongAsASlotAndOneElementLonger) {
  run_job({.ranks = 4, .settings = {{"UNJAM_LEND", "0"}}}, [](RankFixture& rank) {
    use_simple_staging(rank, rank.world());
    for (const std::size_t count : {kMiB, kMiB + 1})
      expect_at_once(rank, {.count = count, .type = DataType::kFloat32}, call_blocking,
                     Protocol::kStaged);
  });
}

// The outputs on the last rank, for inputs whose sums round.
std::vector<Bytes> rounded_outputs(const Job& job, Protocol protocol, std::size_t count) {
  std::vector<Bytes> outputs;
  run_job(job, [&](RankFixture& rank) {
    if (protocol == Protocol::kDirect) reach_direct(rank);
    for (const Shape& shape : reductions_of(count, true)) {
      const CheckedCall checked(rank, rank.world(), shape);
      EXPECT_EQ(protocol_of(rank, [&] { call_blocking(rank, checked.call()); }), protocol);
      if (rank.next() == 0) outputs.push_back(checked.output().read());
    }
  });
  return outputs;
}

TEST_P(Protocols, DirectAndStagedRoundAlike) {
  constexpr std::size_t kCount = kDirectCount + 1;
  const std::vector<Shape> shapes = reductions_of(kCount, true);
  const auto direct = rounded_outputs(mapping_job(3), Protocol::kDirect, kCount);
  ASSERT_EQ(direct.size(), shapes.size());
  const auto staged =
      rounded_outputs(mapping_job(3, "one_shot", {{"UNJAM_LEND", "0"}}), Protocol::kStaged, kCount);
  ASSERT_EQ(staged.size(), shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i)
    EXPECT_TRUE(direct[i] == staged[i]) << describe(shapes[i]);
}

}  // namespace
}  // namespace unjam::test
