add_library(
  unjam_transport STATIC
  arena.cpp
  bootstrap.cpp
  cuda_driver.cpp
  cuda_memory.cpp
  exchange.cpp
  fork.cpp
  heaps.cpp
  host_memory.cpp
  mesh.cpp
  net/address.cpp
  net/connection.cpp
  net/far_peer.cpp
  net/frame_reader.cpp
  net/grants.cpp
  net/handshake.cpp
  net/lane_mirror.cpp
  net/meter.cpp
  net/proxy.cpp
  net/rendezvous.cpp
  net/root.cpp
  net/secret.cpp
  net/session.cpp
  net/sockets.cpp
  socket_mesh.cpp)
target_link_libraries(unjam_transport PUBLIC unjam_options ${UNJAM_FMT} CUDA::cudart_static)
add_subdirectory(verbs)
