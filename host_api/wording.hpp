#pragma once

// How messages spell calls, groups and mismatches.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "collectives/signature.hpp"

namespace unjam::core {

std::string_view name_of(Collective collective);
std::string_view name_of(DataType type);
std::string_view name_of(ReduceOp op);

// "group [0, 2]"
std::string describe_group(std::span<const int> ranks);

// "all_reduce of 1024 float32 with tag 7"
std::string describe_call(const Operation& operation, std::optional<u64> tag);

// `own` and `peer` are ranks of the context.
std::string describe_mismatch(const Mismatch& mismatch, int own, int peer,
                              std::span<const int> group);

}  // namespace unjam::core
