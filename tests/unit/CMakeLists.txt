# Tests of the library's inner parts, which need no ranks and no GPU.
add_executable(unjam_unit_tests memory_test.cpp plans_test.cpp policy_test.cpp)
target_link_libraries(unjam_unit_tests PRIVATE unjam_collectives GTest::gtest_main)
target_compile_options(unjam_unit_tests PRIVATE -O0)
unjam_compile_as_one(unjam_unit_tests)

add_test(NAME Unit.cpu COMMAND unjam_unit_tests)
set_tests_properties(Unit.cpu PROPERTIES LABELS cpu TIMEOUT 300)
