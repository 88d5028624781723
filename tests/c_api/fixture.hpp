#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "unjam/unjam.h"

namespace unjam::c_api_test {

inline testing::AssertionResult ok(unjam_status status) {
  if (status == UNJAM_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << unjam_last_error();
}

/// Whether the status is `expected`, with a message that has `words` in it.
inline testing::AssertionResult fails(unjam_status status, unjam_status expected,
                                      const std::string& words) {
  const std::string message = unjam_last_error();
  if (status == expected && message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

inline testing::AssertionResult refused(unjam_status status, const std::string& words) {
  return fails(status, UNJAM_INVALID_ARGUMENT, words);
}

inline unjam_options cpu_options() {
  unjam_options options{};
  options.struct_size = sizeof options;
  options.device = UNJAM_DEVICE_CPU;
  return options;
}

inline unjam_call int32_call(unjam_collective collective, const std::int32_t* input,
                             std::int32_t* output, std::size_t count) {
  unjam_call call{};
  call.struct_size = sizeof call;
  call.collective = collective;
  call.input = input;
  call.output = output;
  call.count = count;
  call.type = UNJAM_INT32;
  return call;
}

struct Member {
  int rank = 0;
  unjam_context* context = nullptr;
  unjam_group* world = nullptr;
};

/// Runs `body` on a thread for each rank. Their contexts stay until all have returned.
inline void with_ranks(int size, const std::function<void(const Member&)>& body) {
  unjam_id id{};
  ASSERT_TRUE(ok(unjam_id_generate(&id)));
  std::vector<Member> members(size);
  std::vector<std::thread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      Member& member = members[rank];
      member.rank = rank;
      const unjam_options options = cpu_options();
      ASSERT_TRUE(ok(unjam_context_join(&id, rank, size, &options, &member.context)));
      ASSERT_TRUE(ok(unjam_context_world(member.context, &member.world)));
      body(member);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Member& member : members) {
    unjam_context_destroy(member.context);
    unjam_group_destroy(member.world);
  }
}

inline unjam_status wait_and_destroy(unjam_work* work) {
  const unjam_status status = unjam_work_wait(work);
  unjam_work_destroy(work);
  return status;
}

}  // namespace unjam::c_api_test
