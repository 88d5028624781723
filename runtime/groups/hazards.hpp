#pragma once

// Calls on a lane overlap in time, but their results must be as if they ran in order. This finds
// the data hazards between them: the earlier calls whose buffers a new call conflicts with.

#include <algorithm>
#include <array>
#include <utility>

#include "base/bits.hpp"
#include "base/portable.hpp"

namespace unjam::core {

// A half-open range of addresses.
struct Range {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  Range() = default;
  Range(const void* start, u64 bytes)
      : begin(reinterpret_cast<std::uintptr_t>(start)), end(begin + bytes) {}
  bool empty() const { return begin == end; }
  bool overlaps(const Range& other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
};

// The memory that a call reads and writes.
struct Footprint {
  Range read;
  Range written;

  bool conflicts_with(const Footprint& other) const {
    return written.overlaps(other.written) || written.overlaps(other.read) ||
           read.overlaps(other.written);
  }
};

// Remembers the footprints of a lane's most recent calls.
class HazardTracker {
 public:
  // Records a call with the lane's work items [first, end). Returns its
  // CallSpec::dependency_distance: how many work items lie between the last conflict and `first`.
  u32 add(const Footprint& footprint, u64 first, u64 end) {
    // Calls that it has not seen, such as a graph's, count as conflicts.
    if (std::exchange(end_, end) != first) recent_.fill({{}, first});
    Entry& oldest = recent_[calls_++ % recent_.size()];
    u64 must_finish = oldest.end;  // A call too old to be remembered counts as a conflict.
    for (const Entry& entry : recent_) {
      if (entry.footprint.conflicts_with(footprint)) must_finish = std::max(must_finish, entry.end);
    }
    oldest = {footprint, end};
    return low_half(first - must_finish);
  }

 private:
  struct Entry {
    Footprint footprint;
    u64 end = 0;
  };

  std::array<Entry, 16> recent_;
  u64 calls_ = 0;
  u64 end_ = 0;
};

}  // namespace unjam::core
