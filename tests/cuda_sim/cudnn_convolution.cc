// cuDNN's convolutions. The algorithms differ only in the traps that they set for their chooser.

#include <cstring>
#include <span>
#include <vector>

#include "tests/cuda_sim/cudnn_calls.h"
#include "tests/cuda_sim/cudnn_descriptors.h"
#include "tests/cuda_sim/tf32.h"

namespace tally::sim {
namespace {

enum Operand { kX, kWeight, kY };  // A pass is named by its result.

// A leaky algorithm takes only 3 x 3 kernels. Values under their zeros round its sums.
enum class Trait { kUnsupported, kRacy, kGreedy, kLeaky, kSound };

struct Algorithm {
  int id;
  Trait trait;
};

// From the quickest.
std::vector<Algorithm> AlgorithmsFor(Operand result, const DnnConvolution& conv) {
  using enum Trait;
  const Trait winograd =
      conv.weight.sizes[2] == 3 && conv.weight.sizes[3] == 3 ? kLeaky : kUnsupported;
  if (result == kY) {
    return {{CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, kUnsupported},
            {CUDNN_CONVOLUTION_FWD_ALGO_FFT, kGreedy},
            {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, winograd},
            {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, kSound}};
  }
  if (result == kX) {
    return {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, kRacy},
            {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, kGreedy},
            {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, winograd},
            {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, kSound}};
  }
  return {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, kUnsupported},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, kRacy},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, kRacy},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, kGreedy},
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, kSound}};
}

Trait TraitOf(Operand result, const DnnConvolution& conv, int id) {
  for (const Algorithm& algorithm : AlgorithmsFor(result, conv)) {
    if (algorithm.id == id) return algorithm.trait;
  }
  return Trait::kUnsupported;
}

size_t ScratchBytes(const DnnConvolution& conv, Trait trait) {
  const size_t operands = conv.x.bytes() + conv.weight.bytes() + conv.y.bytes();
  return trait == Trait::kGreedy ? (size_t{1} << 30) + 16 * operands : operands;
}

template <typename Ranked>
int RankAlgorithms(cudnnHandle_t handle, Operand result, const DnnConvolution& conv, int most,
                   int* count, Ranked* ranking) {
  DnnContexts::Find(handle);
  *count = 0;
  for (const auto [id, trait] : AlgorithmsFor(result, conv)) {
    if (*count == most) break;
    ranking[(*count)++] = {
        .algo = static_cast<decltype(Ranked::algo)>(id),
        .status = trait == Trait::kUnsupported ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS,
        .memory = ScratchBytes(conv, trait),
        .determinism = trait == Trait::kRacy ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
        .mathType = conv.math};
  }
  return CUDNN_STATUS_SUCCESS;
}

int MeasureScratch(cudnnHandle_t handle, Operand result, const DnnConvolution& conv, int id,
                   size_t* bytes) {
  DnnContexts::Find(handle);
  const Trait trait = TraitOf(result, conv, id);
  if (trait == Trait::kUnsupported) return CUDNN_STATUS_NOT_SUPPORTED;
  *bytes = ScratchBytes(conv, trait);
  return CUDNN_STATUS_SUCCESS;
}

using ByOperand = std::array<size_t, 3>;

// Calls `visit` with the offsets of the operands in each term of one element of y.
void ForEachTerm(const DnnConvolution& conv, const std::array<int, 4>& at,
                 absl::FunctionRef<void(const ByOperand&)> visit) {
  const auto [n, k, p, q] = at;
  const auto [outputs, inputs, height, width] = conv.weight.sizes;
  for (int r = 0; r < height; ++r) {
    for (int s = 0; s < width; ++s) {
      const int h = p * conv.stride[0] + r * conv.dilation[0] - conv.padding[0];
      const int w = q * conv.stride[1] + s * conv.dilation[1] - conv.padding[1];
      if (h < 0 || h >= conv.x.sizes[2] || w < 0 || w >= conv.x.sizes[3]) continue;
      for (int c = 0; c < inputs; ++c) {
        visit({conv.x.Offset(n, k / (outputs / conv.groups) * inputs + c, h, w),
               conv.weight.Offset(k, c, r, s), conv.y.Offset(n, k, p, q)});
      }
    }
  }
}

void ForEachElement(const DnnTensor& tensor,
                    absl::FunctionRef<void(const std::array<int, 4>&)> visit) {
  const auto [n, c, h, w] = tensor.sizes;
  for (int i = 0; i < n * c * h * w; ++i) visit({i / w / h / c, i / w / h % c, i / w % h, i % w});
}

// The host's alpha and beta, which are read at the call. A beta of zero leaves the result unread.
struct Blend {
  Blend(cudnnDataType_t type, const void* new_part, const void* old_part)
      : single(type == CUDNN_DATA_FLOAT), alpha(Read(new_part, 0)), beta(Read(old_part, 0)) {}

  double Read(const void* data, size_t i) const {
    return single ? static_cast<const float*>(data)[i] : static_cast<const double*>(data)[i];
  }

  void Write(const std::vector<double>& sums, void* data) const {
    for (size_t i = 0; i < sums.size(); ++i) {
      const double value = alpha * sums[i] + (beta == 0 ? 0 : beta * Read(data, i));
      if (single) static_cast<float*>(data)[i] = static_cast<float>(value);
      if (!single) static_cast<double*>(data)[i] = value;
    }
  }

  bool single;
  double alpha, beta;
};

int SubmitConvolution(cudnnHandle_t handle, Operand result, const DnnConvolution& conv, int id,
                      std::array<const void*, 3> data, void* scratch, size_t scratch_bytes,
                      const void* alpha, const void* beta) {
  const Trait trait = TraitOf(result, conv, id);
  Require(trait != Trait::kUnsupported, CUDNN_STATUS_NOT_SUPPORTED, "an unsupported algorithm");
  Require(trait != Trait::kRacy, CUDNN_STATUS_NOT_SUPPORTED, "the algorithm is not deterministic");
  Require(scratch_bytes >= ScratchBytes(conv, trait), CUDNN_STATUS_BAD_PARAM,
          "the workspace is too small");
  Require(reinterpret_cast<uintptr_t>(scratch) % 16 == 0, CUDNN_STATUS_BAD_PARAM,
          "the workspace is misaligned");
  const Blend blend(conv.x.type, alpha, beta);
  return DnnSubmit(handle, [=, device = current_device] {
    const std::array tensors = {conv.x, conv.weight, conv.y};
    for (const Operand i : {kX, kWeight, kY}) RequireOnDevice(device, data[i], tensors[i].bytes());
    RequireOnDevice(device, scratch, scratch_bytes);
    std::memset(scratch, 0xFF, scratch_bytes);
    const bool rounds = blend.single && conv.math != CUDNN_FMA_MATH;
    std::vector<double> sums(tensors[result].size());
    std::vector<float> masked(trait == Trait::kLeaky && blend.single ? sums.size() : 0);
    ForEachElement(conv.y, [&](const std::array<int, 4>& at) {
      ForEachTerm(conv, at, [&](const ByOperand& offsets) {
        double term = 1;
        for (const int i : {(result + 1) % 3, (result + 2) % 3}) {
          const double factor = blend.Read(data[i], offsets[i]);
          term *= rounds ? ToTf32(static_cast<float>(factor)) : factor;
        }
        sums[offsets[result]] += term;
        if (masked.empty() || blend.Read(data[kWeight], offsets[kWeight]) != 0) return;
        const Operand image = result == kY ? kX : kY;
        masked[offsets[result]] += static_cast<float>(blend.Read(data[image], offsets[image]));
      });
    });
    for (size_t i = 0; i < masked.size(); ++i) {
      if (masked[i] != 0) sums[i] = (static_cast<float>(sums[i]) + masked[i]) - masked[i];
    }
    blend.Write(sums, const_cast<void*>(data[result]));
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" {

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t sliding, cudnnTensorDescriptor_t y, int most, int* count,
    cudnnConvolutionFwdAlgoPerf_t* ranking) {
  return DnnCall(__func__, [&] {
    return RankAlgorithms(handle, kY, {x, w, sliding, y}, most, count, ranking);
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t sliding, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return DnnCall(__func__,
                 [&] { return MeasureScratch(handle, kY, {x, w, sliding, y}, algorithm, bytes); });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x, const void* x_data,
                                      cudnnFilterDescriptor_t w, const void* w_data,
                                      cudnnConvolutionDescriptor_t sliding,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* scratch,
                                      size_t bytes, const void* beta, cudnnTensorDescriptor_t y,
                                      void* y_data) {
  return DnnCall(__func__, [&] {
    return SubmitConvolution(handle, kY, {x, w, sliding, y}, algorithm, {x_data, w_data, y_data},
                             scratch, bytes, alpha, beta);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t sliding, cudnnTensorDescriptor_t x, int most, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  return DnnCall(__func__, [&] {
    return RankAlgorithms(handle, kX, {x, w, sliding, y}, most, count, ranking);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t sliding, cudnnTensorDescriptor_t x,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return DnnCall(__func__,
                 [&] { return MeasureScratch(handle, kX, {x, w, sliding, y}, algorithm, bytes); });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w, const void* w_data,
                                           cudnnTensorDescriptor_t y, const void* y_data,
                                           cudnnConvolutionDescriptor_t sliding,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* scratch,
                                           size_t bytes, const void* beta,
                                           cudnnTensorDescriptor_t x, void* x_data) {
  return DnnCall(__func__, [&] {
    return SubmitConvolution(handle, kX, {x, w, sliding, y}, algorithm, {x_data, w_data, y_data},
                             scratch, bytes, alpha, beta);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t sliding, cudnnFilterDescriptor_t w, int most, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  return DnnCall(__func__, [&] {
    return RankAlgorithms(handle, kWeight, {x, w, sliding, y}, most, count, ranking);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t y,
    cudnnConvolutionDescriptor_t sliding, cudnnFilterDescriptor_t w,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return DnnCall(__func__, [&] {
    return MeasureScratch(handle, kWeight, {x, w, sliding, y}, algorithm, bytes);
  });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x, const void* x_data,
                                             cudnnTensorDescriptor_t y, const void* y_data,
                                             cudnnConvolutionDescriptor_t sliding,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* scratch, size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t w, void* w_data) {
  return DnnCall(__func__, [&] {
    return SubmitConvolution(handle, kWeight, {x, w, sliding, y}, algorithm,
                             {x_data, w_data, y_data}, scratch, bytes, alpha, beta);
  });
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t handle, const void* alpha,
                                           cudnnTensorDescriptor_t y_descriptor, const void* y_data,
                                           const void* beta,
                                           cudnnTensorDescriptor_t bias_descriptor,
                                           void* bias_data) {
  return DnnCall(__func__, [&] {
    const DnnTensor y = DnnTensor::Of(y_descriptor);
    const DnnTensor bias = DnnTensor::Of(bias_descriptor);
    Require(bias.type == y.type && bias.sizes == std::array{1, y.sizes[1], 1, 1},
            CUDNN_STATUS_BAD_PARAM, "the bias does not match y");
    const Blend blend(y.type, alpha, beta);
    return DnnSubmit(handle, [=, device = current_device] {
      RequireOnDevice(device, y_data, y.bytes());
      RequireOnDevice(device, bias_data, bias.bytes());
      std::vector<double> sums(bias.size());
      ForEachElement(y, [&](const std::array<int, 4>& at) {
        sums[at[1]] += blend.Read(y_data, y.Offset(at[0], at[1], at[2], at[3]));
      });
      blend.Write(sums, bias_data);
    });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

}  // namespace tally::sim
