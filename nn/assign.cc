#include "tally/nn/assign.h"

#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tally/imperative/record.h"
#include "tally/nn/parameter_state.h"

namespace tally::internal {
namespace {

std::vector<std::string> Mismatches(std::span<const nn::NamedParameter> parameters,
                                    const std::map<std::string, NDArray>& values) {
  std::vector<std::string> faults;
  std::set<std::string> keys;
  for (const auto& [key, parameter] : parameters) {
    keys.insert(key);
    const auto value = values.find(key);
    if (value == values.end()) {
      faults.push_back(Message(key, " is missing"));
    } else if (!StateOf(parameter).Fits(value->second.shape())) {
      faults.push_back(Message(
          key, " is ", value->second.shape(), ", but must be ",
          parameter.has_value() ? parameter.value().shape() : StateOf(parameter).known_sizes));
    }
  }
  for (const auto& [key, value] : values) {
    if (!keys.contains(key)) faults.push_back(Message(key, " is not in the block"));
  }
  return faults;
}

// Materializes all of the parameters that have no value yet, or none.
void MakeRoom(std::span<const nn::NamedParameter> parameters, std::span<const NDArray> sources) {
  std::vector<ParameterState*> made;
  try {
    for (size_t i = 0; i < sources.size(); ++i) {
      const nn::Parameter& parameter = parameters[i].parameter;
      if (!parameter.has_value()) made.push_back(&StateOf(parameter));
      parameter.Materialize(sources[i].shape(), nn::Constant(0));
    }
  } catch (const Error&) {
    for (ParameterState* state : made) {
      state->has_value = false;
      state->value = {};
    }
    throw;
  }
}

}  // namespace

void AssignAll(std::span<const nn::NamedParameter> parameters,
               const std::map<std::string, NDArray>& values, const std::string& who) {
  if (const auto faults = Mismatches(parameters, values); !faults.empty()) {
    Reject(who, ": ", absl::StrJoin(faults, "; "));
  }
  // Whatever can throw comes before the first write.
  const PauseRecording pause;
  std::vector<NDArray> sources;
  for (const auto& [key, parameter] : parameters) {
    const std::optional<Device>& device = StateOf(parameter).device;
    if (!device) Reject(who, ": Initialize the block first");
    sources.push_back(values.at(key).To(*device));
  }
  MakeRoom(parameters, sources);
  for (size_t i = 0; i < sources.size(); ++i) parameters[i].parameter.value().CopyFrom(sources[i]);
}

}  // namespace tally::internal
