#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <utility>

namespace unjam::core {

// One line on standard error, for what the user must learn even if no call reports it.
template <class... Args>
void log(fmt::format_string<Args...> format, Args&&... args) {
  const std::string line = "unjam: " + fmt::format(format, std::forward<Args>(args)...) + ".\n";
  std::fputs(line.c_str(), stderr);
}

}  // namespace unjam::core
