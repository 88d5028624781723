set(UNJAM_TEST_PYTHON "" CACHE STRING "A Python with PyTorch and pytest, to test the backend with")
if(NOT UNJAM_TEST_PYTHON)
  return()
endif()

set(markers "not cuda" cuda)
set(backends cpu cuda)
foreach(backend marker IN ZIP_LISTS backends markers)
  add_test(NAME PyTorch.${backend} COMMAND ${UNJAM_TEST_PYTHON} -m pytest --quiet -m ${marker}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set(variables PYTHONPATH=path_list_prepend:${PROJECT_BINARY_DIR}/python
                UNJAM_CACHE_DIR=set:${PROJECT_BINARY_DIR}/python/cache)
  set_tests_properties(
    PyTorch.${backend}
    PROPERTIES LABELS "${backend};python;slow" RESOURCE_LOCK ${backend} TIMEOUT 900
               SKIP_RETURN_CODE 77 ENVIRONMENT_MODIFICATION "${variables}")
endforeach()
