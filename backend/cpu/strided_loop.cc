#include "tally/backend/cpu/strided_loop.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace tally::internal {
namespace {

using Body = absl::FunctionRef<void(const ContiguousRun&)>;

constexpr int64_t kTileSize = 512;

// Shorter rows are joined in tiles, because that costs less than a run for each.
constexpr int64_t kLongRow = 256;

// Presents one operand of a nest as contiguous runs.
class OperandTile {
 public:
  void Open(const LoopNest& nest, int operand, const LoopOperand& array) {
    nest_ = &nest;
    operand_ = operand;
    data_ = array.data;
    dtype_ = array.dtype;
    element_bytes_ = static_cast<int64_t>(SizeOf(dtype_));
    repeated_ = nullptr;
    direct_ = nest.IsContiguous(operand) || (nest.sizes[0] >= kLongRow && step() == 1);
  }

  bool direct() const { return direct_; }

  void* Address(int64_t first) {
    if (!direct_) return tile_;
    return static_cast<std::byte*>(data_) + nest_->Offset(operand_, first) * element_bytes_;
  }

  // Returns the values of `count` elements.
  const void* Read(int64_t first, int64_t count) {
    if (!direct_) VisitDType(dtype_, [&]<typename T>() { Gather<T>(first, count); });
    return Address(first);
  }

  // After the elements have been written at their Address.
  void Commit(int64_t first, int64_t count) {
    if (!direct_) VisitDType(dtype_, [&]<typename T>() { Scatter<T>(first, count); });
  }

 private:
  int64_t step() const { return nest_->strides[operand_][0]; }

  template <typename T>
  void Gather(int64_t first, int64_t count) {
    const T* data = static_cast<T*>(data_);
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
    T* data = static_cast<T*>(data_);
    const T* tile = reinterpret_cast<const T*>(tile_);
    const int64_t stride = step();
    nest_->ForEachPiece(operand_, first, count, [&](int64_t offset, int64_t done, int64_t size) {
      for (int64_t i = 0; i < size; ++i) data[offset + i * stride] = tile[done + i];
    });
  }

  // Open sets these, so that the tiles that a loop does not use cost nothing.
  const LoopNest* nest_;
  int operand_;
  void* data_;
  DType dtype_;
  int64_t element_bytes_;
  bool direct_;
  const void* repeated_;  // The element that fills the tile, if one does.
  alignas(64) std::byte tile_[kTileSize * sizeof(double)];
};

// For tiny arrays, building a nest would take longer than the arithmetic.
bool IsOneRun(const CpuCall& call) {
  const TensorView& output = call.outputs[0];
  return output.size() <= kElementwiseGrain && output.IsRowMajor() &&
         std::ranges::all_of(call.inputs,
                             [](const TensorView& input) { return input.IsRowMajor(); });
}

}  // namespace

void ForEachRun(const LoopNest& nest, std::span<const LoopOperand> operands, LoopRows elements,
                Body body) {
  std::array<OperandTile, LoopNest::kMaxOperands> tiles;
  bool tiled = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    tiles[i].Open(nest, static_cast<int>(i), operands[i]);
    tiled = tiled || !tiles[i].direct();
  }
  if (elements.width == elements.row_stride) elements.width *= std::exchange(elements.rows, 1);

  const int64_t row = nest.sizes[0];
  const bool by_rows = nest.depth > 1 && row >= kLongRow;
  ContiguousRun run;
  for (; elements.rows > 0; --elements.rows, elements.first += elements.row_stride) {
    const int64_t end = elements.first + elements.width;
    for (int64_t first = elements.first; first < end; first += run.size) {
      run.size = end - first;
      if (by_rows) run.size = std::min(run.size, row - first % row);
      if (tiled) run.size = std::min(run.size, kTileSize);
      run.output = tiles[0].Address(first);
      for (size_t i = 1; i < operands.size(); ++i)
        run.inputs[i - 1] = tiles[i].Read(first, run.size);
      body(run);
      tiles[0].Commit(first, run.size);
    }
  }
}

void ForEachRun(const CpuCall& call, Body body) {
  const TensorView& output = call.outputs[0];
  if (output.size() == 0) return;
  if (IsOneRun(call)) {
    ContiguousRun run{.size = output.size(), .output = output.data};
    for (size_t i = 0; i < call.inputs.size(); ++i) run.inputs[i] = call.inputs[i].data;
    return body(run);
  }
  const LoopNest nest(output, call.inputs);
  const LoopOperands operands = OperandsOf(output, call.inputs);
  call.parallel.ForRanges(output.size(), kElementwiseGrain, [&](int64_t begin, int64_t end) {
    ForEachRun(nest, std::span(operands).first(1 + call.inputs.size()), {begin, end - begin}, body);
  });
}

}  // namespace tally::internal
