#include "tests/cuda_sim/gemm.h"

#include <algorithm>
#include <vector>

#include "tally/base/bfloat16.h"
#include "tests/cuda_sim/machine.h"
#include "tests/cuda_sim/tf32.h"

namespace tally::sim {
namespace {

// A batch of matrices, each [rows, columns] once it is transposed if it is to be.
template <typename T>
struct Matrices {
  int64_t stored_rows() const { return transposed ? columns : rows; }

  std::span<const std::byte> Extent(int64_t batch) const {
    const int64_t last_column = (transposed ? rows : columns) - 1;
    const size_t size = (batch - 1) * stride + last_column * leading + stored_rows();
    return std::as_bytes(std::span(data, size));
  }

  T& At(int64_t index, int64_t row, int64_t column) const {
    return data[index * stride + (transposed ? row * leading + column : column * leading + row)];
  }

  T* data;
  bool transposed;
  int64_t rows, columns, leading, stride;
};

template <typename T, typename Stored>
std::vector<T> DenseColumns(const Matrices<const Stored>& matrices, int64_t index, bool tf32) {
  std::vector<T> dense(matrices.rows * matrices.columns);
  for (int64_t column = 0; column < matrices.columns; ++column) {
    for (int64_t row = 0; row < matrices.rows; ++row) {
      const auto value = static_cast<T>(matrices.At(index, row, column));
      dense[column * matrices.rows + row] = tf32 ? ToTf32(value) : value;
    }
  }
  return dense;
}

// Summed in slices of the depth, which keeps both the rounding error and the cache traffic low.
template <typename T>
std::vector<T> DenseProduct(const std::vector<T>& a, const std::vector<T>& b, int64_t m, int64_t n,
                            int64_t k) {
  constexpr int64_t kSlice = 8;
  std::vector<T> c(m * n);
  int64_t first = 0;
  const auto add_slices = [&]<int64_t kDepth>() {
    for (; first + kDepth <= k; first += kDepth) {
      for (int64_t j = 0; j < n; ++j) {
        const T* __restrict left = &a[first * m];
        const T* __restrict right = &b[j * k + first];
        T* __restrict sums = &c[j * m];
        for (int64_t i = 0; i < m; ++i) {
          T sum = left[i] * right[0];
          for (int64_t p = 1; p < kDepth; ++p) sum += left[p * m + i] * right[p];
          sums[i] += sum;
        }
      }
    }
  };
  add_slices.template operator()<kSlice>();
  add_slices.template operator()<1>();
  return c;
}

bool Overlap(std::span<const std::byte> x, std::span<const std::byte> y) {
  return !x.empty() && !y.empty() && x.data() < y.data() + y.size() &&
         y.data() < x.data() + x.size();
}

// One call, whose sums are of type T.
template <typename T, typename Factor = T, typename Result = T>
class Gemm {
 public:
  Gemm(const BlasProblem& problem, const BlasArguments& arguments)
      : problem_(problem),
        algorithm_(arguments.algorithm),
        workspace_(arguments.workspace),
        alpha_(*static_cast<const T*>(arguments.alpha)),
        beta_(*static_cast<const T*>(arguments.beta)),
        a_{static_cast<const Factor*>(arguments.a),
           problem.transposes_a(),
           problem.d.rows,
           problem.depth(),
           problem.a.leading,
           problem.a.stride},
        b_{static_cast<const Factor*>(arguments.b),
           problem.transposes_b(),
           problem.depth(),
           problem.d.columns,
           problem.b.leading,
           problem.b.stride},
        d_{static_cast<Result*>(arguments.d),
           false,
           problem.d.rows,
           problem.d.columns,
           problem.d.leading,
           problem.d.stride},
        vector_(static_cast<Result*>(problem.operation.bias), Has(CUBLASLT_EPILOGUE_BIAS) ? d_.rows
                                                              : Has(CUBLASLT_EPILOGUE_BGRADB)
                                                                  ? d_.columns
                                                                  : 0) {
    const auto [a, b, d, vector, workspace] = Extents();
    for (const auto other : {a, b, vector, workspace}) {
      Require(!Overlap(d, other), kBlasInvalid, "the result overlaps an operand or the workspace");
    }
  }

  void operator()() const {
    for (const auto extent : Extents()) {
      Require(extent.empty() ||
                  TheMachine().memory.Holds(problem_.device, extent.data(), extent.size()),
              cudaErrorIllegalAddress, "cuBLASLt is given memory that is not within an allocation");
    }
    Require(reinterpret_cast<uintptr_t>(vector_.data()) % 16 == 0, cudaErrorMisalignedAddress,
            "the epilogue's vector is not aligned to 16 bytes");
    // Both ends only: all of it would take longer than most products.
    const size_t scribbled = std::min<size_t>(workspace_.size(), size_t{32} << 10);
    std::ranges::fill(workspace_.first(scribbled), std::byte{0xFF});
    std::ranges::fill(workspace_.last(scribbled), std::byte{0xFF});
    for (int64_t index = 0; index < problem_.d.batch; ++index) Multiply(index);
    if (Has(CUBLASLT_EPILOGUE_BGRADB)) SumColumnsOfB();
  }

 private:
  bool Has(cublasLtEpilogue_t epilogue) const { return problem_.operation.epilogue == epilogue; }

  std::array<std::span<const std::byte>, 5> Extents() const {
    const int64_t batch = problem_.d.batch;
    return {a_.Extent(batch), b_.Extent(batch), d_.Extent(batch), std::as_bytes(vector_),
            workspace_};
  }

  void Multiply(int64_t index) const {
    const auto& [of_a, of_b, of_c, of_d] = algorithm_.alignments;
    const auto is_aligned = [&](const auto& matrices, uint32_t alignment) {
      return reinterpret_cast<uintptr_t>(&matrices.At(index, 0, 0)) % alignment == 0;
    };
    Require(is_aligned(a_, of_a) && is_aligned(b_, of_b) && is_aligned(d_, std::max(of_c, of_d)),
            cudaErrorMisalignedAddress, "a matrix is less aligned than the algorithm needs");
    const bool tf32 = problem_.operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32;
    const std::vector<T> product =
        DenseProduct(DenseColumns<T>(a_, index, tf32), DenseColumns<T>(b_, index, tf32), d_.rows,
                     d_.columns, a_.columns);
    const bool rounds_early = algorithm_.reduction == CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE;
    for (int64_t column = 0; column < d_.columns; ++column) {
      for (int64_t row = 0; row < d_.rows; ++row) {
        Result& result = d_.At(index, row, column);
        T sum = alpha_ * product[column * d_.rows + row];
        if (rounds_early) sum = static_cast<T>(static_cast<Result>(sum));
        if (beta_ != 0) sum += beta_ * static_cast<T>(result);
        if (Has(CUBLASLT_EPILOGUE_BIAS)) sum += static_cast<T>(vector_[row]);
        result = static_cast<Result>(sum);
      }
    }
  }

  // Sums of one term are wrong, as they have been on cards.
  void SumColumnsOfB() const {
    const std::vector<T> ones(b_.rows, b_.rows > 1 ? 1 : 0);
    const std::vector<T> sums =
        DenseProduct(ones, DenseColumns<T>(b_, 0, /*tf32=*/false), 1, b_.columns, b_.rows);
    std::ranges::transform(sums, vector_.begin(), [](T sum) { return static_cast<Result>(sum); });
  }

  BlasProblem problem_;
  BlasAlgorithm algorithm_;
  std::span<std::byte> workspace_;
  T alpha_, beta_;
  Matrices<const Factor> a_, b_;
  Matrices<Result> d_;
  std::span<Result> vector_;
};

}  // namespace

Work GemmFor(const BlasProblem& problem, const BlasArguments& arguments) {
  using internal::BFloat16;
  const auto work = [](auto gemm) { return Work{WorkKind::kKernel, gemm}; };
  if (problem.a.type == CUDA_R_64F) return work(Gemm<double>(problem, arguments));
  if (problem.a.type == CUDA_R_32F) return work(Gemm<float>(problem, arguments));
  if (problem.d.type == CUDA_R_32F) return work(Gemm<float, BFloat16>(problem, arguments));
  return work(Gemm<float, BFloat16, BFloat16>(problem, arguments));
}

}  // namespace tally::sim
