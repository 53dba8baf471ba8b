if(VRAMALLOC_SANITIZE)
  return()
endif()

include(../../preload/toolkit.cmake)
set(bundled COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
add_custom_target(gpu_bundle_preload)

function(add_preload_workload runtime)
  set(target preload_workload_${runtime})
  add_executable(${target} main.cpp)
  target_link_libraries(${target} PRIVATE cuda_headers ${ARGN} Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/../lib/cudart
                        RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  install(TARGETS ${target} RUNTIME DESTINATION checks ${bundled})
  add_dependencies(gpu_bundle_preload ${target})
endfunction()

# The simulator's runtime has the name of NVIDIA's, so one program serves both.
add_preload_workload(shared sim_runtime)
if(VRAMALLOC_CUDART)
  file(REAL_PATH ${VRAMALLOC_CUDART} cudart)
  install(FILES ${cudart} DESTINATION lib/cudart RENAME libcudart.so.13 ${bundled})
endif()
if(VRAMALLOC_CUDART_STATIC)
  add_preload_workload(static ${VRAMALLOC_CUDART_STATIC} rt)
endif()
