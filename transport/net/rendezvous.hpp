#pragma once

// How ranks on several hosts learn of each other. Each sends rank 0 its card: its host and where it
// listens. Once rank 0 has all, it sends them to everybody.
//
// An id does not say whether its job spans hosts, so this runs beside the search for peers on this
// host, and a job that is found whole there never needs it.

#include "transport/net/proxy.hpp"
#include "transport/net/root.hpp"

namespace unjam::core {

class Rendezvous {
 public:
  Rendezvous(const UniqueId& id, const std::string& job, Root root, NetworkSettings settings,
             int rank, int size);

  // Never waits. Throws if a peer has failed or gone.
  void advance();
  // The ranks on other hosts; none until all have been heard of.
  u64 far_ranks() const { return is_complete() ? far_ranks_ : 0; }
  bool is_complete() const { return cards_ == all_of(size_); }
  u64 ranks_heard_of() const { return cards_; }
  // So do those that have found the whole job on this host.
  u64 ranks_that_hung_up() const { return hung_up_; }
  std::string trouble() const;

  // Returns the ranks that are known to have heard. It may be called again.
  u64 tell(const Message& last_words);
  std::unique_ptr<Proxy> finish();

 private:
  bool should_begin();
  void begin();
  void take(int sender, const Message& message);
  void lay_routes(int peer);
  void complete();

  const Root root_;
  const NetworkSettings settings_;
  const Key secret_;
  const std::string beacon_name_;
  const u64 host_;
  const int rank_;
  const int size_;
  std::optional<Clock::time_point> started_;
  std::unique_ptr<Proxy> proxy_;
  std::string problem_;  // It matters only if the job turns out to need a network.
  UnsharedFile beacon_;  // Tells the ranks beside rank 0 that there are others elsewhere.
  std::vector<std::string> card_texts_;
  u64 cards_ = 0;
  u64 far_ranks_ = 0;
  u64 callers_ = 0;
  u64 hung_up_ = 0;
  u64 told_ = 0;
};

}  // namespace unjam::core
