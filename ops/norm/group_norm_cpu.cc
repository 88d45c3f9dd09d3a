#include <algorithm>
#include <array>
#include <numeric>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/norm/group_norm_op.h"

namespace tally::internal {
namespace {

// Neighbouring planes of one sample. With channels last, they share their lines of the cache.
struct PlaneBlock {
  static constexpr int64_t kMaxPlanes = 16;

  template <typename T>
  using Values = std::array<T, kMaxPlanes>;

  // Returns value_of(plane) for each.
  template <typename ValueOf>
  auto Tabulate(const ValueOf& value_of) const {
    Values<decltype(value_of(first))> values{};
    for (int64_t i = 0; i < count; ++i) values[i] = value_of(first + i);
    return values;
  }

  // Calls body(offset, the plane's place in the block) for each element, in the order of memory.
  template <typename Body>
  void ForEachElement(const Body& body) const {
    const int64_t start = layout.Offset(first, 0);
    if (layout.channels_last) {
      for (int64_t pixel = 0; pixel < layout.pixels; ++pixel) {
        for (int64_t i = 0; i < count; ++i) body(start + pixel * layout.channels + i, i);
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t pixel = 0; pixel < layout.pixels; ++pixel) {
        body(start + i * layout.pixels + pixel, i);
      }
    }
  }

  GroupLayout layout;
  int64_t first;
  int64_t count;
};

void ForEachPlaneBlock(const CpuCall& call, const GroupLayout& layout,
                       absl::FunctionRef<void(PlaneBlock)> body) {
  const int64_t planes = std::min(PlaneBlock::kMaxPlanes, layout.channels);
  const int64_t per_sample = DivideUp(layout.channels, planes);
  const auto run = [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t channel = block % per_sample * planes;
      body({layout, block / per_sample * layout.channels + channel,
            std::min(planes, layout.channels - channel)});
    }
  };
  call.parallel.ForRanges(layout.planes / layout.channels * per_sample,
                          DivideUp(kTaskElements, planes * layout.pixels), run);
}

template <typename T>
void WriteGroupStatistics(const CpuCall& call, const GroupNormArrays<T>& arrays) {
  const GroupLayout& layout = arrays.layout;
  auto* sums = reinterpret_cast<TwoSums<double>*>(call.workspace.data());
  ForEachPlaneBlock(call, layout, [&](PlaneBlock block) {
    const auto origins =
        block.Tabulate([&](int64_t plane) { return arrays.Origin(plane / layout.group_planes); });
    PlaneBlock::Values<double> plain{};
    PlaneBlock::Values<double> squares{};
    block.ForEachElement([&](int64_t offset, int64_t i) {
      const double distance = arrays.x[offset] - origins[i];
      plain[i] += distance;
      squares[i] += distance * distance;
    });
    for (int64_t i = 0; i < block.count; ++i) sums[block.first + i] = {plain[i], squares[i]};
  });
  for (int64_t group = 0; group < layout.planes / layout.group_planes; ++group) {
    const TwoSums<double>* first = sums + group * layout.group_planes;
    arrays.Finish(group, std::accumulate(first, first + layout.group_planes, TwoSums<double>{}));
  }
}

}  // namespace

void GroupNormOp::Run(const CpuCall& call) const {
  const GroupLayout layout(call.inputs[0], groups);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    const GroupNormArrays<T> arrays(call, layout, epsilon);
    WriteGroupStatistics(call, arrays);
    T* result = call.outputs[0].As<T>();
    ForEachPlaneBlock(call, layout, [&](PlaneBlock block) {
      const auto statistics = [&](int64_t plane) {
        return arrays.statistics + 2 * (plane / layout.group_planes);
      };
      const auto means = block.Tabulate([&](int64_t plane) { return statistics(plane)[0]; });
      const auto scales = block.Tabulate([&](int64_t plane) {
        return statistics(plane)[1] * arrays.weight[plane % layout.channels];
      });
      const auto biases =
          block.Tabulate([&](int64_t plane) { return arrays.bias[plane % layout.channels]; });
      block.ForEachElement([&](int64_t offset, int64_t i) {
        result[offset] = (arrays.x[offset] - means[i]) * scales[i] + biases[i];
      });
    });
  });
}

void GroupNormSumsOp::Run(const CpuCall& call) const {
  const GroupLayout layout = LayoutOf(call.inputs[kX], call.inputs[kStatistics]);
  VisitFloating(call.inputs[kX].dtype, [&]<typename T>() {
    const T* gradient = call.inputs[kGradient].As<T>();
    const T* x = call.inputs[kX].As<T>();
    const auto statistics = [&](int64_t plane) {
      return call.inputs[kStatistics].As<T>() + 2 * (plane / layout.group_planes);
    };
    ForEachPlaneBlock(call, layout, [&](PlaneBlock block) {
      const auto means = block.Tabulate([&](int64_t plane) { return statistics(plane)[0]; });
      PlaneBlock::Values<double> plain{};
      PlaneBlock::Values<double> products{};
      block.ForEachElement([&](int64_t offset, int64_t i) {
        plain[i] += gradient[offset];
        products[i] += gradient[offset] * (x[offset] - means[i]);
      });
      for (int64_t i = 0; i < block.count; ++i) {
        const int64_t plane = block.first + i;
        call.outputs[0].As<T>()[plane] = static_cast<T>(plain[i]);
        call.outputs[1].As<T>()[plane] = static_cast<T>(products[i] * statistics(plane)[1]);
      }
    });
  });
}

void GroupNormGradientOp::Run(const CpuCall& call) const {
  VisitFloating(call.inputs[kX].dtype, [&]<typename T>() {
    const GroupNormGradientArrays<T> arrays(call);
    T* result = call.outputs[0].As<T>();
    ForEachPlaneBlock(call, arrays.layout, [&](PlaneBlock block) {
      const auto rules = block.Tabulate([&](int64_t plane) { return arrays.RuleOf(plane); });
      block.ForEachElement([&](int64_t offset, int64_t i) {
        result[offset] = rules[i](arrays.gradient[offset], arrays.x[offset]);
      });
    });
  });
}

}  // namespace tally::internal
