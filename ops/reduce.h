#pragma once

#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

#include "tally/ndarray/ndarray.h"

namespace tally {

// One axis or several, as in Sum(x, 0) and Sum(x, {0, 2}). Negative axes count from the end.
class Axes {
 public:
  Axes(int axis) : axes_{axis} {}
  Axes(std::initializer_list<int> axes) : axes_(axes) {}
  Axes(std::vector<int> axes) : axes_(std::move(axes)) {}

  std::span<const int> list() const { return axes_; }

 private:
  std::vector<int> axes_;
};

// A reduction removes the axes that it is given, or else all of them.

// Integers and bools add up to int64.
NDArray Sum(const NDArray& x, const Name& name = {});
NDArray Sum(const NDArray& x, const Axes& axes, const Name& name = {});

// Of floating values. The mean of none is NaN.
NDArray Mean(const NDArray& x, const Name& name = {});
NDArray Mean(const NDArray& x, const Axes& axes, const Name& name = {});

// The int64 position of the first maximum along `axis`. NaN counts as the largest value.
NDArray ArgMax(const NDArray& x, int axis, const Name& name = {});

}  // namespace tally
