# NVIDIA's own libraries, if a toolkit lies around the headers. Only tests and checks use them.
set(beside_headers PATHS ${VRAMALLOC_CUDA_INCLUDE_DIR}/.. NO_DEFAULT_PATH)
find_library(VRAMALLOC_CUDART libcudart.so.13 ${beside_headers} PATH_SUFFIXES lib64 lib)
find_library(VRAMALLOC_CUDART_STATIC libcudart_static.a ${beside_headers} PATH_SUFFIXES lib64 lib)
find_library(VRAMALLOC_DRIVER_STUB libcuda.so ${beside_headers} PATH_SUFFIXES lib64/stubs lib/stubs)
