unjam_add_suites(unjam_stress_tests disorder_test.cpp eight_groups_test.cpp hangs_test.cpp
                 rescue_test.cpp trace_test.cpp)
find_package(nlohmann_json REQUIRED)
target_link_libraries(unjam_stress_tests PRIVATE GTest::gmock nlohmann_json::nlohmann_json)
target_compile_definitions(unjam_stress_tests
                           PRIVATE UNJAM_COMMAND_PATH="$<TARGET_FILE:unjam_command>")
add_dependencies(unjam_stress_tests unjam_command)

unjam_keep_lines(unjam_stress_tests)
add_library(unjam_late_plugin MODULE late_plugin.cpp)
target_link_libraries(unjam_late_plugin PRIVATE unjam::unjam)
target_compile_options(unjam_late_plugin PRIVATE -O2 -g1)
target_compile_definitions(unjam_stress_tests
                           PRIVATE UNJAM_PLUGIN_PATH="$<TARGET_FILE:unjam_late_plugin>")
add_dependencies(unjam_stress_tests unjam_late_plugin)
