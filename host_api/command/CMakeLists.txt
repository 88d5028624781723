find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Starts ranks, fills and checks their buffers and times their calls. bench/ shares it.
add_library(
  unjam_harness STATIC
  board.cpp
  children.cpp
  cpu_device.cpp
  cuda_device.cpp
  exercise.cpp
  kernels.cu
  launcher.cpp
  pattern.cpp
  placement.cpp
  rank.cpp
  sizes.cpp
  team.cpp
  timing.cpp)
target_link_libraries(unjam_harness PUBLIC unjam::unjam ${UNJAM_FMT}
                      PRIVATE unjam_options CUDA::cudart_static)

add_executable(unjam_command bench.cpp bench_report.cpp demo.cpp gpt2.cpp main.cpp)
set_target_properties(unjam_command PROPERTIES OUTPUT_NAME unjam)
target_link_libraries(unjam_command PRIVATE unjam_harness unjam_options CLI11::CLI11
                                            nlohmann_json::nlohmann_json)
