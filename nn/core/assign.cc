#include "tally/nn/core/assign.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/array_state.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/nn/core/block_tree.h"

namespace tally::internal {

nn::LoadReport CompareKeys(std::span<const nn::NamedParameter> parameters,
                           const std::map<std::string, Shape>& shapes) {
  std::set<std::string> keys;
  std::set<const ParameterState*> given;
  for (const auto& [key, parameter] : parameters) {
    keys.insert(key);
    if (shapes.contains(key)) given.insert(&StateOf(parameter));
  }
  nn::LoadReport report;
  for (const auto& [key, parameter] : parameters) {
    const ParameterState& state = StateOf(parameter);
    if (!given.contains(&state)) report.missing.push_back(key);
    const auto shape = shapes.find(key);
    if (shape != shapes.end() && !state.Fits(shape->second)) report.mismatched.push_back(key);
  }
  for (const auto& [key, shape] : shapes) {
    if (!keys.contains(key)) report.unexpected.push_back(key);
  }
  return report;
}

std::vector<std::string> Mismatches(std::span<const nn::NamedParameter> parameters,
                                    const std::map<std::string, Shape>& shapes) {
  const nn::LoadReport report = CompareKeys(parameters, shapes);
  const std::set missing(report.missing.begin(), report.missing.end());
  const std::set mismatched(report.mismatched.begin(), report.mismatched.end());
  std::vector<std::string> faults;
  for (const auto& [key, parameter] : parameters) {
    if (missing.contains(key)) faults.push_back(Message(key, " is missing"));
    if (!mismatched.contains(key)) continue;
    const ParameterState& state = StateOf(parameter);
    faults.push_back(Message(key, " is ", shapes.at(key), ", but must be ",
                             state.has_value ? state.value.shape() : state.known_sizes));
  }
  faults.reserve(faults.size() + report.unexpected.size());
  for (const std::string& key : report.unexpected) {
    faults.push_back(Message(key, " is not in the block"));
  }
  return faults;
}

std::vector<std::string> Conflicts(
    std::span<const nn::NamedParameter> parameters, const std::map<std::string, Shape>& shapes,
    const std::function<bool(const std::string&, const std::string&)>& differ) {
  std::map<const ParameterState*, std::string> first_keys;
  std::vector<std::string> faults;
  for (const auto& [key, parameter] : parameters) {
    if (!shapes.contains(key)) continue;
    const std::string& first = first_keys.emplace(&StateOf(parameter), key).first->second;
    if (first == key || (shapes.at(first) == shapes.at(key) && !differ(first, key))) continue;
    faults.push_back(
        Message(first, " and ", key, " are one shared parameter, but are given different values"));
  }
  return faults;
}

Materialization::~Materialization() {
  for (const nn::Parameter& parameter : made_) {
    StateOf(parameter).generation.Advance();
    StateOf(parameter).has_value = false;
    StateOf(parameter).value = {};
    StateOf(parameter).leaf = {};
  }
}

NDArray Materialization::Add(const nn::Parameter& parameter, const Shape& shape) {
  if (!IsMaterialized(parameter)) made_.push_back(parameter);
  parameter.Materialize(shape, nn::Constant(0));
  NDArray value = parameter.value();
  if (value.shape() != shape) {
    Reject(StateOf(parameter).label.Path(), " is given both ", value.shape(), " and ", shape);
  }
  return value;
}

void AssignAll(std::span<const nn::NamedParameter> parameters,
               const std::map<std::string, NDArray>& values, const std::string& who) {
  std::map<std::string, Shape> shapes;
  for (const auto& [key, value] : values) shapes[key] = value.shape();
  const auto differ = [&](const std::string& first, const std::string& second) {
    const NDArray& a = values.at(first);
    const NDArray& b = values.at(second);
    if (&StateOf(a) == &StateOf(b) || StateOf(a).device->runtime.options.dry_run) return false;
    // A replay could not compare them, so each call is traced.
    if (context.tracer != nullptr) context.tracer->MakeSingleUse();
    const Override untraced(context.tracer, nullptr);
    const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
    return !std::ranges::equal(a.ToVector<float>(), b.ToVector<float>(), {}, bits, bits);
  };
  std::vector<std::string> faults = Mismatches(parameters, shapes);
  if (faults.empty()) faults = Conflicts(parameters, shapes, differ);
  if (!faults.empty()) Reject(who, ": ", absl::StrJoin(faults, "; "));
  // Whatever can throw comes before the first write.
  const PauseRecording pause;
  Materialization materialization;
  std::vector<std::pair<NDArray, NDArray>> copies;
  for (const auto& [key, parameter] : parameters) {
    const auto value = values.find(key);
    if (value == values.end()) continue;
    const bool is_new = !IsMaterialized(parameter);
    NDArray target = materialization.Add(parameter, value->second.shape());
    copies.emplace_back(target, value->second.To(target.device()));
    if (!is_new || context.tracer == nullptr) continue;
    // The parameter stays even if the trace throws, and must not be left with zeros then.
    const Override untraced(context.tracer, nullptr);
    target.CopyFrom(copies.back().second);
  }
  materialization.Keep();
  for (auto& [target, source] : copies) target.CopyFrom(source);
}

}  // namespace tally::internal
