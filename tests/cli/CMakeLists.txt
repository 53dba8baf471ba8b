vramalloc_add_test(cli_test
  SOURCES command_test.cpp replayer_test.cpp trace_reader_test.cpp traces_test.cpp
  LIBRARIES vram_replay ZLIB::ZLIB nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE VRAMALLOC_COMMAND="$<TARGET_FILE:vramalloc_cli>"
                           VRAMALLOC_TRACES="${PROJECT_SOURCE_DIR}/bench/traces")
add_dependencies(cli_test vramalloc_cli sim_driver)

if(NOT VRAMALLOC_SANITIZE)
  add_subdirectory(slow)
endif()
