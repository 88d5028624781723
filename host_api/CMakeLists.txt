add_library(
  unjam SHARED
  batch.cpp
  c_api.cpp
  callbacks.cpp
  context.cpp
  device_choice.cpp
  group.cpp
  group_builder.cpp
  groups.cpp
  job_table.cpp
  launchers.cpp
  monitor.cpp
  rank.cpp
  request.cpp
  rescuer.cpp
  runtime.cpp
  settings.cpp
  start_order.cpp
  submitter.cpp
  unique_id.cpp
  waiting.cpp
  wording.cpp
  work.cpp)
add_library(unjam::unjam ALIAS unjam)
target_include_directories(unjam PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(unjam PUBLIC cxx_std_20)
target_compile_definitions(unjam PRIVATE UNJAM_VERSION="${PROJECT_VERSION}")
target_link_libraries(unjam PRIVATE unjam_daemon)
target_link_options(unjam PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(unjam PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "")
if(NOT SKBUILD)
  set_target_properties(unjam PROPERTIES VERSION ${PROJECT_VERSION})
endif()

add_subdirectory(python)
add_subdirectory(nccl)
add_subdirectory(command)
