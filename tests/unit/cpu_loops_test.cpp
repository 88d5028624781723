#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "collectives/executor/arithmetic.hpp"
#include "daemon_kernel/cpu/cpu_block.hpp"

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
  // Make some elements equal on all members, since averages handle those separately.
  for (u32 at = 0; at < count * sizeof(T); at += 700 * sizeof(T)) {
    for (u32 peer = 1; peer < members; ++peer) std::memcpy(&data[peer][at], own + at, sizeof(T));
  }
  const std::byte after = data[0].back();
  const u64 peers = bit(members) - 2;
  const Transfer transfer{own, own, peers, {}, 0, 0, count * u32{sizeof(T)}, Action::kFinish};
  const ReduceParams reduce_params{type, op, members, nullptr};
  const Step step{&transfer, sources.data(), nullptr, 1, 0, reduce_params, false, nullptr};

  const Reduction<T> reduction(step, transfer);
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

// The running mean along a chain of ranks, as a ring takes it.
template <class T>
double mean_along_a_chain(DataType type, const std::vector<T>& inputs) {
  const auto ranks = static_cast<u16>(inputs.size());
  T mean = inputs[0];
  auto* const bytes = reinterpret_cast<std::byte*>(&mean);
  const std::array<const std::byte*, 2> sources{nullptr, bytes};
  for (u32 hop = 1; hop < ranks; ++hop) {
    const Move move = in_phase(hop, sizeof(T)).reduce(hop + 1 == ranks).weigh(bit(1), hop);
    const Transfer transfer{reinterpret_cast<const std::byte*>(&inputs[hop]),
                            bytes,
                            bit(1),
                            move.partials,
                            0,
                            0,
                            sizeof(T),
                            move.action};
    run_step_on_cpu({&transfer,
                     sources.data(),
                     nullptr,
                     1,
                     0,
                     {type, ReduceOp::kAverage, ranks, nullptr},
                     false,
                     nullptr});
  }
  return Reduction<T>::to_accumulator(mean);
}

// `Bits` is as wide as T, and `largest` is the bit pattern of T's largest finite value.
template <class T, class Bits>
void expect_means_in_range(DataType type, Bits largest) {
  const auto value = [](Bits bits) { return cuda::std::bit_cast<T>(bits); };
  const auto real = [&](Bits bits) -> double { return Reduction<T>::to_accumulator(value(bits)); };
  for (const u32 ranks : {3U, 7U, 100U, kMaxJobRanks}) {
    for (const Bits low : {Bits{1}, Bits(largest / 3 | 1), Bits(largest - 1)}) {
      SCOPED_TRACE(testing::Message() << ranks << " ranks, from " << real(low));
      const auto high = static_cast<Bits>(low + 1);
      std::vector<T> inputs(ranks, value(low));
      EXPECT_EQ(mean_along_a_chain(type, inputs), real(low));
      EXPECT_EQ(mean_along_a_chain(type, std::vector(ranks, value(high))), real(high));
      for (u32 rank = 0; rank < ranks; rank += 2) inputs[rank] = value(high);
      const double mean = mean_along_a_chain(type, inputs);
      // If the accumulator is no wider than T, each hop's rounding may add one ulp.
      const double slack =
          Reduction<T>::kSumsRound && low != 1 ? ranks * (real(high) - real(low)) : 0;
      EXPECT_LE(real(low) - mean, slack);
      EXPECT_LE(mean - real(high), slack);
    }
  }
}

TEST(CpuLoops, ARunningMeanStaysWithItsInputsOverAnyNumberOfRanks) {
  expect_means_in_range<__nv_fp8_e4m3>(DataType::kFloat8E4M3, u8{0x7e});
  expect_means_in_range<__nv_fp8_e5m2>(DataType::kFloat8E5M2, u8{0x7b});
  expect_means_in_range<__half>(DataType::kFloat16, u16{0x7bff});
  expect_means_in_range<__nv_bfloat16>(DataType::kBfloat16, u16{0x7f7f});
  expect_means_in_range<float>(DataType::kFloat32, u32{0x7f7f'ffff});
  expect_means_in_range<double>(DataType::kFloat64, u64{0x7fef'ffff'ffff'ffff});
}

}  // namespace
}  // namespace unjam::core
