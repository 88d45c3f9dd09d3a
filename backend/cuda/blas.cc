// cuBLASLt is column-major, so it sees every matrix transposed, and is asked for c' = b' a'. Its A
// is therefore a product's b, and its B is the product's a.

#include "tally/backend/cuda/blas.h"

#include <array>
#include <map>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tally/backend/cuda/blas_functions.h"
#include "tally/backend/cuda/branches.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

// Enough for tensor cores. Claiming no more keeps the choice from following addresses needlessly.
constexpr int64_t kBlasAlignment = 16;

// Some of cuBLASLt's kernels have the batch along an axis of the grid that is no longer than this.
constexpr int64_t kMaxBlasBatch = 65535;

constexpr int kBlasCandidates = 4;
constexpr size_t kMaxBlasChoices = 4096;  // For a program whose shapes keep changing.

template <typename Handle>
using BlasDescriptor = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType BlasType(DType dtype) {
  return dtype == DType::kBFloat16 ? CUDA_R_16BF : ByPrecision(dtype, CUDA_R_32F, CUDA_R_64F);
}

// What every matrix of a batch is aligned to, in bytes.
uint32_t BlasAlignment(const void* data, int64_t batch_stride = 0, size_t element_bytes = 0) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(data) | batch_stride * element_bytes;
  return static_cast<uint32_t>(std::gcd(bits, kBlasAlignment));
}

// The product without its first `count` matrices or, if it has only one, rows.
BlasProduct WithoutFirst(BlasProduct product, int64_t count) {
  const auto skip = [&]<typename Data>(Data*& data, int64_t stride, DType dtype) {
    using Byte = std::conditional_t<std::is_const_v<Data>, const std::byte, std::byte>;
    data = static_cast<Byte*>(data) + count * stride * static_cast<int64_t>(SizeOf(dtype));
  };
  if (product.batch > 1) {
    product.batch -= count;
    skip(product.a.data, product.a.batch_stride, product.dtype);
    skip(product.b.data, product.b.batch_stride, product.dtype);
    skip(product.c, product.c_batch_stride, product.c_dtype);
  } else {
    product.m -= count;
    skip(product.a.data, product.a.transposed ? 1 : product.a.leading_stride, product.dtype);
    skip(product.c, product.c_row_stride, product.c_dtype);
  }
  return product;
}

}  // namespace

// One of the three arrays of a product, as cuBLASLt sees it.
struct BlasOperand {
  auto operator<=>(const BlasOperand&) const = default;

  static BlasOperand Of(const BlasMatrices& matrices, DType dtype, int64_t batch, int64_t rows,
                        int64_t columns) {
    if (!matrices.transposed) std::swap(rows, columns);
    const int64_t batch_stride = batch > 1 ? matrices.batch_stride : 0;
    return {.type = BlasType(dtype),
            .operation = matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
            .rows = rows,
            .columns = columns,
            .leading_stride = matrices.leading_stride,
            .batch = static_cast<int32_t>(batch),
            .batch_stride = batch_stride,
            .alignment = BlasAlignment(matrices.data, batch_stride, SizeOf(dtype))};
  }

  cudaDataType type;
  cublasOperation_t operation;
  int64_t rows, columns, leading_stride;
  int32_t batch;
  int64_t batch_stride;
  uint32_t alignment;
};

// All that the choice of an algorithm depends on.
struct BlasProblem {
  auto operator<=>(const BlasProblem&) const = default;

  BlasOperand a, b, c;
  cublasLtEpilogue_t epilogue;
  uint64_t workspace_bytes;
};

class Blas::State : BlasFunctions {
 public:
  State(cudaStream_t stream, bool tf32) : stream_(stream), tf32_(tf32) {
    Check(Retrying(IsShortage, [&] { return cublasLtCreate(&handle_); }), "cublasLtCreate");
  }
  ~State() {
    if (Library::MayBeGone()) return;
    const CaptureLock lock;
    cublasLtDestroy(handle_);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // `vector` is the epilogue's. Returns false if no algorithm takes the product.
  bool TryMultiply(const BlasProduct& product, cublasLtEpilogue_t epilogue, const void* vector,
                   std::span<std::byte> workspace);

 private:
  struct Descriptors {
    BlasDescriptor<cublasLtMatmulDesc_t> product;
    BlasDescriptor<cublasLtMatrixLayout_t> a, b, c;
  };
  using Algorithms = std::vector<cublasLtMatmulHeuristicResult_t>;  // The best first.

  static bool IsShortage(cublasStatus_t status) {
    const bool vague = status == CUBLAS_STATUS_NOT_INITIALIZED ||
                       status == CUBLAS_STATUS_INTERNAL_ERROR ||
                       status == CUBLAS_STATUS_EXECUTION_FAILED;
    return status == CUBLAS_STATUS_ALLOC_FAILED || (vague && DeviceIsNearlyFull());
  }

  void Check(cublasStatus_t status, std::string_view call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    RejectLibraryCall(stream_, call, cublasLtGetStatusString(status), IsShortage(status));
  }

  template <typename Handle, typename... Parameters>
  BlasDescriptor<Handle> Create(cublasStatus_t (*create)(Handle*, Parameters...),
                                cublasStatus_t (*destroy)(Handle),
                                std::type_identity_t<Parameters>... arguments) const {
    Handle descriptor = nullptr;
    Check(create(&descriptor, arguments...), "making a cuBLASLt descriptor");
    return {descriptor, destroy};
  }

  // Returns a function that sets an attribute. The value must have the attribute's own size.
  template <typename Function, typename Descriptor>
  auto SetterOf(Function* set, const Descriptor& descriptor) const {
    return [this, set, raw = descriptor.get()]<typename Value>(auto attribute, Value value) {
      Check(set(raw, attribute, &value, sizeof(Value)), "setting a cuBLASLt attribute");
    };
  }

  BlasDescriptor<cublasLtMatrixLayout_t> Describe(const BlasOperand& operand) const;
  Descriptors Describe(const BlasProblem& problem, const void* vector) const;
  Algorithms Rank(const BlasProblem& problem, const Descriptors& descriptors) const;
  Algorithms& AlgorithmsFor(const BlasProblem& problem, const Descriptors& descriptors);

  cudaStream_t stream_;
  bool tf32_;
  cublasLtHandle_t handle_ = nullptr;
  std::map<BlasProblem, Algorithms> choices_;
};

BlasDescriptor<cublasLtMatrixLayout_t> Blas::State::Describe(const BlasOperand& operand) const {
  auto layout = Create(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy, operand.type,
                       operand.rows, operand.columns, operand.leading_stride);
  if (operand.batch > 1) {
    const auto set = SetterOf(cublasLtMatrixLayoutSetAttribute, layout);
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, operand.batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride);
  }
  return layout;
}

Blas::State::Descriptors Blas::State::Describe(const BlasProblem& problem,
                                               const void* vector) const {
  const bool wide = problem.a.type == CUDA_R_64F;
  const bool rounds = tf32_ && problem.a.type == CUDA_R_32F;
  const cublasComputeType_t of_floats = rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  auto product = Create(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy,
                        wide ? CUBLAS_COMPUTE_64F : of_floats, wide ? CUDA_R_64F : CUDA_R_32F);
  const auto set = SetterOf(cublasLtMatmulDescSetAttribute, product);
  set(CUBLASLT_MATMUL_DESC_TRANSA, problem.a.operation);
  set(CUBLASLT_MATMUL_DESC_TRANSB, problem.b.operation);
  if (problem.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, problem.epilogue);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, vector);
  }
  return {std::move(product), Describe(problem.a), Describe(problem.b), Describe(problem.c)};
}

Blas::State::Algorithms Blas::State::Rank(const BlasProblem& problem,
                                          const Descriptors& descriptors) const {
  const auto preference = Create(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto set = SetterOf(cublasLtMatmulPreferenceSetAttribute, preference);
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem.workspace_bytes);
  // The other ways to cut a long sum round its parts to the result's type.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.a.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.b.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.c.alignment);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.c.alignment);

  std::array<cublasLtMatmulHeuristicResult_t, kBlasCandidates> results{};
  int count = 0;
  const cublasStatus_t status = Retrying(IsShortage, [&] {
    return cublasLtMatmulAlgoGetHeuristic(handle_, descriptors.product.get(), descriptors.a.get(),
                                          descriptors.b.get(), descriptors.c.get(),
                                          descriptors.c.get(), preference.get(), kBlasCandidates,
                                          results.data(), &count);
  });
  // Some versions call an epilogue that they lack for these operands an invalid value.
  const bool has_epilogue = problem.epilogue != CUBLASLT_EPILOGUE_DEFAULT;
  if (status == CUBLAS_STATUS_NOT_SUPPORTED ||
      (status == CUBLAS_STATUS_INVALID_VALUE && has_epilogue)) {
    return {};
  }
  Check(status, "cublasLtMatmulAlgoGetHeuristic");
  Algorithms algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
    if (result.state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(result);
  }
  return algorithms;
}

Blas::State::Algorithms& Blas::State::AlgorithmsFor(const BlasProblem& problem,
                                                    const Descriptors& descriptors) {
  if (const auto known = choices_.find(problem); known != choices_.end()) return known->second;
  if (choices_.size() == kMaxBlasChoices) choices_.clear();
  return choices_.emplace(problem, Rank(problem, descriptors)).first->second;
}

bool Blas::State::TryMultiply(const BlasProduct& product, cublasLtEpilogue_t epilogue,
                              const void* vector, std::span<std::byte> workspace) {
  const int64_t batch = product.batch;
  if (batch > kMaxBlasBatch) return false;
  // No preference tells the ranking of the vector's alignment, and some kernels assume this much.
  if (BlasAlignment(vector) < kBlasAlignment) return false;
  const BlasMatrices c{product.c, false, product.c_row_stride, product.c_batch_stride};
  const BlasProblem problem{
      .a = BlasOperand::Of(product.b, product.dtype, batch, product.k, product.n),
      .b = BlasOperand::Of(product.a, product.dtype, batch, product.m, product.k),
      .c = BlasOperand::Of(c, product.c_dtype, batch, product.m, product.n),
      .epilogue = epilogue,
      .workspace_bytes = workspace.size()};
  const Descriptors descriptors = Describe(problem, vector);
  Algorithms& algorithms = AlgorithmsFor(problem, descriptors);
  const auto run = [&] {
    const std::span<std::byte> scratch = TakeScratch(workspace, algorithms.front().workspaceSize);
    return VisitFloating(Widened(product.dtype), [&]<typename Sum>() {
      const Sum one = 1;
      const Sum kept = product.accumulate ? 1 : 0;
      return cublasLtMatmul(handle_, descriptors.product.get(), &one, product.b.data,
                            descriptors.a.get(), product.a.data, descriptors.b.get(), &kept,
                            product.c, descriptors.c.get(), product.c, descriptors.c.get(),
                            &algorithms.front().algo, scratch.empty() ? nullptr : scratch.data(),
                            scratch.size(), stream_);
    });
  };
  // An algorithm that the ranking offers may still refuse to run.
  for (; !algorithms.empty(); algorithms.erase(algorithms.begin())) {
    const cublasStatus_t status = product.accumulate ? run() : Retrying(IsShortage, run);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) continue;
    Check(status, "cublasLtMatmul");
    return true;
  }
  return false;
}

Blas::Blas(cudaStream_t stream, bool tf32) : state_(std::make_unique<State>(stream, tf32)) {}

Blas::~Blas() = default;

// A product that is too large for every algorithm is made in halves.
void Blas::Multiply(const BlasProduct& product, std::span<std::byte> workspace) {
  if (state_->TryMultiply(product, CUBLASLT_EPILOGUE_DEFAULT, nullptr, workspace)) return;
  BlasProduct first = product;
  int64_t& count = product.batch > 1 ? first.batch : first.m;
  if (count == 1) {
    Reject<Error>("cuBLASLt has no algorithm for a ", product.dtype, " product with a [", product.k,
                  ", ", product.n, "] matrix; set CUBLASLT_LOG_LEVEL=1 to see why");
  }
  count /= 2;
  Multiply(first, workspace);
  Multiply(WithoutFirst(product, count), workspace);
}

bool Blas::TryMultiplyAndAddBias(const BlasProduct& product, const void* bias,
                                 std::span<std::byte> workspace) {
  return state_->TryMultiply(product, CUBLASLT_EPILOGUE_BIAS, bias, workspace);
}

bool Blas::TryMultiplyAndSumRows(const BlasProduct& product, void* sums,
                                 std::span<std::byte> workspace) {
  // cuBLASLt has been seen to accept sums of one term, and to get them wrong.
  return product.k > 1 && state_->TryMultiply(product, CUBLASLT_EPILOGUE_BGRADB, sums, workspace);
}

}  // namespace tally::internal
