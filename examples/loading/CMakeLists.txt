add_executable(load_file load_file.cpp)
target_link_libraries(load_file PRIVATE vramalloc::vramalloc CUDA::cudart)
