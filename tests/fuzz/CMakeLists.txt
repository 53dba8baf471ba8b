if(NOT VRAMALLOC_FUZZ)
  return()
endif()

add_executable(fuzz fuzz.cpp)
target_link_libraries(fuzz PRIVATE api_user)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
set_target_properties(fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
# Only the library's coverage should steer the search.
target_compile_options(api_user PRIVATE -O1 -fno-sanitize=fuzzer-no-link)
target_compile_options(sim_driver PRIVATE -fno-sanitize=fuzzer-no-link)
