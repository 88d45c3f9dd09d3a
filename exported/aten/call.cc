#include "tally/exported/aten/call.h"

#include <algorithm>
#include <array>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ndarray/array_state.h"
#include "tally/ops/cast.h"
#include "tally/ops/creation.h"

namespace tally::internal::exported {
namespace {

bool IsNone(const Argument& argument) {
  return argument.atoms.size() == 1 && std::holds_alternative<std::monostate>(argument.atoms[0]);
}

// PyTorch writes the largest int64 for an open end. Stopping short of it leaves room for sums.
int64_t WholeSize(double number) {
  constexpr int64_t kFar = int64_t{1} << 60;
  return std::clamp(Convert<int64_t>(number), -kFar, kFar);
}

}  // namespace

void AtenCall::Run(const AtenOp& op) {
  const auto store = [&](size_t index, NDArray result) {
    if (index >= result_count() || !result.defined()) return;
    const ValueId id = node_.outputs[index];
    const std::optional<DType> dtype = model_.info(id).dtype;
    if (!dtype) Reject("result ", index, " must be a tensor");
    // A view of a bfloat16 weight must not become a float32 copy, which Backward would keep.
    const bool is_weight = StateOf(result).buffer->label().role == Role::kParameter &&
                           Widened(result.dtype()) == dtype;
    data_[id.index] = is_weight ? std::move(result) : As(std::move(result), *dtype);
  };
  if (const auto* tensor = std::get_if<0>(&op.function)) {
    store(0, (*tensor)(*this));
  } else if (const auto* tensors = std::get_if<1>(&op.function)) {
    for (size_t i = 0; NDArray & result : (*tensors)(*this)) store(i++, std::move(result));
  } else {
    if (result_count() != 1 || model_.info(node_.outputs[0]).dtype)
      Reject("its result must be a number");
    data_[node_.outputs[0].index] = std::get<2>(op.function)(*this);
  }
}

std::span<const Atom> AtenCall::AtomsOf(std::string_view name) {
  const Argument* argument = node_.Find(name);
  if (argument == nullptr) return {};
  read_[argument - node_.arguments.data()] = true;
  return IsNone(*argument) ? std::span<const Atom>() : argument->atoms;
}

const Atom& AtenCall::Only(std::string_view name) {
  const std::span<const Atom> atoms = AtomsOf(name);
  if (atoms.size() != 1) Reject("it needs one value for ", name, ", but has ", atoms.size());
  return atoms.front();
}

const NDArray* AtenCall::TensorIn(const Atom& atom) const {
  const auto* id = std::get_if<ValueId>(&atom);
  return id == nullptr ? nullptr : std::get_if<NDArray>(&data_[id->index]);
}

double AtenCall::NumberIn(const Atom& atom, std::string_view name) const {
  const auto* id = std::get_if<ValueId>(&atom);
  const double* number =
      id == nullptr ? std::get_if<double>(&atom) : std::get_if<double>(&data_[id->index]);
  if (number == nullptr) Reject(name, " must be a number");
  return *number;
}

bool AtenCall::IsTensor(std::string_view name) { return TensorIn(Only(name)) != nullptr; }

bool AtenCall::IsText(std::string_view name) {
  return Has(name) && std::holds_alternative<std::string>(AtomsOf(name).front());
}

NDArray AtenCall::Tensor(std::string_view name) {
  const NDArray* tensor = TensorIn(Only(name));
  if (tensor == nullptr) Reject(name, " must be a tensor");
  return *tensor;
}

NDArray AtenCall::Self() {
  if (node_.arguments.empty()) Reject("it needs a tensor, but has no arguments");
  return Tensor(node_.arguments.front().name);
}

std::vector<NDArray> AtenCall::Tensors(std::string_view name) {
  std::vector<NDArray> tensors;
  for (const Atom& atom : AtomsOf(name)) {
    const NDArray* tensor = TensorIn(atom);
    tensors.push_back(tensor != nullptr ? *tensor : NDArray());
  }
  return tensors;
}

NDArray AtenCall::Operand(std::string_view name, DType dtype) {
  if (!IsTensor(name)) return Full(device_, {}, Real(name), dtype);
  const auto id = std::get<ValueId>(Only(name));
  NDArray tensor = Tensor(name);
  if (std::ranges::count(last_uses_, id) == 1) data_[id.index] = {};
  return As(std::move(tensor), dtype);
}

NDArray AtenCall::TensorOr(std::string_view name, const Shape& shape, double value) {
  return Has(name) ? Tensor(name) : Full(device_, shape, value);
}

double AtenCall::Real(std::string_view name, std::optional<double> fallback) {
  return fallback && !Has(name) ? *fallback : NumberIn(Only(name), name);
}

int64_t AtenCall::Int(std::string_view name, std::optional<int64_t> fallback) {
  return fallback && !Has(name) ? *fallback : WholeSize(Real(name));
}

int AtenCall::Axis(std::string_view name, std::optional<int> fallback) {
  return Convert<int>(Int(name, fallback));
}

std::string_view AtenCall::Text(std::string_view name, std::string_view fallback) {
  if (!Has(name)) return fallback;
  const auto* text = std::get_if<std::string>(&Only(name));
  if (text == nullptr) Reject(name, " must be text");
  return *text;
}

std::vector<double> AtenCall::Reals(std::string_view name) {
  std::vector<double> numbers;
  for (const Atom& atom : AtomsOf(name)) numbers.push_back(NumberIn(atom, name));
  return numbers;
}

Sizes AtenCall::Ints(std::string_view name) {
  Sizes numbers;
  for (const double number : Reals(name)) numbers.push_back(WholeSize(number));
  return numbers;
}

std::vector<int> AtenCall::AxisList(std::string_view name) {
  std::vector<int> axes;
  for (const int64_t axis : Ints(name)) axes.push_back(Convert<int>(axis));
  return axes;
}

const Argument* AtenCall::Unread() const {
  // These choose where and how a tensor is stored, or give a type that the result declares too.
  constexpr auto kWithoutEffect = std::to_array<std::string_view>(
      {"device", "layout", "pin_memory", "memory_format", "physical_layout", "non_blocking", "copy",
       "dtype", "implicit", "cudnn_enable", "cudnn_enabled", "half_to_float", "sparse",
       "sparse_grad"});
  for (size_t i = 0; i < read_.size(); ++i) {
    const Argument& argument = node_.arguments[i];
    if (read_[i] || IsNone(argument) || std::ranges::count(kWithoutEffect, argument.name) > 0)
      continue;
    return &argument;
  }
  return nullptr;
}

DType AtenCall::dtype() const {
  const auto dtype = node_.outputs.empty() ? std::nullopt : model_.info(node_.outputs[0]).dtype;
  if (!dtype) Reject("its result must be a tensor");
  return *dtype;
}

NDArray As(NDArray x, DType dtype) {
  const bool passes = x.dtype() == dtype || (context.autocast && Widened(x.dtype()) == dtype);
  return passes ? std::move(x) : Cast(x, dtype);
}

void AtenTable::Add(std::string_view names, AtenOp::Function function, AtenOp::Kind kind) {
  while (!names.empty()) {
    const std::string_view name = names.substr(0, names.find(' '));
    operators_.emplace(name, AtenOp{name, function, kind});
    names.remove_prefix(std::min(name.size() + 1, names.size()));
  }
}

const AtenOp* AtenTable::Find(std::string_view name) {
  static const AtenTable& table = *[] {
    auto* all = new AtenTable;
    for (const auto add : {AddElementwise, AddCreation, AddMovement, AddReductions, AddProducts,
                           AddLayers, AddLosses, AddNumbers}) {
      add(*all);
    }
    return all;
  }();
  const auto found = table.operators_.find(name);
  return found == table.operators_.end() ? nullptr : &found->second;
}

}  // namespace tally::internal::exported
