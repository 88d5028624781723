#pragma once

// The loops for what training mostly does: copies, and sums of its three types, between aligned
// buffers. They call nothing and keep to 32-bit masks, so that all of their state stays in
// registers and few instructions come between one load and the next.

#include "collectives/arithmetic.hpp"
#include "daemon_kernel/gpu/tile.cuh"

namespace unjam::core {

constexpr u32 kSourcesAtOnce = 4;

__device__ __forceinline__ bool is_plain_sum(const Recipe& recipe) {
  return recipe.op == ReduceOp::kSum &&
         (recipe.type == DataType::kFloat32 || recipe.type == DataType::kBfloat16 ||
          recipe.type == DataType::kFloat16);
}

// Whether run_plain_transfers does its whole vectors.
__device__ __forceinline__ bool is_plain(const Step& step, const Transfer& transfer) {
  return is_aligned(transfer) && (high_half(transfer.from | transfer.to) | step.self / 32) == 0 &&
         (transfer.action == Action::kCopy || is_plain_sum(step.recipe));
}

// A plain transfer, as a warp keeps it.
class PlainTransfer {
 public:
  __device__ __forceinline__ PlainTransfer(const Step& step, const Transfer& transfer)
      : step_(step),
        input_(transfer.input),
        output_(transfer.output),
        self_(step.self),
        sources_(low_half(transfer.from) | (input_ != nullptr ? 1U << self_ : 0)),
        targets_(low_half(transfer.to)),
        streamed_(step.borrows ? ~0U : 1U << self_) {}

  __device__ __forceinline__ u32 sources() const { return sources_; }

  template <class Tile>
  __device__ __forceinline__ void load(const Tile& tile, u32 member,
                                       typename Tile::Vectors& vectors) const {
    __builtin_assume(__isShared(step_.source));
    tile.read(member == self_ ? input_ : step_.source[member], (streamed_ >> member & 1) != 0,
              vectors);
  }

  template <class Tile>
  __device__ __forceinline__ void store(const Tile& tile,
                                        const typename Tile::Vectors& vectors) const {
    tile.send(step_, targets_, vectors);
    if (output_ != nullptr) tile.write(output_, vectors);
  }

 private:
  const Step& step_;
  const std::byte* input_;
  std::byte* output_;
  u32 self_;
  u32 sources_;
  u32 targets_;
  u32 streamed_;
};

template <class Tile>
__device__ __forceinline__ void copy_plainly(const PlainTransfer& transfer, Tile tile) {
  typename Tile::Vectors vectors = {};
  transfer.load(tile, first_of(transfer.sources()), vectors);
  transfer.store(tile, vectors);
}

// These take every kWarps-th tile up to `bytes`, from `at` on.
__device__ __forceinline__ void copy_plainly(const PlainTransfer& transfer, u32 at, u32 bytes,
                                             u32 tile_bytes) {
  using LongTile = Tile<kLongUnroll, true>;
  using ShortTile = Tile<kShortUnroll, false>;
#pragma unroll 1
  for (; at < bytes; at += kWarps * tile_bytes) {
    const u32 end = least(at + tile_bytes, bytes);
    if (end - at == LongTile::kBytes) {
      copy_plainly(transfer, LongTile(at, end));
      continue;
    }
#pragma unroll 1
    for (u32 done = at; done < end; done += ShortTile::kBytes)
      copy_plainly(transfer, ShortTile(done, end));
  }
}

template <class T, class Tile>
__device__ __forceinline__ void sum_plainly(const PlainTransfer& transfer, Tile tile) {
  constexpr u32 kElements = sizeof(typename Tile::Vectors) / sizeof(T);
  const Reduction<T> reduction({DataType::kFloat32, ReduceOp::kSum}, 0, Action::kFinish);
  typename Reduction<T>::Sum sums[kElements];
#pragma unroll
  for (auto& sum : sums) sum = reduction.identity();
  T values[kElements];
  u32 unloaded = transfer.sources();
#pragma unroll 1
  do {
    const u32 count = __popc(unloaded);
    typename Tile::Vectors vectors[kSourcesAtOnce] = {};
#pragma unroll
    for (u32 i = 0; i < kSourcesAtOnce; ++i) {
      if (i == 0 || i < count) transfer.load(tile, first_of(unloaded), vectors[i]);
      unloaded = without_first(unloaded);
    }
#pragma unroll
    for (u32 i = 0; i < kSourcesAtOnce; ++i) {
      if (i != 0 && i >= count) break;
      memcpy(values, vectors[i], sizeof values);
#pragma unroll
      for (u32 j = 0; j < kElements; ++j) sums[j] += reduction.widen(values[j]);
    }
  } while (unloaded != 0);
#pragma unroll
  for (u32 j = 0; j < kElements; ++j) values[j] = reduction.narrow(sums[j]);
  typename Tile::Vectors results;
  memcpy(results, values, sizeof values);
  transfer.store(tile, results);
}

template <class T>
__device__ __forceinline__ void sum_plainly(const PlainTransfer& transfer, u32 at, u32 bytes) {
  using WholeTile = Tile<reduce_unroll(sizeof(T)), true>;
#pragma unroll 1
  for (; at + WholeTile::kBytes <= bytes; at += kWarps * WholeTile::kBytes) {
    sum_plainly<T>(transfer, WholeTile(at, bytes));
  }
  // The rest of a last tile, a row at a time.
#pragma unroll 1
  for (; at < bytes; at += kWarpBytes) sum_plainly<T>(transfer, Tile<1, false>(at, bytes));
}

// Returns whether the step has anything else.
__device__ __noinline__ inline bool run_plain_transfers(const Step& step) {
  __builtin_assume(__isShared(&step));
  bool has_rest = false;
  TileDealer dealer;
#pragma unroll 1
  for (u32 busy = 0, first = 0; busy != 0 || first < step.count;) {
    if (busy == 0) {
      busy = busy_transfers(step, first);
      first += kWarpSize;
      continue;
    }
    const Transfer& transfer = step.transfers[first - kWarpSize + first_of(busy)];
    __builtin_assume(__isShared(&transfer));
    busy = without_first(busy);
    const u32 bytes = is_plain(step, transfer) ? transfer.bytes / sizeof(uint4) * sizeof(uint4) : 0;
    has_rest |= bytes != transfer.bytes;
    const u32 tile_bytes = tile_bytes_of(step, transfer);
    const u32 at = dealer.deal(bytes, tile_bytes);
    if (at >= bytes) continue;
    const PlainTransfer plain(step, transfer);
    if (transfer.action == Action::kCopy) {
      copy_plainly(plain, at, bytes, tile_bytes);
    } else if (step.recipe.type == DataType::kFloat32) {
      sum_plainly<float>(plain, at, bytes);
    } else if (step.recipe.type == DataType::kBfloat16) {
      sum_plainly<__nv_bfloat16>(plain, at, bytes);
    } else {
      sum_plainly<__half>(plain, at, bytes);
    }
  }
  return has_rest;
}

}  // namespace unjam::core
