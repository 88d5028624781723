#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "tests/support/device_stream.hpp"

namespace unjam::test {

using Bytes = std::vector<std::byte>;

/// A range of memory on a rank's device. Copies refer to the same range. Reading and writing first
/// wait for the stream that it was made with.
class Buffer {
 public:
  Buffer(std::shared_ptr<std::byte> memory, std::size_t bytes, DeviceStream& stream)
      : memory_(std::move(memory)), bytes_(bytes), stream_(&stream) {}

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  [[nodiscard]] Buffer slice(std::size_t offset, std::size_t bytes) const {
    return {{memory_, data() + offset}, bytes, *stream_};
  }

  /// Fills it from the start of `values`.
  template <class T>
  void write(const std::vector<T>& values) const {
    stream_->transfer(data(), values.data(), bytes_);
  }

  template <class T = std::byte>
  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(bytes_ / sizeof(T));
    stream_->transfer(values.data(), data(), bytes_);
    return values;
  }

  /// Whether it equals the start of `expected`.
  [[nodiscard]] bool holds(const Bytes& expected) const {
    return stream_->equals(data(), expected.data(), bytes_);
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_;
  DeviceStream* stream_;
};

/// Cuts buffers from large blocks, and reuses a block once its buffers are gone. It frees nothing
/// while it lives: mapping GPU memory for each case is slow, and cudaFree waits for the GPU.
class Arena {
 public:
  explicit Arena(std::function<Allocation(std::size_t)> allocate)
      : allocate_(std::move(allocate)) {}

  /// Aligned to 256 bytes.
  std::shared_ptr<std::byte> take(std::size_t bytes);

 private:
  struct Block {
    Allocation memory;
    std::size_t bytes = 0;
    std::size_t used = 0;
    std::shared_ptr<int> users = std::make_shared<int>();
  };

  Block& block_with_room(std::size_t bytes);

  std::function<Allocation(std::size_t)> allocate_;
  std::vector<Block> blocks_;
};

}  // namespace unjam::test
