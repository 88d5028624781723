#include "stress/simulator/device.hpp"

#include <algorithm>
#include <cstring>

#include "daemon_kernel/cpu/cpu_block.hpp"
#include "daemon_kernel/daemon.hpp"

namespace unjam::simulator {
namespace {

// The library's own streams are numbered after the program's.
constexpr int kFirstBackgroundStream = kMaxStreams;
constexpr int kFirstGuardStream = kFirstBackgroundStream + core::kLaunchSlots;
constexpr int kFirstThreadStream = kFirstGuardStream + core::kSyncGuardStreams;

// A GPU block with one thread. Other fibers may run wherever a real block has a barrier.
class FiberBlock : public core::CpuBlock {
 public:
  FiberBlock(World& world, u64 switch_percent) : world_(world), switch_percent_(switch_percent) {}

  void sync() {
    Random& random = world_.random();
    if (random.percent(switch_percent_))
      world_.spend(random.up_to(random.percent(2) ? 30'000ns : 400ns));
  }
  bool any(bool vote) { return sync(), vote; }
  void sync_without_post_warps() { sync(); }
  u32 reduce_or(u32 bits) { return sync(), bits; }
  void pause(u64 waited_ns) {
    world_.sleep(nullptr, world_.now() + Nanoseconds(std::min<u64>(waited_ns / 2, 200'000)));
  }
  void idle(u64 quiet_ns) { pause(quiet_ns); }
  bool move(const core::Step& step, bool vote = false) {
    Random& random = world_.random();
    // As if a shared GPU's time slice had ended. A peer's call can then fail during a direct move.
    const bool is_delayed = !step.is_staged && random.percent(20);
    world_.spend(random.up_to(is_delayed ? 4'000us : 3us));
    core::run_step_on_cpu(step);
    world_.note_progress();
    return any(vote);
  }

 private:
  World& world_;
  u64 switch_percent_;
};

class SimulatedDevice final : public core::Device {
 public:
  SimulatedDevice(World& world, Gpu& gpu, const Hardware& hardware,
                  std::unique_ptr<core::Memory> memory)
      : world_(world),
        gpu_(gpu),
        traits_{0,
                hardware.waiting,
                static_cast<u32>(hardware.blocks),
                core::kGpuTiming,
                core::kLargeCallBytes,
                hardware.has_gates ? core::kKiB : ~u64{0}},
        switch_percent_(world.random().one_of({1, 5, 25})),
        memory_(std::move(memory)) {}

  const core::DeviceTraits& traits() const override { return traits_; }
  core::Memory& memory() override { return *memory_; }
  core::Graphs* graphs() override { return nullptr; }
  bool is_shared(Stream /*stream*/) const override { return !waits(core::Waiting::kInCaller); }

  void launch(const core::LaunchArgs& args, Stream stream) override {
    if (args.has_gate) submit(daemon_kernel(args.for_gate(), stream_for(stream)), false);
    submit(daemon_kernel(args, stream_for(stream)), !waits(core::Waiting::kOnStream));
  }
  void launch_background(const core::LaunchArgs& args) override {
    submit(daemon_kernel(args, kFirstBackgroundStream + static_cast<int>(args.launch_slot)),
           waits(core::Waiting::kOnHostOnly));
  }
  void prepare_sync_guards() override {}
  void launch_sync_guard(const core::LaunchArgs& args, u32 guard_stream, Stream stream) override {
    const int own = kFirstGuardStream + static_cast<int>(guard_stream);
    Gpu::Kernel kernel = daemon_kernel(args.has_gate ? args.for_gate() : args, own);
    kernel.after_stream = stream_for(stream);
    if (args.has_gate) submit(std::exchange(kernel, daemon_kernel(args, own)), false);
    submit(std::move(kernel), waits(core::Waiting::kOnHostOnly));
  }
  void enqueue(const core::RankView& rank, const core::EnqueueArgs& enqueue_args,
               Stream stream) override {
    submit({stream_for(stream), 1,
            [=](u32 /*block*/) { core::SubmissionOps(rank).enqueue(enqueue_args); }},
           !waits(core::Waiting::kOnStream));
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
  bool waits(core::Waiting waiting) const { return traits_.waiting == waiting; }

  // The CPU back end has no streams. Each thread runs one launch at a time, so it acts as one.
  int stream_for(Stream stream) const {
    if (waits(core::Waiting::kInCaller))
      return kFirstThreadStream + static_cast<int>(world_.this_thread());
    return static_cast<int>(reinterpret_cast<std::uintptr_t>(stream));
  }

  // Captures by value, because the kernel may outlive this device.
  Gpu::Kernel daemon_kernel(const core::LaunchArgs& args, int stream) const {
    return {stream, args.blocks,
            [args, block = FiberBlock(world_, switch_percent_)](u32 block_index) mutable {
              core::WorkerSpace space;  // Uninitialised, like a block's shared memory.
              core::run_daemon([&](auto use) { return use(block, space); }, args, block_index);
            }};
  }

  void submit(Gpu::Kernel kernel, bool blocks_caller) {
    const u64 number = gpu_.launch(std::move(kernel));
    if (blocks_caller) gpu_.wait_for(number);
  }

  World& world_;
  Gpu& gpu_;
  const core::DeviceTraits traits_;
  const u64 switch_percent_;
  const std::unique_ptr<core::Memory> memory_;
};

}  // namespace

Stream handle_of(int stream) { return std::bit_cast<Stream>(static_cast<std::uintptr_t>(stream)); }

std::unique_ptr<core::Device> make_device(World& world, Gpu& gpu, const Hardware& hardware,
                                          std::unique_ptr<core::Memory> memory) {
  return std::make_unique<SimulatedDevice>(world, gpu, hardware, std::move(memory));
}

}  // namespace unjam::simulator
