# Builds as part of Unjam, or by itself against an installed Unjam:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(unjam_examples LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(unjam 0.1 REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(first_all_reduce first_all_reduce.cpp)
target_link_libraries(first_all_reduce PRIVATE unjam::unjam)

# Unjam itself asks for no CUDA Toolkit. This program needs one to copy to and from the GPU.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_compile_definitions(first_all_reduce PRIVATE WITH_CUDA)
  target_link_libraries(first_all_reduce PRIVATE CUDA::cudart_static)
endif()

add_executable(any_order any_order.cpp)
target_link_libraries(any_order PRIVATE unjam::unjam Threads::Threads)

add_executable(all_gather_in_c all_gather_in_c.c)
set_target_properties(all_gather_in_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(all_gather_in_c PRIVATE unjam::unjam)

if(NOT PROJECT_IS_TOP_LEVEL)
  foreach(example first_all_reduce any_order all_gather_in_c)
    target_link_libraries(${example} PRIVATE unjam_options)
  endforeach()
endif()
