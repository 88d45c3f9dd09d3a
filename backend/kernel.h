#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "tally/base/random_key.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

struct CpuCall;

// What changes from one training step to the next. A kernel takes these from its call, never from
// its operator's fields, so that one operator can be run again for a later step.
struct StepValues {
  RandomKey random;
  double learning_rate = 0;
};

struct KernelArgs {
  std::span<const TensorView> inputs;
  std::span<const TensorView> outputs;
  std::span<std::byte> workspace;
  StepValues step;
};

// The part of an operator that a backend runs. It allocates nothing, reads no thread-local, and
// throws InvalidArgument for bad data.
class Kernel {
 public:
  virtual std::string_view name() const = 0;
  virtual void Launch(const CpuCall& call) const = 0;

 protected:
  ~Kernel() = default;
};

}  // namespace tally::internal
