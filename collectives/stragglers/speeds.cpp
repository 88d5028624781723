#include "collectives/stragglers/speeds.hpp"

#include <charconv>
#include <cmath>

namespace unjam::core {
namespace {

template <class Number>
bool read_all(std::string_view text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

std::optional<SpeedsByRank> parse_speeds(std::string_view text) {
  SpeedsByRank speeds;
  for (;;) {
    const std::string_view item = text.substr(0, text.find(','));
    const std::size_t sign = item.find('=');
    u32 rank = 0;
    double share = 0;
    if (sign == std::string_view::npos || !read_all(item.substr(0, sign), rank) ||
        !read_all(item.substr(sign + 1), share) || !(share >= 0.001 && share <= 1) ||
        !speeds.emplace(rank, static_cast<Speed>(std::lround(share * kFullSpeed))).second) {
      return std::nullopt;
    }
    if (item.size() == text.size()) return speeds;
    text.remove_prefix(item.size() + 1);
  }
}

}  // namespace unjam::core
