// The stand-in's streams, events and launches. A stream is a thread.

#include <atomic>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <list>
#include <mutex>

#include "base/thread.hpp"
#include "daemon_kernel/device.hpp"
#include "daemon_kernel/gpu/kernels.hpp"
#include "tests/servers/internal.hpp"

namespace unjam::stand_in {
namespace {

using Marker = std::shared_future<void>;

class Queue {
 public:
  explicit Queue(int on_gpu) : gpu(on_gpu) {}

  Marker add(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    if (!last_.valid()) std::thread([this] { serve(); }).detach();
    last_ = tasks_.emplace_back(std::move(work)).get_future();
    added_.notify_one();
    return last_;
  }

  // Invalid if nothing was ever queued.
  Marker last() {
    const std::lock_guard lock(mutex_);
    return last_;
  }

  const int gpu;

 private:
  void serve() {
    core::name_this_thread("stand-in");
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      added_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::packaged_task<void()>> tasks_;
  Marker last_;
};

// They are never destroyed.
struct Queues {
  std::mutex mutex;
  std::list<Queue> all;
  std::map<int, Queue*> defaults;  // By GPU.
  std::atomic<int> probes = 0;
};

Queue& queue_of(cudaStream_t stream) {
  const int gpu = use_current_gpu();
  if (stream != nullptr) return *reinterpret_cast<Queue*>(stream);
  auto& queues = lasting<Queues>();
  const std::lock_guard lock(queues.mutex);
  Queue*& queue = queues.defaults[gpu];
  if (queue == nullptr) queue = &queues.all.emplace_back(gpu);
  return *queue;
}

Marker& marker_of(cudaEvent_t event) { return *reinterpret_cast<Marker*>(event); }

void wait_for(const Marker& marker) {
  if (marker.valid()) marker.wait();
}

// Only their addresses matter.
char kernels[3];

void run_daemon_blocks(core::LaunchArgs args) {
  const auto cpu = core::make_cpu_device();  // Its destructor waits for the other blocks.
  args.rank.timing = cpu->traits().timing;
  cpu->launch(args, nullptr);
}

}  // namespace

// Relaxed, like the addition: it is read after the join that launched them.
int probes_launched() { return lasting<Queues>().probes.load(std::memory_order_relaxed); }

void synchronize() {
  std::vector<Marker> markers;
  {
    const std::lock_guard lock(lasting<Queues>().mutex);
    for (Queue& queue : lasting<Queues>().all) markers.push_back(queue.last());
  }
  for (const Marker& marker : markers) wait_for(marker);
}

}  // namespace unjam::stand_in

namespace stand_in = unjam::stand_in;
namespace core = unjam::core;

// These keep the real kernels out of the link.
const void* core::daemon_kernel() { return &stand_in::kernels[0]; }
const void* core::enqueue_kernel() { return &stand_in::kernels[1]; }
const void* core::probe_kernel() { return &stand_in::kernels[2]; }
core::u32 core::daemon_shared_bytes(u32 /*tile_bits*/) { return 0; }

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* func, void** args) {
  stand_in::Queue& queue = stand_in::queue_of(config->stream);
  if (queue.gpu != stand_in::use_current_gpu()) return cudaErrorInvalidResourceHandle;
  if (func == core::daemon_kernel()) {
    queue.add([launch = *static_cast<core::LaunchArgs*>(args[0])] {
      stand_in::run_daemon_blocks(launch);
    });
  } else if (func == core::enqueue_kernel()) {
    queue.add([rank = *static_cast<core::RankView*>(args[0]),
               enqueue = *static_cast<core::EnqueueArgs*>(args[1])] {
      core::make_cpu_device()->enqueue(rank, enqueue, nullptr);
    });
  } else {
    const auto probe = *static_cast<core::ProbeArgs*>(args[0]);
    if (!stand_in::can_access(queue.gpu, probe.to) ||
        !stand_in::can_access(queue.gpu, probe.from)) {
      return cudaErrorIllegalAddress;
    }
    // Read by probes_launched.
    stand_in::lasting<stand_in::Queues>().probes.fetch_add(1, std::memory_order_relaxed);
    queue.add([probe] { core::run_probe(probe); });
  }
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  stand_in::use_current_gpu();
  *attr = {};
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* /*func*/, cudaFuncAttribute /*attr*/, int /*value*/) {
  stand_in::use_current_gpu();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, std::size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  stand_in::Queue& queue = stand_in::queue_of(stream);
  if (!stand_in::can_access(queue.gpu, dst)) return cudaErrorInvalidValue;
  queue.add([=] { std::memcpy(dst, src, count); });
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, std::size_t count, cudaStream_t stream) {
  stand_in::Queue& queue = stand_in::queue_of(stream);
  if (!stand_in::can_access(queue.gpu, devPtr)) return cudaErrorInvalidValue;
  queue.add([=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* /*leastPriority*/, int* greatestPriority) {
  stand_in::use_current_gpu();
  *greatestPriority = -1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned /*flags*/,
                                         int /*priority*/) {
  const int gpu = stand_in::use_current_gpu();
  auto& queues = stand_in::lasting<stand_in::Queues>();
  const std::lock_guard lock(queues.mutex);
  *pStream = reinterpret_cast<cudaStream_t>(&queues.all.emplace_back(gpu));
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stand_in::queue_of(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stand_in::wait_for(stand_in::queue_of(stream).last());
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const stand_in::Marker last = stand_in::queue_of(stream).last();
  const bool is_busy =
      last.valid() && last.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return is_busy ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  stand_in::use_current_gpu();
  stand_in::synchronize();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  stand_in::use_current_gpu();
  *event = reinterpret_cast<cudaEvent_t>(new stand_in::Marker);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  stand_in::use_current_gpu();
  delete &stand_in::marker_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  stand_in::marker_of(event) = stand_in::queue_of(stream).last();
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const stand_in::Marker& marker = stand_in::marker_of(event);
  const bool is_pending =
      marker.valid() && marker.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  return is_pending ? cudaErrorNotReady : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  stand_in::queue_of(stream).add(
      [marker = stand_in::marker_of(event)] { stand_in::wait_for(marker); });
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream,
                                     cudaStreamCaptureStatus* captureStatus_out,
                                     unsigned long long* /*id*/, cudaGraph_t* /*graph*/,
                                     const cudaGraphNode_t** /*dependencies*/,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData** /*edges*/,
#endif
                                     std::size_t* /*count*/) {
  stand_in::queue_of(stream);
  *captureStatus_out = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* /*object*/, void* /*pointer*/,
                                 cudaHostFn_t /*destroy*/, unsigned /*count*/, unsigned /*flags*/) {
  return cudaErrorNotSupported;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t /*object*/, unsigned /*count*/) {
  return cudaErrorNotSupported;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t /*graph*/, cudaUserObject_t /*object*/,
                                      unsigned /*count*/, unsigned /*flags*/) {
  return cudaErrorNotSupported;
}
