#pragma once

#include <array>
#include <cstring>
#include <cuda/atomic>
#include <cuda/std/bit>

#include "base/block.hpp"
#include "base/portable.hpp"

namespace unjam::core {

// Tells the GPU's compiler that `pointer` is not into a block's own memory, which spares it a test.
template <class T>
UNJAM_PORTABLE T* in_global(T* pointer) {
#ifdef __CUDA_ARCH__
  return static_cast<T*>(__cvta_global_to_generic(__cvta_generic_to_global(pointer)));
#else
  return pointer;
#endif
}

// For words that the host or another rank touches. They may lie in mapped host memory, where only
// loads and stores are atomic.
template <class T>
UNJAM_PORTABLE auto system_atomic(T& word) {
  return cuda::atomic_ref<T, cuda::thread_scope_system>(*in_global(&word));
}

// For words that only this rank's daemon touches.
template <class T>
UNJAM_PORTABLE auto device_atomic(T& word) {
  return cuda::atomic_ref<T, cuda::thread_scope_device>(*in_global(&word));
}

constexpr auto kRelaxed = cuda::memory_order_relaxed;
constexpr auto kAcquire = cuda::memory_order_acquire;
constexpr auto kRelease = cuda::memory_order_release;
constexpr auto kAcqRel = cuda::memory_order_acq_rel;

// Orders for several acquires followed by one device_fence(), or for several releases that follow
// one. The GPU then pays for a single fence. On the CPU they are ordinary acquires and releases,
// because ThreadSanitizer does not understand fences.
#ifdef __CUDA_ARCH__
constexpr auto kFencedAcquire = kRelaxed;
constexpr auto kFencedRelease = kRelaxed;
constexpr auto kFencedAcqRel = kRelaxed;
UNJAM_PORTABLE void device_fence() {
  cuda::atomic_thread_fence(kAcqRel, cuda::thread_scope_device);
}
#else
constexpr auto kFencedAcquire = kAcquire;
constexpr auto kFencedRelease = kRelease;
constexpr auto kFencedAcqRel = kAcqRel;
UNJAM_PORTABLE void device_fence() {}
#endif

// Two adjacent words, aligned to 16 bytes. Each is atomic by itself, at system scope. The GPU moves
// both in one instruction, which takes one PCIe transaction if they are in host memory.
using WordPair = std::array<u64, 2>;

UNJAM_PORTABLE WordPair load_pair(u64* words, cuda::memory_order order) {
#ifdef __CUDA_ARCH__
  WordPair pair;
  if (order == kAcquire) {
    asm volatile("ld.acquire.sys.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair[0]), "=l"(pair[1])
                 : "l"(words)
                 : "memory");
    return pair;
  }
  asm volatile("ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(pair[0]), "=l"(pair[1])
               : "l"(words)
               : "memory");
  return pair;
#else
  return {system_atomic(words[0]).load(order), system_atomic(words[1]).load(order)};
#endif
}

// Here `order` must be one that is relaxed on the GPU.
UNJAM_PORTABLE void store_pair(u64* words, WordPair pair,
                               [[maybe_unused]] cuda::memory_order order) {
#ifdef __CUDA_ARCH__
  asm volatile("st.relaxed.sys.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(words), "l"(pair[0]), "l"(pair[1])
               : "memory");
#else
  system_atomic(words[0]).store(pair[0], order);
  system_atomic(words[1]).store(pair[1], order);
#endif
}

// For two sides that each store a word and then load the other's, so that at least one sees the
// other's store. The load has the order kAcquireAfterStore.
UNJAM_PORTABLE void store_before_loads(u64& word, u64 value) {
#ifdef __CUDA_ARCH__
  system_atomic(word).store(value, kRelaxed);
  cuda::atomic_thread_fence(cuda::memory_order_seq_cst, cuda::thread_scope_system);
#else
  system_atomic(word).store(value, cuda::memory_order_seq_cst);
#endif
}
#ifdef __CUDA_ARCH__
constexpr auto kAcquireAfterStore = kAcquire;
#else
constexpr auto kAcquireAfterStore = cuda::memory_order_seq_cst;
#endif

// Copies a record that the host has published and will not change, with a thread for each word.
// System-scope loads bypass the caches, where a long-running kernel may still hold the memory's old
// contents. Fetches with different values of `first_warp` run in parallel.
template <class Block, class Record>
UNJAM_PORTABLE void fetch_from_host(Block& block, Record& to, Record& from, u32 first_warp = 0) {
  static_assert(sizeof(Record) % sizeof(u64) == 0 && alignof(Record) >= alignof(u64));
  static_assert(sizeof(Record) / sizeof(u64) <= 2 * u64{kMaxRanks});
  const u32 first = (block.thread_index() - 32 * first_warp) % Block::kSize;
  for (u32 i = first; i < sizeof(Record) / sizeof(u64); i = next_index<Block>(i)) {
    // Ordered by the caller's acquire of whatever announced the record.
    const u64 word = system_atomic(reinterpret_cast<u64*>(&from)[i]).load(kRelaxed);
    memcpy(reinterpret_cast<u64*>(&to) + i, &word, sizeof word);
  }
}

// Like fetch_from_host, but the calling thread reads the whole record.
template <class Record>
UNJAM_PORTABLE Record fetch_by_one_thread(Record& from) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a record may be a pointer.
  std::array<u64, sizeof(Record) / sizeof(u64)> words{};
  UNJAM_UNROLL
  for (u32 i = 0; i < words.size(); ++i) {
    words[i] = system_atomic(reinterpret_cast<u64*>(&from)[i]).load(kRelaxed);
  }
  return __builtin_bit_cast(Record, words);  // CUDA 12.8's bit_cast refuses member initialisers.
}

}  // namespace unjam::core
