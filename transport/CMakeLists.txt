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
  socket_mesh.cpp)
target_link_libraries(unjam_transport PUBLIC unjam_options ${UNJAM_FMT} CUDA::cudart_static)
