# Keeps a clean build under five minutes on two cores. Most of it would go on parsing the same
# headers again for every file.

# The library's files stay apart, for quick rebuilds, and share precompiled headers. A compiler
# cache does better without them.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER MATCHES ccache)
  set(headers algorithm chrono condition_variable cuda/atomic cuda/std/bit deque fmt/format.h
              functional map memory mutex optional span string thread unordered_map vector)
  list(TRANSFORM headers REPLACE .+ "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  foreach(target unjam_transport unjam_daemon unjam)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
endif()

unjam_compile_as_one(unjam_harness)
unjam_compile_as_one(unjam_command)
# These only read the command line and print, and CLI11 and JSON are slow to optimise.
set_source_files_properties(host_api/command/main.cpp host_api/command/bench_report.cpp
                            TARGET_DIRECTORY unjam_command PROPERTIES COMPILE_OPTIONS -O0)
