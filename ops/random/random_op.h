// Element i of each result, in row-major order, depends only on the call's key and on i.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tally/base/random_key.h"
#include "tally/imperative/operator.h"
#include "tally/ops/common/storage.h"
#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

// Takes a key for each run. With a `fixed` one, it draws nothing from the runtime.
struct RandomOp : Operator {
  explicit RandomOp(std::optional<RandomKey> fixed = {}) : fixed(fixed) {}

  StepValues NextStep(RandomSource& random) const final;
  Attributes WithKey(Attributes attributes) const;  // Adds "key", if it is fixed.

  std::optional<RandomKey> fixed;
};

struct UniformOp final : Op<UniformOp, RandomOp> {
  static constexpr std::string_view kName = "random_uniform";
  static constexpr OpTraits kTraits = {.random = true};

  UniformOp(const Shape& shape, double low, double high, std::optional<RandomKey> fixed = {})
      : Op(fixed), shape(shape), low(low), high(high) {}

  // The range of the results, both ends included.
  float Lowest() const;
  float Highest() const;

  Specs Infer(InputSpecs inputs) const override;
  bool TakesBFloat16(InputSpecs /*inputs*/, InputSpecs /*outputs*/,
                     const Target& target) const override {
    return !target.is_gpu;
  }
  Attributes attributes() const override {
    return WithKey({{"shape", ListOf(shape)}, {"low", low}, {"high", high}});
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
  double low;
  double high;
};

struct NormalOp final : Op<NormalOp, RandomOp> {
  static constexpr std::string_view kName = "random_normal";
  static constexpr OpTraits kTraits = {.random = true};

  NormalOp(const Shape& shape, double mean, double stddev, std::optional<RandomKey> fixed = {})
      : Op(fixed), shape(shape), mean(mean), stddev(stddev) {}

  Specs Infer(InputSpecs inputs) const override;
  bool TakesBFloat16(InputSpecs /*inputs*/, InputSpecs /*outputs*/,
                     const Target& target) const override {
    return !target.is_gpu;
  }
  Attributes attributes() const override {
    return WithKey({{"shape", ListOf(shape)}, {"mean", mean}, {"stddev", stddev}});
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
  double mean;
  double stddev;
};

struct RandomIntOp final : Op<RandomIntOp, RandomOp> {
  static constexpr std::string_view kName = "random_int";
  static constexpr OpTraits kTraits = {.random = true};

  RandomIntOp(const Shape& shape, int64_t low, int64_t high) : shape(shape), low(low), high(high) {}

  Specs Infer(InputSpecs inputs) const override;
  Attributes attributes() const override {
    return {{"shape", ListOf(shape)}, {"low", low}, {"high", high}};
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Shape shape;
  int64_t low;
  int64_t high;
};

void RequireDropoutRate(double rate);

// Draws a key, and stores it in an array. Kernels that read it from there are pure.
struct RandomKeyOp final : Op<RandomKeyOp, RandomOp> {
  static constexpr std::string_view kName = "random_key";
  static constexpr OpTraits kTraits = {.random = true};

  static TensorSpec Spec() {
    return TensorSpec::RowMajor(DType::kInt64, {sizeof(RandomKey) / sizeof(int64_t)});
  }

  Specs Infer(InputSpecs /*inputs*/) const override { return {Spec()}; }
  Attributes attributes() const override { return {}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;
};

// Takes x and a key, and multiplies x by the key's mask, which is never stored. It is its own
// gradient.
struct DropoutOp final : ProducerOp<DropoutOp> {
  static constexpr std::string_view kName = "dropout";
  static constexpr int kKey = 1;

  explicit DropoutOp(double rate, int64_t offset = 0) : rate(rate), offset(offset) {}

  // The mask is 0 where an element's random word is below the threshold, and else the scale.
  // Comparing integers gives every backend and type the same mask.
  uint32_t Threshold() const;
  double Scale() const;

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int input) const override { return input == 0; }
  Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const override;
  std::shared_ptr<const Operator> ForPart(const CallPart& part) const override;
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
  Attributes attributes() const override { return {{"rate", rate}, {"offset", offset}}; }
  bool TakesBFloat16(InputSpecs inputs, InputSpecs outputs, const Target& target) const override {
    return !target.is_gpu && HasBFloat16At(inputs, {0}) && HasBFloat16At(outputs, {0});
  }
  void Run(const CpuCall& call, const Epilogue& epilogue = {}) const;
  void Run(const CudaCall& call, const Epilogue& epilogue = {}) const;

  double rate;
  int64_t offset;  // Where x begins in the mask, if it is a part of a larger array.
};

}  // namespace tally::internal
