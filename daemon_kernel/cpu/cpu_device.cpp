// Runs the daemon on the CPU: the same Worker as on the GPU, with a thread for each block.

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/thread.hpp"
#include "daemon_kernel/cpu/cpu_block.hpp"
#include "daemon_kernel/daemon.hpp"
#include "daemon_kernel/device.hpp"

namespace unjam::core {
namespace {

// A sanitizer makes each step many times slower. Unless the policy's times grow too, it sees only
// late peers and starving work items.
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr u64 kSlowdown = 30;
#else
constexpr u64 kSlowdown = 1;
#endif

// A peer that shares a core answers only after an OS time slice, so these times are longer than the
// GPU's.
constexpr DeviceTraits kCpuTraits{.ordinal = -1,
                                  .waiting = Waiting::kInCaller,
                                  .default_blocks = 1,
                                  .timing = {.spin_budget_ns = 10'000 * kSlowdown,
                                             .slice_ns = 500'000,
                                             .starve_ns = 30'000'000 * kSlowdown,
                                             .dispatcher_ns = 20'000,
                                             .host_poll_ns = 0,
                                             .idle_ns = 1'000'000,
                                             .stall_ns = 20'000'000,
                                             .lifetime_ns = 1'000'000'000},
                                  // One thread moves all words of the LL protocol.
                                  .max_ll_bytes = 32,
                                  .min_gated_bytes = ~u64{0}};

void run_block(const LaunchArgs& args, u32 block_index) {
  // Like a GPU block's shared memory, it is not cleared between launches.
  thread_local const auto space = std::make_unique<WorkerSpace>();
  CpuBlock block;
  run_daemon([&](auto use) { return use(block, *space); }, args, block_index);
}

// Runs a launch's blocks on a pool of threads that grows on demand. launch() runs block 0 on the
// calling thread.
class CpuDevice final : public Device {
 public:
  ~CpuDevice() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    has_blocks_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  const DeviceTraits& traits() const override { return kCpuTraits; }
  Memory& memory() override { return *memory_; }
  Graphs* graphs() override { return nullptr; }

  bool is_shared(Stream /*stream*/) const override { return false; }
  void launch(const LaunchArgs& args, Stream /*stream*/) override {
    start_blocks(args, 1);
    run_block(args, 0);
  }
  void launch_background(const LaunchArgs& args) override { start_blocks(args, 0); }
  void prepare_sync_guards() override {}
  void launch_sync_guard(const LaunchArgs& args, u32 /*guard_stream*/, Stream /*stream*/) override {
    start_blocks(args, 0);
  }
  void enqueue(const RankView& rank, const EnqueueArgs& enqueue_args, Stream /*stream*/) override {
    SubmissionOps(rank).enqueue(enqueue_args);
  }

  void initialize(void* to, const void* from, u64 bytes) override {
    if (from != nullptr) {
      std::memcpy(to, from, bytes);
    } else {
      std::memset(to, 0, bytes);
    }
  }
  void check_health() override {}

 private:
  void start_blocks(const LaunchArgs& args, u32 first) {
    for (u32 block_index = first; block_index < args.blocks; ++block_index) {
      const std::lock_guard lock(mutex_);
      if (blocks_.size() >= idle_threads_) {
        threads_.emplace_back([this] { serve(); });
        ++idle_threads_;
      }
      blocks_.emplace_back(args, block_index);
      has_blocks_.notify_one();
    }
  }

  void serve() {
    name_this_thread("unjam-worker");
    std::unique_lock lock(mutex_);
    for (;;) {
      has_blocks_.wait(lock, [&] { return stopping_ || !blocks_.empty(); });
      if (blocks_.empty()) return;
      const std::pair<LaunchArgs, u32> next = blocks_.front();
      blocks_.pop_front();
      --idle_threads_;
      lock.unlock();
      run_block(next.first, next.second);
      lock.lock();
      ++idle_threads_;
    }
  }

  std::unique_ptr<Memory> memory_ = make_host_memory();
  std::mutex mutex_;
  std::condition_variable has_blocks_;
  std::deque<std::pair<LaunchArgs, u32>> blocks_;
  std::vector<std::thread> threads_;
  std::size_t idle_threads_ = 0;
  bool stopping_ = false;
};

}  // namespace

std::unique_ptr<Device> make_cpu_device() { return std::make_unique<CpuDevice>(); }

}  // namespace unjam::core
