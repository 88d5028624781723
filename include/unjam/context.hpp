#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "unjam/export.h"
#include "unjam/group.hpp"
#include "unjam/status.hpp"

namespace unjam {

namespace core {
class Runtime;
}

enum class DeviceKind : std::uint8_t {
  kAuto,  ///< UNJAM_DEVICE if that is set, else the CPU without a driver or GPU, else CUDA.
  kCpu,
  kCuda,
};

/// Names one job, as ncclUniqueId does. One rank generates it and sends it to the others, as bytes
/// or as text. Whoever has it can join, so keep it secret. Any thread may call these functions, and
/// they do not block.
struct UNJAM_API UniqueId {
  std::array<std::byte, 128> bytes{};

  /// Makes a random id that holds this host's addresses. Fails with kSystem.
  static Result<UniqueId> generate();
  /// The id that every rank of this user gets for `name`, so none need be sent. It holds no
  /// address, so a job on several hosts needs UNJAM_ROOT. Its secret is UNJAM_JOB_SECRET, or else
  /// ~/.unjam_secret. Fails with kInvalidSetting if there can be neither.
  static Result<UniqueId> from_name(std::string_view name);
  /// Reads what to_string() wrote. Fails with kInvalidArgument.
  static Result<UniqueId> parse(std::string_view text);
  [[nodiscard]] std::string to_string() const;
  /// The id of another job with the same addresses. Ranks get the same one for the same number.
  [[nodiscard]] UniqueId derive(std::uint64_t number) const noexcept;
};

/// How to join a job.
struct Options {
  DeviceKind device = DeviceKind::kAuto;
  /// The GPU's ordinal. By default join() takes the calling thread's current GPU, and
  /// join_from_environment() takes the local rank modulo the number of GPUs.
  std::optional<int> cuda_device = {};
  /// UNJAM_* settings by name. They override the environment. An unknown name is an error.
  std::map<std::string, std::string> settings = {};
};

/// What a context has done since it was made, and what it holds now.
struct Counters {
  std::uint64_t calls_started = 0;    ///< Replays of a CUDA graph are not counted.
  std::uint64_t calls_finished = 0;   ///< Including those that failed.
  std::uint64_t daemon_launches = 0;  ///< In the background and on the caller's streams.
  std::uint64_t stall_exits = 0;      ///< Background launches that exited with work unfinished.
  std::uint64_t preemptions = 0;      ///< Switches away from an unfinished part of a call.
  std::uint64_t context_saves = 0;    ///< Times that such a part's progress was saved.
  std::uint64_t live_daemons = 0;     ///< Launches that have not yet been seen to end.
  std::uint64_t wide_lanes = 0;       ///< Lanes that hold staging for large calls.
  std::uint64_t device_bytes = 0;     ///< Held for queues and lanes; excludes allocate().
};

/// How a context's successful calls have travelled, replays of CUDA graphs included. A call counts
/// by the protocol that finished its first part. A count may miss the latest few calls.
struct ProtocolCounters {
  std::uint64_t ll_calls = 0;        ///< In one hop, with flags inside the data.
  std::uint64_t direct_calls = 0;    ///< From the members' inputs straight to their outputs.
  std::uint64_t staged_calls = 0;    ///< Through Unjam's own slots.
  std::uint64_t exported_bytes = 0;  ///< Of this rank's buffers, which peers have mapped now.
};

/// What the members of one group have done on it. Only successful calls outside CUDA graphs count.
struct GroupCounters {
  struct Member {
    int rank = 0;  ///< In the context.
    std::uint64_t calls = 0;
    std::uint64_t bytes = 0;          ///< Of each call's input or output, whichever is larger.
    std::chrono::nanoseconds time{};  ///< From each call's start until the host saw its end.
    /// How much later than the most punctual member it started the calls that need all members.
    std::chrono::nanoseconds lateness{};
    double link_speed = 1;  ///< Its host's measured share of the healthy rate between hosts.
  };

  std::uint64_t id = 0;  ///< The same on all members, and unique in the job.
  std::string name;
  std::vector<int> ranks;
  std::vector<Member> members;  ///< Those that answered, in the order of their ranks.
};

/// How data travels between two ranks, and why.
struct Path {
  /// "same GPU", "NVLink", "PCIe", "shared memory", "RDMA", "NAME plugin" or "TCP".
  std::string kind;
  std::string reason;  ///< A clause for people to read, such as "NCCL_P2P_DISABLE is 1".
};

/// Memory from Context::allocate, which is freed when the last copy is dropped. Freeing never waits
/// for the GPU, so no call or kernel may still be using the memory. It may outlive its context.
using Allocation = std::shared_ptr<void>;

/// One rank of a job, with its daemon. A process may hold several. Any thread may use it.
///
/// The destructor waits up to half a second for pending calls and then aborts them; it needs no
/// help from peers. The context's Group and Work objects may outlive it, but then refuse new calls.
/// A forked child's copies refuse calls too, and destroying them does not affect the parent.
class UNJAM_API Context {
 public:
  /// Joins as `rank` of `size` ranks. Blocks until all have joined, and fails with kTimeout after
  /// UNJAM_TIMEOUT_S. If one rank fails, the others that are joining get its error. In a job on
  /// several hosts, some rank must run on the host that generated the id.
  static Result<Context> join(const UniqueId& id, int rank, int size, const Options& options = {});

  /// The same, with the id, rank and size from the variables of torchrun, mpirun or srun.
  static Result<Context> join_from_environment(const Options& options = {});

  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;
  /// kCpu, whose calls take host buffers, or kCuda.
  [[nodiscard]] DeviceKind device() const noexcept;
  /// The GPU's ordinal; -1 on the CPU back end.
  [[nodiscard]] int cuda_device() const noexcept;

  /// The path between this rank and `rank`, which may be this one. Does not block. A rank that is
  /// not in the job gives kInvalidArgument.
  Result<Path> path_to(int rank) const;

  /// The group of all ranks.
  [[nodiscard]] const Group& world() const noexcept;

  /// Makes a group of these ranks, in this order. Groups may overlap, or have the same members.
  /// Only the members call this, with equal lists. Blocks until all have called it, and fails with
  /// kTimeout after UNJAM_TIMEOUT_S. A bad list gives kInvalidArgument, and too many groups
  /// kOutOfMemory.
  Result<Group> make_group(std::span<const int> ranks) const;
  /// The same with another limit on that wait, which must be positive.
  Result<Group> make_group(std::span<const int> ranks, std::chrono::nanoseconds timeout) const;

  /// Allocates memory on this context's device, aligned to 4 KiB, or fails with kOutOfMemory. Peers
  /// map it without regard to the limit on other memory. Never waits for the GPU. When memory is
  /// short, it waits up to 250 ms for peers to unmap allocations that were freed.
  Result<Allocation> allocate(std::size_t bytes) const;

  [[nodiscard]] Counters counters() const;
  [[nodiscard]] ProtocolCounters protocol_counters() const;
  /// Asks all ranks about their busiest groups, and returns those with the most time first. Peers
  /// need make no call for it. It blocks for a few hundred milliseconds if one is stopped.
  Result<std::vector<GroupCounters>> group_counters() const;

  /// For UNJAM_HOLD_SYNCS=1; docs/deadlock.md explains rescues. `listener` gets true just before a
  /// rescue lets a device sync return early. It gets false once every rescued call has succeeded or
  /// has had its streams released. It runs with a lock of the context held, usually on the
  /// monitor's thread, so it must be brief, must call neither Unjam nor CUDA, and must not throw.
  void on_rescue(std::function<void(bool is_active)> listener) const;

  /// Calls Group::abort on every group of this context. Does not block.
  void abort(std::string_view reason = {}) const;

 private:
  friend struct core::Access;
  Context(std::shared_ptr<core::Runtime> runtime, Group world);

  std::shared_ptr<core::Runtime> runtime_;
  Group world_;
};

/// Like Context::allocate, on the device that join() would choose for these options. Any thread may
/// call this and the functions below.
UNJAM_API Result<Allocation> allocate(std::size_t bytes, const Options& options = {});

/// The number of GPUs that this process can use; 0 without a working driver.
UNJAM_API int cuda_device_count() noexcept;

/// The error of a CUDA driver that is installed but does not start, such as one that is too old.
/// Returns success if the driver works, or if there is no driver or no GPU.
UNJAM_API Status cuda_driver_status();

/// The library's version, as "major.minor.patch".
UNJAM_API const char* version() noexcept;

}  // namespace unjam
