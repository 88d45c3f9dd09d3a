// The kernel that applies a function to each element of arrays in any layouts.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "tally/backend/cuda/quad.cuh"
#include "tally/backend/loop_nest.h"

namespace tally::internal {

template <typename To, int kInputs>
struct MapOperands {
  To* output;
  const void* inputs[kInputs + 1];  // By operand, as in `nest`, so the first is not used.
  LoopNest nest;
  int64_t row_quads;
  int64_t quads;
};

template <typename Function, typename To, typename From, typename First, int... kInput>
__global__ void MapKernel(Function function, MapOperands<To, sizeof...(kInput)> operands) {
  constexpr int kOperands = sizeof...(kInput) + 1;
  const LoopNest& nest = operands.nest;
  for (int64_t quad = ThreadInGrid(); quad < operands.quads; quad += ThreadsInGrid()) {
    int64_t row = nest.depth == 1 ? 0 : quad / operands.row_quads;
    const int64_t column = (quad - row * operands.row_quads) * kQuadSize;
    int64_t offsets[kOperands];
    for (int i = 0; i < kOperands; ++i) offsets[i] = column * nest.strides[i][0];
    for (int loop = 1; loop < nest.depth; ++loop) {
      const int64_t outer = loop + 1 == nest.depth ? 0 : row / nest.sizes[loop];
      const int64_t index = row - outer * nest.sizes[loop];
      for (int i = 0; i < kOperands; ++i) offsets[i] += index * nest.strides[i][loop];
      row = outer;
    }

    const int64_t left = nest.sizes[0] - column;
    const Quad<To> results = MapQuads<To>(
        function, LoadQuad(static_cast<const std::conditional_t<kInput == 0, First, From>*>(
                               operands.inputs[kInput + 1]) +
                               offsets[kInput + 1],
                           left, nest.strides[kInput + 1][0])...);
    StoreQuad(results, operands.output + offsets[0], left, nest.strides[0][0]);
  }
}

template <typename To, typename From, typename First, typename Function, int... kInput>
void LaunchMap(const CudaCall& call, const Function& function,
               std::integer_sequence<int, kInput...>) {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  const LoopNest nest(output, call.inputs.first(sizeof...(kInput)));
  const int64_t row_quads = QuadsIn(nest.sizes[0]);
  const MapOperands<To, sizeof...(kInput)> operands{output.As<To>(),
                                                    {nullptr, call.inputs[kInput].data...},
                                                    nest,
                                                    row_quads,
                                                    output.size() / nest.sizes[0] * row_quads};
  LaunchKernel(call, MapKernel<Function, To, From, First, kInput...>, BlocksFor(operands.quads),
               kBlockThreads, function, operands);
}

// Sets the output to `function` of the first `kInputs` inputs. It may be one of them. The first
// may have a type of its own.
template <typename To, typename From, int kInputs, typename First = From, typename Function>
void MapElements(const CudaCall& call, const Function& function) {
  LaunchMap<To, From, First>(call, function, std::make_integer_sequence<int, kInputs>());
}

}  // namespace tally::internal
