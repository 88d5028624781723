#pragma once

// What one rank has pending at one moment, as it tells its peers.

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/portable.hpp"
#include "unjam/types.hpp"

namespace unjam::core {

// How far a job's stream has come. A blocking call shows that only once it stalls.
enum class Reach : u8 { kNotYet, kUnknown, kReached };

// What a finished call adds to the history of its tag's bucket. It is odd, so that it has an
// inverse.
constexpr u64 weight_of_tag(u64 tag) { return mix(1, tag) | 1; }

struct Snapshot {
  struct Group {
    u64 key;
    u32 name_at;  // In `names`.
    u16 name_bytes;
    u8 size;
    u8 has_graphs;  // Their replays make calls that no snapshot shows.
    std::array<u8, kMaxRanks> ranks;
  };

  struct Lane {
    u64 key;
    u64 calls;
    u64 history;  // Where two ranks' differ, their calls on the lane cannot be told apart.
  };

  struct Job {
    u64 id;
    u64 awaited;  // If it is a stream's wait, the id of the job that it waits for.
    u64 stream;   // 0 if it has none, or one that other jobs cannot be known to share.
    u32 age_ms;
    Reach reach;
    u8 blocks;  // Later work on its stream waits for it.
    u8 has_callback;
    u8 reported;
  };

  struct Call {
    u64 group;
    u64 lane;
    u64 members;  // Ranks of the context.
    u64 needs;    // Those of the others without whom it can never finish here.
    u64 number;   // The tag, or else the lane's calls before it.
    u64 count;
    u32 job;  // Its place in `jobs`.
    Collective collective;
    DataType type;
    u16 tagged;
    u64 site;  // 1 + its place in `sites`, or 0.
  };

  // Where calls were made: a file and line, or with no line what is known of the code.
  struct Site {
    u32 text_at;  // In `names`.
    u32 text_bytes;
    u32 line;
  };
  static constexpr std::size_t kMostSites = 1024;

  // A thread that is inside a wait of Unjam's with no time limit.
  struct Sleeper {
    u64 thread;
    u64 job_id;

    bool operator==(const Sleeper&) const = default;
  };

  struct Host {
    u64 process;    // 0 if the rank has not answered.
    u64 heartbeat;  // Changes while the daemon runs and finds nothing to do.
    u64 finished;   // Calls so far.
    u64 parked;     // Sums up the threads that only another could wake; 0 if nobody looked.
  };

  Host host{};
  std::vector<Group> groups;  // Those that have not failed.
  std::vector<char> names;
  std::vector<Lane> lanes;  // Those that have had a call.
  std::vector<Job> jobs;    // In the order that they were started.
  std::vector<Call> calls;  // The same.
  std::vector<Site> sites;
  std::vector<Sleeper> sleepers;
  std::vector<u64> awake;  // The program's other threads, and the sleepers.
  bool is_dead = false;    // Not sent: whoever asked knows why no answer came.

  bool is_silent() const { return host.process == 0; }

  std::string encode() const;
  // Empty if the bytes are not a whole snapshot that agrees with itself.
  static std::optional<Snapshot> decode(std::string_view bytes);
};

}  // namespace unjam::core
