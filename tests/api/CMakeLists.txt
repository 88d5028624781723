unjam_add_suites(
  unjam_api_tests
  address_limit_test.cpp
  collectives_test.cpp
  departures_test.cpp
  extents_test.cpp
  failures_test.cpp
  graphs_test.cpp
  groups_test.cpp
  held_streams_test.cpp
  interrupts_test.cpp
  joining_test.cpp
  lifetime_test.cpp
  lists_test.cpp
  many_groups_test.cpp
  mappings_test.cpp
  matching_test.cpp
  numbers_test.cpp
  nvtx_test.cpp
  protocols_test.cpp
  queue_test.cpp
  refusals_test.cpp
  registered_buffers_test.cpp
  slow_links_test.cpp
  work_test.cpp)

add_library(unjam_nvtx_tool MODULE nvtx_tool.c)
target_link_libraries(unjam_nvtx_tool PRIVATE unjam_options)
target_compile_definitions(unjam_api_tests
                           PRIVATE UNJAM_NVTX_TOOL_PATH="$<TARGET_FILE:unjam_nvtx_tool>")
add_dependencies(unjam_api_tests unjam_nvtx_tool)

# `cmake --build build --target memcheck` runs a cross-section under compute-sanitizer, on a GPU.
find_program(UNJAM_COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
if(UNJAM_COMPUTE_SANITIZER)
  # Under the sanitizer, a thread that waits for a blocking call, or queues a second, holds up other
  # threads' CUDA calls. In these cases no rank does so before the others have launched.
  set(cases
      Collectives.*BuffersAtOddAddresses Collectives.BlockingCallsOneAtATime RegisteredBuffers.AnAbort*
      UnevenAllToAll.PreemptedAfterEveryStep Numbers.EveryTypeAndReductionInALargeCall
      Matching.EveryCollectiveTakesATag Batches.OneOfEverything* Mismatches.InSmallCalls)
  list(TRANSFORM cases APPEND /cuda)
  list(JOIN cases : filter)
  add_custom_target(
    memcheck
    COMMAND ${CMAKE_COMMAND} -E env UNJAM_TEST_TIME_SCALE=10 ${UNJAM_COMPUTE_SANITIZER} --tool
            memcheck --error-exitcode 1 $<TARGET_FILE:unjam_api_tests> --gtest_filter=${filter}
    USES_TERMINAL VERBATIM)
endif()
