#include "tensors.hpp"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace unjam::pytorch {
namespace {

std::uintptr_t address_of(const Buffer& buffer) {
  return reinterpret_cast<std::uintptr_t>(buffer.data);
}

std::uintptr_t end_of(const Buffer& buffer) {
  return address_of(buffer) + buffer.count * size_of(buffer.type);
}

Buffer buffer_of(const at::Tensor& tensor) {
  const DataType type = type_of(tensor.scalar_type()).value_or(DataType::kUint8);
  // Not the const pointer: a storage that is shared lazily must become the tensor's own.
  return {tensor.data_ptr(), tensor.nbytes() / size_of(type), type};
}

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
}

// FSDP, for one, frees the storage of tensors that live on.
bool is_backed(const at::Tensor& tensor) {
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                          tensor.storage_offset()) <= tensor.storage().nbytes();
}

bool can_serve(const at::Tensor& tensor, std::span<const Buffer> apart_from) {
  if (!tensor.is_contiguous() || tensor.is_conj() || tensor.is_neg()) return false;
  const Buffer own = buffer_of(tensor);
  const auto overlaps = [&](const Buffer& other) {
    return std::max(address_of(own), address_of(other)) < std::min(end_of(own), end_of(other));
  };
  return address_of(own) % size_of(own.type) == 0 && std::ranges::none_of(apart_from, overlaps);
}

}  // namespace

Parts parts_of(std::span<const Buffer> buffers) {
  Buffer lowest;
  for (const Buffer& buffer : buffers) {
    if (buffer.count == 0) continue;
    if (lowest.count == 0 || address_of(buffer) < address_of(lowest)) lowest = buffer;
  }
  Parts parts{lowest.data, {}};
  for (const Buffer& buffer : buffers) {
    const std::size_t offset = (address_of(buffer) - address_of(lowest)) / size_of(buffer.type);
    parts.splits.push_back({buffer.count == 0 ? 0 : offset, buffer.count});
  }
  return parts;
}

std::optional<DataType> type_of(at::ScalarType type) {
  switch (c10::toRealValueType(type)) {
    case at::kChar: return DataType::kInt8;
    case at::kByte: return DataType::kUint8;
    case at::kShort: return DataType::kInt16;
    case at::kUInt16: return DataType::kUint16;
    case at::kInt: return DataType::kInt32;
    case at::kUInt32: return DataType::kUint32;
    case at::kLong: return DataType::kInt64;
    case at::kUInt64: return DataType::kUint64;
    case at::kBool: return DataType::kBool;
    case at::kFloat8_e4m3fn: return DataType::kFloat8E4M3;
    case at::kFloat8_e5m2: return DataType::kFloat8E5M2;
    case at::kHalf: return DataType::kFloat16;
    case at::kBFloat16: return DataType::kBfloat16;
    case at::kFloat: return DataType::kFloat32;
    case at::kDouble: return DataType::kFloat64;
    default: return {};
  }
}

Buffer Tensors::read(const at::Tensor& tensor, std::span<const Buffer> apart_from) {
  return take(tensor, apart_from, true, false);
}

Buffer Tensors::write(const at::Tensor& tensor, std::span<const Buffer> apart_from) {
  return take(tensor, apart_from, false, true);
}

Buffer Tensors::read_beside(const at::Tensor& tensor, const Buffer& output, int rank) {
  if (!is_dense(tensor)) return read(tensor);
  Buffer part = buffer_of(tensor);
  Buffer whole = output;
  if (part.count > whole.count) std::swap(part, whole);
  const bool in_place =
      address_of(part) == address_of(whole) + rank * part.count * size_of(part.type);
  return in_place ? read(tensor) : read(tensor, {&output, 1});
}

Buffer Tensors::update(const at::Tensor& tensor) { return take(tensor, {}, true, true); }

std::vector<Buffer> Tensors::write_all(const std::vector<at::Tensor>& tensors) {
  std::vector<Buffer> buffers;
  buffers.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) buffers.push_back(write(tensor, buffers));
  return buffers;
}

Buffer Tensors::take(const at::Tensor& tensor, std::span<const Buffer> apart_from, bool reads,
                     bool writes) {
  TORCH_CHECK(
      is_dense(tensor),
      "unjam: a tensor must be dense; sparse, nested and quantized ones have no one buffer");
  TORCH_CHECK(tensor.is_cpu() || tensor.is_cuda(), "unjam: a tensor is on ", tensor.device(),
              ", but must be on the CPU or a CUDA device");
  TORCH_CHECK(device_.value_or(tensor.device()) == tensor.device(),
              "unjam: the tensors of a call must be on one device, but are on ",
              device_.value_or(tensor.device()), " and ", tensor.device());
  TORCH_CHECK(is_backed(tensor), "unjam: a tensor reaches beyond its storage, which has ",
              tensor.storage().nbytes(), " bytes; has that been freed?");
  device_ = tensor.device();
  if (writes) add_result(tensor);
  if (can_serve(tensor, apart_from)) return buffer_of(in_use_.emplace_back(tensor));

  if (writes) at::assert_no_internal_overlap(tensor);
  const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
  const at::Tensor plain = at::empty(tensor.sizes(), tensor.options());
  if (reads) plain.copy_(tensor);
  // An alias, since the program may give the tensor another shape meanwhile.
  if (writes) copies_.push_back({in_use_.emplace_back(tensor.alias()), plain});
  return buffer_of(in_use_.emplace_back(plain));
}

void Tensors::copy_results() {
  if (copies_.empty()) return;
  const at::AutoDispatchBelowADInplaceOrView unseen_by_autograd;
  for (const Copy& copy : std::exchange(copies_, {})) copy.to.copy_(copy.from);
}

}  // namespace unjam::pytorch
