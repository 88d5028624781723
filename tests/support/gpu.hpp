#pragma once

// All that the tests ask of CUDA. Each function throws if CUDA refuses.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "unjam/types.hpp"

namespace unjam::test::gpu {

/// Makes `device` this thread's GPU and loads the kernels behind delay() and copy(). Loading waits
/// for resident kernels, so it comes before any rank joins.
void prepare(int device);

/// A non-blocking stream.
std::shared_ptr<CUstream_st> make_stream();
void sync(Stream stream);
bool is_idle(Stream stream);
void delay(Stream stream, std::chrono::nanoseconds time);
void copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes);
void fill(Stream stream, void* to, std::uint8_t byte, std::size_t bytes);

/// Waits for `stream`, copies between host and GPU, and waits again.
void transfer(Stream stream, void* to, const void* from, std::size_t bytes);

/// Captures what `enqueue` puts on `stream`, and returns a function that launches it as a graph.
std::function<void(Stream)> capture(Stream stream, const std::function<void()>& enqueue);

/// Of the whole GPU.
std::size_t free_bytes();

/// A range of addresses with a cuMem allocation for each piece, as in PyTorch's expandable
/// segments.
class PiecewiseRange {
 public:
  /// No piece is mapped yet. `piece_bytes` is a multiple of 2 MiB.
  PiecewiseRange(std::size_t pieces, std::size_t piece_bytes);

  [[nodiscard]] void* data() const;
  /// Maps new memory.
  void map(std::size_t piece);
  /// Frees the piece's memory, if it has any.
  void unmap(std::size_t piece) { mappings_.at(piece).reset(); }

 private:
  std::size_t piece_bytes_;
  std::uint64_t start_ = 0;
  std::shared_ptr<void> addresses_;
  std::vector<std::shared_ptr<void>> mappings_;
};

// These two wait for every resident kernel of the process.

/// Memory from cudaMalloc; dropping it calls cudaFree.
std::shared_ptr<void> allocate(std::size_t bytes);
void sync_device();

}  // namespace unjam::test::gpu
