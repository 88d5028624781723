#pragma once

// The interface between the host runtime and whatever runs the daemon: a GPU, CPU threads or the
// simulator.

#include <atomic>
#include <memory>
#include <optional>

#include "daemon_kernel/probe.hpp"
#include "daemon_kernel/rank_state.hpp"
#include "transport/memory/memory.hpp"
#include "unjam/types.hpp"

namespace unjam::core {

// Orders launches on different streams, and in different graphs, as the host made them. On a GPU it
// is a chain of event records and waits. One thread uses it at a time.
class Chain {
 public:
  virtual ~Chain() = default;
  // Makes `stream` wait for the end of the chain.
  virtual void follow(Stream stream) = 0;
  // Makes the work queued on `stream` so far the end of the chain.
  virtual void extend(Stream stream) = 0;
  // Whether all of the chain has run, with the links of every graph that has been launched.
  virtual bool has_run() = 0;
};

// Set once a graph and all of its executables are gone.
using GraphEnd = std::shared_ptr<std::atomic<bool>>;

// The part of a device that has to do with CUDA graphs.
class Graphs {
 public:
  virtual ~Graphs() = default;
  // Identifies the capture that `stream` is part of; 0 if none.
  virtual u64 capture_of(Stream stream) = 0;
  // Follows the lifetime of the graph that `stream` is capturing.
  virtual GraphEnd watch_capture(Stream stream) = 0;
  // With `across_graphs` false, it orders launches within one capture only.
  virtual std::unique_ptr<Chain> make_chain(bool across_graphs) = 0;
  // For chained calls whose caller named no stream.
  virtual Stream spare_stream() = 0;
};

constexpr u32 kSyncGuardStreams = 16;

// How a blocking call waits on this device.
enum class Waiting : u8 {
  kOnStream,    // launch() queues a launch and returns.
  kInCaller,    // launch() runs it on the calling thread.
  kOnHostOnly,  // launch() would block inside the driver, so the host waits instead.
};

constexpr Timing kGpuTiming{.spin_budget_ns = 8'000,
                            .slice_ns = 100'000,
                            .starve_ns = 5'000'000,
                            .dispatcher_ns = 20'000,
                            .host_poll_ns = 50'000,
                            .idle_ns = 200'000,
                            .stall_ns = 1'000'000,
                            .lifetime_ns = 100'000'000};

// The constants in which back ends differ.
struct DeviceTraits {
  int ordinal;  // -1 for the CPU.
  Waiting waiting;
  u32 default_blocks;
  Timing timing;
  u64 max_ll_bytes = kLargeCallBytes;  // For the LL protocol.
  // A call with buffers of this size gets a Gate. One block would take about 200 us for it.
  u64 min_gated_bytes = 8 * kMiB;
};

// A back end that launches the daemon. Any thread may call these functions. They throw on failure.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceTraits& traits() const = 0;
  virtual Memory& memory() = 0;
  virtual Graphs* graphs() = 0;  // Null if it has none.

  // Whether the handle means the same stream on every thread.
  virtual bool is_shared(Stream stream) const = 0;
  virtual void launch(const LaunchArgs& args, Stream stream) = 0;
  // Starts a background launch on its launch slot, which must be free, and does not wait for it.
  virtual void launch_background(const LaunchArgs& args) = 0;
  // Once, while setting up a context that will launch sync guards.
  virtual void prepare_sync_guards() = 0;
  // Queues a launch on our own stream number `guard_stream`, behind the work queued on `stream` so
  // far. It does not hold up `stream`.
  virtual void launch_sync_guard(const LaunchArgs& args, u32 guard_stream, Stream stream) = 0;
  // Runs SubmissionOps::enqueue once `stream` gets there.
  virtual void enqueue(const RankView& rank, const EnqueueArgs& enqueue_args, Stream stream) = 0;

  // Writes device memory, or clears it if `from` is null. It may wait for other work on the
  // device, so it is only for setting up a context.
  virtual void initialize(void* to, const void* from, u64 bytes) = 0;
  // Runs run_probe where the daemon runs, and waits for it. It too is only for setting up.
  virtual void probe(const ProbeArgs& args) { run_probe(args); }
  // Throws if the device can no longer run anything.
  virtual void check_health() = 0;
};

std::unique_ptr<Device> make_cpu_device();
std::unique_ptr<Device> make_cuda_device(int ordinal);

}  // namespace unjam::core
