#pragma once

// Counts the bytes of a GPU's memory that peers could keep alive after the program has freed them.
// All contexts of a process share it, and a piece that several of them export counts once. Any
// thread may use it.

#include <map>
#include <memory>
#include <mutex>

#include "base/per_process.hpp"
#include "transport/memory/memory.hpp"

namespace unjam::core {

class ExportBudget {
 public:
  // The bytes count for as long as this is kept.
  using Share = std::shared_ptr<void>;

  static ExportBudget& of(int ordinal) {
    struct ByDevice {
      std::mutex mutex;
      std::map<int, ExportBudget> budgets;
    };
    auto& all = per_process<ByDevice>();
    const std::lock_guard lock(all.mutex);
    return all.budgets[ordinal];
  }

  // A small allocation shares its pages with others, which it keeps alive too.
  static u64 bytes_of(const MemoryPiece& piece) { return round_up(piece.bytes, kSegmentGrain); }

  // Null if that would exceed `limit_bytes`.
  Share take(const MemoryPiece& piece, u64 limit_bytes) {
    const std::lock_guard lock(mutex_);
    const u64 bytes = bytes_of(piece);
    if (!users_.contains(piece.id) && used_bytes_ + bytes > limit_bytes) return nullptr;
    if (users_[piece.id]++ == 0) used_bytes_ += bytes;
    return {this, [id = piece.id, bytes](ExportBudget* budget) { budget->give_back(id, bytes); }};
  }

  u64 used_bytes() {
    const std::lock_guard lock(mutex_);
    return used_bytes_;
  }

 private:
  void give_back(u64 id, u64 bytes) {
    const std::lock_guard lock(mutex_);
    if (--users_[id] != 0) return;
    users_.erase(id);
    used_bytes_ -= bytes;
  }

  std::mutex mutex_;
  std::map<u64, u32> users_;  // By the piece's id.
  u64 used_bytes_ = 0;
};

}  // namespace unjam::core
