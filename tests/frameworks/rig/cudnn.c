/* The cuDNN calls whose results PyTorch reads. A convolution has two algorithms: number 0 needs no
 * workspace, and number 1 is faster but needs rig_cudnn_workspace_bytes. */

#include <cudnn.h>
#include <string.h>

/* For tests to set and to read. */
size_t rig_cudnn_workspace_bytes = 1 << 20;
size_t rig_cudnn_benchmarked_bytes;

static char any_object;

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t status) { return "an error of the stand-in cuDNN"; }

#define CREATE(function, Type)        \
  cudnnStatus_t function(Type* out) { \
    *out = (Type)&any_object;         \
    return CUDNN_STATUS_SUCCESS;      \
  }

CREATE(cudnnCreate, cudnnHandle_t)
CREATE(cudnnCreateTensorDescriptor, cudnnTensorDescriptor_t)
CREATE(cudnnCreateFilterDescriptor, cudnnFilterDescriptor_t)
CREATE(cudnnCreateConvolutionDescriptor, cudnnConvolutionDescriptor_t)

/* The three directions differ only in their types. */
#define DIRECTION(Name, Short, First, Second, Result)                                             \
  static int rank_##Name(cudnnConvolution##Short##AlgoPerf_t* out, size_t workspace) {            \
    const int count = workspace >= rig_cudnn_workspace_bytes ? 2 : 1;                             \
    memset(out, 0, count * sizeof *out);                                                          \
    if (count == 2) {                                                                             \
      out->algo = (cudnnConvolution##Short##Algo_t)1;                                             \
      out->memory = rig_cudnn_workspace_bytes;                                                    \
    }                                                                                             \
    return count;                                                                                 \
  }                                                                                               \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                         \
      cudnnHandle_t handle, First first, Second second, cudnnConvolutionDescriptor_t convolution, \
      Result result, cudnnConvolution##Short##Algo_t algorithm, size_t* bytes) {                  \
    *bytes = algorithm == 1 ? rig_cudnn_workspace_bytes : 0;                                      \
    return CUDNN_STATUS_SUCCESS;                                                                  \
  }                                                                                               \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                          \
      cudnnHandle_t handle, First first, Second second, cudnnConvolutionDescriptor_t convolution, \
      Result result, int wanted, int* found, cudnnConvolution##Short##AlgoPerf_t* out) {          \
    *found = rank_##Name(out, rig_cudnn_workspace_bytes);                                         \
    return CUDNN_STATUS_SUCCESS;                                                                  \
  }                                                                                               \
  cudnnStatus_t cudnnFindConvolution##Name##AlgorithmEx(                                          \
      cudnnHandle_t handle, First first, const void* first_data, Second second,                   \
      const void* second_data, cudnnConvolutionDescriptor_t convolution, Result result,           \
      void* result_data, int wanted, int* found, cudnnConvolution##Short##AlgoPerf_t* out,        \
      void* workspace, size_t bytes) {                                                            \
    rig_cudnn_benchmarked_bytes = workspace != NULL ? bytes : 0;                                  \
    *found = rank_##Name(out, rig_cudnn_benchmarked_bytes);                                       \
    return CUDNN_STATUS_SUCCESS;                                                                  \
  }

DIRECTION(Forward, Fwd, cudnnTensorDescriptor_t, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t)
DIRECTION(BackwardData, BwdData, cudnnFilterDescriptor_t, cudnnTensorDescriptor_t,
          cudnnTensorDescriptor_t)
DIRECTION(BackwardFilter, BwdFilter, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
          cudnnFilterDescriptor_t)
