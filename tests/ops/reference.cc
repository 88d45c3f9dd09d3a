#include "tests/ops/reference.h"

#include <algorithm>
#include <cmath>

namespace tally::testing {
namespace {

Index SizesOf(const Shape& shape) { return {shape.dims().begin(), shape.dims().end()}; }

Index Broadcast(Index a, Index b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] == 1) a[axis] = b[axis];
  }
  return a;
}

int64_t Position(const Shape& shape, const Index& index) {
  const int64_t* coordinate = index.data() + index.size() - shape.rank();
  int64_t position = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t size = shape[axis];
    if (size != 1) position = position * size + coordinate[axis];
  }
  return position;
}

// Combines the values along `axes`, which stay, with a size of one.
Tensor Fold(const Tensor& x, const std::vector<int>& axes, double start,
            absl::FunctionRef<double(double, double)> combine) {
  Index sizes = SizesOf(x.shape);
  for (const int axis : axes) sizes[axis] = 1;
  Tensor result = Generate(Shape(sizes), [&](const Index&) { return start; });
  const double* next = x.values.data();
  ForEachIndex(x.shape, [&](const Index& index) {
    double& value = result.values[Position(result.shape, index)];
    value = combine(value, *next++);
  });
  return result;
}

Tensor Squeeze(Tensor x, const std::vector<int>& axes) {
  Index sizes;
  for (int axis = 0; axis < x.shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) sizes.push_back(x.shape[axis]);
  }
  x.shape = Shape(sizes);
  return x;
}

}  // namespace

double Tensor::At(const Index& index) const { return values[Position(shape, index)]; }

void ForEachIndex(const Shape& shape, absl::FunctionRef<void(const Index&)> visit) {
  Index index(shape.rank());
  for (int64_t i = 0; i < shape.num_elements(); ++i) {
    visit(index);
    for (int axis = shape.rank() - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis) {
      index[axis] = 0;
    }
  }
}

Tensor Generate(const Shape& shape, absl::FunctionRef<double(const Index&)> value_at) {
  Tensor result{shape, std::vector<double>(shape.num_elements())};
  double* next = result.values.data();
  ForEachIndex(shape, [&](const Index& index) { *next++ = value_at(index); });
  return result;
}

Tensor Map(Tensor x, absl::FunctionRef<double(double)> formula) {
  for (double& value : x.values) value = formula(value);
  return x;
}

Tensor Zip(const Tensor& a, const Tensor& b, absl::FunctionRef<double(double, double)> formula) {
  return Generate(Shape(Broadcast(SizesOf(a.shape), SizesOf(b.shape))),
                  [&](const Index& index) { return formula(a.At(index), b.At(index)); });
}

Tensor numpy::Transpose(const Tensor& x, const std::vector<int>& axes) {
  Index sizes;
  for (const int axis : axes) sizes.push_back(x.shape[axis]);
  Index source(axes.size());
  return Generate(Shape(sizes), [&](const Index& index) {
    for (size_t i = 0; i < axes.size(); ++i) source[axes[i]] = index[i];
    return x.At(source);
  });
}

Tensor numpy::Take(const Tensor& x, const Tensor& indices, int axis) {
  Index sizes = SizesOf(x.shape);
  const Index picked = SizesOf(indices.shape);
  sizes.insert(sizes.erase(sizes.begin() + axis), picked.begin(), picked.end());
  Index source;
  return Generate(Shape(sizes), [&](const Index& index) {
    const auto rest = index.begin() + axis + indices.shape.rank();
    source.assign(index.begin(), rest);
    const auto choice = static_cast<int64_t>(indices.At(source));
    source.resize(axis);
    source.push_back(choice < 0 ? choice + x.shape[axis] : choice);
    source.insert(source.end(), rest, index.end());
    return x.At(source);
  });
}

Tensor numpy::Sum(const Tensor& x, const std::vector<int>& axes) {
  return Squeeze(Fold(x, axes, 0, Plus), axes);
}

Tensor numpy::Mean(const Tensor& x, const std::vector<int>& axes) {
  double count = 1;
  for (const int axis : axes) count *= static_cast<double>(x.shape[axis]);
  return Map(Sum(x, axes), [&](double sum) { return sum / count; });
}

Tensor numpy::ArgMax(const Tensor& x, int axis) {
  const Tensor largest =
      Fold(x, {axis}, -INFINITY, [](double a, double b) { return std::isnan(a) || a > b ? a : b; });
  const Tensor places = Generate(x.shape, [&](const Index& index) -> double {
    const bool wins = std::isnan(x.At(index)) || x.At(index) == largest.At(index);
    return wins ? static_cast<double>(index[axis]) : INFINITY;
  });
  const auto first = [](double a, double b) { return std::min(a, b); };
  return Squeeze(Fold(places, {axis}, INFINITY, first), {axis});
}

Tensor numpy::Softmax(const Tensor& x, int axis) {
  const Tensor largest =
      Fold(x, {axis}, -INFINITY, [](double a, double b) { return std::max(a, b); });
  const Tensor weights = Zip(x, largest, [](double a, double b) { return std::exp(a - b); });
  return Zip(weights, Fold(weights, {axis}, 0, Plus), [](double a, double b) { return a / b; });
}

Tensor numpy::MatMul(const Tensor& a, const Tensor& b) {
  if (b.shape.rank() == 1) {
    const Tensor column = MatMul(a, {{b.shape[0], 1}, b.values});
    return Squeeze(column, {column.shape.rank() - 1});
  }
  if (a.shape.rank() == 1) {
    const Tensor row = MatMul({{1, a.shape[0]}, a.values}, b);
    return Squeeze(row, {row.shape.rank() - 2});
  }
  Index left = SizesOf(a.shape);
  Index right = SizesOf(b.shape);
  left.back() = 1;
  right[right.size() - 2] = 1;
  const int64_t depth = a.shape[-1];
  const int64_t columns = b.shape[-1];
  return Generate(Shape(Broadcast(left, right)), [&](const Index& index) {
    left = right = index;
    left.back() = 0;
    right[right.size() - 2] = 0;
    const int64_t row = Position(a.shape, left);
    const int64_t column = Position(b.shape, right);
    double sum = 0;
    for (int64_t k = 0; k < depth; ++k) sum += a.values[row + k] * b.values[column + k * columns];
    return sum;
  });
}

}  // namespace tally::testing
