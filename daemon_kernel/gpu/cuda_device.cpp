// Launches the daemon on a GPU.

#include <array>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "daemon_kernel/device.hpp"
#include "daemon_kernel/gpu/cuda_graphs.hpp"
#include "daemon_kernel/gpu/kernels.hpp"

namespace unjam::core {
namespace {

bool launches_are_blocking() {
  const char* value = std::getenv("CUDA_LAUNCH_BLOCKING");
  return value != nullptr && std::strtol(value, nullptr, 10) != 0;
}

// A stream of the highest priority, so that the daemon gets the next free SM.
class OwnStream {
 public:
  explicit OwnStream(CUcontext context) : context_(context), context_id_(id_of(context)) {
    const CudaScope scope(context_);
    int highest = 0;
    check_cuda(cudaDeviceGetStreamPriorityRange(nullptr, &highest), "query stream priorities");
    check_cuda(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest),
               "create a stream");
  }
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() {
    if (was_reset()) return;
    const CudaScope scope(context_);
    cudaStreamDestroy(stream_);
  }

  Stream get() const {
    if (was_reset()) fail(Code::kSystem, "cannot use the GPU: it was reset after this rank joined");
    return stream_;
  }

 private:
  // A device reset destroys the stream, and the driver would crash on the stale handle.
  bool was_reset() const { return id_of(context_) != context_id_; }

  CUcontext context_;
  ContextId context_id_;
  Stream stream_ = nullptr;
};

// Launches the daemon's kernels on one GPU. It loads them and creates its streams at start-up,
// because doing that later could wait for the whole device.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int ordinal)
      : traits_{ordinal, launches_are_blocking() ? Waiting::kOnHostOnly : Waiting::kOnStream,
                kMaxChannels, kGpuTiming},
        context_(primary_context(ordinal)),
        memory_(make_cuda_memory(ordinal)),
        launch_slots_{OwnStream(context_), OwnStream(context_)},
        spare_(context_),
        graphs_(context_, spare_.get()),
        before_sync_guard_(graphs_.make_chain(true)) {
    // Querying a kernel's attributes loads it. Lazy loading at its first launch would wait for the
    // whole device.
    const CudaScope scope(context_);
    cudaFuncAttributes attributes{};
    check_cuda(cudaFuncGetAttributes(&attributes, enqueue_kernel()), "load Unjam's kernels");
    check_cuda(cudaFuncGetAttributes(&attributes, daemon_kernel()), "load Unjam's kernels");
    int most_bytes = 0;
    check_cuda(cuda_driver().device_get_attribute(
                   &most_bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, ordinal),
               "query a GPU");
    while (tile_bits_ > kLeastTileBits &&
           std::cmp_greater(daemon_shared_bytes(tile_bits_), most_bytes))
      --tile_bits_;
    check_cuda(cudaFuncSetAttribute(daemon_kernel(), cudaFuncAttributeMaxDynamicSharedMemorySize,
                                    static_cast<int>(daemon_shared_bytes(tile_bits_))),
               "load Unjam's kernels");
    launches_early_ = attributes.ptxVersion >= 90;
  }

  const DeviceTraits& traits() const override { return traits_; }
  Memory& memory() override { return *memory_; }
  Graphs* graphs() override { return &graphs_; }

  bool is_shared(Stream stream) const override { return stream != cudaStreamPerThread; }

  void launch(const LaunchArgs& args, Stream stream) override {
    start_gated(args, stream, args.calls != 0 && !args.submission.reserves_seqs);
  }

  void launch_background(const LaunchArgs& args) override {
    start_daemon(args, launch_slots_.at(args.launch_slot).get(), false);
  }

  void prepare_sync_guards() override {
    while (guard_streams_.size() < kSyncGuardStreams) guard_streams_.emplace_back(context_);
  }

  void launch_sync_guard(const LaunchArgs& args, u32 guard_stream, Stream stream) override {
    Stream own = guard_streams_.at(guard_stream).get();
    {
      const std::lock_guard lock(sync_guard_mutex_);
      before_sync_guard_->extend(stream);
      before_sync_guard_->follow(own);
    }
    start_gated(args, own, false);
  }

  void enqueue(const RankView& rank, const EnqueueArgs& enqueue_args, Stream stream) override {
    start(enqueue_kernel(), {1, 1, 0, stream, nullptr, 0}, rank, enqueue_args);
  }

  void initialize(void* to, const void* from, u64 bytes) override {
    const CudaScope scope(context_);
    Stream stream = spare_.get();
    check_cuda(from != nullptr ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)
                               : cudaMemsetAsync(to, 0, bytes, stream),
               "write GPU memory");
    check_cuda(cudaStreamSynchronize(stream), "write GPU memory");
  }

  // Only a host with several GPUs needs this kernel, so it is left to load at its first launch.
  void probe(const ProbeArgs& args) override {
    Stream stream = spare_.get();
    start(probe_kernel(), {1, 1, 0, stream, nullptr, 0}, args);
    const CudaScope scope(context_);
    check_cuda(cudaStreamSynchronize(stream),
               "try the path to another GPU (NCCL_P2P_DISABLE=1 avoids peer memory)");
  }

  void check_health() override {
    Stream stream = launch_slots_[0].get();
    const CudaScope scope(context_);
    const cudaError_t state = cudaStreamQuery(stream);
    if (state != cudaErrorNotReady) check_cuda(state, "go on using the GPU");
  }

 private:
  void start_gated(const LaunchArgs& args, Stream stream, bool early) {
    if (args.has_gate) start_daemon(args.for_gate(), stream, early);
    start_daemon(args, stream, early || args.has_gate);
  }

  // With `early`, programmatic dependent launch lets the daemon set up while the stream's previous
  // kernel is still running, and the daemon waits for that kernel itself. A launch cannot start
  // early behind its reservation, which it reads first.
  void start_daemon(const LaunchArgs& args, Stream stream, bool early) {
    early = early && launches_early_;
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    start(daemon_kernel(),
          {args.blocks, kBlockThreads, daemon_shared_bytes(tile_bits_), stream, &attribute, early},
          args, tile_bits_);
  }

  template <class... Arguments>
  void start(const void* kernel, const cudaLaunchConfig_t& config, const Arguments&... arguments) {
    const CudaScope scope(context_);
    std::array<void*, sizeof...(Arguments)> pointers{const_cast<Arguments*>(&arguments)...};
    check_cuda(cudaLaunchKernelExC(&config, kernel, pointers.data()), "launch the daemon");
  }

  DeviceTraits traits_;
  CUcontext context_;
  std::unique_ptr<Memory> memory_;
  std::array<OwnStream, kLaunchSlots> launch_slots_;
  OwnStream spare_;
  std::deque<OwnStream> guard_streams_;
  CudaGraphs graphs_;
  std::mutex sync_guard_mutex_;
  std::unique_ptr<Chain> before_sync_guard_;
  bool launches_early_ = false;
  u32 tile_bits_ = kMostTileBits;
};

}  // namespace

std::unique_ptr<Device> make_cuda_device(int ordinal) {
  return std::make_unique<CudaDevice>(ordinal);
}

}  // namespace unjam::core
