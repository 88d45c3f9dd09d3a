#include "tally/backend/cuda/cudnn_convolution.h"

#include <array>
#include <climits>
#include <unordered_map>
#include <utility>

#include "absl/hash/hash.h"
#include "tally/backend/cuda/cudnn_handle.h"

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

}  // namespace

struct CudnnConvolution::State : CudnnHandle {
  using CudnnHandle::CudnnHandle;

  ~State() {
    if (Library::MayBeGone()) return;
    for (cudnnTensorDescriptor_t tensor : {x, y, bias}) {
      if (tensor != nullptr) cudnnDestroyTensorDescriptor(tensor);
    }
    if (weight != nullptr) cudnnDestroyFilterDescriptor(weight);
    if (sliding != nullptr) cudnnDestroyConvolutionDescriptor(sliding);
  }

  void CreateDescriptors() {
    for (cudnnTensorDescriptor_t* tensor : {&x, &y, &bias}) {
      Check(cudnnCreateTensorDescriptor(tensor), "cudnnCreateTensorDescriptor");
    }
    Check(cudnnCreateFilterDescriptor(&weight), "cudnnCreateFilterDescriptor");
    Check(cudnnCreateConvolutionDescriptor(&sliding), "cudnnCreateConvolutionDescriptor");
  }

  void Describe(const Convolution& conv, bool tf32) const {
    const bool single = conv.x.dtype == DType::kFloat32;
    const cudnnDataType_t type = ByPrecision(conv.x.dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
    const cudnnTensorFormat_t format =
        ByPrecision(conv.x.dtype, CUDNN_TENSOR_NHWC, CUDNN_TENSOR_NCHW);
    const auto narrow = [](int64_t size) { return static_cast<int>(size); };
    const auto sizes = [&](const Shape& shape) {
      if (shape.num_elements() > INT_MAX) Reject(shape, " has more elements than cuDNN takes");
      return std::array{narrow(shape[0]), narrow(shape[1]), narrow(shape[2]), narrow(shape[3])};
    };
    const auto describe = [&](cudnnTensorDescriptor_t tensor, const Shape& shape) {
      const auto [n, c, h, w] = sizes(shape);
      Check(cudnnSetTensor4dDescriptor(tensor, format, type, n, c, h, w),
            "cudnnSetTensor4dDescriptor");
    };
    describe(x, conv.x.shape);
    describe(y, conv.y.shape);
    describe(bias, {1, conv.y.shape[1], 1, 1});
    const auto [k, c, h, w] = sizes(conv.weight.shape);
    Check(cudnnSetFilter4dDescriptor(weight, type, format, k, c, h, w),
          "cudnnSetFilter4dDescriptor");
    Check(cudnnSetConvolution2dDescriptor(
              sliding, narrow(conv.rows.padding), narrow(conv.columns.padding),
              narrow(conv.rows.stride), narrow(conv.columns.stride), narrow(conv.rows.dilation),
              narrow(conv.columns.dilation), CUDNN_CROSS_CORRELATION, type),
          "cudnnSetConvolution2dDescriptor");
    Check(cudnnSetConvolutionGroupCount(sliding, narrow(conv.groups)),
          "cudnnSetConvolutionGroupCount");
    // The default lets cuDNN round floats to TF32.
    Check(
        cudnnSetConvolutionMathType(sliding, single && !tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH),
        "cudnnSetConvolutionMathType");
  }

  // The three passes have functions of one form: two operands, `sliding`, and the result.
  template <typename Ranked>
  auto Choose(const Convolution& conv, size_t scratch_bytes, auto rank, auto measure, auto first,
              auto second, auto result) {
    using Algorithm = decltype(Ranked::algo);
    const std::pair key(conv.Key(), scratch_bytes);
    if (const auto found = chosen.find(key); found != chosen.end()) {
      return static_cast<Algorithm>(found->second);
    }
    // Each algorithm may be listed with and without tensor cores. Nothing is run or timed.
    std::array<Ranked, size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranking{};
    int count = 0;
    Check(rank(handle, first, second, sliding, result, static_cast<int>(ranking.size()), &count,
               ranking.data()),
          "cuDNN's ranking of convolution algorithms");
    for (const Ranked& entry : std::span(ranking).first(count)) {
      if (!conv.winograd && !IsByDefinition(entry.algo)) continue;
      size_t bytes = 0;
      if (entry.status != CUDNN_STATUS_SUCCESS || entry.determinism != CUDNN_DETERMINISTIC ||
          measure(handle, first, second, sliding, result, entry.algo, &bytes) !=
              CUDNN_STATUS_SUCCESS ||
          bytes > scratch_bytes) {
        continue;
      }
      if (chosen.size() == kMostChoices) chosen.clear();
      chosen.emplace(key, entry.algo);
      return entry.algo;
    }
    Reject<Error>("cuDNN has no deterministic algorithm that convolves ", conv.x.shape,
                  " with weight ", conv.weight.shape, " in ", FormatBytes(scratch_bytes),
                  " of workspace", conv.winograd ? "" : ", without Winograd's or an FFT");
  }

  template <typename T>
  void Enqueue(const Convolution& conv, std::span<std::byte> scratch) {
    const T one = 1;
    const T zero = 0;
    if (conv.pass == Convolution::Pass::kForward) {
      const auto algorithm = Choose<cudnnConvolutionFwdAlgoPerf_t>(
          conv, scratch.size(), cudnnGetConvolutionForwardAlgorithm_v7,
          cudnnGetConvolutionForwardWorkspaceSize, x, weight, y);
      return Check(cudnnConvolutionForward(handle, &one, x, conv.x.data, weight, conv.weight.data,
                                           sliding, algorithm, scratch.data(), scratch.size(),
                                           conv.bias != nullptr ? &one : &zero, y, conv.y.data),
                   "cudnnConvolutionForward");
    }
    if (conv.pass == Convolution::Pass::kInputGradient) {
      const auto algorithm = Choose<cudnnConvolutionBwdDataAlgoPerf_t>(
          conv, scratch.size(), cudnnGetConvolutionBackwardDataAlgorithm_v7,
          cudnnGetConvolutionBackwardDataWorkspaceSize, weight, y, x);
      return Check(cudnnConvolutionBackwardData(handle, &one, weight, conv.weight.data, y,
                                                conv.y.data, sliding, algorithm, scratch.data(),
                                                scratch.size(), &zero, x, conv.x.data),
                   "cudnnConvolutionBackwardData");
    }
    const auto algorithm = Choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
        conv, scratch.size(), cudnnGetConvolutionBackwardFilterAlgorithm_v7,
        cudnnGetConvolutionBackwardFilterWorkspaceSize, x, y, weight);
    Check(cudnnConvolutionBackwardFilter(handle, &one, x, conv.x.data, y, conv.y.data, sliding,
                                         algorithm, scratch.data(), scratch.size(), &zero, weight,
                                         conv.weight.data),
          "cudnnConvolutionBackwardFilter");
    if (conv.bias == nullptr) return;
    Check(cudnnConvolutionBackwardBias(handle, &one, y, conv.y.data, &zero, bias, conv.bias),
          "cudnnConvolutionBackwardBias");
  }

  static constexpr size_t kMostChoices = 4096;

  TALLY_IMPORT(library, cudnnConvolutionBackwardBias);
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
  cudnnTensorDescriptor_t bias = nullptr;
  cudnnFilterDescriptor_t weight = nullptr;
  cudnnConvolutionDescriptor_t sliding = nullptr;
  using Key = std::pair<ConvolutionKey, size_t>;
  std::unordered_map<Key, int, absl::Hash<Key>> chosen;
};

CudnnConvolution::CudnnConvolution(cudaStream_t stream, bool tf32) : stream_(stream), tf32_(tf32) {}

CudnnConvolution::~CudnnConvolution() = default;

void CudnnConvolution::Run(const Convolution& conv, std::span<std::byte> scratch) {
  if (state_ == nullptr) {
    auto state = std::make_unique<State>(stream_);
    state->CreateDescriptors();
    state_ = std::move(state);
  }
  state_->Describe(conv, tf32_);
  VisitFloating(conv.x.dtype, [&]<typename T>() { state_->Enqueue<T>(conv, scratch); });
}

}  // namespace tally::internal
