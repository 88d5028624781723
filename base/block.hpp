#pragma once

// The daemon is written once, for a *block*: a thread block on the GPU, one thread on the CPU. All
// threads of a block take the same path through a function that takes a Block.
//
// A Block (see GpuBlock and CpuBlock) has these members:
//
//   kSize                      the number of threads
//   thread_index()             this thread's index
//   is_leader()                whether that index is 0
//   assume_shared(space)       tells the compiler that `space` is in the block's shared memory
//
//   sync()                     a barrier, which also orders the block's memory accesses
//   any(bool)                  a barrier that returns whether any thread passed true
//   reduce_or(u32)             a barrier that returns the OR of all threads' bits
//   reduce_max(u64)            a barrier that returns the largest of all threads' values
//   sync_without_post_warps()  a barrier for all warps but those of WarpRole::kPost
//
//   now_ns()                   a monotonic clock; threads may read different values
//   kPollsForAClockRead        how many polls of a word take as long as a few reads of that clock
//   pause(waited_ns)           backs off between two polls of a peer
//   idle(quiet_ns)             backs off in a worker that has nothing to run
//
//   move(Step, vote)           runs the copy-and-reduce loops and then any(vote); the caller must
//                              also put a barrier before it
//
// These members control programmatic dependent launch, and do nothing on the CPU:
//
//   kStartsEarly               the block may start while its stream's previous kernel still runs
//   await_stream()             waits for that kernel; until then, touch only the daemon's memory
//   all_peers_arrived()        the running call no longer depends on a late rank, so the stream's
//                              next kernel may start
//   serve_others()             the block may now run other streams' calls, so all_peers_arrived()
//                              has no effect from here on
//   about_to_exit()            after await_stream(): the block will not wait again, so the stream's
//                              next kernel may start

#include "base/portable.hpp"

namespace unjam::core {

// A thread's next index in a block-wide loop over ranks, moves or channels. A GPU block has a
// thread for each of those, so there the loop ends after one pass and compiles to a single test.
template <class Block>
UNJAM_PORTABLE constexpr u32 next_index(u32 index) {
  return Block::kSize >= 2 * kMaxRanks ? ~0U : index + Block::kSize;
}

// Warps are specialised: between two steps some poll peers, some write headers and some prepare the
// next step. Each value is the index of that role's first thread. A CPU block takes all roles.
enum class WarpRole : u32 {
  kLink = 0,                  // Polls the links, with a thread for each peer.
  kPost = kMaxRanks,          // Writes headers and publishes steps, with a thread for each peer.
  kHeaders = 2 * kMaxRanks,   // Reads headers, with a thread for each peer.
  kControl = 3 * kMaxRanks,   // Sets up the work item.
  kMoves = 4 * kMaxRanks,     // Prepares the next step, with a thread for each move.
  kChannels = 6 * kMaxRanks,  // Polls earlier calls, with a thread for each channel.
};

// The thread's index within `role`. For a thread of another role, the result is too large to be a
// peer, a move or a channel.
template <class Block>
UNJAM_PORTABLE u32 index_in_role(Block& block, WarpRole role) {
  return (block.thread_index() - static_cast<u32>(role)) % Block::kSize;
}

// Copies a record with a thread for each word, starting at the block's warp `first_warp`.
template <class Block, class Record>
UNJAM_PORTABLE void copy_words(Block& block, Record& to, const Record& from, u32 first_warp) {
  static_assert(sizeof(Record) % sizeof(u64) == 0 && alignof(Record) >= alignof(u64));
  static_assert(sizeof(Record) / sizeof(u64) <= 2 * u64{kMaxRanks});
  if constexpr (Block::kSize == 1) {
    to = from;
  } else if (const u32 i = block.thread_index() - 32 * first_warp;
             i < sizeof(Record) / sizeof(u64)) {
    reinterpret_cast<u64*>(&to)[i] = reinterpret_cast<const u64*>(&from)[i];
  }
}

// What a block is waiting for: a change of `*word` from the value `seen`. Every wait in the daemon
// has this form. A null word means "not waiting".
struct Watch {
  u64* word = nullptr;
  u64 seen = 0;

  UNJAM_PORTABLE explicit operator bool() const { return word != nullptr; }
};

}  // namespace unjam::core
