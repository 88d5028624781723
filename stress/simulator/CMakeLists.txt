add_executable(
  unjam_simulate
  buffers.cpp
  device.cpp
  generator.cpp
  gpu.cpp
  result_checker.cpp
  main.cpp
  memory.cpp
  network.cpp
  oracle.cpp
  player.cpp
  program.cpp
  proxy.cpp
  world.cpp)
set_target_properties(unjam_simulate PROPERTIES OUTPUT_NAME unjam-simulate)
target_link_libraries(unjam_simulate PRIVATE unjam_api)
# Fibers switch stacks with longjmp, which the fortified version refuses to do.
target_compile_options(unjam_simulate PRIVATE -O1 -U_FORTIFY_SOURCE)
unjam_compile_as_one(unjam_simulate)
install(TARGETS unjam_simulate)

if(NOT UNJAM_BUILD_TESTS)
  return()
endif()

function(add_simulator_test name timeout_s)
  unjam_add_test(NAME ${name}.cpu COMMAND ${ARGN} PROPERTIES LABELS "cpu;slow" TIMEOUT ${timeout_s})
endfunction()

add_simulator_test(Simulator 300 unjam_simulate --seeds 100000 --seconds 60)
add_simulator_test(SimulatorLargeJobs 300 unjam_simulate --ranks 70 --seconds 4)
# This seed has no all-gather or reduce-scatter, whose million steps would take minutes.
add_simulator_test(SimulatorLargestJob 300 unjam_simulate --ranks 1024 --seeds 1 --seed 4)
add_simulator_test(SimulatorChecks 300 ${CMAKE_CURRENT_SOURCE_DIR}/check_itself
                   $<TARGET_FILE:unjam_simulate>)

# Seeds that once found a bug.
function(add_seed_test name seed)
  add_simulator_test(${name} 60 unjam_simulate --seeds 1 --seed ${seed})
endfunction()

# A stopped rank wakes, and is asked for a snapshot before it hears that its stall was reported.
add_seed_test(SimulatorReportsOnce 5233)
# A rank is stopped while it closes, with its last message still unsent.
add_seed_test(SimulatorClosesLate 88292)
# A blocking batch waits on a stream that shares its hardware queue with a call that it needs.
add_seed_test(SimulatorSharesAQueue 20263)
# A rank connects to a member that has heard of an abort and dropped the group.
add_seed_test(SimulatorNamesAnAbort 32108)
# A device sync waits for a receive whose sender has dropped the group.
add_seed_test(SimulatorReportsALeaver 23833)
# A sync guard reaches its inline call only after a wait has returned that call's failure.
add_seed_test(SimulatorSkipsAnEndedCall 677)
