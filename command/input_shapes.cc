#include "command/input_shapes.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tally/base/message.h"

namespace tally::command {
namespace {

using internal::Message;
using internal::Reject;
using Axis = nn::ExportedInput::Axis;

// "input_ids [any, 128]".
std::string DescribeInput(const nn::ExportedInput& input) {
  const auto size = [](std::string* out, const Axis& axis) {
    *out += axis.symbol.empty() ? Message(axis.example) : "any";
  };
  return input.name + " [" + absl::StrJoin(input.axes, ", ", size) + "]";
}

std::string DescribeInputs(const std::vector<nn::ExportedInput>& inputs) {
  return absl::StrJoin(inputs, ", ", [](std::string* out, const nn::ExportedInput& input) {
    *out += DescribeInput(input);
  });
}

}  // namespace

InputShapes::InputShapes(std::vector<nn::ExportedInput> inputs, std::optional<int64_t> batch,
                         std::span<const std::string> shapes)
    : inputs_(std::move(inputs)) {
  FindBatch();
  if (batch && batch_symbol_.empty() && *batch != batch_) {
    Reject("--batch is ", *batch, ", but the model was exported with a fixed batch of ", batch_,
           ". ", kHowToExportABatch);
  }
  for (const nn::ExportedInput& input : inputs_) {
    for (size_t index = 0; index < input.axes.size(); ++index) {
      if (batch && !batch_symbol_.empty() && input.axes[index].symbol == batch_symbol_)
        SetSize(input, index, *batch, Message("--batch ", *batch));
    }
  }
  size_t unnamed = 0;
  for (const std::string& shape : shapes) SetShape(shape, unnamed);
  for (const nn::ExportedInput& input : inputs_) FollowGivenSizes(input);
  if (given_.contains(batch_symbol_)) batch_ = given_.at(batch_symbol_).size;
}

void InputShapes::FindBatch() {
  if (!inputs_.empty() && !inputs_[0].axes.empty())
    batch_ = least_batch_ = most_batch_ = inputs_[0].axes[0].example;
  size_t batch_index = 0;
  for (nn::ExportedInput& input : inputs_) {
    for (size_t index = 0; index < input.axes.size(); ++index) {
      Axis& axis = input.axes[index];
      if (axis.symbol.empty()) continue;
      if (batch_symbol_.empty()) {
        batch_symbol_ = axis.symbol;
        batch_axis_ = Message("axis ", index, " of ", input.name);
        batch_index = index;
        batch_ = axis.example;
        least_batch_ = 1;
        most_batch_ = INT64_MAX;
      }
      // PyTorch may give each input's batch a symbol of its own.
      if (index == batch_index && axis.example == batch_) axis.symbol = batch_symbol_;
      if (axis.symbol != batch_symbol_) continue;
      least_batch_ = std::max(least_batch_, axis.least);
      most_batch_ = std::min(most_batch_, axis.most.value_or(INT64_MAX));
    }
  }
}

void InputShapes::SetShape(const std::string& text, size_t& unnamed) {
  const std::string by = "--shape " + text;
  const size_t equals = text.rfind('=');
  const bool named = equals != std::string::npos;
  const auto input =
      named ? std::ranges::find(inputs_, text.substr(0, equals), &nn::ExportedInput::name)
            : inputs_.begin() + std::min(unnamed++, inputs_.size());
  if (input == inputs_.end())
    Reject(by, " is for no input of the model, which takes ", DescribeInputs(inputs_));

  const std::vector<std::string> sizes =
      absl::StrSplit(text.substr(named ? equals + 1 : 0), absl::ByAnyChar("x,"));
  const auto is_batch = [&](const Axis& axis) {
    return !axis.symbol.empty() && axis.symbol == batch_symbol_;
  };
  const bool lacks_batch = sizes.size() < input->axes.size();
  std::vector<size_t> indices;
  for (size_t index = 0; index < input->axes.size(); ++index) {
    if (!lacks_batch || !is_batch(input->axes[index])) indices.push_back(index);
  }
  std::vector<int64_t> numbers(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) {
    if (!absl::SimpleAtoi(sizes[i], &numbers[i]) || numbers[i] < 1)
      Reject(by, " must be positive sizes, such as 8x128 or ", input->name, "=8x128");
  }
  if (sizes.size() != indices.size()) {
    Reject(by, " does not suit ", DescribeInput(*input),
           ": give a size for each axis, or for each but the batch");
  }
  for (size_t i = 0; i < sizes.size(); ++i) SetSize(*input, indices[i], numbers[i], by);
}

// PyTorch may give the length of labels or of a mask a symbol of its own, as it may their batch.
void InputShapes::FollowGivenSizes(const nn::ExportedInput& input) {
  for (const nn::ExportedInput& other : inputs_) {
    for (size_t index = 0; index < std::min(input.axes.size(), other.axes.size()); ++index) {
      const Axis& axis = input.axes[index];
      const auto given = given_.find(other.axes[index].symbol);
      if (axis.symbol.empty() || given_.contains(axis.symbol) || given == given_.end()) continue;
      if (axis.example == other.axes[index].example)
        SetSize(input, index, given->second.size, given->second.by);
    }
  }
}

void InputShapes::SetSize(const nn::ExportedInput& input, size_t index, int64_t size,
                          const std::string& by) {
  const Axis& axis = input.axes[index];
  const std::string asks = Message(by, " makes axis ", index, " of ", input.name, " ", size);
  if (axis.symbol.empty()) {
    if (size == axis.example) return;
    Reject(asks, ", but the export has fixed it at ", axis.example,
           ". Export the model with that size, or with {", index,
           ": torch.export.Dim.AUTO} in dynamic_shapes.");
  }
  if (size < axis.least || size > axis.most.value_or(size)) {
    Reject(asks, ", but the export allows ", size < axis.least ? "at least " : "at most ",
           size < axis.least ? axis.least : *axis.most,
           ". Stay within that, or export the model with a wider range.");
  }
  const Given& given = given_.try_emplace(axis.symbol, Given{size, by}).first->second;
  if (given.size != size) {
    Reject(asks, ", but ", given.by, " makes it ", given.size,
           ". Give one size: a shape may leave out the batch.");
  }
}

Shape InputShapes::ShapeOf(const nn::ExportedInput& input, int64_t batch) const {
  std::vector<int64_t> sizes;
  sizes.reserve(input.axes.size());
  for (const Axis& axis : input.axes) {
    const auto given = given_.find(axis.symbol);
    if (!axis.symbol.empty() && axis.symbol == batch_symbol_) {
      sizes.push_back(batch);
    } else {
      sizes.push_back(given == given_.end() ? axis.example : given->second.size);
    }
  }
  return Shape(sizes);
}

}  // namespace tally::command
