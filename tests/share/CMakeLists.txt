add_executable(tenant blocks.cpp competitor.cpp tenant.cpp)
target_include_directories(tenant PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tenant PRIVATE vramalloc sim_driver Threads::Threads)

# The examples, with the simulator's runtime in place of NVIDIA's.
add_executable(take_turns ${PROJECT_SOURCE_DIR}/examples/sharing/take_turns.cpp)
add_executable(load_file ${PROJECT_SOURCE_DIR}/examples/loading/load_file.cpp)
foreach(example take_turns load_file)
  target_link_libraries(${example} PRIVATE vramalloc sim_runtime cuda_headers)
  add_dependencies(${example} sim_driver)
endforeach()

foreach(program tenant take_turns load_file)
  target_compile_options(${program} PRIVATE -O0)
  set_target_properties(${program} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

foreach(area hand_over budget peers top examples churn)
  add_test(NAME Share.${area} COMMAND python3 -B ${CMAKE_CURRENT_SOURCE_DIR}/${area}_test.py)
  set_tests_properties(Share.${area} PROPERTIES TIMEOUT 600 ENVIRONMENT
                       "BUILD=${PROJECT_BINARY_DIR};SANITIZE=${VRAMALLOC_SANITIZE}")
endforeach()
