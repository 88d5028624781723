#pragma once

// The reductions that training needs, in straight-line code: the sum or the average of all members'
// own inputs, in fp32, bf16 or fp16. They give the same bits as Reduction::elements.

#include <cmath>

#include "collectives/executor/arithmetic.hpp"

namespace unjam::core {

template <class To, class From>
UNJAM_PORTABLE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof to);
  return to;
}

// Calls `use` with a value of the reduction's type, and returns true, if a reduction of so many
// sources is plain.
template <class Use>
UNJAM_PORTABLE bool with_plain_type(const ReduceParams& params, u32 sources, Use use) {
  if (params.op != ReduceOp::kSum && (params.op != ReduceOp::kAverage || sources != params.members))
    return false;
  if (params.type == DataType::kBfloat16) return use(__nv_bfloat16{}), true;
  if (params.type == DataType::kFloat32) return use(float{}), true;
  if (params.type == DataType::kFloat16) return use(__half{}), true;
  return false;
}

// Divides by a number of members, up to kMaxFastMembers, with the result that a division gives. A
// GPU's own division takes three times as many instructions, and may call a function.
class Divisor {
 public:
  UNJAM_PORTABLE explicit Divisor(u32 count)
      : count_(static_cast<float>(count)), reciprocal_(1 / count_) {}

  // The remainder must be exact, so it may not underflow.
  UNJAM_PORTABLE static bool can_divide(float value) {
    const float size = fabsf(value);
    return (size >= 0x1p-100F && size <= std::numeric_limits<float>::max()) || size == 0;
  }

  UNJAM_PORTABLE float divide(float value) const {
    const float guess = value * reciprocal_;
    return fmaf(-fmaf(guess, count_, -value), reciprocal_, guess);
  }

 private:
  float count_;
  float reciprocal_;
};

// Adds up the elements of type T that several values of type Bits hold.
template <class T, class Bits>
class PlainSum {
 public:
  UNJAM_PORTABLE PlainSum() {
    for (float& sum : sums_) sum = -0.0F;
  }

  UNJAM_PORTABLE void add(const Bits& source) {
    const auto values = same_bits<Elements>(source);
    UNJAM_UNROLL
    for (u32 i = 0; i < kElements; ++i) sums_[i] += Reduction<T>::to_accumulator(values[i]);
  }

  // Returns false if an element needs the care that Reduction::elements takes.
  UNJAM_PORTABLE bool average(Divisor count, const Bits& any_source) {
    bool is_exact = true;
    UNJAM_UNROLL
    for (u32 i = 0; i < kElements; ++i) {
      is_exact &= Divisor::can_divide(sums_[i]);
      sums_[i] = count.divide(sums_[i]);
      if constexpr (Reduction<T>::kSumsRound) {
        is_exact &=
            !Reduction<T>::may_be_rounding_error(sums_[i], same_bits<Elements>(any_source)[i]);
      }
    }
    return is_exact;
  }

  UNJAM_PORTABLE Bits result() const {
    Elements results;
    UNJAM_UNROLL
    for (u32 i = 0; i < kElements; ++i) results[i] = Reduction<T>::from_accumulator(sums_[i]);
    return same_bits<Bits>(results);
  }

 private:
  static constexpr u32 kElements = sizeof(Bits) / sizeof(T);
  using Elements = std::array<T, kElements>;

  std::array<float, kElements> sums_;
};

}  // namespace unjam::core
