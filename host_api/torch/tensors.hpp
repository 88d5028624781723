#pragma once

// Shows tensors to Unjam as plain buffers, through copies where their layout needs that.

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>
#include <unjam/unjam.hpp>
#include <vector>

namespace unjam::pytorch {

// A tensor's elements in row-major order. A complex number counts as two, and a type that Unjam
// cannot reduce as its bytes.
struct Buffer {
  void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::kUint8;
};

// Several buffers of one type, as an uneven all-to-all takes them.
struct Parts {
  void* base = nullptr;
  std::vector<Split> splits;
};

Parts parts_of(std::span<const Buffer> buffers);

// Empty if Unjam has no such type. For a complex type, that of its parts.
std::optional<DataType> type_of(at::ScalarType type);

// The tensors of one call or batch, which it keeps alive. Copies run on the current stream.
class Tensors {
 public:
  // With `apart_from`, the buffer does not overlap any of those.
  Buffer read(const at::Tensor& tensor, std::span<const Buffer> apart_from = {});
  Buffer write(const at::Tensor& tensor, std::span<const Buffer> apart_from = {});
  // Apart from `output`, unless the smaller of the two is the part of the larger that `rank` owns.
  Buffer read_beside(const at::Tensor& tensor, const Buffer& output, int rank);
  Buffer update(const at::Tensor& tensor);
  // Each apart from the others.
  std::vector<Buffer> write_all(const std::vector<at::Tensor>& tensors);
  void add_result(const at::Tensor& tensor) { results_.push_back(tensor); }

  // Empty while it has no tensor.
  std::optional<c10::Device> device() const { return device_; }
  const std::vector<at::Tensor>& results() const { return results_; }
  const std::vector<at::Tensor>& in_use() const { return in_use_; }

  bool has_copies_to_make() const { return !copies_.empty(); }
  // Once the calls have finished.
  void copy_results();

 private:
  struct Copy {
    at::Tensor to;
    at::Tensor from;
  };

  Buffer take(const at::Tensor& tensor, std::span<const Buffer> apart_from, bool reads,
              bool writes);

  std::optional<c10::Device> device_;
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> in_use_;
  std::vector<Copy> copies_;
};

}  // namespace unjam::pytorch
