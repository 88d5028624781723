#pragma once

// The GPU's copy-and-reduce loops. A step's transfers are cut into tiles that warps take in turn,
// with no barrier between them, so that one warp's loads overlap another's stores. A block needs
// about 128 KiB of loads in flight to keep its stores going.
//
// The caller's buffers are read and written as streams, which leaves L2 to the staging. The loops
// are not inlined, so that each has all the registers to itself.

#include "collectives/arithmetic.hpp"
#include "daemon_kernel/gpu/kernels.hpp"

namespace unjam::core {

constexpr u32 kWarpSize = 32;
constexpr u32 kWarps = kBlockThreads / kWarpSize;
constexpr u32 kWarpBytes = kWarpSize * sizeof(uint4);
constexpr u32 kCopyUnroll = 16;
constexpr u32 kCopyTileBytes = kCopyUnroll * kWarpBytes;
constexpr u32 kSourcesAtOnce = 4;

// Vectors that a thread reduces at once. Narrow types need more registers for their sums.
__host__ __device__ constexpr u32 reduce_unroll(u64 element_bytes) {
  return element_bytes < 4 ? 2 : 4;
}

__device__ __forceinline__ u32 warp_lane() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ u32 misalignment(const Transfer& transfer) {
  return (reinterpret_cast<u64>(transfer.input) | reinterpret_cast<u64>(transfer.output)) % 16;
}

// A warp holds kUnroll units in each lane, interleaved; the first `count` of them are in use.
template <u32 kUnroll, class Visit>
__device__ __forceinline__ void for_own_units(u32 count, Visit visit) {
  const int own = static_cast<int>(count - warp_lane());
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    if (i * static_cast<int>(kWarpSize) < own) visit(i, i * kWarpSize);
  }
}

template <class Unit, u32 kUnroll>
__device__ __forceinline__ void store_units(const Step& step, const Transfer& transfer, u32 at,
                                            u32 count, const Unit (&units)[kUnroll]) {
#pragma unroll 1
  for (u64 rest = transfer.to; rest != 0; rest = without_first(rest)) {
    Unit* target = reinterpret_cast<Unit*>(step.target[first_of(rest)] + at) + warp_lane();
    for_own_units<kUnroll>(count, [&](u32 i, u32 place) { target[place] = units[i]; });
  }
  if (transfer.output == nullptr) return;
  Unit* output = reinterpret_cast<Unit*>(transfer.output + at) + warp_lane();
  for_own_units<kUnroll>(count, [&](u32 i, u32 place) { __stcs(output + place, units[i]); });
}

// A peer's data is in staging or in shared memory, so __ldcg will not do. Passing by L1 keeps the
// daemon's own state there.
__device__ __forceinline__ uint4 load_from_peer(const uint4* from) {
  uint4 value;
  asm volatile("ld.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "l"(from)
               : "memory");
  return value;
}

template <class Unit>
__device__ __forceinline__ Unit load_from_peer(const Unit* from) {
  return *from;
}

template <class Unit, u32 kUnroll>
__device__ __forceinline__ void load_units(const Step& step, const Transfer& transfer, u32 member,
                                           u32 at, u32 count, Unit (&units)[kUnroll]) {
  const Unit* source =
      reinterpret_cast<const Unit*>(step.data_of(transfer, member) + at) + warp_lane();
  if (member == step.self) {
    for_own_units<kUnroll>(count, [&](u32 i, u32 place) { units[i] = __ldcs(source + place); });
  } else {
    for_own_units<kUnroll>(count,
                           [&](u32 i, u32 place) { units[i] = load_from_peer(source + place); });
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
    Unit units[kCopyUnroll] = {};
    load_units(step, transfer, member, at, count, units);
    store_units(step, transfer, at, count, units);
    at += count * sizeof(Unit);
  }
  return at;
}

// For tails, and for unaligned buffers.
__device__ __noinline__ inline void copy_ragged(const Step& step, const Transfer& transfer, u32 at,
                                                u32 end) {
  if (misalignment(transfer) % 4 == 0) at = copy_units<u32>(step, transfer, at, end);
  copy_units<u8>(step, transfer, at, end);
}

// The same, and for averages that overflow.
template <class T>
__device__ __noinline__ void reduce_ragged(const Step& step, const Transfer& transfer, u32 at,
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

  T values[kElements];
#pragma unroll 1
  for (u64 unfolded = step.contributors(transfer); unfolded != 0;) {
    uint4 vectors[kSourcesAtOnce][kUnroll] = {};
    u64 unloaded = unfolded;
#pragma unroll
    for (auto& loaded : vectors) {
      if (unloaded != 0) load_units(step, transfer, first_of(unloaded), at, count, loaded);
      unloaded = without_first(unloaded);
    }
    // The vectors shift down, so that one copy of the folding code serves them all.
#pragma unroll 1
    for (; unfolded != unloaded; unfolded = without_first(unfolded)) {
      const Sum weight = reduction.weight(first_of(unfolded));
      memcpy(values, vectors[0], sizeof values);
      reduction.with_fold([&](auto fold) {
#pragma unroll
        for (u32 i = 0; i < kElements; ++i)
          sums[i] = fold(sums[i], reduction.widen(values[i]), weight);
      });
#pragma unroll
      for (u32 i = 0; i < (kSourcesAtOnce - 1) * kUnroll; ++i) {
        vectors[i / kUnroll][i % kUnroll] = vectors[i / kUnroll + 1][i % kUnroll];
      }
    }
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
  uint4 results[kUnroll];
  memcpy(results, values, sizeof values);
  store_units(step, transfer, at, count, results);
  return at + count * sizeof(uint4);
}

// These two take every kWarps-th tile of a transfer, from `at` on.
template <class T>
__device__ __noinline__ void reduce_tiles(const Step& step, const Transfer& transfer, u32 at) {
  __builtin_assume(__isShared(&step) && __isShared(&transfer));
  constexpr u32 kTileBytes = reduce_unroll(sizeof(T)) * kWarpBytes;
  for (; at < transfer.bytes; at += kWarps * kTileBytes) {
    const u32 end = least(at + kTileBytes, transfer.bytes);
    const u32 done = misalignment(transfer) == 0 ? reduce_vectors<T>(step, transfer, at, end) : at;
    if (done != end) reduce_ragged<T>(step, transfer, done, end);
  }
}

__device__ __forceinline__ void copy_tiles(const Step& step, const Transfer& transfer, u32 at) {
  if (transfer.to == 0 && transfer.output == nullptr) return;
  for (; at < transfer.bytes; at += kWarps * kCopyTileBytes) {
    const u32 end = least(at + kCopyTileBytes, transfer.bytes);
    const u32 done = misalignment(transfer) == 0 ? copy_units<uint4>(step, transfer, at, end) : at;
    if (done != end) copy_ragged(step, transfer, done, end);
  }
}

__device__ __noinline__ inline void run_step(const Step& step) {
  __builtin_assume(__isShared(&step));
  u32 first_tile = threadIdx.x / kWarpSize;  // This warp's, in the transfer at hand.
#pragma unroll 1
  for (u32 i = 0; i < step.count; ++i) {
    const Transfer& transfer = step.transfers[i];
    __builtin_assume(__isShared(&transfer));
    if (transfer.bytes == 0) continue;
    const bool copies = transfer.action == Action::kCopy;
    const u32 tile_bytes =
        copies ? kCopyTileBytes : reduce_unroll(size_of(step.recipe.type)) * kWarpBytes;
    const u32 at = first_tile * tile_bytes;
    first_tile =
        (first_tile - ((transfer.bytes + tile_bytes - 1) >> first_of(tile_bytes))) % kWarps;
    if (at >= transfer.bytes) continue;
    if (copies) {
      copy_tiles(step, transfer, at);
    } else {
      with_type(step.recipe.type,
                [&](auto zero) { reduce_tiles<decltype(zero)>(step, transfer, at); });
    }
  }
}

}  // namespace unjam::core
