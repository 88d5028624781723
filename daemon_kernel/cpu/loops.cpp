// The CPU's copy-and-reduce loops.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "collectives/executor/arithmetic.hpp"
#include "daemon_kernel/cpu/conversions.hpp"
#include "daemon_kernel/cpu/cpu_block.hpp"
#include "daemon_kernel/cpu/processor.hpp"

namespace unjam::core {
namespace {

constexpr u64 kBlock = 512;  // Elements.

void store(const Step& step, const Transfer& transfer, u64 at, const void* data, u64 bytes) {
  for (u64 rest = transfer.to; rest != 0; rest = clear_lowest_bit(rest)) {
    std::byte* const target = step.target_of(transfer, ctz(rest)) + at;
    if (target != data) std::memcpy(target, data, bytes);  // A broadcast may be in place.
  }
  if (transfer.output != nullptr) std::memcpy(transfer.output + at, data, bytes);
}

// The sum of two bf16 sources, as in every step of a ring. Working on words of two elements needs
// no shuffles to convert to and from fp32, which saves a third of the time.
void add_two_in_bfloat16(const Step& step, const Transfer& transfer) {
  using T = __nv_bfloat16;
  const u64 both = step.contributors(transfer);
  const std::byte* first = step.data_of(transfer, ctz(both));
  const std::byte* second = step.data_of(transfer, ctz(clear_lowest_bit(both)));
  const auto add = [](u32 a, u32 b) -> u32 {
    return __nv_bfloat16_raw(from_accumulator_in_bulk<T>(float_of(a) + float_of(b))).x;
  };
  std::array<u32, 256> results;

  const u64 in_words = transfer.bytes - transfer.bytes % sizeof(u32);
  for (u64 at = 0; at < in_words; at += sizeof(results)) {
    const u64 count = std::min(u64{sizeof(results)}, in_words - at) / sizeof(u32);
    for (u64 i = 0; i < count; ++i) {
      u32 a = 0;
      u32 b = 0;
      std::memcpy(&a, first + at + i * sizeof(u32), sizeof(u32));
      std::memcpy(&b, second + at + i * sizeof(u32), sizeof(u32));
      results[i] = add(a << 16, b << 16) | add(a & 0xffff'0000, b & 0xffff'0000) << 16;
    }
    store(step, transfer, at, results.data(), count * sizeof(u32));
  }
  if (in_words == transfer.bytes) return;
  const Reduction<T> reduction(step, transfer);
  const T last = reduction.element(step, transfer, in_words);
  store(step, transfer, in_words, &last, sizeof(T));
}

template <class T>
T element_at(const std::byte* data, u64 index) {
  T value;
  std::memcpy(static_cast<void*>(&value), data + index * sizeof(T), sizeof(T));
  return value;
}

// `means` holds the averages of the elements from byte `at` on. Where all sources of an element are
// equal, this replaces its mean with their exact value.
template <class T>
void keep_common_values(const Step& step, const Transfer& transfer, u64 at, std::span<T> means) {
  u64 rest = step.contributors(transfer);
  std::array<T, kBlock> values;
  std::memcpy(values.data(), step.data_of(transfer, ctz(rest)) + at, means.size_bytes());
  while ((rest = clear_lowest_bit(rest)) != 0) {
    const std::byte* data = step.data_of(transfer, ctz(rest)) + at;
    for (u64 i = 0; i < means.size(); ++i) {
      values[i] = Reduction<T>::common(values[i], element_at<T>(data, i));
    }
  }
  for (u64 i = 0; i < means.size(); ++i) means[i] = Reduction<T>::common_or(values[i], means[i]);
}

// Works in blocks that stay in L1, with simple loops, which compilers vectorise.
template <class T>
void reduce(const Step& step, const Transfer& transfer) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    if (step.reduce_params.op == ReduceOp::kSum &&
        std::popcount(step.contributors(transfer)) == 2) {
      return add_two_in_bfloat16(step, transfer);
    }
  }
  using Sum = typename Reduction<T>::Sum;
  const Reduction<T> reduction(step, transfer);
  const Sum identity = reduction.identity();
  std::array<Sum, kBlock> sums;
  std::array<T, kBlock> results;

  for (u64 at = 0; at < transfer.bytes; at += kBlock * sizeof(T)) {
    const u64 count = std::min(kBlock, (transfer.bytes - at) / sizeof(T));
    u64 rest = step.contributors(transfer);
    // Returns a function (fold, so_far, index) -> Sum for a contributor.
    const auto source_of = [&](u32 member) {
      return [data = step.data_of(transfer, member) + at, weight = reduction.weight(member)](
                 auto fold, Sum so_far, u64 i) {
        return fold(so_far, to_accumulator_in_bulk(element_at<T>(data, i)), weight);
      };
    };
    reduction.with_fold([&](auto fold) {
      if (clear_lowest_bit(rest) == 0) {
        std::fill_n(sums.begin(), count, identity);
      } else {
        // Two at once, so that their cache misses overlap.
        const auto first = source_of(ctz(rest));
        const auto second = source_of(ctz(clear_lowest_bit(rest)));
        rest = clear_lowest_bit(clear_lowest_bit(rest));
        for (u64 i = 0; i < count; ++i) sums[i] = second(fold, first(fold, identity, i), i);
      }
      for (; rest != 0; rest = clear_lowest_bit(rest)) {
        const auto source = source_of(ctz(rest));
        for (u64 i = 0; i < count; ++i) sums[i] = source(fold, sums[i], i);
      }
    });
    if (reduction.divides()) {
      const std::byte* first = step.data_of(transfer, ctz(step.contributors(transfer))) + at;
      u32 overflowed = 0;  // Recomputed afterwards, since a branch here would keep the loop scalar.
      u32 inexact = 0;
      for (u64 i = 0; i < count; ++i) {
        overflowed += reduction.may_have_overflowed(sums[i]);
        results[i] = from_accumulator_in_bulk<T>(reduction.average(sums[i]));
        if constexpr (Reduction<T>::kSumsRound) {
          inexact += reduction.may_be_rounding_error(results[i], element_at<T>(first, i));
        }
      }
      if constexpr (Reduction<T>::kSumsRound) {
        if (inexact != 0) keep_common_values(step, transfer, at, std::span(results).first(count));
      }
      for (u64 i = 0; overflowed != 0 && i < count; ++i) {
        if (!reduction.may_have_overflowed(sums[i])) continue;
        results[i] = reduction.element(step, transfer, at + i * sizeof(T));
      }
    } else if constexpr (std::is_same_v<T, Sum>) {
      store(step, transfer, at, sums.data(), count * sizeof(T));
      continue;
    } else {
      for (u64 i = 0; i < count; ++i) results[i] = from_accumulator_in_bulk<T>(sums[i]);
    }
    store(step, transfer, at, results.data(), count * sizeof(T));
  }
}

// Only for the commonest types, since it compiles all the loops again.
template <class T>
UNJAM_WITH_AVX2 void reduce_with_avx2(const Step& step, const Transfer& transfer) {
  reduce<T>(step, transfer);
}

}  // namespace

void run_step_on_cpu(const Step& step) {
  for (u32 i = 0; i < step.count; ++i) {
    const Transfer& transfer = step.transfers[i];
    if (transfer.bytes == 0 || step.receivers(transfer) == 0) continue;
    if (transfer.action == Action::kCopy) {
      const u32 source = ctz(step.contributors(transfer));
      store(step, transfer, 0, step.data_of(transfer, source), transfer.bytes);
    } else if (step.reduce_params.type == DataType::kFloat32 && has_avx2()) {
      reduce_with_avx2<float>(step, transfer);
    } else if (step.reduce_params.type == DataType::kBfloat16 && has_avx2()) {
      reduce_with_avx2<__nv_bfloat16>(step, transfer);
    } else if (step.reduce_params.type == DataType::kFloat16 && has_avx2()) {
      reduce_with_avx2<__half>(step, transfer);
    } else {
      with_type(step.reduce_params.type,
                [&](auto zero) { reduce<decltype(zero)>(step, transfer); });
    }
  }
}

}  // namespace unjam::core
