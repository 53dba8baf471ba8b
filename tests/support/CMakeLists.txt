include(GoogleTest)

add_library(test_main STATIC isolated_main.cpp)
target_include_directories(test_main PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_main PUBLIC GTest::gtest GTest::gmock)

# vramalloc_add_test(name SOURCES ... LIBRARIES ...): each case becomes a CTest test that finds the
# simulated GPU as its libcuda.so.1.
function(vramalloc_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE test_main ${arg_LIBRARIES})
  # Test bodies gain nothing from optimisation, and compile several times as fast without it.
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 600 ENVIRONMENT LD_LIBRARY_PATH=${VRAMALLOC_SIM_DIR})
endfunction()
