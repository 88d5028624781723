#pragma once

// The GPU's copy-and-reduce loops. A step's transfers are cut into tiles that warps take in turn,
// with no barrier between them, so that one warp's loads overlap another's stores. The caller's
// buffers are read and written as streams, which leaves L2 to the staging.

#include "collectives/arithmetic.hpp"

namespace unjam::core {

constexpr u32 kWarpSize = 32;
constexpr u32 kCopyUnroll = 8;
constexpr u32 kCopyTileBytes = kCopyUnroll * kWarpSize * sizeof(uint4);

// Vectors that a thread reduces at once; one-byte types need four times the registers for theirs.
__host__ __device__ constexpr u32 reduce_unroll(u64 element_bytes) {
  return element_bytes == 1 ? 2 : 4;
}

__device__ __forceinline__ u32 warp_lane() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ u32 misalignment(const Transfer& transfer) {
  return (reinterpret_cast<u64>(transfer.input) | reinterpret_cast<u64>(transfer.output)) % 16;
}

// Writes the first `count` of the units that a warp holds, interleaved by lane, from byte `at` on.
template <class Unit, u32 kUnroll>
__device__ __forceinline__ void store_units(const Step& step, const Transfer& transfer, u32 at,
                                            u32 count, const Unit (&units)[kUnroll]) {
  for (u64 rest = transfer.to; rest != 0; rest = without_first(rest)) {
    Unit* target = reinterpret_cast<Unit*>(step.target[first_of(rest)] + at) + warp_lane();
#pragma unroll
    for (u32 i = 0; i < kUnroll; ++i) {
      if (i * kWarpSize + warp_lane() < count) target[i * kWarpSize] = units[i];
    }
  }
  if (transfer.output == nullptr) return;
  Unit* output = reinterpret_cast<Unit*>(transfer.output + at) + warp_lane();
#pragma unroll
  for (u32 i = 0; i < kUnroll; ++i) {
    if (i * kWarpSize + warp_lane() < count) __stcs(output + i * kWarpSize, units[i]);
  }
}

template <class Unit, u32 kUnroll>
__device__ __forceinline__ void load_units(const Step& step, const Transfer& transfer, u32 member,
                                           u32 at, u32 count, Unit (&units)[kUnroll]) {
  const Unit* source =
      reinterpret_cast<const Unit*>(step.data_of(transfer, member) + at) + warp_lane();
  if (member == step.self) {
#pragma unroll
    for (u32 i = 0; i < kUnroll; ++i) {
      units[i] = i * kWarpSize + warp_lane() < count ? __ldcs(source + i * kWarpSize) : Unit{};
    }
  } else {
#pragma unroll
    for (u32 i = 0; i < kUnroll; ++i) {
      units[i] = i * kWarpSize + warp_lane() < count ? source[i * kWarpSize] : Unit{};
    }
  }
}

// Copies the whole units between `at` and `end`, and returns where they stop.
template <class Unit>
__device__ __forceinline__ u32 copy_units(const Step& step, const Transfer& transfer, u32 at,
                                          u32 end) {
  const u32 member = first_of(step.contributors(transfer));
#pragma unroll 1
  while (end - at >= sizeof(Unit)) {
    const u32 count = least<u32>((end - at) / sizeof(Unit), kCopyUnroll * kWarpSize);
    Unit units[kCopyUnroll];
    load_units(step, transfer, member, at, count, units);
    store_units(step, transfer, at, count, units);
    at += count * sizeof(Unit);
  }
  return at;
}

__device__ __forceinline__ void copy_tile(const Step& step, const Transfer& transfer, u32 at,
                                          u32 end) {
  const u32 offset = misalignment(transfer);
  if (offset == 0) at = copy_units<uint4>(step, transfer, at, end);
  if (at != end && offset % 4 == 0) at = copy_units<u32>(step, transfer, at, end);
  if (at != end) copy_units<u8>(step, transfer, at, end);
}

// For tails, for unaligned buffers, and for averages that overflow.
template <class T>
__device__ __noinline__ void reduce_elements(const Step step, const Transfer& transfer, u32 at,
                                             u32 end) {
  const Reduction<T> reduction(step.recipe, transfer.partial, transfer.action);
  for (at += warp_lane() * sizeof(T); at < end; at += kWarpSize * sizeof(T)) {
    const T value = reduction.element(step, transfer, at);
    for (u64 rest = transfer.to; rest != 0; rest = without_first(rest)) {
      *reinterpret_cast<T*>(step.target[first_of(rest)] + at) = value;
    }
    if (transfer.output != nullptr) memcpy(transfer.output + at, &value, sizeof value);
  }
}

// Reduces the whole vectors of an aligned tile, and returns where they stop.
template <class T>
__device__ __forceinline__ u32 reduce_vectors(const Step& step, const Transfer& transfer, u32 at,
                                              u32 end) {
  using Sum = typename Reduction<T>::Sum;
  constexpr u32 kUnroll = reduce_unroll(sizeof(T));
  constexpr u32 kElements = kUnroll * sizeof(uint4) / sizeof(T);
  const Reduction<T> reduction(step.recipe, transfer.partial, transfer.action);
  const u32 count = (end - at) / sizeof(uint4);

  Sum sums[kElements];
  const Sum identity = reduction.identity();
#pragma unroll
  for (Sum& sum : sums) sum = identity;

  // The next member's vectors are under way while this one's are folded in.
  uint4 vectors[kUnroll];
  T values[kElements];
  u64 rest = step.contributors(transfer);
  load_units(step, transfer, first_of(rest), at, count, vectors);
#pragma unroll 1
  while (rest != 0) {
    const Sum weight = reduction.weight(first_of(rest));
    memcpy(values, vectors, sizeof values);
    rest = without_first(rest);
    if (rest != 0) load_units(step, transfer, first_of(rest), at, count, vectors);
    reduction.with_fold([&](auto fold) {
#pragma unroll
      for (u32 i = 0; i < kElements; ++i)
        sums[i] = fold(sums[i], reduction.widen(values[i]), weight);
    });
  }

  if (reduction.divides()) {
    bool needs_care = false;
#pragma unroll
    for (Sum& sum : sums) {
      needs_care |= reduction.needs_care(sum);
      sum = reduction.average(sum);
    }
    if (__any_sync(~0U, needs_care)) return at;
  }
#pragma unroll
  for (u32 i = 0; i < kElements; ++i) values[i] = reduction.narrow(sums[i]);
  memcpy(vectors, values, sizeof values);
  store_units(step, transfer, at, count, vectors);
  return at + count * sizeof(uint4);
}

template <class T>
__device__ __noinline__ void reduce_tiles(const Step step, const Transfer& shared, u32 at,
                                          u32 stride) {
  constexpr u32 kTileBytes = reduce_unroll(sizeof(T)) * kWarpSize * sizeof(uint4);
  const Transfer transfer = shared;
  for (; at < transfer.bytes; at += stride) {
    const u32 end = least(at + kTileBytes, transfer.bytes);
    const u32 done = misalignment(transfer) == 0 ? reduce_vectors<T>(step, transfer, at, end) : at;
    if (done != end) reduce_elements<T>(step, shared, done, end);
  }
}

template <u32 kWarps>
__device__ __forceinline__ void run_step(const Step& step) {
  u32 first_tile = threadIdx.x / kWarpSize;  // This warp's, in the transfer at hand.
  for (u32 i = 0; i < step.count; ++i) {
    const u32 bytes = step.transfers[i].bytes;
    if (bytes == 0) continue;
    const bool copies = step.transfers[i].action == Action::kCopy;
    const u32 tile_bytes =
        copies ? kCopyTileBytes
               : reduce_unroll(size_of(step.recipe.type)) * kWarpSize * sizeof(uint4);
    const u32 start = first_tile * tile_bytes;
    first_tile = (first_tile - ((bytes + tile_bytes - 1) >> first_of(tile_bytes))) % kWarps;
    if (start >= bytes) continue;
    if (copies) {
      const Transfer transfer = step.transfers[i];
      if (transfer.to == 0 && transfer.output == nullptr) continue;
      for (u32 at = start; at < bytes; at += kWarps * kCopyTileBytes) {
        copy_tile(step, transfer, at, least(at + kCopyTileBytes, bytes));
      }
    } else {
      with_type(step.recipe.type, [&](auto zero) {
        reduce_tiles<decltype(zero)>(step, step.transfers[i], start, kWarps * tile_bytes);
      });
    }
  }
}

}  // namespace unjam::core
