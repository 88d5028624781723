# Keeps a clean build under five minutes on two cores. Most of it would go on parsing the same
# headers again for every file.

foreach(target unjam_transport unjam_collectives unjam_daemon unjam unjam_harness unjam_command)
  unjam_compile_as_one(${target})
endforeach()
# These only read the command line and print, and CLI11 and JSON are slow to optimise.
set_source_files_properties(host_api/command/main.cpp host_api/command/bench_report.cpp
                            host_api/command/plan.cpp host_api/command/topo.cpp
                            TARGET_DIRECTORY unjam_command PROPERTIES COMPILE_OPTIONS -O0)
