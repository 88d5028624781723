#pragma once

// The mesh over Unix sockets, and through the proxy to ranks on other hosts.

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/fork.hpp"
#include "transport/mesh.hpp"

namespace unjam::core {

// For connections that no mesh has yet. A send returns false if the socket is full for now.
bool try_send(int socket, Message& message);

struct Contacts {
  std::vector<UnsharedFile> sockets;  // By rank; empty for this one and the far ones.
  u64 far_ranks;
  std::shared_ptr<Proxy> proxy;
};

class SocketMesh final : public Mesh {
 public:
  explicit SocketMesh(int size);

  // Once. Messages sent before are dropped.
  void open(Contacts contacts);

  void send(int peer, Message message) override;
  bool is_backed_up(int peer) override;
  void poll(std::chrono::milliseconds limit, const Handler& handler) override;
  void wake() override;
  // Pairs with the release in open, which publishes the proxy.
  u64 far_ranks() const override { return far_ranks_.load(std::memory_order_acquire); }
  Proxy* proxy() const override { return far_ranks() != 0 ? proxy_.get() : nullptr; }
  void close() override;

 private:
  struct Connection {
    UnsharedFile socket;
    std::deque<Message> unsent;
  };

  static void flush(Connection& connection);
  void receive(int peer, const Handler& handler);

  std::mutex mutex_;
  std::vector<Connection> connections_;
  File wake_;
  std::atomic<u64> far_ranks_ = 0;
  std::shared_ptr<Proxy> proxy_;  // Last, since its thread uses wake_.
};

}  // namespace unjam::core
