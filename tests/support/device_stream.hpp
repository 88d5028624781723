#pragma once

#include <chrono>
#include <cstddef>
#include <memory>

#include "tests/support/backend.hpp"
#include "tests/support/deadline.hpp"
#include "unjam/unjam.hpp"

namespace unjam::test {

/// Work that runs in order, beside the thread that queues it: a non-blocking CUDA stream, or on the
/// CPU a thread with a queue. Errors are thrown, by sync() at the latest.
class DeviceStream {
 public:
  static std::unique_ptr<DeviceStream> make(Backend backend);

  DeviceStream() = default;
  DeviceStream(const DeviceStream&) = delete;
  DeviceStream& operator=(const DeviceStream&) = delete;
  virtual ~DeviceStream() = default;

  /// Null on the CPU.
  [[nodiscard]] virtual Stream handle() const = 0;

  /// Queues Group::run. On the CPU the call is made, and so matched, only when its turn comes.
  virtual void run(const Group& group, const Call& call) = 0;
  /// Group::start behind the queued work. On the CPU it waits for that work.
  virtual Work start(const Group& group, const Call& call) = 0;
  /// Queues Work::stream_wait.
  virtual void wait(const Work& work) = 0;

  virtual void delay(std::chrono::nanoseconds time) = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;

  /// Waits for the queued work, then copies between the host and the device.
  virtual void transfer(void* to, const void* from, std::size_t bytes) = 0;
  /// Waits for the queued work, then compares the device's bytes with the host's.
  virtual bool equals(const std::byte* on_device, const std::byte* on_host, std::size_t bytes) = 0;

  void sync(Where where = Where()) {
    Activity::note_step("stream sync", where);
    drain();
  }

 private:
  virtual void drain() = 0;
};

}  // namespace unjam::test
