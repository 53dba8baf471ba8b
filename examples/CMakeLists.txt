# A project of its own, built against an installed vramalloc:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(vramalloc_examples LANGUAGES C CXX)

find_package(vramalloc 0.1 REQUIRED)

add_executable(basics basics.c)
target_link_libraries(basics PRIVATE vramalloc::vramalloc)

find_package(CUDAToolkit QUIET)
if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "No CUDA toolkit was found, so only the example that needs none is built")
  return()
endif()

# The shared runtime, because the simulator can stand in for that one. On a GPU either works.
add_executable(graph graph.cpp)
target_link_libraries(graph PRIVATE vramalloc::vramalloc CUDA::cudart)

add_executable(ipc ipc.c)
target_link_libraries(ipc PRIVATE vramalloc::vramalloc CUDA::cudart)

add_subdirectory(loading)
add_subdirectory(sharing)

set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
add_executable(kernel kernel.cu)
target_link_libraries(kernel PRIVATE vramalloc::vramalloc)
