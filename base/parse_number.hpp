#pragma once

#include <charconv>
#include <string_view>

namespace unjam::core {

// Returns whether all of `text` is such a number.
template <class Number>
bool parse_number(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace unjam::core
