// One function serves every chain: it looks each stage's formula up by number, once for a quad. All
// threads take the same branches, and that costs little beside the memory traffic that is saved.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "tally/backend/cuda/quad.cuh"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/elementwise/formulas.h"
#include "tally/ops/fused/epilogue.h"

namespace tally::internal {

// A chain and its arrays, as a kernel's argument.
class GpuChain {
 public:
  explicit GpuChain(const Epilogue& bound)
      : nest_(*bound.nest), inputs_(bound.chain->inputs()), product_(bound.product) {
    for (int i = 0; i <= inputs_; ++i) {
      operands_[i] = bound.operands[i];
      contiguous_[i] = nest_.IsContiguous(i);
    }
    for (const auto& [formula, number, operands, rounded] : bound.chain->stages()) {
      Stage& added = stages_[stage_count_++];
      added.formula = formula;
      added.number = number;
      added.rounded = rounded;
      std::ranges::copy(operands, added.operands);
    }
  }

  // Stores the results for the quad at position `first` of the nest, which has `left` elements from
  // there on. In an epilogue, `product` has the values that the kernel has computed for them.
  __device__ void Apply(const Quad<float>& product, int64_t first, int64_t left) const {
    Quad<float> values[Chain::kMaxInputs + Chain::kMaxStages];
    for (int i = 0; i < inputs_; ++i) {
      values[i] = 1 + i == product_ ? product : Load(1 + i, first, left);
    }
    for (int i = 0; i < stage_count_; ++i) {
      Quad<float> results = Compute(ChainFormulas(), stages_[i], values);
      if (stages_[i].rounded) {
        for (int j = 0; j < kQuadSize; ++j) results[j] = Convert<float>(BFloat16(results[j]));
      }
      values[inputs_ + i] = results;
    }
    Store(values[inputs_ + stage_count_ - 1], first, left);
  }

 private:
  struct Stage {
    int formula;
    int operands[3];
    double number;
    bool rounded;
  };

  template <typename Formula, int... kInput>
  __device__ static void ComputeWith(const Stage& stage, const Quad<float>* values,
                                     Quad<float>& results, std::integer_sequence<int, kInput...>) {
    Formula formula{};
    if constexpr (!std::is_empty_v<Formula>) formula.number = stage.number;
    results = MapQuads<float>(formula, values[stage.operands[kInput]]...);
  }

  template <typename... Formulas>
  __device__ static Quad<float> Compute(FormulaList<Formulas...>, const Stage& stage,
                                        const Quad<float>* values) {
    if (stage.formula == Chain::kCopy) return values[stage.operands[0]];
    Quad<float> results;
    if (stage.formula == Chain::kConstant) {
      for (int i = 0; i < kQuadSize; ++i) results[i] = static_cast<float>(stage.number);
      return results;
    }
    int formula = 0;
    static_cast<void>(
        ((formula++ == stage.formula &&
          (ComputeWith<Formulas>(stage, values, results,
                                 std::make_integer_sequence<int, kInputsOf<Formulas>>()),
           true)) ||
         ...));
    return results;
  }

  // Calls body(offset, stride, done, count) for each evenly spaced piece of an operand's quad:
  // where it starts, and how many elements come before it and lie in it. Usually there is one
  // piece.
  template <typename Body>
  __device__ void ForEachPiece(int operand, int64_t first, int64_t left, Body body) const {
    const int64_t size = left < kQuadSize ? left : kQuadSize;
    if (contiguous_[operand]) return body(first, 1, 0, size);
    for (int64_t done = 0, count = 0; done < size; done += count) {
      const int64_t in_row = nest_.sizes[0] - (first + done) % nest_.sizes[0];
      count = in_row < size - done ? in_row : size - done;
      body(nest_.Offset(operand, first + done), nest_.strides[operand][0], done, count);
    }
  }

  // VisitDType, for device code.
  template <typename Body>
  __device__ static void WithElements(const LoopOperand& operand, Body body) {
    switch (operand.dtype) {
      case DType::kFloat32:
        return body(static_cast<float*>(operand.data));
      case DType::kFloat64:
        return body(static_cast<double*>(operand.data));
      case DType::kInt32:
        return body(static_cast<int32_t*>(operand.data));
      case DType::kInt64:
        return body(static_cast<int64_t*>(operand.data));
      case DType::kUInt8:
        return body(static_cast<uint8_t*>(operand.data));
      case DType::kBool:
        return body(static_cast<bool*>(operand.data));
      case DType::kBFloat16:
        return body(static_cast<BFloat16*>(operand.data));
    }
  }

  // The loops over a quad have fixed bounds, so that it stays in registers.
  __device__ Quad<float> Load(int operand, int64_t first, int64_t left) const {
    Quad<float> values{};
    ForEachPiece(operand, first, left,
                 [&](int64_t offset, int64_t stride, int64_t done, int64_t count) {
                   WithElements(operands_[operand], [&](auto* data) {
                     if (done == 0) {
                       const auto quad = LoadQuad(data + offset, count, stride);
                       for (int i = 0; i < kQuadSize; ++i) values[i] = Convert<float>(quad[i]);
                       return;
                     }
                     for (int i = 0; i < kQuadSize; ++i) {
                       if (i >= done && i < done + count)
                         values[i] = Convert<float>(data[offset + (i - done) * stride]);
                     }
                   });
                 });
    return values;
  }

  __device__ void Store(const Quad<float>& values, int64_t first, int64_t left) const {
    ForEachPiece(0, first, left, [&](int64_t offset, int64_t stride, int64_t done, int64_t count) {
      WithElements(operands_[0], [&](auto* data) {
        using T = std::remove_pointer_t<decltype(data)>;
        Quad<T> quad;
        for (int i = 0; i < kQuadSize; ++i) quad[i] = Convert<T>(values[i]);
        if (done == 0) return StoreQuad(quad, data + offset, count, stride);
        for (int i = 0; i < kQuadSize; ++i) {
          if (i >= done && i < done + count) data[offset + (i - done) * stride] = quad[i];
        }
      });
    });
  }

  LoopNest nest_;
  LoopOperand operands_[LoopNest::kMaxOperands]{};
  bool contiguous_[LoopNest::kMaxOperands]{};
  int inputs_;
  int product_;
  int stage_count_ = 0;
  Stage stages_[Chain::kMaxStages]{};
};

// How a kernel stores its output. It takes one of these two as an argument, by WithStore.
template <typename T>
struct PlainStore {
  __device__ void operator()(const Quad<T>& values, int64_t first, int64_t left) const {
    StoreQuad(values, output + first, left);
  }

  T* output;
};

struct EpilogueStore {
  __device__ void operator()(const Quad<float>& values, int64_t first, int64_t left) const {
    if (output != nullptr) StoreQuad(values, output + first, left);
    chain.Apply(values, first, left);
  }

  GpuChain chain;
  float* output;  // Null if the chain's result takes its place.
};

template <typename T, typename Launch>
void WithStore(T* output, const Epilogue& epilogue, const Launch& launch) {
  if constexpr (std::is_same_v<T, float>) {
    if (!epilogue.empty()) {
      return launch(EpilogueStore{GpuChain(epilogue),
                                  output == epilogue.operands[0].data ? nullptr : output});
    }
  }
  launch(PlainStore<T>{output});
}

}  // namespace tally::internal
