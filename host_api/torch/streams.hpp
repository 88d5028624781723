#pragma once

// CUDA streams through PyTorch's device-neutral interface, so that no CUDA header is needed.

#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <mutex>
#include <optional>
#include <unjam/types.hpp>

namespace unjam::pytorch {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

inline Stream handle_of(const c10::Stream& stream) {
  return static_cast<Stream>(stream.native_handle());
}

// The streams on which a process group waits for calls when no stream of the caller's may. As on
// NCCL there is one for collectives and one for each peer; more would use up the hardware's queues.
class SideStreams {
 public:
  c10::Stream get(c10::Device device, std::optional<int> peer) {
    const std::lock_guard lock(mutex_);
    if (const auto found = streams_.find(peer); found != streams_.end()) return found->second;
    // Of high priority: programs rarely take those, so it is less likely to be one of theirs.
    const c10::impl::VirtualGuardImpl cuda(device.type());
    return streams_.emplace(peer, cuda.getStreamFromGlobalPool(device, true)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::optional<int>, c10::Stream> streams_;
};

}  // namespace unjam::pytorch
