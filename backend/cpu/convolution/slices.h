// How a convolution on the CPU shares out its work and its workspace. A slice is one task's part of
// the work, and their number follows from shapes alone.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/convolution.h"
#include "tally/backend/cpu/convolution/panels.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/kernel.h"

namespace tally::internal {

// Cuts a workspace into aligned arrays. Without a workspace, it only adds up their sizes.
class WorkspaceCutter {
 public:
  explicit WorkspaceCutter(std::byte* workspace = nullptr) : workspace_(workspace) {}

  template <typename T>
  T* Take(int64_t count) {
    T* array = workspace_ != nullptr ? reinterpret_cast<T*>(workspace_ + bytes_) : nullptr;
    bytes_ += AlignUp(count * sizeof(T), kCpuAlignment);
    return array;
  }

  size_t bytes() const { return bytes_; }

 private:
  std::byte* workspace_;
  size_t bytes_ = 0;
};

// One way to compute one pass of a convolution.
struct ConvolutionAlgorithm {
  // The constructor of `Pass` cuts up the workspace, so its size and its use cannot disagree.
  template <typename Pass>
  static constexpr ConvolutionAlgorithm Of() {
    return {[](const Convolution& conv) {
              WorkspaceCutter sizes;
              [[maybe_unused]] const Pass pass(conv, sizes);
              return sizes.bytes();
            },
            [](const Convolution& conv, std::span<std::byte> workspace, const Parallel& parallel) {
              WorkspaceCutter cutter(workspace.data());
              Pass(conv, cutter).Run(parallel);
            }};
  }

  size_t (*workspace_bytes)(const Convolution& conv);
  void (*run)(const Convolution& conv, std::span<std::byte> workspace, const Parallel& parallel);
};

// An array of floats for each slice or slot. A panel may overhang its end.
class SliceArrays {
 public:
  SliceArrays(WorkspaceCutter& workspace, int64_t slices, int64_t size)
      : stride_(size > 0 ? WholePanels(size) + kPanelColumns : 0),
        data_(workspace.Take<float>(slices * stride_)) {}

  float* operator[](int64_t slice) const { return data_ + slice * stride_; }

 private:
  int64_t stride_;
  float* data_;
};

// How many tasks the work repays, whatever they need.
int64_t WorthwhileSlices(const Convolution& conv);

// How many it may have of tasks that need `scratch` floats each: the worthwhile ones, as far as
// they need little more than its images and half its weight. A large call has more, as far as they
// stay small beside its images.
int64_t MostSlices(const Convolution& conv, int64_t scratch);

// The limit for a weight's gradient, where each task also has sums to clear and to add up.
int64_t MostWeightSlices(const Convolution& conv);

// Calls body(index, slot) for each index below `count`, in parallel. Calls that overlap get
// different ones of the `slots`. Only as many are used as there are threads, so the scratch space
// of each stays in the cache. A body must neither throw nor start a loop on other threads: its
// slot would stay taken while another call spins for one.
void ForEachInSlots(int64_t count, int64_t slots, const Parallel& parallel,
                    absl::FunctionRef<void(int64_t, int64_t)> body);

// Adds `slices` arrays of `size` floats, which start `stride` apart, to the first of them in order.
void AddSlices(float* first, int64_t stride, int64_t slices, int64_t size,
               const Parallel& parallel);

inline void FinishPixels(const Convolution& conv, int64_t first, int64_t count) {
  if (conv.finish != nullptr) (*conv.finish)(first, count);
}

// For a pass in which no task makes all channels of a pixel.
void FinishAllPixels(const Convolution& conv, const Parallel& parallel);

}  // namespace tally::internal
