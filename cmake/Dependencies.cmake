# Finds every dependency, then names all the missing ones at once with the commands that install them.
set(missing_names "")
set(missing_packages "")

macro(vramalloc_find name debian_packages)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_names ${name})
    string(APPEND missing_packages " ${debian_packages}")
  endif()
endmacro()

find_package(Threads REQUIRED)
vramalloc_find(absl libabsl-dev)
vramalloc_find(spdlog libspdlog-dev)
vramalloc_find(CLI11 libcli11-dev)
vramalloc_find(nlohmann_json nlohmann-json3-dev)
vramalloc_find(ZLIB zlib1g-dev)
if(VRAMALLOC_BUILD_TESTS)
  vramalloc_find(GTest "libgtest-dev libgmock-dev")
  if(GTest_FOUND AND NOT TARGET GTest::gmock)
    list(APPEND missing_names GoogleMock)
    string(APPEND missing_packages " libgmock-dev")
  endif()
endif()
if(VRAMALLOC_BUILD_BENCHMARKS)
  vramalloc_find(benchmark libbenchmark-dev)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/CudaHeaders.cmake)

set(remedies "")
if(missing_names)
  list(JOIN missing_names ", " missing_names)
  string(APPEND remedies "Missing: ${missing_names}. On Debian and Ubuntu:\n"
                         "  sudo apt-get install${missing_packages}\n")
endif()
if(NOT VRAMALLOC_CUDA_INCLUDE_DIR)
  string(APPEND remedies
    "Missing: the headers of CUDA 13 or later. Set CUDA_HOME to a toolkit, or fetch NVIDIA's:\n"
    "  python3 -m pip install --no-deps --target ${PROJECT_SOURCE_DIR}/.deps/cuda"
    " -r ${PROJECT_SOURCE_DIR}/scripts/cuda-headers.txt\n")
endif()
if(remedies)
  message(FATAL_ERROR "${remedies}Or run ./dev build, which installs what is missing.")
endif()

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${VRAMALLOC_CUDA_INCLUDE_DIR})

# spdlog and fmt as headers only, whether this spdlog bundles fmt or uses the system's. Include fmt
# as <spdlog/fmt/fmt.h>, which is right for both. spdlog's own header-only target will not do: it
# links the system's libfmt.so.
add_library(spdlog_headers INTERFACE)
target_include_directories(spdlog_headers SYSTEM INTERFACE
  $<TARGET_PROPERTY:spdlog::spdlog,INTERFACE_INCLUDE_DIRECTORIES>)
get_target_property(spdlog_definitions spdlog::spdlog INTERFACE_COMPILE_DEFINITIONS)
if("SPDLOG_FMT_EXTERNAL" IN_LIST spdlog_definitions)
  target_compile_definitions(spdlog_headers INTERFACE SPDLOG_FMT_EXTERNAL)
  target_link_libraries(spdlog_headers INTERFACE fmt::fmt-header-only)
else()
  target_compile_definitions(spdlog_headers INTERFACE FMT_HEADER_ONLY)
endif()
