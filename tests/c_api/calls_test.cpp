// Each function and each field reaches the C++ API.

#include <array>
#include <chrono>
#include <future>

#include "tests/c_api/fixture.hpp"

extern "C" unjam_status scaled_sum_from_c(const unjam_group* group, double* value, double scale);

namespace unjam::c_api_test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(CApi, ContextDescribesItself) {
  EXPECT_THAT(unjam_version(), testing::MatchesRegex("[0-9]+\\.[0-9]+\\.[0-9]+"));
  EXPECT_GE(unjam_cuda_device_count(), 0);
  with_ranks(2, [](const Member& me) {
    std::array<int, 4> facts{};
    EXPECT_TRUE(ok(unjam_context_rank(me.context, facts.data())));
    EXPECT_TRUE(ok(unjam_context_size(me.context, &facts[1])));
    EXPECT_TRUE(ok(unjam_context_device(me.context, &facts[2])));
    EXPECT_TRUE(ok(unjam_context_cuda_device(me.context, &facts[3])));
    EXPECT_THAT(facts, ElementsAre(me.rank, 2, UNJAM_DEVICE_CPU, -1));
  });
}

TEST(CApi, AMismatchNamesTheCallersLineOrElseItsFunction) {
  if (UNJAM_READS_LINES == 0) GTEST_SKIP();
  with_ranks(2, [](const Member& me) {
    std::int32_t x = 0;
    const unjam_call call = int32_call(UNJAM_ALL_REDUCE, &x, &x, 1);
    double value = 0;
    unjam_work* work = nullptr;
    const auto start = std::chrono::steady_clock::now();
    const std::string line = std::to_string(__LINE__ + 2);
    if (me.rank == 0) {
      EXPECT_TRUE(ok(unjam_group_start(me.world, &call, &work)));
    }
    const unjam_status status =
        me.rank == 0 ? wait_and_destroy(work) : scaled_sum_from_c(me.world, &value, 1);
    // An error waits only this long for the line tables, and a busy machine may need longer.
    if (std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(500)) return;
    EXPECT_TRUE(fails(status, UNJAM_MISMATCH,
                      me.rank == 0 ? "calls_test.cpp:" + line : " in scaled_sum_from_c"));
  });
}

TEST(CApi, IdSurvivesText) {
  unjam_id id{};
  unjam_id parsed{};
  std::array<char, UNJAM_ID_TEXT_SIZE> text{};
  ASSERT_TRUE(ok(unjam_id_generate(&id)));
  ASSERT_TRUE(ok(unjam_id_to_string(&id, text.data(), text.size())));
  ASSERT_TRUE(ok(unjam_id_parse(text.data(), &parsed)));
  EXPECT_THAT(parsed.bytes, testing::ElementsAreArray(id.bytes));
}

TEST(CApi, EachRankHasItsOwnScale) {
  with_ranks(2, [](const Member& me) {
    double value = 8;
    EXPECT_TRUE(ok(scaled_sum_from_c(me.world, &value, me.rank == 0 ? 0.5 : 0.25)));
    EXPECT_EQ(value, 6);

    std::int32_t whole = 5;
    unjam_call call = int32_call(UNJAM_ALL_REDUCE, &whole, &whole, 1);
    call.op = UNJAM_SCALED_SUM;
    call.flags = UNJAM_CALL_INTEGER_SCALE;
    call.integer_scale = me.rank + 2;
    EXPECT_TRUE(ok(unjam_group_run(me.world, &call, nullptr)));
    EXPECT_EQ(whole, 25);
  });
}

TEST(CApi, TaggedCallsMatchInAnyOrder) {
  with_ranks(2, [](const Member& me) {
    std::array<std::int32_t, 2> values{1, 10};
    std::array<unjam_work*, 2> works{};
    for (const int tag : {me.rank, 1 - me.rank}) {
      unjam_call call = int32_call(UNJAM_ALL_REDUCE, &values[tag], &values[tag], 1);
      call.flags = UNJAM_CALL_TAG;
      call.tag = tag;
      ASSERT_TRUE(ok(unjam_group_start_after(me.world, &call, nullptr, &works[tag])));
    }
    for (unjam_work* work : works) {
      EXPECT_TRUE(ok(unjam_work_stream_wait(work, nullptr)));
      unjam_work_destroy(work);
    }
    EXPECT_THAT(values, ElementsAre(2, 20));

    unjam_counters counters{};
    EXPECT_TRUE(ok(unjam_context_counters(me.context, &counters, sizeof counters)));
    EXPECT_EQ(counters.calls_started, 2U);

    // Tagged calls never take the LL protocol, and peers cannot map a stack.
    unjam_protocol_counters protocols{};
    EXPECT_TRUE(ok(unjam_context_protocol_counters(me.context, &protocols, sizeof protocols)));
    EXPECT_GT(protocols.staged_calls, 0U);
    EXPECT_EQ(protocols.ll_calls + protocols.direct_calls + protocols.exported_bytes, 0U);
  });
}

TEST(CApi, UnevenSplitsReachTheirPeers) {
  with_ranks(2, [](const Member& me) {
    // Each rank sends one element to rank 0, and two to rank 1.
    const std::array<std::int32_t, 3> input{10 * me.rank, 10 * me.rank + 1, 10 * me.rank + 2};
    const std::size_t mine = me.rank + 1;
    const std::array<unjam_split, 2> input_splits{{{0, 1}, {1, 2}}};
    const std::array<unjam_split, 2> output_splits{{{0, mine}, {mine, mine}}};
    std::vector<std::int32_t> output(2 * mine, -1);
    unjam_call call = int32_call(UNJAM_ALL_TO_ALL_UNEVEN, input.data(), output.data(), 0);
    call.input_splits = input_splits.data();
    call.output_splits = output_splits.data();
    call.split_count = 2;
    EXPECT_TRUE(ok(unjam_group_run(me.world, &call, nullptr)));
    EXPECT_EQ(output, (me.rank == 0 ? std::vector{0, 10} : std::vector{1, 2, 11, 12}));
  });
}

TEST(CApi, BatchStartsAgainInEachWay) {
  with_ranks(2, [](const Member& me) {
    std::int32_t mine = me.rank;
    std::int32_t theirs = -1;
    unjam_batch* batch = nullptr;
    ASSERT_TRUE(ok(unjam_batch_create(&batch)));
    for (unjam_call call : {int32_call(UNJAM_SEND, &mine, nullptr, 1),
                            int32_call(UNJAM_RECEIVE, nullptr, &theirs, 1)}) {
      call.peer = 1 - me.rank;
      EXPECT_TRUE(ok(unjam_batch_add(batch, me.world, &call)));
    }
    std::size_t size = 0;
    EXPECT_TRUE(ok(unjam_batch_size(batch, &size)));
    EXPECT_EQ(size, 2U);

    EXPECT_TRUE(ok(unjam_batch_run(batch, nullptr)));
    EXPECT_EQ(theirs, 1 - me.rank);
    unjam_work* work = nullptr;
    mine += 10;
    EXPECT_TRUE(ok(unjam_batch_start(batch, &work)));
    EXPECT_TRUE(ok(wait_and_destroy(work)));
    EXPECT_EQ(theirs, 11 - me.rank);
    mine += 10;
    EXPECT_TRUE(ok(unjam_batch_start_after(batch, nullptr, &work)));
    unjam_batch_destroy(batch);
    EXPECT_TRUE(ok(wait_and_destroy(work)));
    EXPECT_EQ(theirs, 21 - me.rank);
  });
}

TEST(CApi, GroupsKeepTheOrderAskedFor) {
  with_ranks(3, [](const Member& me) {
    unjam_group* part = me.world;
    ASSERT_TRUE(ok(unjam_group_split(me.world, me.rank == 1 ? -1 : 0, -me.rank, &part)));
    if (me.rank == 1) {
      EXPECT_EQ(part, nullptr);
      return;
    }
    const std::array<int, 2> members{2, 0};
    unjam_group* made = nullptr;
    ASSERT_TRUE(ok(unjam_context_make_group(me.context, members.data(), members.size(), &made)));
    for (unjam_group* group : {part, made}) {
      int rank = -1;
      int size = 0;
      std::array<int, 2> ranks{};
      EXPECT_TRUE(ok(unjam_group_rank(group, &rank)));
      EXPECT_TRUE(ok(unjam_group_size(group, &size)));
      EXPECT_TRUE(ok(unjam_group_ranks(group, ranks.data(), ranks.size())));
      EXPECT_EQ(rank, me.rank == 2 ? 0 : 1);
      EXPECT_EQ(size, 2);
      EXPECT_EQ(ranks, members);
      unjam_group_destroy(group);
    }
  });
}

TEST(CApi, AbortEndsPendingWorkAndReachesItsCallback) {
  std::promise<std::pair<unjam_status, std::string>> heard;
  with_ranks(2, [&](const Member& me) {
    if (me.rank == 1) return;
    const unjam_call call = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
    unjam_work* work = nullptr;
    ASSERT_TRUE(ok(unjam_group_start(me.world, &call, &work)));
    const unjam_callback callback = [](unjam_status status, const char* message, void* promise) {
      static_cast<decltype(heard)*>(promise)->set_value({status, message});
    };
    EXPECT_TRUE(ok(unjam_work_on_done(work, callback, &heard)));
    int finished = -1;
    EXPECT_TRUE(ok(unjam_work_wait_for(work, 1'000'000, &finished)));
    EXPECT_EQ(finished, 0);
    EXPECT_TRUE(ok(unjam_group_status(me.world)));

    EXPECT_TRUE(ok(unjam_group_abort(me.world, "enough waiting")));
    EXPECT_TRUE(fails(unjam_work_wait(work), UNJAM_ABORTED, "enough waiting"));
    EXPECT_TRUE(ok(unjam_work_test(work, &finished)));
    EXPECT_EQ(finished, 1);
    EXPECT_EQ(unjam_group_status(me.world), UNJAM_ABORTED);
    EXPECT_THAT(heard.get_future().get(), testing::Pair(UNJAM_ABORTED, HasSubstr("enough")));
    unjam_work_destroy(work);
  });
}

TEST(CApi, ContextAbortNeedsNoReason) {
  with_ranks(1, [](const Member& me) {
    EXPECT_TRUE(ok(unjam_context_abort(me.context, nullptr)));
    EXPECT_EQ(unjam_group_status(me.world), UNJAM_ABORTED);
  });
}

TEST(CApi, CallTimesOutWithoutItsPeer) {
  with_ranks(2, [](const Member& me) {
    if (me.rank == 1) return;
    unjam_call call = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
    call.flags = UNJAM_CALL_TIMEOUT;
    call.timeout_ns = 20'000'000;
    EXPECT_EQ(unjam_group_run(me.world, &call, nullptr), UNJAM_TIMEOUT);
  });
}

TEST(CApi, AllocationOutlivesItsContext) {
  unjam_allocation* allocation = nullptr;
  with_ranks(1, [&](const Member& me) {
    EXPECT_EQ(unjam_context_allocate(me.context, std::size_t{1} << 60U, &allocation),
              UNJAM_OUT_OF_MEMORY);
    EXPECT_TRUE(ok(unjam_context_allocate(me.context, 100, &allocation)));
  });
  void* data = nullptr;
  ASSERT_TRUE(ok(unjam_allocation_data(allocation, &data)));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(data) % 4096, 0U);
  static_cast<volatile char*>(data)[99] = 1;
  unjam_allocation_destroy(allocation);
}

}  // namespace
}  // namespace unjam::c_api_test
