# Tests of the library's inner parts, which need no ranks and no GPU.
add_executable(unjam_unit_tests diagnosis_test.cpp memory_test.cpp network_test.cpp
                                plans_test.cpp policy_test.cpp)
target_link_libraries(unjam_unit_tests PRIVATE unjam_collectives unjam_diagnosis GTest::gtest_main)
target_compile_options(unjam_unit_tests PRIVATE -O0)
unjam_compile_as_one(unjam_unit_tests)

# These proofs take ten times as long as all the rest.
set(largest Members/Plans.ComputeTheirCollectives/64)
add_test(NAME Unit.cpu COMMAND unjam_unit_tests --gtest_filter=-${largest})
add_test(NAME LargestPlans.cpu COMMAND unjam_unit_tests --gtest_filter=${largest})
set_tests_properties(Unit.cpu PROPERTIES LABELS cpu TIMEOUT 300)
set_tests_properties(LargestPlans.cpu PROPERTIES LABELS "cpu;slow" TIMEOUT 300
                                                 FAIL_REGULAR_EXPRESSION "PASSED  . 0 tests")
