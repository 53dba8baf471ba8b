/* The cuBLAS calls whose results PyTorch reads. Nothing is multiplied. */

#include <cublasLt.h>
#include <cublas_v2.h>
#include <string.h>

static char any_object;

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  static char handles[1 << 16]; /* PyTorch keeps a workspace for each distinct handle */
  static unsigned made;
  *handle =
      (cublasHandle_t)&handles[__atomic_fetch_add(&made, 1, __ATOMIC_RELAXED) % sizeof handles];
  return CUBLAS_STATUS_SUCCESS;
}

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* out, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  *out = (cublasLtMatmulDesc_t)&any_object;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int* found) {
  memset(results, 0, sizeof *results);
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}
