// Moves weights and biases, of either type, to and from the float32 panels of a GatheredProduct.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/convolution.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gathered_product.h"
#include "tally/backend/cpu/simd/convert.h"

namespace tally::internal {

// Where tasks share out the output channels, each takes what the widest vectors multiply at once.
inline constexpr int64_t kPartColumns = 2 * kPanelColumns;

inline int64_t WholePanels(int64_t columns) {
  return DivideUp(columns, kPanelColumns) * kPanelColumns;
}

inline MixedOutput ElementsOf(const TensorView& view) { return ElementsAt(view.data, view.dtype); }

// Calls visit with a pointer of the elements' type.
template <bool kConst, typename Visit>
void VisitElements(MixedPointer<kConst> elements, const Visit& visit) {
  if (elements.is_float()) return visit(elements.template As<float>());
  visit(elements.template As<BFloat16>());
}

// Fills a panel with `count` values that are `stride` apart, then zeros.
inline void GatherPanel(MixedInput from, int64_t stride, int64_t count, float* panel) {
  std::fill_n(panel, kPanelColumns, 0.0F);
  VisitElements(from, [=](const auto* values) {
    for (int64_t i = 0; i < count; ++i) panel[i] = static_cast<float>(values[i * stride]);
  });
}

inline void ScatterPanel(const float* panel, int64_t count, MixedOutput to, int64_t stride) {
  VisitElements(to, [=]<typename T>(T* values) {
    for (int64_t i = 0; i < count; ++i) values[i * stride] = static_cast<T>(panel[i]);
  });
}

// Those of `count` output channels from `first` on. Without a bias they are zeros.
inline void GatherBiases(const Convolution& conv, int64_t first, int64_t count, float* panel) {
  if (conv.bias == nullptr) count = first = 0;
  GatherPanel(ElementsAt(conv.bias, conv.bias_type) + first, 1, count, panel);
}

inline void ScatterBiases(const Convolution& conv, const float* panel, int64_t first,
                          int64_t count) {
  if (conv.bias == nullptr) return;
  ScatterPanel(panel, count, ElementsAt(conv.bias, conv.bias_type) + first, 1);
}

// Images of bfloat16 are multiplied by weights that are rounded to it.
inline void RoundPackedWeights(const Convolution& conv, float* weights, int64_t size) {
  const TensorView& images = conv.pass == Convolution::Pass::kForward ? conv.x : conv.y;
  if (images.dtype == DType::kBFloat16 && conv.weight.dtype == DType::kFloat32) {
    RoundFloats(weights, size, weights);
  }
}

// Calls visit(first column, count) for each panel of a matrix, in parallel.
inline void ForEachPanel(int64_t columns, int64_t rows, const Parallel& parallel,
                         absl::FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t grain = WholePanels(DivideUp(kTaskElements / 2, rows));
  parallel.ForRanges(columns, grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kPanelColumns) {
      visit(first, std::min(kPanelColumns, end - first));
    }
  });
}

}  // namespace tally::internal
