#pragma once

// Closing a CUDA IPC handle waits for every resident kernel, and holds up all of the process's
// launches meanwhile. A daemon that waits for a peer could then wait for ever. So this counts the
// submissions of all of the process's contexts, and handles are closed only while there is none.

#include <functional>

namespace unjam::core {

class DeviceUse {
 public:
  // For each submission, from before its launch until after its end. They never wait.
  static void begin();
  static void end();
  // Between begin() and the launch of a kernel that may wait for a peer.
  static void await_launches_allowed();

  // Runs `action` and returns true, unless there is a submission. One thread uses it at a time.
  static bool run_if_idle(const std::function<void()>& action);
};

}  // namespace unjam::core
