# The harness of the black-box suites, with their main().
add_library(
  unjam_test_support STATIC
  shared_state.cpp
  buffer.cpp
  deadline.cpp
  device_stream.cpp
  gpu.cpp
  hosts.cpp
  job.cpp
  kernels.cu
  main.cpp
  processes.cpp
  protocols.cpp
  rank_fixture.cpp
  reference.cpp
  shape.cpp
  steps.cpp
  checked_call.cpp)
target_link_libraries(
  unjam_test_support
  PUBLIC unjam::unjam GTest::gtest fmt::fmt
  PRIVATE unjam_options CUDA::cudart_static)
unjam_compile_as_one(unjam_test_support)

# Pure functions that work out expected values, which no other thread sees. ThreadSanitizer would
# make them many times slower than the calls under test.
if(UNJAM_SANITIZE MATCHES thread)
  set_source_files_properties(reference.cpp shape.cpp PROPERTIES COMPILE_OPTIONS
                                                                 -fno-sanitize=thread)
endif()
