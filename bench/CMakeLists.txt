find_package(CLI11 REQUIRED)

add_executable(unjam_vs_nccl footprint.cpp nccl.cpp race.cpp unjam_vs_nccl.cpp)
target_link_libraries(unjam_vs_nccl PRIVATE unjam_harness unjam_options CLI11::CLI11
                                            ${CMAKE_DL_LIBS})
