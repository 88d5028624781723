#pragma once

// The loops for *plain* transfers, which are most of what training needs: a copy or a PlainSum of
// at most eight sources, where all sources are aligned alike, and so are all targets. The data
// stays in registers, and few instructions come between two loads.

#include "collectives/executor/plain_sum.hpp"
#include "daemon_kernel/gpu/tile.cuh"

namespace unjam::core {

constexpr u32 kMaxPlainSources = 8;

// Reduces the elements at byte `at` of a transfer, with all the care that an average may need.
template <class T, class Bits>
__device__ __noinline__ Bits reduce_carefully(const Step& step, const Transfer& transfer, u32 at) {
  return same_bits<Bits>(
      Reduction<T>(step, transfer).elements(step.contributors(transfer), [&](u32 member) {
        return same_bits<std::array<T, sizeof(Bits) / sizeof(T)>>(
            __ldcg(reinterpret_cast<const Bits*>(step.data_of(transfer, member) + at)));
      }));
}

// Where a thread's values lie: kStride bytes apart, from byte `at` of the transfer on.
template <u32 kStride>
struct Rows {
  int at;
  int room;  // From `at` to the end of what may be accessed.
  bool has_first;

  __device__ __forceinline__ bool reaches(u32 row) const {
    return room > static_cast<int>(row * kStride);
  }
  __device__ __forceinline__ bool has(u32 row) const {
    return reaches(row) && (row != 0 || has_first);
  }
};

// A warp's view of a plain transfer of elements of type T. A copy has one source, and bytes.
template <class T, u32 kSources>
class PlainTransfer {
 public:
  __device__ __forceinline__ PlainTransfer(const Step& step, const Transfer& transfer)
      : step_(step), transfer_(transfer), sources_(low_half(step.contributors(transfer))) {}

  // Loads kRows values from each source, and leaves their results in values[0]. Returns false if
  // some result needs reduce_carefully.
  template <class Bits, u32 kRows, u32 kStride>
  __device__ __forceinline__ bool combine(Rows<kStride> rows,
                                          Bits (&values)[kSources][kRows]) const {
    u32 rest = sources_;
    // Without this barrier to the optimiser, each source's address would keep two registers.
    asm volatile("" : "+r"(rest));
#pragma unroll
    for (u32 i = 0; i < kSources; ++i, rest = clear_lowest_bit(rest)) {
      if (i > kSources / 2 && rest == 0) break;
      const std::byte* const from = opaque(step_.data_of(transfer_, ctz(rest)) + rows.at);
#pragma unroll
      for (u32 row = 0; row < kRows; ++row) {
        if (rows.has(row))
          values[i][row] = __ldcg(reinterpret_cast<const Bits*>(from + row * kStride));
      }
    }
    if constexpr (kSources == 1) {
      return true;
    } else {
      return sum(rows, values);
    }
  }

  // For one value, whose result may take the careful way.
  template <class Bits, u32 kStride>
  __device__ __forceinline__ Bits combine_one(Rows<kStride> rows) const {
    Bits values[kSources][1] = {};
    if constexpr (kSources != 1) {
      if (!combine(rows, values)) return reduce_carefully<T, Bits>(step_, transfer_, rows.at);
    } else {
      combine(rows, values);
    }
    return values[0][0];
  }

  template <class Bits, u32 kRows, u32 kStride>
  __device__ __forceinline__ void store(Rows<kStride> rows, const Bits (&results)[kRows]) const {
#pragma unroll 1
    for (u32 rest = low_half(step_.receivers(transfer_)); rest != 0;
         rest = clear_lowest_bit(rest)) {
      const u32 member = ctz(rest);
      std::byte* const to = opaque(step_.target_of(transfer_, member) + rows.at);
      const auto write = [&](auto store) {
#pragma unroll
        for (u32 row = 0; row < kRows; ++row) {
          if (rows.has(row)) store(reinterpret_cast<Bits*>(to + row * kStride), results[row]);
        }
      };
      if (kRows != 1 && step_.is_staged && member == step_.self) {
        write([](Bits* at, Bits value) { __stcs(at, value); });
      } else {
        write([](Bits* at, Bits value) { __stcg(at, value); });
      }
    }
  }

 private:
  // Hides an address from the optimiser, which would otherwise compute each row's from scratch.
  template <class Byte>
  __device__ __forceinline__ static Byte* opaque(Byte* address) {
    asm("" : "+l"(address));
    return address;
  }

  template <class Bits, u32 kRows, u32 kStride>
  __device__ __forceinline__ bool sum(Rows<kStride> rows, Bits (&values)[kSources][kRows]) const {
    const u32 count = __popc(sources_);
    const bool averages = step_.reduce_params.op == ReduceOp::kAverage;
    bool is_exact = true;
#pragma unroll
    for (u32 row = 0; row < kRows; ++row) {
      PlainSum<T, Bits> sum;
#pragma unroll
      for (u32 i = 0; i < kSources; ++i) {
        if (i > kSources / 2 && i >= count) break;
        sum.add(values[i][row]);
      }
      // What has not been loaded is zero, which needs no care.
      if (averages) is_exact &= sum.average(Divisor(count), values[0][row]);
      values[0][row] = sum.result();
    }
    return is_exact;
  }

  const Step& step_;
  const Transfer& transfer_;
  u32 sources_;
};

// Rows are dealt to the warps in turn. If the targets are shifted, each thread takes the rest of
// its vector from the next one, and a row's last two threads only supply such bytes.
__host__ __device__ constexpr u32 row_step(bool is_shifted) {
  return is_shifted ? kRowBytes - 2 * kVectorBytes : kRowBytes;
}

// A warp's rows of a plain transfer.
struct WarpRows {
  int at;  // Of the next row.
  // Vectors are loaded from `first` to `end`, and stored `shift` bytes further on.
  int first;
  int end;
  u32 shift;

  template <bool kIsShifted>
  __device__ __forceinline__ int stored_end() const {
    return kIsShifted ? max(end - static_cast<int>(kVectorBytes), first) : end;
  }

  template <bool kIsShifted>
  __device__ __forceinline__ auto loaded() const {
    const int own = at + warp_lane() * kVectorBytes;
    return Rows<kWarps * row_step(kIsShifted)>{own, end - own, own >= first};
  }

  template <bool kIsShifted, class Plain, u32 kRows>
  __device__ __forceinline__ void store(const Plain& plain, uint4 (&results)[kRows]) const {
    auto rows = loaded<kIsShifted>();
    if constexpr (kIsShifted) {
      const auto next = [](u32 word) { return __shfl_down_sync(~0U, word, 1); };
#pragma unroll
      for (uint4& low : results)
        low = shifted(low, {next(low.x), next(low.y), next(low.z), next(low.w)}, shift);
      rows.room = warp_lane() * kVectorBytes < row_step(true) ? stored_end<true>() - rows.at : 0;
      rows.at += shift;
    }
    plain.store(rows, results);
  }
};

// Runs many rows at a time, up to the last or to a sum that needs care. Returns where it has
// stopped. It calls no function, so that it has all the registers.
template <class T, u32 kSources, bool kIsShifted>
__device__ __noinline__ int run_long_rows(const Step& step, const Transfer& transfer,
                                          WarpRows own) {
  __builtin_assume(__isShared(&step) && __isShared(&transfer));
  constexpr u32 kRows = 16 / kSources;
  constexpr int kStride = kWarps * row_step(kIsShifted);
  const PlainTransfer<T, kSources> plain(step, transfer);
#pragma unroll 1
  for (; own.at + kStride < own.stored_end<kIsShifted>(); own.at += kRows * kStride) {
    uint4 values[kSources][kRows] = {};
    if (__any_sync(~0U, !plain.combine(own.loaded<kIsShifted>(), values))) break;
    own.store<kIsShifted>(plain, values[0]);
  }
  return own.at;
}

// Runs this warp's share of a plain transfer. The warp that `has_edges` also takes the elements
// before and after the vectors.
template <class T, u32 kSources, bool kIsShifted>
__device__ __noinline__ void run_plain(const Step& step, const Transfer& transfer, WarpRows own,
                                       bool has_edges) {
  __builtin_assume(__isShared(&step) && __isShared(&transfer));
  constexpr int kStride = kWarps * row_step(kIsShifted);
  const PlainTransfer<T, kSources> plain(step, transfer);
  const int stored_end = own.stored_end<kIsShifted>();
  if (has_edges) {
    using Bits =
        std::conditional_t<sizeof(T) == 4, u32, std::conditional_t<sizeof(T) == 2, u16, u8>>;
    const int stored_bytes = stored_end - own.first;
    const int head = own.first + own.shift;
#pragma unroll 1
    for (int at = warp_lane() * sizeof(T); at + stored_bytes < transfer.bytes;
         at += kWarpSize * sizeof(T)) {
      const Rows<0> edge{at < head ? at : at + stored_bytes, 1, true};
      const Bits result[] = {plain.template combine_one<Bits>(edge)};
      plain.store(edge, result);
    }
  }
#pragma unroll 1
  for (; own.at < stored_end; own.at += kStride) {
    if (own.at + kStride < stored_end)
      own.at = run_long_rows<T, kSources, kIsShifted>(step, transfer, own);
    if (own.at >= stored_end) return;
    uint4 result[] = {plain.template combine_one<uint4>(own.loaded<kIsShifted>())};
    own.store<kIsShifted>(plain, result);
  }
}

// Returns false, having done nothing, unless the transfer is plain. `warp` is this one's position
// among the block's.
__device__ __forceinline__ bool run_if_plain(const Step& step, const Transfer& transfer, u32 warp) {
  const u64 sources = step.contributors(transfer);
  const u64 targets = step.receivers(transfer);
  const u32 count = __popcll(sources);
  // Each thread looks at one member. An LL message in shared memory counts as two alignments.
  const u32 member = warp_lane();
  const std::byte* const source = step.data_of(transfer, member);
  const std::byte* const target = step.target_of(transfer, member);
  const auto alignments = [](const std::byte* at) {
    return __isShared(at) ? 3U : 1U << misalignment(at);
  };
  const u32 bits =
      __reduce_or_sync(~0U, (contains(sources, member) ? alignments(source) : 0) |
                                (contains(targets, member) ? alignments(target) << 16 : 0));
  if (__popc(bits) != 2 || high_half(sources | targets) != 0 || count > kMaxPlainSources)
    return false;

  const u32 aligned_at = -ctz(bits) % kVectorBytes;
  const u32 shift = (ctz(bits) - ctz(bits >> 16)) % kVectorBytes;
  const u32 first = min(aligned_at, transfer.bytes);
  // The rows start early, so that their stores fall on the cache lines of the first target.
  const u32 line_at = __shfl_sync(~0U, misalignment(target, 128), ctz(low_half(targets)));
  const u32 skew = (line_at + aligned_at + shift) % 128;
  const WarpRows own{
      static_cast<int>(first - skew + warp * row_step(shift != 0)), static_cast<int>(first),
      static_cast<int>(transfer.bytes - (transfer.bytes - first) % kVectorBytes), shift};
  const auto run = [&]<class T, u32 kSources>(T /*zero*/, std::integral_constant<u32, kSources>) {
    shift == 0 ? run_plain<T, kSources, false>(step, transfer, own, warp == kWarps - 1)
               : run_plain<T, kSources, true>(step, transfer, own, warp == kWarps - 1);
  };
  if (transfer.action == Action::kCopy) return run(u8{}, std::integral_constant<u32, 1>{}), true;
  bool is_plain = count > 1;
  return with_plain_type(step.reduce_params, count,
                         [&](auto zero) {
                           is_plain &= (aligned_at | shift) % sizeof zero == 0;
                           if (!is_plain) return;
                           if (count == 2) return run(zero, std::integral_constant<u32, 2>{});
                           if (count <= 4) return run(zero, std::integral_constant<u32, 4>{});
                           run(zero, std::integral_constant<u32, kMaxPlainSources>{});
                         }) &&
         is_plain;
}

}  // namespace unjam::core
