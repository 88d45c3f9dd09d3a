#pragma once

#include <cublas_v2.h>

namespace tally::internal {

// The header overloads cublasGemmStridedBatchedEx, so TALLY_IMPORT cannot name its type.
using MixedBlasFunction = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                         int, int, const void*, const void*, cudaDataType, int,
                                         long long, const void*, cudaDataType, int, long long,
                                         const void*, void*, cudaDataType, int, long long, int,
                                         cublasComputeType_t, cublasGemmAlgo_t);
static_assert(requires(MixedBlasFunction* function) { function = &cublasGemmStridedBatchedEx; });

}  // namespace tally::internal
