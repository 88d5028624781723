#include "transport/memory/device_use.hpp"

#include <atomic>
#include <mutex>

#include "base/per_process.hpp"
#include "base/portable.hpp"

namespace unjam::core {
namespace {

constexpr u64 kIsExclusive = u64{1} << 63;

struct UseCount {
  // Relaxed throughout: all decisions are read-modify-writes of this one word, or follow one.
  std::atomic<u64> submissions = 0;
  std::mutex exclusive;  // Held while kIsExclusive is set.
};

}  // namespace

void DeviceUse::begin() {
  per_process<UseCount>().submissions.fetch_add(1, std::memory_order_relaxed);
}
void DeviceUse::end() {
  per_process<UseCount>().submissions.fetch_sub(1, std::memory_order_relaxed);
}

void DeviceUse::await_launches_allowed() {
  auto& use = per_process<UseCount>();
  if ((use.submissions.load(std::memory_order_relaxed) & kIsExclusive) == 0) return;
  const std::lock_guard lock(use.exclusive);
}

bool DeviceUse::run_if_idle(const std::function<void()>& action) {
  auto& use = per_process<UseCount>();
  const std::lock_guard lock(use.exclusive);
  u64 none = 0;
  if (!use.submissions.compare_exchange_strong(none, kIsExclusive, std::memory_order_relaxed))
    return false;
  action();
  use.submissions.fetch_sub(kIsExclusive, std::memory_order_relaxed);
  return true;
}

}  // namespace unjam::core
