#include "host_api/command/team.hpp"

#include <chrono>
#include <stdexcept>
#include <thread>

namespace unjam::command {
namespace {

// Spinning lets ranks leave together, which a timing needs. Sleeping then frees the core for a rank
// that still has work to do.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr std::chrono::microseconds kNap{100};
constexpr std::chrono::minutes kPatience{30};

}  // namespace

void Team::barrier() {
  const std::uint64_t all_arrived = ++barriers_ * size();
  // Publishes this rank's slot. Pairs with the acquire below, in the other ranks.
  board_->arrivals.fetch_add(1, std::memory_order_release);

  const auto began = std::chrono::steady_clock::now();
  while (board_->arrivals.load(std::memory_order_acquire) < all_arrived) {
    // Set by Board::fail.
    if (board_->failed.load(std::memory_order_relaxed)) {
      throw std::runtime_error("another rank failed");
    }
    const auto waited = std::chrono::steady_clock::now() - began;
    if (waited > kPatience) throw std::runtime_error("another rank has stopped answering");
    if (waited < kSpinTime) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

}  // namespace unjam::command
