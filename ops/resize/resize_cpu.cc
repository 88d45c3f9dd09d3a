#include <algorithm>
#include <cstdint>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/resize/resize_op.h"

namespace tally::internal {
namespace {

// Calls body(image, y) for each of the `height` rows in each image of the call's output.
void ForEachResizedRow(const CpuCall& call, int64_t height,
                       absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (call.outputs[0].size() == 0) return;
  const int64_t rows = call.outputs[0].shape[0] * height;
  const int64_t work = std::max(call.inputs[0].size(), call.outputs[0].size()) / rows;
  call.parallel.ForRanges(rows, DivideUp(kTaskElements, work), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row / height, row % height);
  });
}

// Adds what joins row `row` of the input to row `y` of the output, in the map's direction or, if
// `transposed`, against it. `maxima` may be null.
template <typename T>
void AddResizedRow(const Resizing& resizing, bool transposed, int64_t image, int64_t row, int64_t y,
                   double row_weight, const int64_t* maxima, const T* from, T* to) {
  const int64_t channels = resizing.channels;
  for (int64_t x = 0; x < resizing.columns.output; ++x) {
    const ResizeAxis::Window across = resizing.columns.WindowOf(x);
    const int64_t output = resizing.OutputAt(image, y, x);
    for (int64_t column = across.begin; column < across.end; ++column) {
      const int64_t input = resizing.InputAt(image, row, column);
      const T* terms = from + (transposed ? output : input);
      T* sums = to + (transposed ? input : output);
      if (maxima != nullptr) {
        const int64_t pixel = resizing.Pixel(row, column);
        for (int64_t c = 0; c < channels; ++c)
          sums[c] += maxima[output + c] == pixel ? terms[c] : 0;
      } else {
        const auto weight = static_cast<T>(row_weight * across.Weight(column));
        for (int64_t c = 0; c < channels; ++c) sums[c] += weight * terms[c];
      }
    }
  }
}

}  // namespace

void AdaptiveArgMaxOp::Run(const CpuCall& call) const {
  const Resizing resizing(ResizeMethod::kMaximum, call.inputs[0].shape, call.outputs[0].shape);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    ForEachResizedRow(call, resizing.rows.output, [&](int64_t image, int64_t y) {
      const T* pixels = call.inputs[0].As<T>() + resizing.InputAt(image, 0, 0);
      const ResizeAxis::Window down = resizing.rows.WindowOf(y);
      for (int64_t x = 0; x < resizing.columns.output; ++x) {
        const ResizeAxis::Window across = resizing.columns.WindowOf(x);
        int64_t* maxima = call.outputs[0].As<int64_t>() + resizing.OutputAt(image, y, x);
        for (int64_t c = 0; c < resizing.channels; ++c) {
          maxima[c] = resizing.PixelOfMaximum(pixels + c, down, across);
        }
      }
    });
  });
}

void ResizeOp::Run(const CpuCall& call) const {
  const Resizing resizing = Describe(call);
  const int64_t height = transposed ? resizing.rows.input : resizing.rows.output;
  const int64_t length = call.outputs[0].shape[-1] * resizing.channels;
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    T* result = call.outputs[0].As<T>();
    ForEachResizedRow(call, height, [&](int64_t image, int64_t own) {
      std::fill_n(result + (image * height + own) * length, length, T{0});
      const auto add = [&](int64_t row, int64_t y, double weight) {
        AddResizedRow(resizing, transposed, image, row, y, weight, Maxima(call),
                      call.inputs[0].As<const T>(), result);
      };
      if (transposed) {
        resizing.rows.ForEachWindowOver(own,
                                        [&](int64_t y, double weight) { add(own, y, weight); });
        return;
      }
      const ResizeAxis::Window down = resizing.rows.WindowOf(own);
      for (int64_t row = down.begin; row < down.end; ++row) add(row, own, down.Weight(row));
    });
  });
}

}  // namespace tally::internal
