set_directory_properties(PROPERTIES LABELS slow)

add_test(NAME demo COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/demo.sh ${PROJECT_BINARY_DIR})

vramalloc_add_test(all_traces_test SOURCES all_traces_test.cpp LIBRARIES vram_replay)
target_compile_definitions(all_traces_test PRIVATE
                           VRAMALLOC_MORE_TRACES="${PROJECT_SOURCE_DIR}/../shared/traces")
add_dependencies(all_traces_test sim_driver)
