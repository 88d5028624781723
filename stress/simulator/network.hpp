#pragma once

// The ranks' meshes. Messages take a random time, so snapshots are of different moments.

#include "stress/simulator/world.hpp"
#include "transport/mesh.hpp"

namespace unjam::simulator {

class Network {
 public:
  Network(World& world, int ranks);

  std::shared_ptr<core::Mesh> mesh_of(int rank);
  // What the end of its process does.
  void hang_up(int rank);

 private:
  class End;

  struct Parcel {
    Moment due;
    core::Message message;
  };

  struct Inbox {
    std::vector<std::deque<Parcel>> by_sender;
    bool woken = false;
    bool closed = false;
  };

  void send(int from, int to, core::Message message);
  void poll(int rank, Moment end, const core::Mesh::Handler& handler);

  World& world_;
  const Nanoseconds longest_trip_;
  std::vector<Inbox> inboxes_;
};

}  // namespace unjam::simulator
