#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "tests/support/reference.hpp"
#include "unjam/call.hpp"

namespace unjam::test {

// Counts of Shape's default type.
inline constexpr std::size_t kSmallCount = 256;     ///< 1 KiB.
inline constexpr std::size_t kLargeCount = 70'001;  ///< Well over the 64 KiB of a small call.

/// Describes a call with made-up inputs. Every rank can work out every other rank's.
struct Shape {
  Collective collective = Collective::kAllReduce;
  std::size_t count = kSmallCount;
  DataType type = DataType::kUint32;
  ReduceOp op = ReduceOp::kSum;
  int peer = 0;  ///< The root, or the other end.
  bool in_place = false;
  /// How far each buffer lies past an aligned address, in bytes.
  std::size_t input_shift = 0;
  std::size_t output_shift = 0;
  /// Floating inputs are by default so short that, for up to four ranks, no order of reducing them
  /// rounds. With this they use the whole fraction.
  bool rounds = false;
  std::optional<std::uint64_t> tag = {};
  /// Calls that must not be confused need different seeds.
  std::uint64_t seed = 0;
};

std::string describe(const Shape& shape);

/// Element `index` of the input of `rank`, a rank of the group. It does not depend on the count.
Bits input_element(const Shape& shape, int rank, std::size_t index);
Scale scale_of(const Shape& shape, int rank);

/// Writes `count` elements of the input of `rank`, from element `first` on.
void write_inputs(const Shape& shape, int rank, std::size_t first, std::size_t count,
                  std::byte* to);
/// Writes Shape::count elements of the reduction of all inputs, from element `first` on.
void write_reduced(const Shape& shape, int ranks, std::size_t first, std::byte* to);

/// A well-mixed function of `value`.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value + 1) * 0x9e37'79b9'7f4a'7c15;
  value = (value ^ (value >> 32)) * 0xd6e8'feb8'6659'fd93;
  return value ^ (value >> 32);
}

}  // namespace unjam::test
