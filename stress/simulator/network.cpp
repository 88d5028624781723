#include "stress/simulator/network.hpp"

namespace unjam::simulator {

class Network::End final : public core::Mesh {
 public:
  End(Network& network, int rank) : network_(network), rank_(rank) {}

  void send(int peer, core::Message message) override {
    network_.send(rank_, peer, std::move(message));
  }
  bool is_backed_up(int /*peer*/) override { return false; }
  void poll(std::chrono::milliseconds limit, const Handler& handler) override {
    network_.poll(rank_, network_.world_.now() + limit, handler);
  }
  void wake() override {
    network_.inboxes_[rank_].woken = true;
    network_.world_.wake(&network_.inboxes_[rank_]);
  }
  const core::RankSet& far_ranks() const override { return far_ranks_; }
  void hold(int /*peer*/) override {}
  void let_go(int /*peer*/) override {}
  std::unique_ptr<core::FarLane> carry(core::MirrorLayout /*layout*/) override { return {}; }
  void drop_parked(int /*peer*/, core::u64 /*lane*/) override {}
  void close() override { network_.hang_up(rank_); }

 private:
  Network& network_;
  int rank_;
  const core::RankSet far_ranks_;  // All share a host.
};

Network::Network(World& world, int ranks)
    : world_(world),
      longest_trip_(world.random().one_of<Nanoseconds>({10us, 10us, 300us, 5ms})),
      inboxes_(ranks) {
  for (Inbox& inbox : inboxes_) inbox.by_sender.resize(ranks);
}

std::shared_ptr<core::Mesh> Network::mesh_of(int rank) {
  return std::make_shared<End>(*this, rank);
}

void Network::hang_up(int rank) {
  for (int peer = 0; peer < std::ssize(inboxes_); ++peer) send(rank, peer, {core::Topic::kHangUp});
  inboxes_[rank].closed = true;
}

void Network::send(int from, int to, core::Message message) {
  if (from == to || inboxes_[from].closed || inboxes_[to].closed) return;
  message.text.resize(core::least(message.text.size(), core::kMaxTextBytes));
  inboxes_[to].by_sender[from].push_back(
      {world_.now() + world_.random().up_to(longest_trip_), std::move(message)});
  world_.wake(&inboxes_[to]);
}

void Network::poll(int rank, Moment end, const core::Mesh::Handler& handler) {
  Inbox& inbox = inboxes_[rank];
  for (bool done = false; !done;) {
    Moment next = end;
    done = std::exchange(inbox.woken, false) || world_.now() >= end;
    for (int peer = 0; peer < std::ssize(inboxes_); ++peer) {
      std::deque<Parcel>& parcels = inbox.by_sender[peer];
      for (; !parcels.empty() && parcels.front().due <= world_.now(); done = true) {
        handler(peer, std::move(parcels.front().message));
        parcels.pop_front();
      }
      if (!parcels.empty()) next = core::least(next, parcels.front().due);
    }
    if (!done) world_.sleep(&inbox, next);
  }
}

}  // namespace unjam::simulator
