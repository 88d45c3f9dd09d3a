#include "tally/backend/cuda/cudnn_convolution.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "tally/backend/cuda/branches.h"
#include "tally/backend/cuda/cudnn_handle.h"
#include "tally/backend/gpu_convolution.h"

namespace tally::internal {
namespace {

// Whether an algorithm adds up the products of the definition, and transforms no operand.
bool IsByDefinition(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ||
         algorithm == CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}

bool IsByDefinition(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

bool IsByDefinition(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

// cuDNN takes operands of one type, and counts their elements in an int. It has few algorithms for
// doubles with channels last, and those are only for checking anyway.
bool SuitsCudnn(const Convolution& conv) {
  return std::ranges::all_of(std::array{&conv.x, &conv.weight, &conv.y}, [&](const auto* operand) {
    return operand->dtype == conv.x.dtype && Widened(operand->dtype) == DType::kFloat32 &&
           operand->size() <= INT_MAX;
  });
}

// The choice of an algorithm sees no pointer, and a misaligned access would lose the device.
bool IsAlignedForCudnn(const Convolution& conv) {
  return std::ranges::all_of(
      std::array{conv.x.data, conv.weight.data, conv.y.data},
      [](void* data) { return reinterpret_cast<uintptr_t>(data) % kCudnnAlignment == 0; });
}

}  // namespace

struct CudnnConvolution::State : CudnnHandle {
  using CudnnHandle::CudnnHandle;

  ~State() {
    if (Library::MayBeGone()) return;
    for (cudnnTensorDescriptor_t tensor : {x, y}) {
      if (tensor != nullptr) cudnnDestroyTensorDescriptor(tensor);
    }
    if (weight != nullptr) cudnnDestroyFilterDescriptor(weight);
    if (sliding != nullptr) cudnnDestroyConvolutionDescriptor(sliding);
  }

  void CreateDescriptors() {
    for (cudnnTensorDescriptor_t* tensor : {&x, &y}) {
      Check(cudnnCreateTensorDescriptor(tensor), "cudnnCreateTensorDescriptor");
    }
    Check(cudnnCreateFilterDescriptor(&weight), "cudnnCreateFilterDescriptor");
    Check(cudnnCreateConvolutionDescriptor(&sliding), "cudnnCreateConvolutionDescriptor");
  }

  void Describe(const Convolution& conv) const {
    const cudnnDataType_t type =
        conv.x.dtype == DType::kBFloat16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    const auto sizes = [&](const Shape& shape) {
      return std::array{narrow(shape[0]), narrow(shape[1]), narrow(shape[2]), narrow(shape[3])};
    };
    const auto describe = [&](cudnnTensorDescriptor_t tensor, const Shape& shape) {
      const auto [n, c, h, w] = sizes(shape);
      Check(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NHWC, type, n, c, h, w),
            "cudnnSetTensor4dDescriptor");
    };
    describe(x, conv.x.shape);
    describe(y, conv.y.shape);
    const auto [k, c, h, w] = sizes(conv.weight.shape);
    Check(cudnnSetFilter4dDescriptor(weight, type, CUDNN_TENSOR_NHWC, k, c, h, w),
          "cudnnSetFilter4dDescriptor");
    Check(cudnnSetConvolution2dDescriptor(
              sliding, narrow(conv.rows.padding), narrow(conv.columns.padding),
              narrow(conv.rows.stride), narrow(conv.columns.stride), narrow(conv.rows.dilation),
              narrow(conv.columns.dilation), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
          "cudnnSetConvolution2dDescriptor");
    Check(cudnnSetConvolutionGroupCount(sliding, narrow(conv.groups)),
          "cudnnSetConvolutionGroupCount");
  }

  // An algorithm's support, workspace and kernel all depend on it.
  void SetMath(cudnnMathType_t math) const {
    Check(cudnnSetConvolutionMathType(sliding, math), "cudnnSetConvolutionMathType");
  }

  // A refusal leaves other ways to go on. A shortage throws instead, because the choice decides the
  // bits, and those must not depend on the free memory. A fault of the device shows in the next
  // launch.
  template <typename Call>
  bool Accepts(std::string_view name, const Call& call) const {
    const cudnnStatus_t status = Retrying(IsShortage, call);
    if (IsShortage(status)) Check(status, name);
    return status == CUDNN_STATUS_SUCCESS;
  }

  // The three passes have functions of one form: two factors, `sliding`, and the result.
  template <typename Ranked>
  std::vector<Candidate> RankBy(bool strict, auto rank, auto measure, auto first, auto second,
                                auto result) const {
    // Each algorithm may be listed with several kinds of math, whichever was asked for.
    std::array<Ranked, size_t{4} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranking{};
    int count = 0;
    SetMath(strict ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH);
    const bool ranked = Accepts("cuDNN's ranking of convolution algorithms", [&] {
      return rank(handle, first, second, sliding, result, static_cast<int>(ranking.size()), &count,
                  ranking.data());
    });
    std::vector<Candidate> candidates;
    for (const Ranked& entry : std::span(ranking).first(ranked ? count : 0)) {
      // A conversion would round floats to float16, and even the default math allows TF32.
      if (entry.status != CUDNN_STATUS_SUCCESS ||
          entry.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION ||
          (strict && entry.mathType == CUDNN_TENSOR_OP_MATH)) {
        continue;
      }
      const cudnnMathType_t math = strict ? CUDNN_FMA_MATH : entry.mathType;
      SetMath(math);
      size_t bytes = 0;
      const bool measured = Accepts("cuDNN's measure of a convolution's workspace", [&] {
        return measure(handle, first, second, sliding, result, entry.algo, &bytes);
      });
      if (!measured) continue;
      candidates.push_back({entry.algo, math, entry.determinism == CUDNN_DETERMINISTIC,
                            !IsByDefinition(entry.algo), bytes});
    }
    return candidates;
  }

  // `strict` rules out tensor cores.
  std::vector<Candidate> Rank(Convolution::Pass pass, bool strict) const {
    if (pass == Convolution::Pass::kForward) {
      return RankBy<cudnnConvolutionFwdAlgoPerf_t>(strict, cudnnGetConvolutionForwardAlgorithm_v7,
                                                   cudnnGetConvolutionForwardWorkspaceSize, x,
                                                   weight, y);
    }
    if (pass == Convolution::Pass::kInputGradient) {
      return RankBy<cudnnConvolutionBwdDataAlgoPerf_t>(
          strict, cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardDataWorkspaceSize, weight, y, x);
    }
    return RankBy<cudnnConvolutionBwdFilterAlgoPerf_t>(
        strict, cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, x, y, weight);
  }

  // It never reads the result, so it can follow an attempt that failed halfway.
  cudnnStatus_t Enqueue(const Convolution& conv, int algorithm,
                        std::span<std::byte> scratch) const {
    const float one = 1;
    const float zero = 0;
    if (conv.pass == Convolution::Pass::kForward) {
      return cudnnConvolutionForward(handle, &one, x, conv.x.data, weight, conv.weight.data,
                                     sliding, static_cast<cudnnConvolutionFwdAlgo_t>(algorithm),
                                     scratch.data(), scratch.size(), &zero, y, conv.y.data);
    }
    if (conv.pass == Convolution::Pass::kInputGradient) {
      return cudnnConvolutionBackwardData(handle, &one, weight, conv.weight.data, y, conv.y.data,
                                          sliding,
                                          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm),
                                          scratch.data(), scratch.size(), &zero, x, conv.x.data);
    }
    return cudnnConvolutionBackwardFilter(handle, &one, x, conv.x.data, y, conv.y.data, sliding,
                                          static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm),
                                          scratch.data(), scratch.size(), &zero, weight,
                                          conv.weight.data);
  }

  static constexpr size_t kMostKeys = 4096;

  TALLY_IMPORT(library, cudnnConvolutionBackwardData);
  TALLY_IMPORT(library, cudnnConvolutionBackwardFilter);
  TALLY_IMPORT(library, cudnnConvolutionForward);
  TALLY_IMPORT(library, cudnnCreateConvolutionDescriptor);
  TALLY_IMPORT(library, cudnnCreateFilterDescriptor);
  TALLY_IMPORT(library, cudnnCreateTensorDescriptor);
  TALLY_IMPORT(library, cudnnDestroyConvolutionDescriptor);
  TALLY_IMPORT(library, cudnnDestroyFilterDescriptor);
  TALLY_IMPORT(library, cudnnDestroyTensorDescriptor);
  TALLY_IMPORT(library, cudnnGetConvolutionBackwardDataAlgorithm_v7);
  TALLY_IMPORT(library, cudnnGetConvolutionBackwardDataWorkspaceSize);
  TALLY_IMPORT(library, cudnnGetConvolutionBackwardFilterAlgorithm_v7);
  TALLY_IMPORT(library, cudnnGetConvolutionBackwardFilterWorkspaceSize);
  TALLY_IMPORT(library, cudnnGetConvolutionForwardAlgorithm_v7);
  TALLY_IMPORT(library, cudnnGetConvolutionForwardWorkspaceSize);
  TALLY_IMPORT(library, cudnnSetConvolution2dDescriptor);
  TALLY_IMPORT(library, cudnnSetConvolutionGroupCount);
  TALLY_IMPORT(library, cudnnSetConvolutionMathType);
  TALLY_IMPORT(library, cudnnSetFilter4dDescriptor);
  TALLY_IMPORT(library, cudnnSetTensor4dDescriptor);
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnFilterDescriptor_t weight = nullptr;
  cudnnConvolutionDescriptor_t sliding = nullptr;

  // For a pass and a size of scratch space, the candidates from the last one that ran onward.
  using Key = std::pair<ConvolutionKey, size_t>;
  std::unordered_map<Key, std::vector<Candidate>, absl::Hash<Key>> remaining;
};

CudnnConvolution::CudnnConvolution(cudaStream_t stream, bool tf32, bool deterministic)
    : stream_(stream), tf32_(tf32), deterministic_(deterministic) {}

CudnnConvolution::~CudnnConvolution() = default;

CudnnConvolution::State& CudnnConvolution::Loaded() {
  if (state_ == nullptr) {
    auto state = std::make_unique<State>(stream_);
    state->CreateDescriptors();
    state_ = std::move(state);
  }
  return *state_;
}

std::vector<CudnnConvolution::Candidate> CudnnConvolution::Rank(const Convolution& conv) {
  if (!SuitsCudnn(conv)) return {};
  Loaded().Describe(conv);
  return Loaded().Rank(conv.pass, conv.x.dtype == DType::kFloat32 && !tf32_);
}

bool CudnnConvolution::TryRun(const Convolution& conv, std::span<std::byte> scratch) {
  if (!SuitsCudnn(conv)) return false;
  // A capture cannot make a handle, so the run before it does, wherever its operands lie.
  State& cudnn = Loaded();
  if (!IsAlignedForCudnn(conv)) return false;

  const State::Key key(conv.Key(), scratch.size());
  auto entry = cudnn.remaining.find(key);
  if (entry == cudnn.remaining.end()) {
    std::vector<Candidate> allowed = Rank(conv);
    // A transform loses about as many bits as TF32 does.
    std::erase_if(allowed, [&](const Candidate& candidate) {
      return (deterministic_ && !candidate.deterministic) ||
             (candidate.transforms && !(conv.winograd && tf32_)) ||
             candidate.scratch_bytes > scratch.size();
    });
    if (cudnn.remaining.size() == State::kMostKeys) cudnn.remaining.clear();
    entry = cudnn.remaining.emplace(key, std::move(allowed)).first;
  }

  std::vector<Candidate>& candidates = entry->second;
  cudnn.Describe(conv);
  const auto ran = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
    cudnn.SetMath(static_cast<cudnnMathType_t>(candidate.math));
    const std::span<std::byte> part = TakeScratch(scratch, candidate.scratch_bytes);
    return cudnn.Accepts("cuDNN's convolution",
                         [&] { return cudnn.Enqueue(conv, candidate.algorithm, part); });
  });
  // If all are refused, the cause may be a spoilt capture, so none is dropped.
  if (ran == candidates.end()) return false;
  candidates.erase(candidates.begin(), ran);
  return true;
}

}  // namespace tally::internal
