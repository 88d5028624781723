#pragma once

#include <optional>
#include <string>

#include "base/portable.hpp"

namespace unjam::core::verbs {

enum class Use : u8 { kIfPossible, kNever, kAlways };

struct Settings {
  Use use = Use::kIfPossible;
  // With kAlways, the CPU back end's memory is treated as a GPU's too.
  Use gpu_direct = Use::kIfPossible;
  std::string hcas = {};  // A list for `selects`, or empty for all.
  std::optional<u32> gid_index = {};
  u32 traffic_class = 0;
  u32 service_level = 0;
};

}  // namespace unjam::core::verbs
