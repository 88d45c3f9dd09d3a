// cuBLASLt's calls and descriptors. Its heuristic offers whatever the caller has not ruled out, the
// most demanding algorithm first.

#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "tests/cuda_sim/gemm.h"
#include "tests/cuda_sim/machine.h"

namespace tally::sim {
namespace {

struct BlasContext {
  int device;
  Overhead overhead;
};

struct BlasPreference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};  // Of A, B, C and D.
};

using BlasContexts = Handles<cublasLtHandle_t, BlasContext, CUBLAS_STATUS_NOT_INITIALIZED>;
using BlasLayouts = Handles<cublasLtMatrixLayout_t, BlasLayout, kBlasInvalid>;
using BlasOperations = Handles<cublasLtMatmulDesc_t, BlasOperation, kBlasInvalid>;
using BlasPreferences = Handles<cublasLtMatmulPreference_t, BlasPreference, kBlasInvalid>;

cublasStatus_t BlasCall(std::string_view function, absl::FunctionRef<int()> body) {
  return static_cast<cublasStatus_t>(TheMachine().Call(function, body));
}

template <typename T>
int SetBlasAttribute(T& field, const void* value, size_t bytes) {
  Require(bytes == sizeof(T), kBlasInvalid, "the attribute has ", sizeof(T), " bytes, not ", bytes);
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

void ValidateProblem(const BlasProblem& problem) {
  const auto& [device, operation, a, b, d] = problem;
  Require(device == current_device, CUBLAS_STATUS_EXECUTION_FAILED,
          "the handle is not the current device's");
  for (const BlasLayout& layout : {a, b, d}) {
    Require(layout.rows > 0 && layout.columns > 0, kBlasInvalid, "a matrix is empty");
    Require(layout.leading >= layout.rows, kBlasInvalid, "a leading dimension is ", layout.leading,
            ", for ", layout.rows, " rows");
    Require(layout.batch == d.batch, kBlasInvalid, "the batch counts differ");
  }
  Require((problem.transposes_a() ? a.columns : a.rows) == d.rows &&
              (problem.transposes_b() ? b.rows : b.columns) == d.columns &&
              (problem.transposes_b() ? b.columns : b.rows) == problem.depth(),
          kBlasInvalid, "the sizes do not match");
  const uint32_t epilogue = operation.epilogue;
  if (epilogue == CUBLASLT_EPILOGUE_DEFAULT) return;
  Require(epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_BGRADB, kBlasInvalid,
          "epilogue ", epilogue, " is not modelled");
  Require(operation.bias != nullptr, kBlasInvalid, "the epilogue has no vector");
}

BlasProblem ProblemOf(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                      cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                      cublasLtMatrixLayout_t d) {
  const BlasProblem problem{BlasContexts::Find(handle).device, BlasOperations::Find(operation),
                            BlasLayouts::Find(a), BlasLayouts::Find(b), BlasLayouts::Find(d)};
  Require(c == d, kBlasInvalid, "a layout of its own for C is not modelled");
  ValidateProblem(problem);
  return problem;
}

// Of the manual's table of types, the rows with float64, float32 and bfloat16.
bool HasSupportedTypes(const BlasProblem& problem) {
  const auto& [device, operation, a, b, d] = problem;
  const cublasComputeType_t sums = operation.compute_type;
  if (a.type != b.type) return false;
  if (a.type == CUDA_R_64F) {
    return d.type == a.type && sums == CUBLAS_COMPUTE_64F && operation.scale_type == CUDA_R_64F;
  }
  if (operation.scale_type != CUDA_R_32F) return false;
  if (a.type == CUDA_R_32F) {
    return d.type == a.type && (sums == CUBLAS_COMPUTE_32F || sums == CUBLAS_COMPUTE_32F_FAST_TF32);
  }
  return a.type == CUDA_R_16BF && (d.type == a.type || d.type == CUDA_R_32F) &&
         sums == CUBLAS_COMPUTE_32F;
}

// No epilogue is promised for any operands. These are refused so that the fallbacks run too.
bool HasSupportedEpilogue(const BlasProblem& problem) {
  const auto& [device, operation, a, b, d] = problem;
  if (operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT) return true;
  return d.batch == 1 && d.type != CUDA_R_64F &&
         (operation.epilogue != CUBLASLT_EPILOGUE_BGRADB || problem.transposes_b());
}

bool IsSupported(const BlasProblem& problem) {
  return HasSupportedTypes(problem) && HasSupportedEpilogue(problem);
}

std::vector<BlasAlgorithm> RankBlasAlgorithms(const BlasProblem& problem,
                                              const BlasPreference& preference) {
  constexpr int64_t kLongSum = 64;
  std::array<uint32_t, 4> alignments = preference.alignments;
  for (uint32_t& alignment : alignments) alignment = std::min(alignment, 16U);
  const uint64_t halves = 2 * sizeof(double) * problem.d.rows * problem.d.columns * problem.d.batch;
  std::vector<BlasAlgorithm> algorithms;
  for (const uint32_t reduction :
       {CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}) {
    if (problem.depth() >= kLongSum && (preference.reductions & reduction) != 0 &&
        halves <= preference.workspace_bytes) {
      algorithms.push_back({halves, reduction, alignments});
    }
  }
  algorithms.push_back({0, CUBLASLT_REDUCTION_SCHEME_NONE, alignments});
  return algorithms;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "an error in the simulated cuBLASLt";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return BlasCall(__func__, [&] {
    TheMachine().streams.ForbidInCapture();
    if (TheMachine().streams.fatal(current_device) != 0) return CUBLAS_STATUS_NOT_INITIALIZED;
    const Overhead overhead = TakeOverhead();
    if (!overhead) return CUBLAS_STATUS_NOT_INITIALIZED;  // As on a card, it does not say why.
    *handle = BlasContexts::Create({current_device, overhead});
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return BlasCall(__func__, [&] {
    WaitForDevice(BlasContexts::Find(handle).device);
    return BlasContexts::Destroy(handle);
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return BlasCall(__func__, [&] {
    *layout = BlasLayouts::Create(
        {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return BlasCall(__func__, [&] { return BlasLayouts::Destroy(layout); });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return BlasCall(__func__, [&] {
    BlasLayout& layout = BlasLayouts::Find(handle);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) {
      return SetBlasAttribute(layout.batch, value, bytes);
    }
    Require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, kBlasInvalid,
            "the attribute is not modelled");
    return SetBlasAttribute(layout.stride, value, bytes);
  });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute_type, cudaDataType scale_type) {
  return BlasCall(__func__, [&] {
    *operation = BlasOperations::Create({compute_type, scale_type});
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return BlasCall(__func__, [&] { return BlasOperations::Destroy(operation); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return BlasCall(__func__, [&] {
    BlasOperation& operation = BlasOperations::Find(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA:
        return SetBlasAttribute(operation.a_operation, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB:
        return SetBlasAttribute(operation.b_operation, value, bytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE:
        return SetBlasAttribute(operation.epilogue, value, bytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
        return SetBlasAttribute(operation.bias, value, bytes);
      default:
        throw Refusal{kBlasInvalid, "the attribute is not modelled"};
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return BlasCall(__func__, [&] {
    *preference = BlasPreferences::Create({});
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return BlasCall(__func__, [&] { return BlasPreferences::Destroy(preference); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return BlasCall(__func__, [&] {
    BlasPreference& preference = BlasPreferences::Find(handle);
    if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) {
      return SetBlasAttribute(preference.workspace_bytes, value, bytes);
    }
    if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
      return SetBlasAttribute(preference.reductions, value, bytes);
    }
    const size_t matrix = attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    Require(matrix < preference.alignments.size(), kBlasInvalid, "the attribute is not modelled");
    return SetBlasAttribute(preference.alignments[matrix], value, bytes);
  });
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  return BlasCall(__func__, [&] {
    Require(wanted > 0, kBlasInvalid, "no algorithm is asked for");
    const BlasProblem problem = ProblemOf(handle, operation, a, b, c, d);
    if (!IsSupported(problem)) return CUBLAS_STATUS_NOT_SUPPORTED;
    const auto algorithms = RankBlasAlgorithms(problem, BlasPreferences::Find(preference));
    *count = std::min(wanted, static_cast<int>(algorithms.size()));
    for (int i = 0; i < *count; ++i) {
      results[i] = {.workspaceSize = algorithms[i].workspace_bytes, .state = CUBLAS_STATUS_SUCCESS};
      std::memcpy(&results[i].algo, &algorithms[i], sizeof(BlasAlgorithm));
    }
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  static const char kKernel = 0;
  return BlasCall(__func__, [&] {
    const BlasProblem problem =
        ProblemOf(handle, operation, a_layout, b_layout, c_layout, d_layout);
    Require(c == d && algo != nullptr, kBlasInvalid,
            "only a product in place, by a given algorithm, is modelled");
    Require(IsSupported(problem), CUBLAS_STATUS_NOT_SUPPORTED, "the product is not supported");
    Require(problem.d.batch <= 65535, CUBLAS_STATUS_EXECUTION_FAILED, "the batch exceeds the grid");
    BlasArguments arguments{
        alpha, beta, a, b, d, {}, {static_cast<std::byte*>(workspace), workspace_bytes}};
    std::memcpy(&arguments.algorithm, algo, sizeof(BlasAlgorithm));
    Require(reinterpret_cast<uintptr_t>(workspace) % 256 == 0, kBlasInvalid,
            "the workspace is not aligned to 256 bytes");
    Require(workspace_bytes >= arguments.algorithm.workspace_bytes, kBlasInvalid,
            "the workspace is smaller than the algorithm needs");
    if (!LoadKernel(&kKernel)) return CUBLAS_STATUS_ALLOC_FAILED;
    return Submit(stream, GemmFor(problem, arguments)) == 0 ? CUBLAS_STATUS_SUCCESS
                                                            : CUBLAS_STATUS_EXECUTION_FAILED;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace tally::sim
