#pragma once

#include <utility>
#include <vector>

#include "tally/ops/arithmetic.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"

namespace tally::internal {

// A normalization over some axes by recorded calls, for higher derivatives: the statistics that a
// kernel saves would hide how they depend on x.
class RecordedNorm {
 public:
  RecordedNorm(const NDArray& x, std::vector<int> axes, double epsilon, bool centred)
      : axes_(KeepAxes(std::move(axes))), centred_(centred) {
    const NDArray distance = Centred(x);
    deviation_ = tally::Sqrt(Mean(distance * distance, axes_) + epsilon);
    normal_ = distance / deviation_;
  }

  const NDArray& normal() const { return normal_; }

  // The gradient of x, from that of normal().
  NDArray InputGradient(const NDArray& gradient) const {
    return (Centred(gradient) - normal_ * Mean(gradient * normal_, axes_)) / deviation_;
  }

 private:
  NDArray Centred(const NDArray& x) const { return centred_ ? x - Mean(x, axes_) : x; }

  Axes axes_;
  bool centred_;
  NDArray deviation_;
  NDArray normal_;
};

}  // namespace tally::internal
