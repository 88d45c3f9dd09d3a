#pragma once

#include <cstdint>
#include <optional>

#include "tally/backend/cuda/threads.cuh"

namespace tally::internal {

// One of a call's inputs, a row-major array of int64, int32 or uint8, whose elements should be in
// [low, high). Negative ones count from `high`. An `ignored` one reads as kBad, but is no fault.
class CheckedIndices {
 public:
  static constexpr int64_t kBad = -1;

  CheckedIndices(const CudaCall& call, int64_t low, int64_t high, int input = 1,
                 std::optional<int64_t> ignored = std::nullopt)
      : data_(call.inputs[input].data),
        dtype_(call.inputs[input].dtype),
        size_(call.inputs[input].size()),
        low_(low),
        high_(high),
        ignores_(ignored.has_value()),
        ignored_(ignored.value_or(0)),
        fault_(call.fault) {}

  __host__ __device__ int64_t size() const { return size_; }

  // In [0, high), or kBad.
  __device__ int64_t operator[](int64_t position) const {
    const int64_t index = Read(position);
    if (index < low_ || index >= high_ || IsIgnored(index)) return kBad;
    return index < 0 ? index + high_ : index;
  }

  // Every thread must call it. One block does the work, so the fault has a single writer.
  __device__ void ReportFirstBad() const {
    if (blockIdx.x != gridDim.x - 1 || !fault_.checks) return;
    const auto least = [](int64_t a, int64_t b) { return a < b ? a : b; };
    int64_t first = size_;
    for (int64_t i = threadIdx.x; i < size_; i += kBlockThreads) {
      first = least(first, (*this)[i] == kBad && !IsIgnored(Read(i)) ? i : size_);
    }
    first = CombineInTeam(Teams(), first, least);
    if (threadIdx.x == 0 && first < size_) fault_.Raise(first, Read(first));
  }

 private:
  __device__ bool IsIgnored(int64_t index) const { return ignores_ && index == ignored_; }

  __device__ int64_t Read(int64_t position) const {
    if (dtype_ == DType::kInt64) return static_cast<const int64_t*>(data_)[position];
    if (dtype_ == DType::kInt32) return static_cast<const int32_t*>(data_)[position];
    return static_cast<const uint8_t*>(data_)[position];
  }

  const void* data_;
  DType dtype_;
  int64_t size_;
  int64_t low_;
  int64_t high_;
  bool ignores_;
  int64_t ignored_;
  FaultFlag fault_;
};

// It is a template because a kernel in a header cannot be inline.
template <typename Indices>
__global__ void CheckIndicesKernel(Indices indices) {
  indices.ReportFirstBad();
}

// For an operator whose own kernels do not report a bad index.
inline void LaunchIndexCheck(const CudaCall& call, const CheckedIndices& indices) {
  LaunchKernel(call, CheckIndicesKernel<CheckedIndices>, 1, kBlockThreads, indices);
}

}  // namespace tally::internal
