#include "tally/backend/cpu/strided_loop.h"

#include <algorithm>
#include <cstddef>

namespace tally::internal {
namespace {

using Body = absl::FunctionRef<void(const ContiguousRun&)>;

constexpr int64_t kTileSize = 512;

// Shorter rows are joined in tiles, because that costs less than a run for each.
constexpr int64_t kLongRow = 256;

// Presents one operand of a nest as contiguous runs.
class OperandTile {
 public:
  void Open(const LoopNest& nest, int operand, const TensorView& view) {
    nest_ = &nest;
    operand_ = operand;
    view_ = &view;
    direct_ = nest.IsContiguous(operand) || (nest.sizes[0] >= kLongRow && step() == 1);
  }

  bool direct() const { return direct_; }

  void* Address(int64_t first) {
    if (!direct_) return tile_;
    return view_->As<std::byte>() + nest_->Offset(operand_, first) * SizeOf(view_->dtype);
  }

  // Returns the values of `count` elements.
  const void* Read(int64_t first, int64_t count) {
    if (!direct_) VisitDType(view_->dtype, [&]<typename T>() { Gather<T>(first, count); });
    return Address(first);
  }

  // After the elements have been written at their Address.
  void Commit(int64_t first, int64_t count) {
    if (!direct_) VisitDType(view_->dtype, [&]<typename T>() { Scatter<T>(first, count); });
  }

 private:
  int64_t step() const { return nest_->strides[operand_][0]; }

  template <typename T>
  void Gather(int64_t first, int64_t count) {
    const T* data = view_->As<T>();
    T* tile = reinterpret_cast<T*>(tile_);
    const int64_t stride = step();
    if (stride == 0 && nest_->sizes[0] >= kLongRow) {
      const T* value = data + nest_->Offset(operand_, first);
      if (value != repeated_) std::fill_n(tile, std::min(kTileSize, nest_->sizes[0]), *value);
      repeated_ = value;
      return;
    }
    nest_->ForEachPiece(operand_, first, count, [&](int64_t offset, int64_t done, int64_t size) {
      if (stride == 0) {
        std::fill_n(tile + done, size, data[offset]);
      } else if (stride == 1) {
        std::copy_n(data + offset, size, tile + done);
      } else {
        for (int64_t i = 0; i < size; ++i) tile[done + i] = data[offset + i * stride];
      }
    });
  }

  template <typename T>
  void Scatter(int64_t first, int64_t count) {
    T* data = view_->As<T>();
    const T* tile = reinterpret_cast<const T*>(tile_);
    const int64_t stride = step();
    nest_->ForEachPiece(operand_, first, count, [&](int64_t offset, int64_t done, int64_t size) {
      for (int64_t i = 0; i < size; ++i) data[offset + i * stride] = tile[done + i];
    });
  }

  const LoopNest* nest_ = nullptr;
  int operand_ = 0;
  const TensorView* view_ = nullptr;
  bool direct_ = false;
  const void* repeated_ = nullptr;  // The element that fills the tile, if one does.
  alignas(64) std::byte tile_[kTileSize * sizeof(double)];
};

void CoverRange(const CpuCall& call, const LoopNest& nest, int64_t begin, int64_t end, Body body) {
  OperandTile output;
  output.Open(nest, 0, call.outputs[0]);
  bool tiled = !output.direct();
  std::array<OperandTile, LoopNest::kMaxOperands - 1> inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    inputs[i].Open(nest, static_cast<int>(i) + 1, call.inputs[i]);
    tiled = tiled || !inputs[i].direct();
  }

  const int64_t row = nest.sizes[0];
  for (int64_t first = begin; first < end;) {
    ContiguousRun run{.size = end - first, .output = output.Address(first)};
    if (row >= kLongRow) run.size = std::min(run.size, row - first % row);
    if (tiled) run.size = std::min(run.size, kTileSize);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      run.inputs[i] = inputs[i].Read(first, run.size);
    }
    body(run);
    output.Commit(first, run.size);
    first += run.size;
  }
}

// For tiny arrays, building a nest would take longer than the arithmetic.
bool IsOneRun(const CpuCall& call) {
  const TensorView& output = call.outputs[0];
  return output.size() <= kElementwiseGrain && output.IsRowMajor() &&
         std::ranges::all_of(call.inputs,
                             [](const TensorView& input) { return input.IsRowMajor(); });
}

}  // namespace

void ForEachRun(const CpuCall& call, Body body) {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  if (IsOneRun(call)) {
    ContiguousRun run{.size = output.size(), .output = output.data};
    for (size_t i = 0; i < call.inputs.size(); ++i) run.inputs[i] = call.inputs[i].data;
    return body(run);
  }
  const LoopNest nest(output, call.inputs);
  call.parallel.ForRanges(output.size(), kElementwiseGrain, [&](int64_t begin, int64_t end) {
    CoverRange(call, nest, begin, end, body);
  });
}

}  // namespace tally::internal
