#pragma once

// The mesh between the ranks of one host, over Unix sockets.

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/fork.hpp"
#include "transport/mesh.hpp"

namespace unjam::core {

// For connections that no mesh has yet. A send returns false if the socket is full for now.
bool try_send(int socket, Message& message);
std::optional<Message> decode(std::string_view datagram);

class SocketMesh final : public Mesh {
 public:
  explicit SocketMesh(int size);

  // Takes a connection for each rank, once. Messages sent before are dropped.
  void open(std::vector<UnsharedFile> sockets);

  void send(int peer, Message message) override;
  bool is_backed_up(int peer) override;
  void poll(std::chrono::milliseconds limit, const Handler& handler) override;
  void wake() override;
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
};

}  // namespace unjam::core
