unjam_add_suites(unjam_stress_tests disorder_test.cpp eight_groups_test.cpp hangs_test.cpp
                 rescue_test.cpp trace_test.cpp)
find_package(nlohmann_json REQUIRED)
target_link_libraries(unjam_stress_tests PRIVATE GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(unjam_stress_tests
                           PRIVATE UNJAM_COMMAND_PATH="$<TARGET_FILE:unjam_command>")
add_dependencies(unjam_stress_tests unjam_command)
