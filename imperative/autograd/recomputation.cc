#include "tally/imperative/autograd/recomputation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "tally/base/guards.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {
namespace {

// The node that saves the sources is one more input of each node that has dropped an array. So they
// are checked for changes, traced and reported as all saved arrays are.
struct SourcesRule final : GradientRule {
  std::string_view name() const override { return "recompute"; }
  void Gradient(Backprop& /*backprop*/) const override {}
};

}  // namespace

// The calls that make the dropped arrays from the sources.
class Recomputation::Recipe {
 public:
  Recipe(std::shared_ptr<TapeNode> sources, size_t storage_count)
      : sources_(std::move(sources)), storage_count_(storage_count) {}
  ~Recipe() { sources_->saved.clear(); }
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;

  // Returns its place among the results of Run.
  size_t AddResult(Place place) {
    results_.push_back(std::move(place));
    return results_.size() - 1;
  }

  // Takes the steps and sources that the results depend on.
  void Complete(std::span<Step> steps, std::span<const Storage> storages) {
    std::vector<bool> needed(storage_count_);
    for (const Place& result : results_) needed[result.storage] = true;
    const auto is_needed = [&](const Place& place) -> bool { return needed[place.storage]; };
    for (Step& step : std::views::reverse(steps)) {
      if (std::ranges::none_of(step.outputs, is_needed)) continue;
      for (Place& output : step.outputs) {
        if (!is_needed(output)) output.storage = kNone;
      }
      for (const Place& input : step.inputs) {
        if (!is_needed(input)) step.last_read.push_back(input.storage);
        needed[input.storage] = true;
      }
      steps_.push_back(std::move(step));
    }
    std::ranges::reverse(steps_);
    for (int i = 0; i < std::ssize(storages); ++i) {
      if (!needed[i] || !storages[i].source.defined()) continue;
      sources_->saved.push_back(
          {.index = i, .array = storages[i].source, .version = storages[i].version});
    }
  }

  // `sources` is its own node, or a copy whose arrays may start elsewhere in their buffers.
  Arrays Run(const TapeNode& sources) const {
    std::vector<NDArray> memory(storage_count_);
    std::vector<size_t> shifts(storage_count_);
    for (size_t i = 0; i < sources.saved.size(); ++i) {
      const SavedArray& source = sources.saved[i];
      memory[source.index] = source.array;
      shifts[source.index] =
          StateOf(source.array).offset - StateOf(sources_->saved[i].array).offset;
    }
    const auto arrays_at = [&](std::span<const Place> places) {
      Arrays arrays;
      for (const auto& [storage, offset, spec] : places) {
        const ArrayState& base = StateOf(memory[storage]);
        arrays.emplace_back(MakeRecycled<ArrayState>(*base.device, base.buffer,
                                                     offset + shifts[storage], spec, base.name));
      }
      return arrays;
    };
    for (const Step& step : steps_) {
      Arrays inputs = arrays_at(step.inputs);
      const Arrays targets = step.in_place ? arrays_at(step.outputs) : Arrays();
      for (const int storage : step.last_read) memory[storage] = {};  // So it can be donated.
      const OpScope scope(&step.label, step.op->name());
      const Arrays outputs =
          Invoke(*step.op, std::move(inputs), {}, {.device = step.device, .targets = targets});
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (const int storage = step.outputs[i].storage; storage != kNone) {
          memory[storage] = outputs[i];
        }
      }
    }
    return arrays_at(results_);
  }

 private:
  const std::shared_ptr<TapeNode> sources_;
  const size_t storage_count_;
  std::vector<Step> steps_;
  std::vector<Place> results_;
};

// Gives a node's own rule the arrays that were dropped. The first in a pass runs the recipe.
class Recomputation::Rule final : public GradientRule {
 public:
  struct Dropped {
    size_t position;  // Among all that the node saved.
    bool is_output;
    int index;
    size_t result;  // Of the recipe.
  };

  Rule(std::shared_ptr<const GradientRule> own, std::shared_ptr<const Recipe> recipe, int sources,
       std::vector<Dropped> dropped)
      : own_(std::move(own)),
        recipe_(std::move(recipe)),
        sources_(sources),
        dropped_(std::move(dropped)) {}

  std::string_view name() const override { return own_->name(); }

  void Gradient(Backprop& backprop) const override {
    const TapeNode& sources = *backprop.link(sources_).node;
    Arrays& results = backprop.sums().KeptUntil(sources);
    if (results.empty()) results = recipe_->Run(sources);
    SavedArrays all = backprop.saved();
    for (const auto& [position, is_output, index, result] : dropped_) {
      all.insert(all.begin() + static_cast<ptrdiff_t>(position),
                 {.is_output = is_output, .index = index, .array = std::move(results[result])});
    }
    const Override restored(backprop.saved(), std::move(all));
    backprop.Run(*own_);
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }

 private:
  const std::shared_ptr<const GradientRule> own_;
  const std::shared_ptr<const Recipe> recipe_;
  const int sources_;  // The input that leads to them.
  const std::vector<Dropped> dropped_;
};

Recomputation::Recomputation(DeviceState& device, std::source_location where)
    : device_(device), sources_(MakeRecycled<TapeNode>()) {
  sources_->label = {.scope = CurrentScope(),
                     .name = SharedText::Static(SourcesRule().name()),
                     .role = Role::kActivation,
                     .where = where};
  sources_->time = NextTapeTime(device.runtime);
  sources_->rule = MakeRecycled<SourcesRule>();
  sources_->trace = CurrentTrace();
}

int Recomputation::Find(const NDArray& array) const {
  const Buffer& buffer = *StateOf(array).buffer;
  const auto entry = latest_.find(&buffer);
  if (entry == latest_.end()) return kNone;
  const Storage& storage = storages_[entry->second];
  return !storage.buffer.expired() && storage.version == buffer.version() ? entry->second : kNone;
}

bool Recomputation::IsComputed(int storage) const {
  return storage != kNone && !storages_[storage].source.defined();
}

bool Recomputation::CanRepeat(const Call& call) const {
  // Parameters and the like may be made at their first use, and outlive the call.
  const Role role = call.label.role;
  if (role != Role::kActivation && role != Role::kWorkspace && role != Role::kData) return false;
  if (!call.op.traits().may_repeat() || (call.in_place && call.outputs.size() > 1)) return false;
  const NDArray& output = call.outputs.front();
  const bool donated = std::ranges::any_of(call.inputs, [&](const NDArray& input) {
    return StateOf(input).buffer == StateOf(output).buffer;
  });
  return !(call.in_place || donated) || IsComputed(Find(output));
}

int Recomputation::AddStorage(const NDArray& array, bool is_source) {
  const std::shared_ptr<Buffer>& buffer = StateOf(array).buffer;
  storages_.push_back({buffer, buffer->version(), is_source ? array.Detach() : NDArray()});
  return latest_[buffer.get()] = static_cast<int>(storages_.size()) - 1;
}

void Recomputation::Note(const Call& call) {
  if (!CanRepeat(call)) {
    for (const NDArray& output : call.outputs) latest_.erase(StateOf(output).buffer.get());
    return;
  }
  Step step{.op = call.op.Clone(),
            .label = call.label,
            .device = &call.device,
            .in_place = call.in_place};
  for (const NDArray& input : call.inputs) {
    const int known = Find(input);
    step.inputs.push_back({known != kNone ? known : AddStorage(input, /*is_source=*/true),
                           StateOf(input).offset, SpecOf(input)});
  }
  for (const NDArray& output : call.outputs) {
    step.outputs.push_back({call.in_place ? Find(output) : AddStorage(output, /*is_source=*/false),
                            StateOf(output).offset, SpecOf(output)});
  }
  if (call.in_place) ++storages_[step.outputs.front().storage].version;
  steps_.push_back(std::move(step));
}

void Recomputation::Note(const std::shared_ptr<TapeNode>& node) {
  if (!node->saved.empty()) nodes_.push_back(node);
}

std::vector<bool> Recomputation::FindLost() const {
  std::vector<bool> lost;
  lost.reserve(storages_.size());
  for (const auto& [buffer, version, source] : storages_) {
    lost.push_back(source.defined() && StateOf(source).buffer->version() != version);
  }
  const auto is_lost = [&](const Place& place) -> bool { return lost[place.storage]; };
  for (const Step& step : steps_) {
    if (std::ranges::none_of(step.inputs, is_lost)) continue;
    for (const Place& output : step.outputs) lost[output.storage] = true;
  }
  return lost;
}

void Recomputation::DropSaved(std::span<const NDArray> results) {
  for (const NDArray& result : results) {
    if (result.defined()) latest_.erase(StateOf(result).buffer.get());
  }
  const std::vector<bool> lost = FindLost();
  const auto recipe = std::make_shared<Recipe>(sources_, storages_.size());
  struct Change {
    std::shared_ptr<TapeNode> node;
    std::shared_ptr<const GradientRule> rule;
    SavedArrays kept;
  };
  std::vector<Change> changes;
  for (const auto& weak : nodes_) {
    const std::shared_ptr<TapeNode> node = weak.lock();
    if (!node) continue;
    SavedArrays kept;
    std::vector<Rule::Dropped> dropped;
    for (const SavedArray& saved : node->saved) {
      const ArrayState& array = StateOf(saved.array);
      const int storage = Find(saved.array);
      if (IsComputed(storage) && !lost[storage] && saved.version == array.buffer->version()) {
        dropped.push_back({kept.size() + dropped.size(), saved.is_output, saved.index,
                           recipe->AddResult({storage, array.offset, array.spec})});
      } else {
        kept.push_back(saved);
      }
    }
    if (dropped.empty()) continue;
    const auto next_input = static_cast<int>(node->inputs.size());
    changes.push_back({node, MakeRecycled<Rule>(node->rule, recipe, next_input, std::move(dropped)),
                       std::move(kept)});
  }
  recipe->Complete(steps_, storages_);
  for (const SavedArray& source : sources_->saved) StateOf(source.array).SetMaker(sources_->label);
  if (sources_->trace == 0) {
    sources_->registration.Enter(device_.runtime.registry, *sources_, device_);
  }
  // The tape changes last, so it stays whole if the heap refuses any of the above.
  for (auto& [node, rule, kept] : changes) {
    node->inputs.push_back({sources_});
    node->rule = std::move(rule);
    node->saved = std::move(kept);
  }
}

}  // namespace tally::internal
