// Bad arguments, and structs of other versions.

#include <array>

#include "tests/c_api/fixture.hpp"

namespace unjam::c_api_test {
namespace {

TEST(CApiArguments, NullHandlesAreNamed) {
  const unjam_call call = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
  int number = 0;
  void* data = nullptr;
  unjam_work* work = nullptr;
  EXPECT_TRUE(refused(unjam_context_rank(nullptr, &number), "context is null"));
  EXPECT_TRUE(refused(unjam_context_abort(nullptr, "why"), "context is null"));
  EXPECT_TRUE(refused(unjam_group_start(nullptr, &call, &work), "group is null"));
  EXPECT_TRUE(refused(unjam_group_status(nullptr), "group is null"));
  EXPECT_TRUE(refused(unjam_work_wait(nullptr), "work is null"));
  EXPECT_TRUE(refused(unjam_batch_run(nullptr, nullptr), "batch is null"));
  EXPECT_TRUE(refused(unjam_allocation_data(nullptr, &data), "allocation is null"));
  unjam_context_destroy(nullptr);
  unjam_group_destroy(nullptr);
  unjam_work_destroy(nullptr);
  unjam_batch_destroy(nullptr);
  unjam_allocation_destroy(nullptr);
}

TEST(CApiArguments, NothingStartsIfTheWorkPointerIsNull) {
  with_ranks(1, [](const Member& me) {
    const unjam_call call = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
    EXPECT_TRUE(refused(unjam_group_start(me.world, &call, nullptr), "work is null"));
    unjam_counters counters{};
    EXPECT_TRUE(ok(unjam_context_counters(me.context, &counters, sizeof counters)));
    EXPECT_EQ(counters.calls_started, 0U);
  });
}

TEST(CApiArguments, BadCallsLeaveTheGroupUsable) {
  with_ranks(1, [](const Member& me) {
    std::int32_t value = 7;
    const unjam_call good = int32_call(UNJAM_REDUCE, &value, &value, 1);
    const auto run_with = [&](auto unjam_call::*field, auto bad) {
      unjam_call call = good;
      call.*field = bad;
      return unjam_group_run(me.world, &call, nullptr);
    };
    EXPECT_TRUE(refused(unjam_group_run(me.world, nullptr, nullptr), "call is null"));
    EXPECT_TRUE(refused(run_with(&unjam_call::struct_size, 0), "struct_size"));
    EXPECT_TRUE(refused(run_with(&unjam_call::struct_size, SIZE_MAX), "struct_size"));
    EXPECT_TRUE(refused(run_with(&unjam_call::collective, UNJAM_BARRIER + 1), "collective 12"));
    // It would pass for UNJAM_INT32 if it were narrowed first.
    EXPECT_TRUE(refused(run_with(&unjam_call::type, 256 + UNJAM_INT32), "type 260"));
    EXPECT_TRUE(refused(run_with(&unjam_call::op, -1), "op -1"));
    EXPECT_TRUE(refused(run_with(&unjam_call::flags, 16), "unknown flags"));
    EXPECT_TRUE(refused(run_with(&unjam_call::flags, UNJAM_CALL_SCALE | UNJAM_CALL_INTEGER_SCALE),
                        "both scales"));
    EXPECT_TRUE(refused(run_with(&unjam_call::split_count, 1), "input_splits is null"));
    EXPECT_TRUE(refused(run_with(&unjam_call::priority, 101), "priority"));
    EXPECT_TRUE(refused(run_with(&unjam_call::peer, 1), "root"));
    EXPECT_TRUE(ok(unjam_group_run(me.world, &good, nullptr)));
  });
}

TEST(CApiArguments, LaterStructsWorkUnlessTheyAskForSomethingNew) {
  with_ranks(1, [](const Member& me) {
    struct {
      unjam_call known = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
      std::uint64_t added = 0;
    } call;
    call.known.struct_size = sizeof call;
    EXPECT_TRUE(ok(unjam_group_run(me.world, &call.known, nullptr)));
    call.added = 1;
    EXPECT_TRUE(refused(unjam_group_run(me.world, &call.known, nullptr), "does not know"));

    struct {
      unjam_counters known{};
      std::uint64_t added = 1;
    } counters;
    EXPECT_TRUE(ok(unjam_context_counters(me.context, &counters.known, sizeof counters)));
    EXPECT_EQ(counters.known.calls_started, 1U);
    EXPECT_EQ(counters.added, 0U);
    EXPECT_TRUE(refused(unjam_context_counters(me.context, &counters.known, 8), "struct_size"));

    struct {
      unjam_protocol_counters known{};
      std::uint64_t added = 1;
    } protocols;
    EXPECT_TRUE(
        ok(unjam_context_protocol_counters(me.context, &protocols.known, sizeof protocols)));
    EXPECT_EQ(protocols.added, 0U);
    EXPECT_TRUE(
        refused(unjam_context_protocol_counters(me.context, &protocols.known, 8), "struct_size"));
    EXPECT_TRUE(refused(unjam_context_protocol_counters(me.context, nullptr, sizeof protocols),
                        "counters"));
  });
}

TEST(CApiArguments, ShortAndNullArraysAreRefused) {
  unjam_id id{};
  std::array<char, 4> text{};
  ASSERT_TRUE(ok(unjam_id_generate(&id)));
  EXPECT_TRUE(refused(unjam_id_to_string(&id, text.data(), text.size()), "capacity is 4"));
  EXPECT_THAT(text, testing::Each(0));
  EXPECT_TRUE(refused(unjam_id_parse(nullptr, &id), "text is null"));
  EXPECT_EQ(unjam_id_parse("not an id", &id), UNJAM_INVALID_ARGUMENT);

  with_ranks(2, [](const Member& me) {
    int one = 0;
    EXPECT_TRUE(refused(unjam_group_ranks(me.world, &one, 1), "2 ranks"));
    unjam_group* group = me.world;
    EXPECT_TRUE(refused(unjam_context_make_group(me.context, nullptr, 2, &group), "ranks is null"));
    EXPECT_EQ(group, nullptr);
  });
}

TEST(CApiArguments, WorkRefusesANullCallbackAndANegativeLimit) {
  with_ranks(1, [](const Member& me) {
    const unjam_call call = int32_call(UNJAM_BARRIER, nullptr, nullptr, 0);
    unjam_work* work = nullptr;
    int finished = 0;
    ASSERT_TRUE(ok(unjam_group_start(me.world, &call, &work)));
    EXPECT_TRUE(refused(unjam_work_on_done(work, nullptr, nullptr), "callback is null"));
    EXPECT_TRUE(refused(unjam_work_wait_for(work, -1, &finished), "negative"));
    EXPECT_TRUE(ok(wait_and_destroy(work)));
  });
}

TEST(CApiArguments, BadOptionsAreNamed) {
  unjam_id id{};
  ASSERT_TRUE(ok(unjam_id_generate(&id)));
  unjam_context* context = nullptr;
  unjam_options options = cpu_options();
  const auto join = [&] { return unjam_context_join(&id, 0, 1, &options, &context); };

  unjam_setting setting{"UNJAM_TIMEOUT_S", "soon"};
  options.settings = &setting;
  options.setting_count = 1;
  EXPECT_TRUE(fails(join(), UNJAM_INVALID_SETTING, "UNJAM_TIMEOUT_S"));
  setting.value = nullptr;
  EXPECT_TRUE(refused(join(), "value is null"));

  options = cpu_options();
  options.device = 3;
  EXPECT_TRUE(refused(join(), "device 3"));
  EXPECT_TRUE(refused(unjam_context_join_from_environment(&options, &context), "device 3"));
  EXPECT_TRUE(refused(unjam_context_join(nullptr, 0, 1, nullptr, &context), "id is null"));
  EXPECT_EQ(context, nullptr);
}

TEST(CApiArguments, EachThreadHasItsOwnLastError) {
  ASSERT_TRUE(refused(unjam_work_wait(nullptr), "work is null"));
  std::thread([] {
    EXPECT_STREQ(unjam_last_error(), "");
    EXPECT_TRUE(refused(unjam_group_status(nullptr), "group is null"));
  }).join();
  EXPECT_STREQ(unjam_last_error(), "work is null");
}

TEST(CApiArguments, UnknownTypesHaveNoSize) {
  EXPECT_EQ(unjam_size_of(UNJAM_BFLOAT16), 2U);
  EXPECT_EQ(unjam_size_of(UNJAM_FLOAT64 + 1), 0U);
  EXPECT_EQ(unjam_size_of(-1), 0U);
}

}  // namespace
}  // namespace unjam::c_api_test
