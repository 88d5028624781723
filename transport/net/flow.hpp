#pragma once

#include <array>

#include "transport/net/address.hpp"

namespace unjam::core {

// What goes out through one of this host's NICs. A peer's process has no part in it, so a rank that
// is late leaves no trace here.
struct Flow {
  u64 entered = 0;  // Bytes that have joined its queue since the last look.
  u64 queued = 0;   // Bytes that are still there.

  Flow& operator+=(const Flow& other) {
    return entered += other.entered, queued += other.queued, *this;
  }
};

using FlowByNic = std::array<Flow, kMaxRails>;

}  // namespace unjam::core
