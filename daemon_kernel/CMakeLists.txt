add_library(
  unjam_daemon STATIC
  cpu/cpu_device.cpp
  cpu/loops.cpp
  daemon_memory.cpp
  gpu/cuda_device.cpp
  gpu/cuda_graphs.cpp
  gpu/kernels.cu
  launcher.cpp)
target_link_libraries(unjam_daemon PUBLIC unjam_collectives)
