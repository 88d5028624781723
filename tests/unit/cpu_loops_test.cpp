#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "collectives/arithmetic.hpp"
#include "daemon_kernel/cpu/thread_team.hpp"

namespace unjam::core {
namespace {

// Reduces random bits in place, at an odd address. They include NaNs, infinities and overflows.
template <class T>
void expect_bits_of_single_elements(DataType type, ReduceOp op, u16 members, u32 count) {
  std::mt19937 random(count);
  std::vector<std::vector<std::byte>> data(members, std::vector<std::byte>(count * sizeof(T) + 2));
  std::vector<const std::byte*> sources;
  for (auto& bytes : data) {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    sources.push_back(bytes.data());
  }
  std::byte* own = data[0].data() + 1;
  const std::byte after = data[0].back();
  const u64 peers = only(members) - 2;
  const Transfer transfer{own, own, peers, 0, 0, count * u32{sizeof(T)}, Action::kFinish};
  const Recipe recipe{type, op, members, false, nullptr};
  const Step step{&transfer, sources.data(), nullptr, 1, 0, recipe, false};

  const Reduction<T> reduction(recipe, transfer.partial, transfer.action);
  std::vector<T> wanted(count);
  for (u32 i = 0; i < count; ++i) wanted[i] = reduction.element(step, transfer, i * sizeof(T));
  run_step_on_cpu(step);

  for (u32 i = 0; i < count; ++i) {
    T result;
    std::memcpy(static_cast<void*>(&result), own + i * sizeof(T), sizeof(T));
    const auto got = static_cast<float>(result);
    const auto want = static_cast<float>(wanted[i]);
    if (std::isnan(got) && std::isnan(want)) continue;
    ASSERT_EQ(std::bit_cast<u32>(got), std::bit_cast<u32>(want)) << "element " << i;
  }
  EXPECT_EQ(data[0].back(), after);
}

TEST(CpuLoops, GiveTheBitsOfSingleElements) {
  using enum ReduceOp;
  for (const ReduceOp op : {kSum, kAverage, kProduct, kMax}) {
    for (const u16 members : {u16{1}, u16{2}, u16{3}}) {
      for (const u32 count : {1U, 2U, 512U, 513U, 20'001U}) {
        SCOPED_TRACE(testing::Message() << "op " << static_cast<int>(op) << ", " << members
                                        << " members, " << count << " elements");
        expect_bits_of_single_elements<float>(DataType::kFloat32, op, members, count);
        expect_bits_of_single_elements<__half>(DataType::kFloat16, op, members, count);
        expect_bits_of_single_elements<__nv_bfloat16>(DataType::kBfloat16, op, members, count);
      }
    }
  }
}

}  // namespace
}  // namespace unjam::core
