#pragma once

// A random job: its hardware, its calls, the actions of each thread, and the fault to inject.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon_kernel/device.hpp"
#include "runtime/base/settings.hpp"
#include "stress/simulator/random.hpp"

namespace unjam::simulator {

constexpr int kMaxStreams = 6;
constexpr int kMaxOrdinaryRanks = 8;  // A job with more ranks is "large".
constexpr int kMaxSimulatedRanks = 1024;

// Shorter than the library's defaults, because long waits are slow to simulate.
constexpr std::chrono::milliseconds kStallReport{1500};
constexpr std::chrono::milliseconds kTimeout{4000};
// How late a rank is. Only the long delay must cause a stall report, and neither causes a timeout.
constexpr std::chrono::milliseconds kShortDelay{900};
constexpr std::chrono::milliseconds kLongDelay{2800};

struct Hardware {
  core::Waiting waiting;
  int queues;
  int sms;
  int blocks;
  bool syncs_need_idle;  // Kernels launched during a device sync prolong it.
  bool has_gates;        // For all but the smallest calls.

  int queue_of(int stream) const { return stream % queues; }
};

// One collective or send/receive pair, as all its members see it. Its data are 32-bit integers.
struct CallSpec {
  Collective kind;  // kSend stands for both the send and the receive.
  int group;
  std::vector<int> members;  // Ranks of the job; a sender comes before its receiver.
  int root;                  // An index into `members`.
  u64 count;
  std::optional<u64> tag;
  int priority;

  int member_index(int rank) const;
  // Whether every member must make these two calls in the same order.
  bool shares_order_with(const CallSpec& other) const;
};

struct Action {
  enum Kind : core::u8 {
    kStart,  // These three submit `calls`, as a batch if there are several.
    kStartOnStream,
    kRun,
    kWait,  // These two wait for `calls`, which the same thread has started.
    kStreamWait,
    kSyncStream,
    kSyncDevice,
    kFree,
    kSleep,
    kCompute,
    kAbort,  // Aborts the group of `calls`.
    kLeave,
  };

  Kind kind;
  std::vector<int> calls = {};
  int stream = 0;
  Nanoseconds time{};
  bool reads_results = false;  // The next kernel on the stream reads the results.

  bool starts() const { return kind <= kRun; }
};

struct Fault {
  enum Kind : core::u8 { kNone, kLate, kStop, kKill, kLeave, kAbort, kMismatch };

  Kind kind = kNone;
  int rank = 0;
  int call = 0;        // For a mismatch, the one whose count is off by one.
  Nanoseconds at{};    // When a rank is stopped or killed, from the start of the program.
  Nanoseconds time{};  // How long it is late or stopped.
};

using Thread = std::vector<Action>;

struct Program {
  Hardware hardware;
  core::Settings settings;
  std::vector<int> hosts;  // By rank.
  std::vector<std::vector<int>> groups;
  std::vector<CallSpec> calls;
  std::vector<std::vector<Thread>> threads;  // By rank.
  bool agrees_on_order;
  bool has_changing_rates;       // Links report new rates, so that plans switch.
  bool uses_registered_buffers;  // On most ranks. Many calls are then large.
  // Warm-up calls have peers map those buffers, so that most large calls are direct.
  bool is_warm;
  Fault fault;
  // If failed calls hold their streams, a thread polls for failures this often, like PyTorch's
  // watchdog. Without that thread, the library ends a rank that is blocked in a sync.
  std::optional<Nanoseconds> watchdog_period;
  std::set<int> exit_abruptly;  // These ranks call _exit right after their last action.

  bool holds_on_failure() const { return settings.on_failure >= core::OnFailure::kHold; }
  int ranks() const { return static_cast<int>(threads.size()); }
  bool is_large() const { return ranks() > kMaxOrdinaryRanks; }
  bool is_threaded() const { return threads.front().size() > 1; }
};

// Without `ranks`, the seed chooses from 2 to 8.
Program generate(u64 seed, std::optional<int> ranks);
std::string describe(const Program& program);

}  // namespace unjam::simulator
