#include "runtime/submit/stream_launcher.hpp"

#include "transport/memory/device_use.hpp"

namespace unjam::core {

u64 StreamLauncher::capture_of(Stream stream) const {
  Graphs* graphs = comm_.device->graphs();
  return graphs != nullptr ? graphs->capture_of(stream) : 0;
}

std::optional<Stream> StreamLauncher::if_shared(Stream stream) const {
  return comm_.device->is_shared(stream) ? std::optional(stream) : std::nullopt;
}

// Only this kernel is chained, and not the daemon's: a later call must not wait for this one to
// end.
void StreamLauncher::enqueue(const StreamEnqueue& kernel, Stream stream, Chain* start,
                             bool& is_queued) {
  std::unique_lock lock(chains_mutex_, std::defer_lock);
  if (!kernel.chains.empty()) lock.lock();
  for (std::unique_ptr<Chain>* chain : kernel.chains) {
    if (!*chain) *chain = comm_.device->graphs()->make_chain(true);
    (*chain)->follow(stream);
  }
  comm_.device->enqueue(comm_.daemon.view(), kernel.args, stream);
  is_queued = true;
  for (std::unique_ptr<Chain>* chain : kernel.chains) (*chain)->extend(stream);
  for (HostLane* lane : kernel.reserving) {
    lane->reservations_queued += kernel.args.submission.captured ? 0 : 1;
    lane->has_chain.store(true, std::memory_order_relaxed);  // Read by settled_reservations.
  }
  if (start != nullptr) start->extend(stream);
}

std::optional<u64> StreamLauncher::settled_reservations(HostLane& lane) {
  // Relaxed: a call that races with the lane's first capture takes a reservation. Set in enqueue.
  if (!lane.has_chain.load(std::memory_order_relaxed)) return std::nullopt;
  const std::lock_guard lock(chains_mutex_);
  return lane.chain->has_run() ? std::optional(lane.reservations_queued) : std::nullopt;
}

void StreamLauncher::follow(Chain& chain, Stream stream) {
  const std::lock_guard lock(chains_mutex_);
  chain.follow(stream);
}

void StreamLauncher::launch_daemon(const LaunchArgs& args, Stream stream) {
  if (comm_.device->traits().waiting != Waiting::kInCaller) count_launch();
  DeviceUse::await_launches_allowed();
  comm_.device->launch(args, stream);
}

void StreamLauncher::launch_sync_guard(const LaunchArgs& args, u32 guard_stream, Stream stream) {
  count_launch();
  DeviceUse::await_launches_allowed();
  comm_.device->launch_sync_guard(args, guard_stream, stream);
}

}  // namespace unjam::core
