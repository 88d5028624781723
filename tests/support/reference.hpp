#pragma once

// Plain arithmetic on single elements. It shares no code with the library.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "unjam/call.hpp"
#include "unjam/types.hpp"

namespace unjam::test {

/// One element of any type, in the low bits.
using Bits = std::uint64_t;

inline constexpr std::array kFloatingTypes = {DataType::kFloat8E4M3, DataType::kFloat8E5M2,
                                              DataType::kFloat16,    DataType::kBfloat16,
                                              DataType::kFloat32,    DataType::kFloat64};
inline constexpr int kTypeCount = static_cast<int>(DataType::kFloat64) + 1;
inline constexpr int kOpCount = static_cast<int>(ReduceOp::kBitwiseXor) + 1;

std::string_view name_of(Collective collective);
std::string_view name_of(DataType type);
std::string_view name_of(ReduceOp op);

bool is_signed_integer(DataType type);
bool is_allowed(DataType type, ReduceOp op);

// For floating types. Encoding rounds to nearest even; fp8 saturates.
Bits encode(DataType type, double value);
double decode(DataType type, Bits bits);
double largest_finite(DataType type);
/// The distance from 1 to the next value.
double epsilon(DataType type);

void store(DataType type, Bits bits, std::byte* to);
Bits load(DataType type, const std::byte* from);

/// Combines one element and one scale of each rank, in rank order. Floating types work in fp32
/// (fp64 in fp64) and round once.
Bits reduce_element(DataType type, ReduceOp op, std::span<const Bits> values,
                    std::span<const Scale> scales);

}  // namespace unjam::test
