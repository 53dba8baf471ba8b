# Read first in a wheel's build: points it at the CUDA headers that pip fetched for it.
foreach(packages ${CMAKE_PREFIX_PATH})
  if(EXISTS ${packages}/nvidia/cu13/include/cuda.h)
    set(VRAMALLOC_CUDA_INCLUDE_DIR ${packages}/nvidia/cu13/include CACHE PATH "")
  endif()
endforeach()
