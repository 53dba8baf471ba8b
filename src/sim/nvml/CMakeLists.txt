# The simulated GPU's libnvidia-ml.so.1. It finds the simulated driver with dlopen.
add_library(sim_nvml SHARED devices.cpp library.cpp processes.cpp)
target_include_directories(sim_nvml PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(sim_nvml PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(sim_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${VRAMALLOC_SIM_DIR})
target_link_options(sim_nvml PRIVATE LINKER:-Bsymbolic-functions)
vramalloc_self_contained(sim_nvml ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# Otherwise a simulated program would find a real NVML, which describes other devices.
add_dependencies(sim_driver sim_nvml)
