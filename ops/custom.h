// Operators that are written outside the library.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tally/ndarray/ndarray.h"

struct CUstream_st;  // NOLINT(readability-identifier-naming): cudaStream_t points to one.

namespace tally {

class CustomOperator;

namespace internal {

struct KernelArgs;

std::vector<NDArray> ApplyCustom(std::shared_ptr<const CustomOperator> op,
                                 const std::vector<NDArray>& inputs, const Name& name);

}  // namespace internal

struct ArrayType {
  DType dtype;
  Shape shape;
};

// The memory of a kernel's arrays, in row-major order. No output overlaps another array. A wrong
// type or index throws InvalidArgument.
class KernelArrays {
 public:
  explicit KernelArrays(const internal::KernelArgs& args) : args_(args) {}

  const Shape& input_shape(int index) const;
  const Shape& output_shape(int index) const;

  template <Element T>
  std::span<const T> input(int index) const {
    return {static_cast<const T*>(InputData(index, internal::kDTypeOf<T>)),
            static_cast<size_t>(input_shape(index).num_elements())};
  }
  template <Element T>
  std::span<T> output(int index) const {
    return {static_cast<T*>(OutputData(index, internal::kDTypeOf<T>)),
            static_cast<size_t>(output_shape(index).num_elements())};
  }

 private:
  const void* InputData(int index, DType dtype) const;
  void* OutputData(int index, DType dtype) const;

  const internal::KernelArgs& args_;
};

// What a gradient is computed from. `inputs` and `outputs` are empty unless they were saved.
// Gradient may change any of these in place: one that other code holds too is copied at that
// moment. It must Clone one before changing a view of it.
struct GradientArrays {
  std::vector<NDArray> inputs;
  std::vector<NDArray> outputs;
  std::vector<NDArray> output_gradients;  // Not defined for an output that is not floating.
};

struct CustomOperatorOptions {
  bool saves_inputs = true;  // For Gradient.
  bool saves_outputs = false;
  bool runs_on_gpu = false;

  // Run depends only on its inputs and has no effect that matters, so a graph may call it again.
  bool repeatable = false;

  // Row i of each output depends only on row i of each input, so a graph may call Run on slices of
  // the first axis, if that has one size in all of them. It implies `repeatable`.
  bool independent_rows = false;
};

// Derive from this, and call it with ApplyOperator. It is then named, scheduled, captured and
// planned in dry runs like Tally's own. Its fields should be plain settings, not arrays.
class CustomOperator {
 public:
  virtual ~CustomOperator() = default;

  const std::string& name() const { return name_; }
  const CustomOperatorOptions& options() const { return options_; }

  // Makes every check of the inputs, by throwing InvalidArgument. The default is one output like
  // the first input.
  virtual std::vector<ArrayType> Infer(const std::vector<ArrayType>& inputs) const;

  // Writes every element of the outputs. It must not call Tally, and may run later on any thread,
  // or in the call if it is small and its inputs are ready. If it throws, so does reading an
  // output.
  virtual void Run(const KernelArrays& arrays) const = 0;

  // The same with `runs_on_gpu`, on device memory. It only enqueues work on `stream`. If a
  // launch is refused, reading an output throws Error.
  virtual void RunOnGpu(const KernelArrays& arrays, CUstream_st* stream) const;

  // One array for each input, computed with operators. An array that is not defined stands for
  // zeros. The default throws.
  virtual std::vector<NDArray> Gradient(const GradientArrays& arrays) const;

 protected:
  explicit CustomOperator(std::string name, CustomOperatorOptions options = {});

 private:
  std::string name_;
  CustomOperatorOptions options_;
};

// Returns the outputs of `op`, which takes at least one input.
template <std::derived_from<CustomOperator> Custom>
std::vector<NDArray> ApplyOperator(Custom op, const std::vector<NDArray>& inputs,
                                   const Name& name = {}) {
  return internal::ApplyCustom(std::make_shared<const Custom>(std::move(op)), inputs, name);
}

}  // namespace tally
