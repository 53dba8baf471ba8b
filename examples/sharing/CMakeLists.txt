add_executable(take_turns take_turns.cpp)
target_link_libraries(take_turns PRIVATE vramalloc::vramalloc CUDA::cudart)
