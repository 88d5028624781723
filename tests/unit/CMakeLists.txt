# Tests of the library's inner parts, which need no ranks and no GPU.
add_executable(
  unjam_unit_tests
  seq_reservation_test.cpp
  checker.cpp
  conversions_test.cpp
  cpu_loops_test.cpp
  diagnosis_test.cpp
  host_plans_test.cpp
  memory_test.cpp
  message_test.cpp
  network_test.cpp
  plans_test.cpp
  policy_test.cpp
  exit_policy_test.cpp
  plan_switching_test.cpp
  stragglers_test.cpp
  topology_test.cpp
  verbs_test.cpp
  working_set_test.cpp
  direct_plans_test.cpp
  mapping_limits_test.cpp
  path_test.cpp
  withdrawal_test.cpp)
target_link_libraries(unjam_unit_tests PRIVATE unjam_api GTest::gmock_main)
target_compile_options(unjam_unit_tests PRIVATE -O0)
unjam_compile_as_one(unjam_unit_tests)

add_library(unjam_mock_nvml SHARED mock_nvml.c)
target_link_libraries(unjam_mock_nvml PRIVATE unjam_options)
set_target_properties(unjam_mock_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mock_nvml)
target_compile_definitions(unjam_unit_tests
                           PRIVATE UNJAM_MOCK_NVML_PATH="$<TARGET_FILE:unjam_mock_nvml>")
add_dependencies(unjam_unit_tests unjam_mock_nvml)

# These proofs take ten times as long as all the rest.
set(largest Members/Plans.ComputeTheirCollectives/64:Large*)
unjam_add_test(NAME Unit.cpu COMMAND unjam_unit_tests --gtest_filter=-${largest})
unjam_add_test(NAME LargestPlans.cpu COMMAND unjam_unit_tests --gtest_filter=${largest})
set_tests_properties(Unit.cpu PROPERTIES LABELS cpu TIMEOUT 300)
set_tests_properties(LargestPlans.cpu PROPERTIES LABELS "cpu;slow" TIMEOUT 300
                                                 FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
# The proofs would take minutes without it.
set_source_files_properties(checker.cpp PROPERTIES COMPILE_OPTIONS -O2)
