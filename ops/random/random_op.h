// Element i of each result, in row-major order, depends only on the call's key and on i.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "tally/base/random_key.h"
#include "tally/imperative/operator.h"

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

// The outputs are the result and the mask that the input was multiplied by.
struct DropoutOp final : Op<DropoutOp, RandomOp> {
  static constexpr std::string_view kName = "dropout";
  static constexpr OpTraits kTraits = {.random = true};

  explicit DropoutOp(double rate) : rate(rate) {}

  // The mask is 0 where an element's random word is below the threshold, and else the scale.
  // Comparing integers gives every backend and type the same mask.
  uint32_t Threshold() const;
  double Scale() const;

  Specs Infer(InputSpecs inputs) const override;
  bool MayOverwrite(int /*input*/) const override { return true; }
  void Save(Saver& saver) const override;
  void Gradient(Backprop& backprop) const override;
  Attributes attributes() const override { return {{"rate", rate}}; }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  double rate;
};

}  // namespace tally::internal
