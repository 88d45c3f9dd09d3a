#pragma once

#include <cstdint>

#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {

// Evenly spaced values. From position `turn` on they are reckoned back from the last one, which
// makes both ends exact.
struct Ramp {
  template <typename T>
  TALLY_FORMULA T At(int64_t position) const {
    return Convert<T>(position < turn ? first + step * static_cast<double>(position)
                                      : last - step * static_cast<double>(count - 1 - position));
  }

  double first;
  double last;
  double step;
  int64_t count;
  int64_t turn;
};

struct RampOp final : Op<RampOp> {
  static constexpr std::string_view kName = "ramp";

  RampOp(const Ramp& ramp, DType dtype) : ramp(ramp), dtype(dtype) {}

  Specs Infer(InputSpecs inputs) const override;
  Attributes attributes() const override {
    return {{"first", ramp.first}, {"last", ramp.last}, {"step", ramp.step},
            {"count", ramp.count}, {"turn", ramp.turn}, {"dtype", dtype}};
  }
  void Run(const CpuCall& call) const;
  void Run(const CudaCall& call) const;

  Ramp ramp;
  DType dtype;
};

}  // namespace tally::internal
