#include "tests/ops/case.h"

namespace tally::testing {
namespace {

// From the definition. A sequence has no rows to index.
Tensor Convolved(const HostValues& operands, const ConvolutionOptions& options) {
  const Tensor& x = operands[0];
  const Tensor& weight = operands[1];
  const bool image = x.shape.rank() == 4;
  const int64_t height = image ? x.shape[2] : 1;
  const int64_t width = x.shape[-1];
  const int64_t taps_down = image ? weight.shape[2] : 1;
  const int64_t taps_across = weight.shape[-1];
  const int64_t inputs = weight.shape[1];
  const int64_t outputs = weight.shape[0];
  const auto& [stride, padding, dilation, groups, winograd] = options;
  const int64_t rows =
      (height + 2 * padding.height - dilation.height * (taps_down - 1) - 1) / stride.height + 1;
  const int64_t columns =
      (width + 2 * padding.width - dilation.width * (taps_across - 1) - 1) / stride.width + 1;
  const Shape shape =
      image ? Shape{x.shape[0], outputs, rows, columns} : Shape{x.shape[0], outputs, columns};
  return Generate(shape, [&](const Index& at) {
    double sum = operands.tensors.size() > 2 ? operands[2].values[at[1]] : 0;
    const double* tap = &weight.values[at[1] * inputs * taps_down * taps_across];
    const int64_t first = at[0] * x.shape[1] + at[1] / (outputs / options.groups) * inputs;
    const int64_t top = image ? at[2] * options.stride.height - options.padding.height : 0;
    const int64_t left = at.back() * options.stride.width - options.padding.width;
    for (int64_t plane = first; plane < first + inputs; ++plane) {
      for (int64_t i = 0; i < taps_down; ++i) {
        for (int64_t j = 0; j < taps_across; ++j, ++tap) {
          const int64_t h = top + i * options.dilation.height;
          const int64_t w = left + j * options.dilation.width;
          if (h < 0 || h >= height || w < 0 || w >= width) continue;
          sum += *tap * x.values[(plane * height + h) * width + w];
        }
      }
    }
    return sum;
  });
}

template <ConvolutionOptions kOptions>
NDArray CallConvolve(const Arguments& x) {
  return x.arrays.size() > 2 ? Convolve(x[0], x[1], x[2], kOptions)
                             : Convolve(x[0], x[1], kOptions);
}

template <ConvolutionOptions kOptions>
void AddConvolution(Table& table, const char* name, const std::vector<Shape>& shapes,
                    int64_t large = 0) {
  std::vector<Input> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back({shape, -1, 1});
  table.Add({.name = name,
             .inputs = inputs,
             .call = CallConvolve<kOptions>,
             .reference = [](const HostValues& x) { return Convolved(x, kOptions); },
             .large = large});
}

void AddConvolutionRefusals(Table& table) {
  using Options = ConvolutionOptions;
  const Call plain = CallConvolve<Options{}>;
  const Input x = {{2, 4, 5, 5}};
  const Input weight = {{6, 4, 3, 3}};
  table.Refuse({"(convolution): the input has 3 channels, but weight [6, 4, 3, 3] expects 4",
                {{{2, 3, 5, 5}}, weight},
                plain});
  table.Refuse({"expects 8 in 2 groups", {x, weight}, CallConvolve<Options{.groups = 2}>});
  table.Refuse({"6 output channels, which do not divide into 4 groups",
                {x, {{6, 1, 3, 3}}},
                CallConvolve<Options{.groups = 4}>});
  table.Refuse({"the input is [4, 5], but must be [batch, ", {{{4, 5}}, weight}, plain});
  table.Refuse({"must have the same number of axes", {{{4, 5, 5}}, weight}, plain});
  table.Refuse({"weight [6, 4, 0, 3] is empty", {x, {{6, 4, 0, 3}}}, plain});
  table.Refuse({"only its batch may be empty", {{{2, 4, 0, 5}}, weight}, plain});
  table.Refuse({"the bias is [4], but weight [6, 4, 3, 3] expects [6]", {x, weight, {{4}}}, plain});
  table.Refuse(
      {"the input [2, 4, 5, 5] is smaller than the kernel of weight [6, 4, 3, 3], with "
       "padding 0 and dilation 1 x 3",
       {x, weight},
       CallConvolve<Options{.dilation = {1, 3}}>});
  table.Refuse({"stride is 1 x 0, but must be from 1 to 65536",
                {x, weight},
                CallConvolve<Options{.stride = {1, 0}}>});
  table.Refuse({"padding is -1", {x, weight}, CallConvolve<Options{.padding = -1}>});
  table.Refuse({"dilation is 65537", {x, weight}, CallConvolve<Options{.dilation = 65537}>});
  table.Refuse({"groups is 0", {x, weight}, CallConvolve<Options{.groups = 0}>});
  table.Refuse({"has one axis to slide along",
                {{{2, 4, 9}}, {{6, 4, 3}}},
                CallConvolve<Options{.dilation = {1, 3}}>});
  table.Refuse({"uint8 and float32", {{.shape = x.shape, .dtype = DType::kUInt8}, weight}, plain});
}

// Each input pixel adds a copy of the kernel. The result's size is given.
Tensor Stamped(const HostValues& operands, const TransposedConvolutionOptions& options,
               Size2d size) {
  const Tensor& x = operands[0];
  const Tensor& weight = operands[1];
  const bool image = x.shape.rank() == 4;
  const int64_t outputs = weight.shape[1] * options.groups;
  const Shape shape = image ? Shape{operands.n, outputs, size.height, size.width}
                            : Shape{operands.n, outputs, size.width};
  Tensor result = Generate(shape, [&](const Index& at) {
    return operands.tensors.size() > 2 ? operands[2].values[at[1]] : 0;
  });
  ForEachIndex(x.shape, [&](const Index& at) {
    const double* tap = &weight.values[at[1] * weight.shape.num_elements() / weight.shape[0]];
    const int64_t first = at[0] * outputs + at[1] / (x.shape[1] / options.groups) * weight.shape[1];
    const int64_t top = image ? at[2] * options.stride.height - options.padding.height : 0;
    const int64_t left = at.back() * options.stride.width - options.padding.width;
    ForEachIndex({weight.shape[1], image ? weight.shape[2] : 1, weight.shape[-1]},
                 [&](const Index& k) {
                   const double term = x.At(at) * *tap++;
                   const int64_t h = top + k[1] * options.dilation.height;
                   const int64_t w = left + k[2] * options.dilation.width;
                   if (h < 0 || h >= size.height || w < 0 || w >= size.width) return;
                   result.values[((first + k[0]) * size.height + h) * size.width + w] += term;
                 });
  });
  return result;
}

template <TransposedConvolutionOptions kOptions>
NDArray CallTransposed(const Arguments& x) {
  return x.arrays.size() > 2 ? ConvolveTransposed(x[0], x[1], x[2], kOptions)
                             : ConvolveTransposed(x[0], x[1], kOptions);
}

template <TransposedConvolutionOptions kOptions>
void AddTransposed(Table& table, const std::string& name, const std::vector<Shape>& shapes,
                   Size2d size) {
  std::vector<Input> inputs;
  inputs.reserve(shapes.size());
  for (const Shape& shape : shapes) inputs.push_back({shape, -1, 1});
  table.Add({"transposed convolution " + name, inputs, CallTransposed<kOptions>,
             [size](const HostValues& x) { return Stamped(x, kOptions, size); }});
}

void AddTransposedConvolutions(Table& table) {
  using Options = TransposedConvolutionOptions;
  AddTransposed<Options{{2, 3}, {1, 0}, {1, 2}, {1, 2}, 2}>(
      table, "with every option", {{kN, 4, 3, 2}, {4, 3, 3, 2}, {6}}, {6, 8});
  AddTransposed<Options{.output_padding = 1, .dilation = 2}>(table, "padded by a whole stride",
                                                             {{kN, 2, 2, 3}, {2, 3, 2, 1}}, {5, 4});
  AddTransposed<Options{.stride = 2, .padding = 1}>(table, "of sequences",
                                                    {{kN, 3, 4}, {3, 2, 4}, {2}}, {1, 8});

  const Call plain = CallTransposed<Options{}>;
  const Input x = {{2, 4, 2, 2}};
  const Input weight = {{4, 6, 3, 3}};
  table.Refuse(
      {"(transposed_convolution): the input has 4 channels, but weight [6, 4, 3, 3] expects 6",
       {x, {{6, 4, 3, 3}}},
       plain});
  table.Refuse({"the bias is [4], but the result has 6 channels", {x, weight, {{4}}}, plain});
  table.Refuse({"do not divide into 3 groups", {x, weight}, CallTransposed<Options{.groups = 3}>});
  table.Refuse({"padding 2 cuts away all", {x, weight}, CallTransposed<Options{.padding = 2}>});
  table.Refuse({"output_padding is 2, but must be at least 0, and less than stride 2",
                {x, weight},
                CallTransposed<Options{.stride = 2, .output_padding = 2}>});
}

}  // namespace

void AddConvolutionCases(Table& table) {
  using Options = ConvolutionOptions;
  AddConvolution<Options{.padding = 1}>(table, "convolution", {{kN, 3, 5, 4}, {7, 3, 3, 3}, {7}},
                                        281);
  AddConvolution<Options{}>(table, "convolution without a bias", {{kN, 2, 4, 5}, {16, 2, 2, 3}});
  AddConvolution<Options{{2, 3}, {3, 1}, {1, 2}, 2}>(table, "convolution with every option",
                                                     {{kN, 4, 4, 8}, {6, 2, 3, 2}, {6}});
  AddConvolution<Options{.stride = 2}>(table, "pointwise convolution that skips pixels",
                                       {{kN, 3, 4, 3}, {2, 3, 1, 1}});
  AddConvolution<Options{2, 2, 2, 3}>(table, "depthwise convolution of sequences",
                                      {{kN, 3, 9}, {3, 1, 3}, {3}});
  AddConvolutionRefusals(table);
  AddTransposedConvolutions(table);
}

}  // namespace tally::testing
