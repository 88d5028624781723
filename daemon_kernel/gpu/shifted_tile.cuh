#pragma once

// A tile of a transfer whose own buffers may start at any byte. Memory is still read and written in
// aligned vectors, and each lane gets the bytes that it lacks from its neighbour. A read may take
// in the rest of a buffer's first and last vectors, which lie on the same pages.

#include "daemon_kernel/gpu/tile.cuh"

namespace unjam::core {

// The 16 bytes from `shift` on, of two vectors laid end to end.
__device__ __forceinline__ uint4 funnel(uint4 low, uint4 high, u32 shift) {
  u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (u32 i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
  const auto word = [&](u32 i) { return __funnelshift_r(words[i], words[i + 1], 8 * shift); };
  return {word(0), word(1), word(2), word(3)};
}

// The vector after this lane's `own`. The last lane's is the first lane's `following`.
__device__ __forceinline__ uint4 next_vector(uint4 own, uint4 following) {
  const uint4 shown = warp_lane() == 0 ? following : own;
  const auto take = [](u32 word) { return __shfl_sync(~0U, word, warp_lane() + 1); };
  return {take(shown.x), take(shown.y), take(shown.z), take(shown.w)};
}

// Writes bytes `first` to `end` of a vector that belongs at `to`.
__device__ __noinline__ inline void store_part(std::byte* to, uint4 vector, u32 first, u32 end) {
  const u32 words[] = {vector.x, vector.y, vector.z, vector.w};
  const bool is_in_words = (first | end) % 4 == 0;
#pragma unroll
  for (u32 at = 0; at < sizeof vector; ++at) {
    if (at < first || at >= end) continue;
    if (!is_in_words) to[at] = static_cast<std::byte>(words[at / 4] >> at % 4 * 8);
    if (is_in_words && at % 4 == 0) *reinterpret_cast<u32*>(to + at) = words[at / 4];
  }
}

template <u32 kUnroll>
class ShiftedTile : public Tile<kUnroll, false> {
  using Base = Tile<kUnroll, false>;

 public:
  using Base::Base;
  using typename Base::Vectors;

  __device__ __forceinline__ void load(const Step& step, const Transfer& transfer, u32 member,
                                       Vectors& vectors) {
    __builtin_assume(__isShared(step.source));
    if (member != step.self) return this->read(step.source[member], step.borrows, vectors);
    const u32 shift = misalignment(transfer.input);
    const uint4* input = this->own(transfer.input - shift);
    const int room = this->room() + (shift != 0 && has_vectors() ? sizeof(uint4) : 0);
#pragma unroll
    for (int i = 0; i <= static_cast<int>(kUnroll); ++i) {
      uint4& vector = i < kUnroll ? vectors[i] : beyond_;
      if (i * static_cast<int>(kWarpBytes) < room) vector = __ldcs(input + i * kWarpSize);
    }
  }

  // Apart from load(), since it waits for the data.
  __device__ __forceinline__ void settle(const Step& step, const Transfer& transfer, u32 member,
                                         Vectors& vectors) const {
    const u32 shift = misalignment(transfer.input);
    if (member != step.self || shift == 0) return;
    for_rows([&](u32 i) {
      const uint4 following = i + 1 < kUnroll ? vectors[i + 1] : beyond_;
      vectors[i] = funnel(vectors[i], next_vector(vectors[i], following), shift);
    });
  }

  __device__ __forceinline__ void store(const Step& step, const Transfer& transfer,
                                        const Vectors& vectors) const {
    const u32 head = (sizeof(uint4) - misalignment(transfer.output)) % sizeof(uint4);
    this->send(step, transfer.to, vectors);
    if (transfer.output == nullptr) return;
    if (head == 0) return this->write(transfer.output, vectors);
    uint4* output = this->own(transfer.output + head);
    uint4 last = {};
    for_rows([&](u32 i) {
      const uint4 next = next_vector(vectors[i], vectors[least(i + 1, kUnroll - 1)]);
      const int left = this->room() - static_cast<int>(i * kWarpBytes + sizeof(uint4));
      if (left > 0) __stcs(output + i * kWarpSize, funnel(vectors[i], next, head));
      if (left == 0) last = vectors[i];
    });
    if (!has_vectors()) return;
    if (warp_lane() == 0) store_part(transfer.output + this->start(), vectors[0], 0, head);
    if (this->room() > 0 && this->room() % kWarpBytes == sizeof(uint4)) {
      store_part(transfer.output + this->end() - sizeof(uint4), last, head, sizeof(uint4));
    }
  }

 private:
  __device__ __forceinline__ bool has_vectors() const { return this->start() != this->end(); }

  // The whole warp visits each row in which any lane has a vector.
  template <class Visit>
  __device__ __forceinline__ void for_rows(Visit visit) const {
#pragma unroll
    for (u32 i = 0; i < kUnroll; ++i) {
      if (i * kWarpBytes < this->end() - this->start()) visit(i);
    }
  }

  uint4 beyond_ = {};
};

}  // namespace unjam::core
