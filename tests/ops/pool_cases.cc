#include <algorithm>
#include <cmath>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

// Values that differ within any window here, since a tie has no derivative.
Input WithoutTies(const Shape& shape) {
  constexpr int kPrime = 1009;
  Input input{shape};
  for (int i = 0; i < kPrime; ++i) input.values.push_back((i * 389 % kPrime - 500) / 128.0);
  return input;
}

enum class Pooled { kMax, kAverage };

// Of images. The result's sizes are given, so that no formula for them is shared with the operator.
Tensor PoolOf(Pooled kind, const Tensor& x, Size2d result, Size2d kernel, PoolOptions options) {
  if (options.stride == 0) options.stride = kernel;
  return Generate({x.shape[0], x.shape[1], result.height, result.width}, [&](const Index& at) {
    double largest = -INFINITY;
    double sum = 0;
    double count = 0;
    ForEachIndex({kernel.height, kernel.width}, [&](const Index& tap) {
      const auto [stride, padding, dilation, ceil_mode, count_padding] = options;
      const int64_t row = at[2] * stride.height + tap[0] * dilation.height - padding.height;
      const int64_t column = at[3] * stride.width + tap[1] * dilation.width - padding.width;
      if (row >= x.shape[2] + padding.height || column >= x.shape[3] + padding.width) return;
      const bool inside = row >= 0 && row < x.shape[2] && column >= 0 && column < x.shape[3];
      if (inside || count_padding) ++count;
      if (!inside) return;
      const double value = x.At({at[0], at[1], row, column});
      if (value > largest || std::isnan(value)) largest = value;
      sum += value;
    });
    return kind == Pooled::kMax ? largest : sum / count;
  });
}

Reference ImagePool(Pooled kind, Size2d result, Size2d kernel, PoolOptions options = {}) {
  return [=](V x) { return PoolOf(kind, x[0], result, kernel, options); };
}

// The sizes are those of an image of one row.
Reference SequencePool(Pooled kind, int64_t result, int64_t kernel, PoolOptions options = {}) {
  return [=](V x) {
    const Shape& shape = x[0].shape;
    const Tensor images{{shape[0], shape[1], 1, shape[2]}, x[0].values};
    return Tensor{{shape[0], shape[1], result},
                  PoolOf(kind, images, {1, result}, {1, kernel}, options).values};
  };
}

constexpr PoolOptions kOverlapping = {.stride = {2, 1}, .padding = {1, 2}};
constexpr PoolOptions kDilated = {.stride = 2, .padding = 1, .dilation = {2, 3}, .ceil_mode = true};
constexpr PoolOptions kUncounted = {
    .stride = 2, .padding = 1, .ceil_mode = true, .count_padding = false};

void AddMaxPool(Table& table) {
  using enum Pooled;
  const Call halve = [](A x) { return MaxPool(x[0], 2); };
  table.Add({.name = "max pool",
             .inputs = {WithoutTies({kN, 6, 5, 7})},
             .call = halve,
             .reference = ImagePool(kMax, {2, 3}, 2),
             .large = 241});
  table.Add({.name = "max pool with overlaps and padding",
             .inputs = {WithoutTies({kN, 19, 3, 2})},
             .call = [](A x) { return MaxPool(x[0], 3, kOverlapping); },
             .reference = ImagePool(kMax, {2, 4}, 3, kOverlapping),
             .large = 301});
  table.Add({"max pool with dilation, rounding up",
             {WithoutTies({kN, 1, 6, 7})},
             [](A x) { return MaxPool(x[0], 2, kDilated); },
             ImagePool(kMax, {4, 4}, 2, kDilated)});
  table.Add({"max pool of sequences",
             {WithoutTies({kN, 3, 8})},
             [](A x) { return MaxPool(x[0], 3, {.ceil_mode = true}); },
             SequencePool(kMax, 3, 3)});
  table.Add({.name = "max pool of NaN and infinities",
             .inputs = {{.shape = {1, 9, 2, 6},
                         .values = {1, NAN, -INFINITY, -INFINITY, NAN, 2, 3, 4, -INFINITY,
                                    -INFINITY, INFINITY, 5}}},
             .call = halve,
             .reference = ImagePool(kMax, {1, 3}, 2),
             .differentiable = false});
  table.Add({"global max pool",
             {WithoutTies({kN, 2, 3, 4})},
             [](A x) { return GlobalMaximumPool(x[0]); },
             ImagePool(kMax, 1, {3, 4})});

  Input rising{{1, 1, 257}};  // The maximum is at a tap that no byte can hold.
  for (int i = 0; i < 257; ++i) rising.values.push_back(i);
  table.Add({"max pool of more taps than a byte counts",
             {rising},
             [](A x) { return GlobalMaximumPool(x[0]); },
             SequencePool(kMax, 1, 257)});
  table.Add({"overlapping max pool of more taps than a byte counts",
             {rising},
             [](A x) { return MaxPool(x[0], 257, {.stride = 1, .padding = 1}); },
             SequencePool(kMax, 3, 257, {.stride = 1, .padding = {0, 1}})});

  table.Refuse({"(max_pool): the input is [5, 19], but must be [batch, channels, length] or",
                {kMatrix},
                halve});
  table.Refuse({"the input [2, 3, 1, 4] is smaller than one window: kernel 2, stride 2",
                {{{2, 3, 1, 4}}},
                halve});
  table.Refuse({"only its batch and channels may be empty", {{{2, 3, 0, 4}}}, halve});
  table.Refuse({"the input is int32", {{.shape = {2, 3, 4}, .dtype = DType::kInt32}}, halve});
  const std::vector<Input> sequences = {{{2, 3, 4}}};
  table.Refuse({"the kernel is 0", sequences, [](A x) { return MaxPool(x[0], 0); }});
  table.Refuse({"but 1 x 2 is for two", sequences, [](A x) { return MaxPool(x[0], {1, 2}); }});
  table.Refuse({"stride is -1", sequences, [](A x) { return MaxPool(x[0], 2, {.stride = -1}); }});
  table.Refuse(
      {"nothing but padding", sequences, [](A x) { return MaxPool(x[0], 2, {.padding = 2}); }});
  table.Refuse({"could step over all of the input", sequences,
                [](A x) { return MaxPool(x[0], 2, {.padding = 1, .dilation = 5}); }});
}

void AddAveragePool(Table& table) {
  using enum Pooled;
  table.Add({.name = "average pool with overlaps and padding",
             .inputs = {{{kN, 5, 4, 3}}},
             .call = [](A x) { return AveragePool(x[0], 3, kOverlapping); },
             .reference = ImagePool(kAverage, {2, 5}, 3, kOverlapping),
             .large = 91});
  table.Add({"average pool that counts no padding",
             {{{kN, 3, 4, 5}}},
             [](A x) { return AveragePool(x[0], {3, 2}, kUncounted); },
             ImagePool(kAverage, {3, 3}, {3, 2}, kUncounted)});
  table.Add({"average pool with dilation, rounding up",
             {{{kN, 2, 6, 5}}},
             [](A x) { return AveragePool(x[0], 2, kDilated); },
             ImagePool(kAverage, {4, 3}, 2, kDilated)});
  table.Add({"average pool of sequences",
             {{{kN, 17, 5}}},
             [](A x) { return AveragePool(x[0], 2, {.ceil_mode = true}); },
             SequencePool(kAverage, 3, 2)});

  const Call global = [](A x) { return GlobalAveragePool(x[0]); };
  table.Add({"global average pool", {{{kN, 3, 2, 4}}}, global, ImagePool(kAverage, 1, {2, 4})});
  table.Add(
      {"global average pool of sequences", {{{kN, 3, 4}}}, global, SequencePool(kAverage, 1, 4)});
  table.Refuse({"(global_average_pool): the input is [5, 19]", {kMatrix}, global});
}

void AddUpsample(Table& table) {
  const Call call = [](A x) { return UpsampleNearest(x[0], {2, 3}); };
  table.Add({"upsample", {{{kN, 5, 3, 2}}}, call, [](V x) {
               return Generate({x.n, 5, 6, 6}, [&](const Index& at) {
                 return x[0].At({at[0], at[1], at[2] / 2, at[3] / 3});
               });
             }});
  table.Add({"upsample of sequences",
             {{{kN, 2, 3}}},
             [](A x) { return UpsampleNearest(x[0], 2); },
             [](V x) {
               return Generate({x.n, 2, 6},
                               [&](const Index& at) { return x[0].At({at[0], at[1], at[2] / 2}); });
             }});
  table.Refuse({"one axis to stretch, but 2 x 3 is for two", {{{2, 3, 4}}}, call});
  table.Refuse(
      {"(upsample): the factor is 0", {{{2, 3, 4}}}, [](A x) { return UpsampleNearest(x[0], 0); }});
}

// The weight that element `to` of `outputs` gives element `from` of `inputs`, along one axis.
using AxisWeight = double (*)(double to, double from, double outputs, double inputs);

double NearestWeight(double to, double from, double outputs, double inputs) {
  return from == std::floor(to * inputs / outputs) ? 1 : 0;
}

double LinearWeight(double to, double from, double outputs, double inputs) {
  const double centre = std::clamp((to + 0.5) * inputs / outputs - 0.5, 0.0, inputs - 1);
  return std::max(1 - std::abs(centre - from), 0.0);
}

double AlignedWeight(double to, double from, double outputs, double inputs) {
  return std::max(1 - std::abs(to * (inputs - 1) / std::max(outputs - 1, 1.0) - from), 0.0);
}

double WindowWeight(double to, double from, double outputs, double inputs) {
  const double begin = std::floor(to * inputs / outputs);
  const double end = std::ceil((to + 1) * inputs / outputs);
  return from >= begin && from < end ? 1 / (end - begin) : 0;
}

Reference Resized(Size2d size, AxisWeight weight, Pooled kind = Pooled::kAverage) {
  return [=](V x) {
    const Shape& from = x[0].shape;
    const Shape to = from.rank() == 4 ? Shape{from[0], from[1], size.height, size.width}
                                      : Shape{from[0], from[1], size.width};
    const Shape plane(from.dims().subspan(2));
    return Generate(to, [&](const Index& at) {
      const double* value = &x[0].values[(at[0] * from[1] + at[1]) * plane.num_elements()];
      double sum = 0;
      double largest = -INFINITY;
      ForEachIndex(plane, [&](const Index& pixel) {
        double share = 1;
        for (int axis = 2; axis < from.rank(); ++axis) {
          share *= weight(static_cast<double>(at[axis]), static_cast<double>(pixel[axis - 2]),
                          static_cast<double>(to[axis]), static_cast<double>(from[axis]));
        }
        if (share > 0 && (*value > largest || std::isnan(*value))) largest = *value;
        sum += share * *value++;
      });
      return kind == Pooled::kMax ? largest : sum;
    });
  };
}

void AddResize(Table& table) {
  using enum Interpolation;
  const Input images = {{kN, 3, 5, 3}};
  const Call nearest = [](A x) { return Resize(x[0], {3, 7}); };
  table.Add({"resize to the nearest", {images}, nearest, Resized({3, 7}, NearestWeight)});
  table.Add({.name = "bilinear resize",
             .inputs = {images},
             .call = [](A x) { return Resize(x[0], {3, 7}, {kBilinear}); },
             .reference = Resized({3, 7}, LinearWeight),
             .large = 601});
  table.Add({"bilinear resize with aligned corners",
             {images},
             [](A x) { return Resize(x[0], {8, 1}, {kBilinear, true}); },
             Resized({8, 1}, AlignedWeight)});
  table.Add({"linear resize of sequences",
             {{{kN, 2, 11}}},
             [](A x) { return Resize(x[0], 3, {kBilinear}); },
             Resized(3, LinearWeight)});
  table.Refuse({"(resize): the input [2, 3, 4] has one axis to resize, but 3 x 7 is for two",
                {{{2, 3, 4}}},
                nearest});
  table.Refuse({"the input is uint8", {{.shape = {1, 3, 4, 4}, .dtype = DType::kUInt8}}, nearest});
  table.Refuse({"the size is 0", {images}, [](A x) { return Resize(x[0], 0); }});
  table.Refuse({"align_corners is set", {images}, [](A x) {
                  return Resize(x[0], 2, {.align_corners = true});
                }});
}

void AddAdaptivePools(Table& table) {
  using enum Pooled;
  const Call average = [](A x) { return AdaptiveAveragePool(x[0], {3, 4}); };
  const Call maximum = [](A x) { return AdaptiveMaxPool(x[0], {3, 4}); };
  table.Add({"adaptive average pool", {{{kN, 3, 7, 3}}}, average, Resized({3, 4}, WindowWeight)});
  table.Add({"adaptive average pool with even windows",
             {{{kN, 2, 6, 4}}},
             average,
             Resized({3, 4}, WindowWeight)});
  table.Add({.name = "adaptive max pool",
             .inputs = {WithoutTies({kN, 3, 7, 3})},
             .call = maximum,
             .reference = Resized({3, 4}, WindowWeight, kMax),
             .large = 601});
  table.Add({"adaptive max pool with even windows",
             {WithoutTies({kN, 2, 6, 4})},
             maximum,
             Resized({3, 4}, WindowWeight, kMax)});
  table.Add({.name = "adaptive max pool of NaN and infinities",
             .inputs = {{.shape = {1, 2, 7},
                         .values = {-INFINITY, -INFINITY, -INFINITY, NAN, 1, INFINITY, 2}}},
             .call = [](A x) { return AdaptiveMaxPool(x[0], 3); },
             .reference = Resized(3, WindowWeight, kMax),
             .differentiable = false});
  table.Refuse({"(adaptive_average_pool): the input is [5, 19]", {kMatrix}, average});
  table.Refuse({"(adaptive_max_pool): the input is [2, 3, 0, 4]", {{{2, 3, 0, 4}}}, maximum});
}

}  // namespace

void AddPoolCases(Table& table) {
  AddMaxPool(table);
  AddAveragePool(table);
  AddUpsample(table);
  AddResize(table);
  AddAdaptivePools(table);
}

}  // namespace tally::testing
