add_executable(soak main.cpp worker.cpp)
target_link_libraries(soak PRIVATE api_user)
set_target_properties(soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
if(VRAMALLOC_SANITIZE)
  target_compile_definitions(soak PRIVATE VRAMALLOC_SANITIZED)
endif()

foreach(backend vmm malloc async)
  add_test(NAME Soak.Short/${backend} COMMAND soak 100000 backend:${backend})
  set_tests_properties(Soak.Short/${backend} PROPERTIES TIMEOUT 600
                       ENVIRONMENT LD_LIBRARY_PATH=${VRAMALLOC_SIM_DIR})
endforeach()
