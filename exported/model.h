// An exported model, as a list of calls of ATen's operators.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tally/base/source_line.h"
#include "tally/base/tensor_spec.h"
#include "tally/exported/module.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal::exported {

// A place in Model::values.
struct ValueId {
  bool operator==(const ValueId&) const = default;

  size_t index;
};

// None, a value, a number or text. Bools and PyTorch's enumerations are numbers.
using Atom = std::variant<std::monostate, ValueId, double, std::string>;

struct Argument {
  std::string name;
  std::vector<Atom> atoms;  // One, unless it is a list.
};

// What the export noted of a tensor, or of a number that follows from the inputs' shapes.
struct ValueInfo {
  std::optional<DType> dtype;  // Empty for a number. Every floating type is float32.
  std::optional<Shape> shape;  // For the example's inputs. Empty if their values decide it.

  // These decide whether PyTorch copied it, which a change in place would show.
  std::string_view stored_type;
  bool contiguous = true;
};

struct Node {
  const Argument* Find(std::string_view name) const {
    const auto found = std::ranges::find(arguments, name, &Argument::name);
    return found == arguments.end() ? nullptr : &*found;
  }

  // The first argument, if that is a value.
  const ValueId* Self() const {
    if (arguments.empty() || arguments[0].atoms.size() != 1) return nullptr;
    return std::get_if<ValueId>(arguments[0].atoms.data());
  }

  std::string op;  // "add_" for torch.ops.aten.add_.Tensor, and the whole name outside ATen.
  std::vector<Argument> arguments;
  std::vector<ValueId> outputs;
  std::string module;  // The innermost: "encoder.layer.0".
  SourceLine line;
  bool no_grad = false;
  bool no_autocast = false;   // The model turned it off around this call.
  bool hides_change = false;  // Tally lacks it, and a change in place may be lost without it.
};

// Calls `visit(argument, id)` for each value that a node takes.
template <typename MaybeConstNode, typename Visit>
void ForEachOperand(MaybeConstNode& node, const Visit& visit) {
  for (auto& argument : node.arguments) {
    for (auto& atom : argument.atoms) {
      if (auto* id = std::get_if<ValueId>(&atom)) visit(argument, *id);
    }
  }
}

// A tensor whose values are in the file.
struct StoredTensor {
  enum class Kind { kParameter, kBuffer, kConstant };  // A constant is not in state_dict.

  std::string key;
  Kind kind = Kind::kParameter;
  bool requires_grad = false;
  ValueId value{};
  TensorSpec spec;                 // With PyTorch's strides.
  StoredArray elements;            // All from its first to its last.
  std::optional<size_t> tied_to;   // An earlier one that is the same tensor.
  std::optional<ValueId> updated;  // What a call leaves in it.
};

struct Model {
  ValueId AddValue(ValueInfo info) {
    values.push_back(info);
    return {values.size() - 1};
  }
  const ValueInfo& info(ValueId id) const { return values[id.index]; }

  std::vector<ValueInfo> values;
  std::vector<Node> nodes;  // Each after those that make its operands.
  std::vector<StoredTensor> tensors;
  std::vector<nn::ExportedInput> inputs;
  std::vector<ValueId> input_values;
  std::vector<ValueId> outputs;
};

inline constexpr size_t kMostNodes = 1'000'000;

// Reads all but the tensors' values. Throws IoError, or InvalidArgument with just the cause.
Model ReadModel(const std::filesystem::path& path);

// Replaces changes in place by calls that make new values. Throws InvalidArgument.
void Functionalize(Model& model);

// Drops calls that change nothing or lead nowhere, and replaces several calls by one where Tally
// has a kernel that keeps less for the backward pass. It needs a functional model.
void Simplify(Model& model);

// Runs the model dry on its example's shapes. Returns a line for each thing that Tally cannot do,
// or that does not give the shape that the file declares.
std::vector<std::string> FindUnsupported(const Model& model);

}  // namespace tally::internal::exported
