add_executable(vramalloc_cli doctor_command.cpp main.cpp output.cpp replay_command.cpp
               replay_report.cpp self_test.cpp simulator_flags.cpp)
target_link_libraries(vramalloc_cli PRIVATE vram_replay CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(vramalloc_cli PROPERTIES OUTPUT_NAME vramalloc)
# Parsing and printing take no time to run, and most of the time to compile.
target_compile_options(vramalloc_cli PRIVATE -O0)
