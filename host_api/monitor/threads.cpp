#include "host_api/monitor/threads.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/simulation.hpp"

namespace unjam::core {
namespace {

namespace fs = std::filesystem;

// Libraries' threads that wake by themselves, but run none of the program's code.
bool is_service(const fs::path& task) {
  constexpr std::array kPrefixes{"unjam-",   "cuda",          "pt_tcpstore",
                                 "pt_nccl_", "gloo_tcp_loop", "jemalloc_bg"};
  std::string name;
  std::getline(std::ifstream(task / "comm"), name);
  return std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return name.starts_with(prefix); });
}

// Whether it sleeps, with no time limit, on something that only this process can signal.
bool is_parked(const fs::path& task) {
  long call = -1;
  u64 address = 0;
  u64 operation = 0;
  u64 value = 0;
  u64 timeout = 0;
  std::ifstream file(task / "syscall");
  if (!(file >> call >> std::hex >> address >> operation >> value >> timeout)) return false;
  const u64 command = operation & FUTEX_CMD_MASK;
  if (call != SYS_futex || timeout != 0) return false;
  if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET) return false;
  // Joining a thread waits on a word that is not private, and holds that thread's id.
  std::error_code ignored;
  return (operation & FUTEX_PRIVATE_FLAG) != 0 ||
         fs::exists(task.parent_path() / std::to_string(value), ignored);
}

// Changes whenever the thread has run and gone back to sleep.
u64 sleeps_of(const fs::path& task) {
  std::ifstream file(task / "status");
  u64 sleeps = 0;
  for (std::string word; file >> word;) {
    if (word == "voluntary_ctxt_switches:") file >> sleeps;
  }
  return sleeps;
}

}  // namespace

u64 process_key() {
  if (simulation != nullptr) return simulation->process_key();
  // Process ids alone repeat among containers, and the random number among forks.
  static const u64 random = std::random_device()();
  return mix(random, getpid()) | 1;
}

void count_threads(Snapshot& snapshot) {
  if (simulation != nullptr) {
    snapshot.host.parked = 1;
    snapshot.awake = simulation->program_threads();
    return;
  }
  std::error_code error;
  u64 parked = 0;
  std::vector<u64> awake;
  for (fs::directory_iterator task("/proc/self/task", error), end; !error && task != end;
       task.increment(error)) {
    const u64 thread = std::strtoull(task->path().filename().c_str(), nullptr, 10);
    // The main thread has the program's name, which may be anything.
    if (thread != static_cast<u64>(getpid()) && is_service(*task)) continue;
    if (is_parked(*task)) {
      parked += mix(thread, sleeps_of(*task));
    } else {
      awake.push_back(thread);
    }
  }
  if (error) return;
  snapshot.host.parked = parked | 1;
  snapshot.awake = std::move(awake);
}

}  // namespace unjam::core
