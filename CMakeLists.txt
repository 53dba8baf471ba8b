cmake_minimum_required(VERSION 3.22)
project(vramalloc VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "A caching allocator for CUDA device memory")

option(VRAMALLOC_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
if(VRAMALLOC_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
