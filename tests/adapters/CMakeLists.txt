add_executable(entry_points_test entry_points_test.cpp)
target_link_libraries(entry_points_test PRIVATE vramalloc_adapters sim_runtime sim_driver
                      vramsim_headers cuda_headers)
set_target_properties(entry_points_test PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME Adapters.entry_points COMMAND entry_points_test)
set_tests_properties(Adapters.entry_points PROPERTIES TIMEOUT 600 ENVIRONMENT
  "LD_LIBRARY_PATH=${VRAMALLOC_SIM_DIR};VRAMALLOC_SIM=capacity:256MiB,devices:2")

# nvcc's programs carry no sanitizer runtime, so they cannot load sanitized libraries.
if(VRAMALLOC_SANITIZE)
  return()
endif()
find_program(VRAMALLOC_NVCC nvcc HINTS ${VRAMALLOC_CUDA_INCLUDE_DIR}/../bin)
add_test(NAME Adapters.thrust_and_cccl
         COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/cccl_test.sh ${VRAMALLOC_NVCC} ${PROJECT_BINARY_DIR})
set_tests_properties(Adapters.thrust_and_cccl PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77)
