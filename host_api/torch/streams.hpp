#pragma once

// CUDA streams through PyTorch's device-neutral interface, so that no CUDA header is needed.

#include <c10/core/Event.h>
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

// Makes later work on `stream` wait for what `leader` has been given so far.
inline void follow(const c10::Stream& stream, const c10::Stream& leader) {
  c10::Event reached(leader.device_type());
  reached.record(leader);
  reached.block(stream);
}

// The streams on which a process group waits for calls when no stream of the caller's may. There is
// one for each peer, as on NCCL, and a few more; one for each call would use up the hardware's
// queues.
class SideStreams {
 public:
  // A key is a peer, or one of these.
  static constexpr int kBeforeBarriers = -1;
  static constexpr int kOthers = -2;

  // For a future of untagged collectives. A wait that queues behind an unfinished one blocks a
  // hardware queue, which the computation may share, so consecutive ones take different streams.
  int key_in_turn() {
    constexpr int kStreams = 4;
    const std::lock_guard lock(mutex_);
    turn_ = (turn_ + 1) % kStreams;
    return kOthers - 1 - turn_;
  }

  c10::Stream get(c10::Device device, int key) {
    const std::lock_guard lock(mutex_);
    if (const auto found = streams_.find(key); found != streams_.end()) return found->second;
    // Of high priority: programs rarely take those, so it is less likely to be one of theirs.
    const c10::impl::VirtualGuardImpl cuda(device.type());
    return streams_.emplace(key, cuda.getStreamFromGlobalPool(device, true)).first->second;
  }

  // Empty if it has never been used.
  std::optional<c10::Stream> find(int key) {
    const std::lock_guard lock(mutex_);
    const auto found = streams_.find(key);
    return found == streams_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  std::mutex mutex_;
  std::map<int, c10::Stream> streams_;
  int turn_ = 0;
};

}  // namespace unjam::pytorch
