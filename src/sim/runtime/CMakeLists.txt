# libcudart.so.13 for programs built with `-cudart shared`. It does not link the simulated driver:
# like NVIDIA's runtime, it finds libcuda.so.1 with dlopen.
add_library(sim_runtime SHARED
  copies.cpp devices.cpp driver.cpp errors.cpp graphs.cpp kernels.cpp memory.cpp pools.cpp
  properties.cpp rows.cpp state.cpp streams.cpp)
target_include_directories(sim_runtime PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sim_runtime PRIVATE cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(sim_runtime PROPERTIES
  OUTPUT_NAME cudart SOVERSION 13 LIBRARY_OUTPUT_DIRECTORY ${VRAMALLOC_SIM_DIR}
  CXX_VISIBILITY_PRESET default)
target_link_options(sim_runtime PRIVATE LINKER:-Bsymbolic-functions)
vramalloc_self_contained(sim_runtime ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
