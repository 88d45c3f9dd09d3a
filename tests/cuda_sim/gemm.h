// cuBLASLt's products: column-major, with arithmetic that owes nothing to Tally's.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "tests/cuda_sim/streams.h"

namespace tally::sim {

inline constexpr int kBlasInvalid = CUBLAS_STATUS_INVALID_VALUE;

struct BlasLayout {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batch = 1;
  int64_t stride = 0;
};

struct BlasOperation {
  cublasComputeType_t compute_type;
  cudaDataType scale_type;
  int32_t a_operation = CUBLAS_OP_N;
  int32_t b_operation = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  void* bias = nullptr;
};

// D = alpha op(A) op(B) + beta C, where C lies as D does.
struct BlasProblem {
  bool transposes_a() const { return operation.a_operation != CUBLAS_OP_N; }
  bool transposes_b() const { return operation.b_operation != CUBLAS_OP_N; }
  int64_t depth() const { return transposes_a() ? a.rows : a.columns; }

  int device;
  BlasOperation operation;
  BlasLayout a, b, d;
};

// What lies in a cublasLtMatmulAlgo_t.
struct BlasAlgorithm {
  uint64_t workspace_bytes;
  uint32_t reduction;
  std::array<uint32_t, 4> alignments;
};

// The arguments of cublasLtMatmul that the descriptors lack.
struct BlasArguments {
  const void *alpha, *beta, *a, *b;
  void* d;
  BlasAlgorithm algorithm;
  std::span<std::byte> workspace;
};

// Throws Refusal if the result overlaps anything else.
Work GemmFor(const BlasProblem& problem, const BlasArguments& arguments);

}  // namespace tally::sim
