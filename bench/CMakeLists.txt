find_package(CLI11 REQUIRED)

add_executable(unjam_vs_nccl footprint.cpp nccl.cpp race.cpp unjam_vs_nccl.cpp)
target_link_libraries(unjam_vs_nccl PRIVATE unjam_harness unjam_options CLI11::CLI11
                                            ${CMAKE_DL_LIBS})
unjam_compile_as_one(unjam_vs_nccl)
# It only reads the command line and prints, and CLI11 is slow to optimise.
set_source_files_properties(unjam_vs_nccl.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(unjam_pending_cost pending_cost.cpp)
target_link_libraries(unjam_pending_cost PRIVATE unjam_harness unjam_options)
target_compile_options(unjam_pending_cost PRIVATE -O1)
