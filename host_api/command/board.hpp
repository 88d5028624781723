#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "host_api/command/placement.hpp"

namespace unjam::command {

/// The memory that a job's ranks and their parent share.
struct Board {
  using Slot = std::array<std::byte, 128>;

  // Written by the parent before any rank exists.
  Placement placement;
  pid_t parent = 0;

  std::atomic<std::uint64_t> arrivals{0};  ///< At barriers, by all ranks, since the start.
  std::atomic<bool> failed{false};
  std::array<Slot, kRanksMax> slots{};  ///< Each is written by its own rank, between barriers.

  /// Tells all ranks to give up. True for the first caller, whose error is the cause.
  bool fail() {
    // Seen by the load in Team::barrier. It publishes nothing else.
    return !failed.exchange(true, std::memory_order_relaxed);
  }
};

static_assert(std::atomic<std::uint64_t>::is_always_lock_free, "locks do not span processes");

/// A Board in anonymous shared memory, whose descriptor child processes inherit.
class SharedBoard {
 public:
  /// A new board, with this process as the parent.
  explicit SharedBoard(const Placement& placement);
  /// The parent's board.
  explicit SharedBoard(int inherited_descriptor);
  SharedBoard(const SharedBoard&) = delete;
  SharedBoard& operator=(const SharedBoard&) = delete;
  SharedBoard(SharedBoard&&) = delete;
  SharedBoard& operator=(SharedBoard&&) = delete;
  ~SharedBoard();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] Board& board() const { return *board_; }

 private:
  int descriptor_;
  Board* board_;
};

}  // namespace unjam::command
