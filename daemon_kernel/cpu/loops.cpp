// The CPU's copy-and-reduce loops.

#include <array>
#include <cstring>

#include "collectives/arithmetic.hpp"
#include "daemon_kernel/cpu/thread_team.hpp"

namespace unjam::core {
namespace {

void store(const Step& step, const Transfer& transfer, u64 at, const void* data, u64 bytes) {
  for (u64 rest = transfer.to; rest != 0; rest = without_first(rest)) {
    std::memcpy(step.target[first_of(rest)] + at, data, bytes);
  }
  if (transfer.output != nullptr) std::memcpy(transfer.output + at, data, bytes);
}

// Works in blocks that stay in L1, with one simple loop for each source, which compilers vectorise.
template <class T>
void reduce(const Step& step, const Transfer& transfer) {
  using Sum = typename Reduction<T>::Sum;
  constexpr u64 kBlock = 512;
  const Reduction<T> reduction(step.recipe, transfer.partial, transfer.action);
  std::array<Sum, kBlock> sums;
  std::array<T, kBlock> results;

  for (u64 at = 0; at < transfer.bytes; at += kBlock * sizeof(T)) {
    const u64 count = least(kBlock, (transfer.bytes - at) / sizeof(T));
    std::fill_n(sums.begin(), count, reduction.identity());
    for (u64 rest = step.contributors(transfer); rest != 0; rest = without_first(rest)) {
      const std::byte* source = step.data_of(transfer, first_of(rest)) + at;
      const Sum weight = reduction.weight(first_of(rest));
      reduction.with_fold([&](auto fold) {
        for (u64 i = 0; i < count; ++i) {
          T value;
          std::memcpy(static_cast<void*>(&value), source + i * sizeof(T), sizeof(T));
          sums[i] = fold(sums[i], reduction.widen(value), weight);
        }
      });
    }
    if (reduction.divides()) {
      for (u64 i = 0; i < count; ++i) {
        results[i] = reduction.needs_care(sums[i])
                         ? reduction.element(step, transfer, at + i * sizeof(T))
                         : reduction.narrow(reduction.average(sums[i]));
      }
    } else {
      for (u64 i = 0; i < count; ++i) results[i] = reduction.narrow(sums[i]);
    }
    store(step, transfer, at, results.data(), count * sizeof(T));
  }
}

}  // namespace

void run_step_on_cpu(const Step& step) {
  for (u32 i = 0; i < step.count; ++i) {
    const Transfer& transfer = step.transfers[i];
    if (transfer.bytes == 0) continue;
    if (transfer.action == Action::kCopy) {
      const u32 source = first_of(step.contributors(transfer));
      store(step, transfer, 0, step.data_of(transfer, source), transfer.bytes);
    } else {
      with_type(step.recipe.type, [&](auto zero) { reduce<decltype(zero)>(step, transfer); });
    }
  }
}

}  // namespace unjam::core
