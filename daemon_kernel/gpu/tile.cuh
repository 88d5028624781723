#pragma once

// How a warp moves a *tile*, its share of any transfer, through its buffer in shared memory.
//
// Asynchronous copies fetch the tile of every source at once, so the loads in flight need no
// registers, and one loop serves any number of sources. Memory is read and written in aligned
// vectors. A buffer that starts at another byte is shifted as it is read from shared memory.

#include "collectives/executor/step.hpp"
#include "daemon_kernel/gpu/kernels.hpp"

namespace unjam::core {

constexpr u32 kVectorBytes = sizeof(uint4);
// A *row* has one vector for each thread of a warp.
constexpr u32 kRowBytes = kWarpSize * kVectorBytes;

__device__ __forceinline__ u32 warp_lane() { return threadIdx.x % kWarpSize; }

__device__ __forceinline__ u32 misalignment(const std::byte* address, u32 to = kVectorBytes) {
  return low_half(reinterpret_cast<u64>(address)) % to;
}

// The 16 bytes that start `shift` bytes into `low`.
__device__ __forceinline__ uint4 shifted(uint4 low, uint4 high, u32 shift) {
  u32 words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (u32 i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
  const auto word = [&](u32 i) { return __funnelshift_r(words[i], words[i + 1], 8 * shift); };
  return {word(0), word(1), word(2), word(3)};
}

__device__ __forceinline__ uint4 read_shifted(const std::byte* aligned, u32 shift) {
  const uint4* const from = reinterpret_cast<const uint4*>(aligned);
  return shifted(from[0], from[1], shift);
}

// The bytes [at, at + bytes) of a transfer. Each source has a span of the buffer, in rank order,
// where its data starts at its misalignment. The result replaces the first source.
struct Tile {
  // So many rows are unrolled, so that a warp has independent instructions to issue.
  static constexpr u32 kRows = kTileRows;

  const Step& step;
  const Transfer& transfer;
  std::byte* buffer;
  u32 span_bytes;
  u32 at;
  u32 bytes;

  __device__ __forceinline__ const std::byte* source(u32 member) const {
    return step.data_of(transfer, member) + at;
  }

  // Returns the first 16 sources' misalignments, in four bits each.
  __device__ __forceinline__ u64 load() const {
    u64 shifts = 0;
    u64 place = 1;
    std::byte* to = buffer + warp_lane() * kVectorBytes;
#pragma unroll 1
    for (u64 rest = step.contributors(transfer); rest != 0; to += span_bytes) {
      const std::byte* from = source(ctz(rest));
      rest = clear_lowest_bit(rest);
      const u32 shift = misalignment(from);
      shifts += shift * std::exchange(place, place * 16);
      const int own_at = static_cast<int>(warp_lane() * kVectorBytes - shift);
      from += own_at;
      if (__isShared(from)) {
        copy_scratch(to, from, static_cast<int>(bytes) - own_at);
      } else {
        start_copies(to, from, static_cast<int>(bytes) - own_at);
      }
    }
    asm volatile("cp.async.wait_all;" : : : "memory");
    __syncwarp();
    return shifts;
  }

  // Writes the result, which starts at byte `start` of the buffer, to all targets.
  __device__ __forceinline__ void store(u32 start) const {
    bool has_edges = bytes % kVectorBytes != 0;
#pragma unroll 1
    for (u32 own_at = warp_lane() * kVectorBytes; own_at < bytes; own_at += kRows * kRowBytes) {
      uint4 vectors[kRows];
      u32 read_for = kVectorBytes;
      for_targets([&](std::byte* target, bool streams) {
        const u32 head = -misalignment(target) % kVectorBytes;
        if (std::exchange(read_for, head) != head) read_rows(vectors, own_at, start + head);
        has_edges |= head != 0;
        auto* const to = reinterpret_cast<uint4*>(target + head + own_at);
        const int room = static_cast<int>(bytes - head - own_at);
#pragma unroll
        for (u32 row = 0; row < kRows; ++row) {
          if (room < static_cast<int>(row * kRowBytes + kVectorBytes)) continue;
          if (streams) {
            __stcs(to + row * kWarpSize, vectors[row]);
          } else {
            to[row * kWarpSize] = vectors[row];
          }
        }
      });
    }
    if (__any_sync(~0U, has_edges)) store_edges(start);
  }

 private:
  // The last vector is cut short, so nothing past the end of the source is read.
  __device__ __forceinline__ static void start_copies(std::byte* to, const std::byte* from,
                                                      int room) {
    auto address = static_cast<u32>(__cvta_generic_to_shared(to));
#pragma unroll 1
    for (; room > 0; room -= kRows * kRowBytes) {
#pragma unroll
      for (u32 row = 0; row < kRows; ++row, address += kRowBytes, from += kRowBytes) {
        const int left = room - static_cast<int>(row * kRowBytes);
        if (left <= 0) continue;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :
                     : "r"(address), "l"(from), "r"(min<int>(left, kVectorBytes))
                     : "memory");
      }
    }
  }

  // LL messages are in shared memory already, where an asynchronous copy cannot read.
  __device__ __forceinline__ static void copy_scratch(std::byte* to, const std::byte* from,
                                                      int room) {
#pragma unroll 1
    for (int done = 0; done < room; done += kRowBytes)
      *reinterpret_cast<uint4*>(to + done) = *reinterpret_cast<const uint4*>(from + done);
  }

  __device__ __forceinline__ void read_rows(uint4 (&vectors)[kRows], u32 own_at, u32 start) const {
    const std::byte* const from = buffer + own_at + start / kVectorBytes * kVectorBytes;
    if (start % kVectorBytes == 0) {
#pragma unroll
      for (u32 row = 0; row < kRows; ++row)
        vectors[row] = *reinterpret_cast<const uint4*>(from + row * kRowBytes);
    } else {
#pragma unroll
      for (u32 row = 0; row < kRows; ++row)
        vectors[row] = read_shifted(from + row * kRowBytes, start % kVectorBytes);
    }
  }

  // The output of a staged step is written with streaming stores, which leave L2 to the staging.
  template <class Visit>
  __device__ __forceinline__ void for_targets(Visit visit) const {
    const u32 self = step.self;
#pragma unroll 1
    for (u64 rest = step.receivers(transfer); rest != 0; rest = clear_lowest_bit(rest)) {
      const u32 member = ctz(rest);
      visit(step.target_of(transfer, member) + at, member == self && step.is_staged);
    }
  }

  // Writes the bytes before each target's first whole vector, and those after its last.
  __device__ __forceinline__ void store_edges(u32 start) const {
    for_targets([&](std::byte* target, bool /*streams*/) {
      const u32 head = min(-misalignment(target) % kVectorBytes, bytes);
      const u32 tail_at = bytes - (bytes - head) % kVectorBytes;
      const bool is_head = warp_lane() < kVectorBytes;
      const u32 own_at = is_head ? warp_lane() : tail_at + warp_lane() - kVectorBytes;
      if (own_at < (is_head ? head : bytes)) target[own_at] = buffer[start + own_at];
    });
  }
};

}  // namespace unjam::core
