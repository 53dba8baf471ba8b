# libvramalloc.so and the layers inside it.

# spdlog and fmt are compiled in, hidden, so that a program's own copies never meet ours.
add_library(vram_base STATIC base/size_text.cpp)
target_include_directories(vram_base PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(vram_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(vram_base PUBLIC SPDLOG_FMT_EXTERNAL FMT_HEADER_ONLY)
