#include "tally/nn/checkpoint.h"

#include <cstring>
#include <deque>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "tally/base/guards.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/imperative/record.h"
#include "tally/io/dry_saves.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/optim/optimizer_state.h"
#include "tally/nn/save/files.h"

namespace tally {
namespace internal {
namespace {

constexpr char kRuntimePart[] = "";  // No user can take this name.
constexpr char kMoment[] = ".moment";

StoredArray HostCopy(DType dtype, const Shape& shape, const void* values) {
  const auto* bytes = static_cast<const char*>(values);
  return StoredArray::Held(dtype, shape, {bytes, bytes + shape.num_elements() * SizeOf(dtype)});
}

StoredArray HostText(std::string_view text) {
  return HostCopy(DType::kUInt8, {static_cast<int64_t>(text.size())}, text.data());
}

std::string MomentKey(size_t entry, size_t moment) { return Message(entry, kMoment, moment); }

// The parameters of the tracked blocks, by their keys in the file: "net/0.weight".
using TrackedParameters = std::map<std::string, const ParameterState*>;

TrackedParameters ParametersIn(const std::map<std::string, Tracked>& tracked) {
  TrackedParameters parameters;
  for (const auto& [name, thing] : tracked) {
    if (!std::holds_alternative<nn::Block*>(thing)) continue;
    for (const auto& [key, parameter] : BlockTree::Members(*std::get<nn::Block*>(thing))) {
      parameters.emplace(Message(name, "/", key), &StateOf(parameter));
    }
  }
  return parameters;
}

std::string KindOf(const OptimizerState& state) {
  return Message(state.method.name, " of ", state.entries.size(), " parameters with ",
                 state.method.moments, " moments");
}

// Adds the arrays of each kind of tracked thing to a save, under a prefix.
class PartMaker {
 public:
  PartMaker(const TrackedParameters& parameters, PendingSave& save) : save_(save) {
    for (const auto& [key, parameter] : parameters) tracked_keys_.emplace(parameter, key);
  }

  void Add(const std::string& prefix, const nn::Block* block) { AddWeights(*block, prefix, save_); }
  void Add(const std::string& prefix, TrackedNumber number) {
    save_.Add(prefix + "value", HostCopy(number.dtype, {}, number.value));
  }
  void Add(const std::string& prefix, const std::string* text) {
    save_.Add(prefix + "text", HostText(*text));
  }
  void Add(const std::string& prefix, const NDArray* array) { save_.Add(prefix + "array", *array); }

  void Add(const std::string& prefix, const nn::Optimizer* optimizer) {
    const OptimizerState& state = StateOf(*optimizer);
    save_.Add(prefix + "kind", HostText(KindOf(state)));
    save_.Add(prefix + "learning_rate", HostCopy(DType::kFloat64, {}, state.learning_rate.get()));
    if (state.step_counts.defined()) save_.Add(prefix + "step_counts", state.step_counts);
    for (size_t i = 0; i < state.entries.size(); ++i) {
      const OptimizerState::Entry& entry = state.entries[i];
      const auto tracked = tracked_keys_.find(&StateOf(entry.parameter));
      save_.Add(Message(prefix, i, ".key"), HostText(entry.key));
      if (tracked != tracked_keys_.end()) {
        save_.Add(Message(prefix, i, ".tracked_key"), HostText(tracked->second));
      }
      for (size_t j = 0; j < entry.moments.size(); ++j) {
        save_.Add(prefix + MomentKey(i, j), entry.moments[j]);
      }
    }
  }

 private:
  PendingSave& save_;
  std::map<const ParameterState*, std::string> tracked_keys_;  // Any one of a shared parameter's.
};

// Checks and allocates for every part, and changes nothing until Commit. What does not fit is an
// InvalidArgument.
class Restoration {
 public:
  Restoration(RuntimeState& runtime, TrackedParameters parameters)
      : runtime_(runtime), parameters_(std::move(parameters)), writes_(&runtime) {}

  void Prepare(const nn::Block* block, StoredArrays part) {
    MatchTypes(part, *block);
    if (const auto faults = WeightFaults(*block, part, IsDry(&runtime_)); !faults.empty())
      Reject(absl::StrJoin(faults, "; "));
    PrepareWeights(*block, part, materialization_, writes_);
  }

  void Prepare(TrackedNumber number, const StoredArrays& part) {
    PrepareBytes(number.value, Find(part, "value", number.dtype, {}));
  }

  void Prepare(std::string* text, const StoredArrays& part) {
    changes_.emplace_back([text, saved = TextIn(part, "text")]() mutable { text->swap(saved); });
  }

  void Prepare(NDArray* array, const StoredArrays& part) {
    if (!array->defined()) {
      const NDArray saved = writes_.AddNew(runtime_.cpu, Find(part, "array"), "checkpoint");
      changes_.emplace_back([array, saved] { *array = saved; });
      return;
    }
    const StoredArray& values = Find(part, "array", array->dtype(), array->shape());
    if (StateOf(*array).copy_on_write) {  // A change in place gives it memory of its own.
      const PauseRecording pause;
      array->CopyFrom(*array);
    }
    writes_.Add(*array, values);
  }

  // After the blocks, which give deferred parameters their shapes.
  void Prepare(const nn::Optimizer* optimizer, StoredArrays part) {
    OptimizerState& state = StateOf(*optimizer);
    if (const std::string kind = TextIn(part, "kind"); kind != KindOf(state)) {
      Reject("it was ", kind, ", and is now ", KindOf(state));
    }
    // Texts are read in the order of the file, or each would unpack a gzipped one from its start.
    for (auto& [key, array] : part) {
      if (array.dtype() == DType::kUInt8) array = HostText(array.ReadAll());
      if (key.find(kMoment) != std::string::npos) {
        array.type = &ReadAs(*array.type, state.method.state_type);
      }
    }
    PrepareBytes(state.learning_rate.get(), Find(part, "learning_rate", DType::kFloat64, {}));
    const std::vector<size_t> saved = SavedIndices(state, part);
    OptimizerState restored = state;  // It shares the arrays that exist.
    for (size_t i = 0; i < restored.entries.size(); ++i) {
      OptimizerState::Entry& entry = restored.entries[i];
      if (part.contains(MomentKey(saved[i], 0)))
        restored.EnsureState(entry, std::source_location());
      for (size_t j = 0; j < entry.moments.size(); ++j) {
        writes_.Add(entry.moments[j], StateFor(entry.moments[j], part, MomentKey(saved[i], j)));
      }
    }
    if (restored.step_counts.defined()) PrepareStepCounts(restored.step_counts, part, saved);
    changes_.emplace_back(
        [&state, restored = std::move(restored)]() mutable { state = std::move(restored); });
  }

  void PrepareRandom(const StoredArrays& part) {
    RandomKey key;
    std::memcpy(static_cast<void*>(&key), Find(part, "random", DType::kInt64, {2}).ReadAll().data(),
                sizeof key);
    changes_.emplace_back([this, key] { runtime_.random.Restore(key); });
  }

  void Commit() {
    writes_.Commit();
    materialization_.Keep();
    for (const auto& change : changes_) change();
  }

 private:
  static const StoredArray& Find(const StoredArrays& part, std::string_view key) {
    const auto array = part.find(std::string(key));
    if (array == part.end())
      Reject("it has no ", key, ", so it was saved as another kind of thing");
    return array->second;
  }

  static const StoredArray& Find(const StoredArrays& part, std::string_view key, DType dtype,
                                 const Shape& shape) {
    const StoredArray& array = Find(part, key);
    if (array.dtype() != dtype || array.shape != shape) {
      Reject("its ", key, " is ", array.dtype(), " ", array.shape, ", but must be ", dtype, " ",
             shape);
    }
    return array;
  }

  static std::string TextIn(const StoredArrays& part, const std::string& key) {
    return Find(part, key).ReadAll();
  }

  // State that did not exist yet goes back to zeros, in place: a captured step may be using it.
  static StoredArray StateFor(const NDArray& target, const StoredArrays& part,
                              const std::string& key) {
    if (part.contains(key)) return Find(part, key, target.dtype(), target.shape());
    return StoredArray::Held(target.dtype(), target.shape());
  }

  // For each of an optimizer's entries, the index that it has in `part`, which has as many.
  std::vector<size_t> SavedIndices(const OptimizerState& state, const StoredArrays& part) const {
    const size_t count = state.entries.size();
    std::vector<size_t> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    if (!part.contains("0.key")) return indices;  // Version 1 has only the order.

    // A key in a tracked block comes first, because it is unique, and any of a shared parameter's
    // will do. The keys that the optimizer was given may repeat, and those go by their order.
    std::map<const ParameterState*, size_t> unmatched;
    for (size_t i = 0; i < count; ++i) unmatched.emplace(&StateOf(state.entries[i].parameter), i);
    std::map<std::string, std::deque<size_t>> by_key;
    for (size_t saved = 0; saved < count; ++saved) {
      const std::string field = Message(saved, ".tracked_key");
      const auto tracked =
          part.contains(field) ? parameters_.find(TextIn(part, field)) : parameters_.end();
      if (tracked != parameters_.end() && unmatched.contains(tracked->second)) {
        indices[unmatched.extract(tracked->second).mapped()] = saved;
      } else {
        by_key[TextIn(part, Message(saved, ".key"))].push_back(saved);
      }
    }
    std::vector<std::string> missing;
    for (size_t i = 0; i < count; ++i) {
      const OptimizerState::Entry& entry = state.entries[i];
      if (!unmatched.contains(&StateOf(entry.parameter))) continue;
      if (std::deque<size_t>& candidates = by_key[entry.key]; candidates.empty()) {
        missing.push_back(entry.key);
      } else {
        indices[i] = candidates.front();
        candidates.pop_front();
      }
    }
    if (!missing.empty()) {
      Reject("it has no state for ", absl::StrJoin(missing, ", "),
             "; give the optimizer the parameters that it was saved with");
    }
    return indices;
  }

  void PrepareStepCounts(const NDArray& target, const StoredArrays& part,
                         const std::vector<size_t>& saved) {
    const std::string counts = StateFor(target, part, "step_counts").ReadAll();
    const size_t size = SizeOf(target.dtype());
    std::string reordered;
    for (const size_t index : saved) reordered.append(counts, index * size, size);
    writes_.Add(target, StoredArray::Held(target.dtype(), target.shape(), std::move(reordered)));
  }

  void PrepareBytes(void* target, const StoredArray& saved) {
    changes_.emplace_back(
        [target, bytes = saved.ReadAll()] { std::memcpy(target, bytes.data(), bytes.size()); });
  }

  RuntimeState& runtime_;
  TrackedParameters parameters_;
  Materialization materialization_;
  PendingWrites writes_;
  std::vector<std::function<void()>> changes_;  // None can throw, and so none takes heap.
};

void Restore(RuntimeState& runtime, const std::map<std::string, Tracked>& things,
             const std::filesystem::path& path) {
  RejectWhileTracing("Load");
  CheckpointParts parts = OpenCheckpoint(path, runtime);
  Restoration restoration(runtime, ParametersIn(things));
  std::vector<std::string> faults;
  const auto attempt = [&](const std::string& name, const auto& prepare) {
    try {
      prepare();
    } catch (const InvalidArgument& error) {
      faults.push_back(name + ": " + error.what());
    }
  };
  for (const bool blocks : {true, false}) {
    for (const auto& [name, tracked] : things) {
      if (std::holds_alternative<nn::Block*>(tracked) != blocks) continue;
      // A block may have no parameters, and then no part.
      if (!blocks && !parts.contains(name)) {
        faults.push_back(name + " is missing");
        continue;
      }
      const StoredArrays& part = parts[name];
      attempt(name,
              [&] { std::visit([&](auto thing) { restoration.Prepare(thing, part); }, tracked); });
    }
  }
  attempt("the runtime", [&] { restoration.PrepareRandom(parts[kRuntimePart]); });
  if (!faults.empty()) {
    Reject<IoError>(path.string(), " does not fit. ", absl::StrJoin(faults, ". "));
  }
  restoration.Commit();
}

}  // namespace
}  // namespace internal

namespace nn {

Checkpoint& Checkpoint::Add(std::string name, internal::Tracked tracked) {
  if (name.empty() || name.find('/') != std::string::npos || tracked_.contains(name)) {
    internal::Reject("Checkpoint: the name '", name, "' is empty, has a slash, or is taken");
  }
  tracked_.emplace(std::move(name), tracked);
  return *this;
}

void Checkpoint::Save(const std::filesystem::path& path) const {
  internal::WithHeapErrors([&] {
    internal::RuntimeState& runtime = internal::StateOf(cpu_).runtime;
    const RandomKey random = runtime.random.Peek();
    internal::PendingSave save(&runtime);
    save.Add(internal::Message(internal::kRuntimePart, "/random"),
             internal::HostCopy(DType::kInt64, {2}, &random));
    internal::PartMaker parts(internal::ParametersIn(tracked_), save);
    for (const auto& [name, tracked] : tracked_) {
      const std::string prefix = name + "/";
      std::visit([&](auto thing) { parts.Add(prefix, thing); }, tracked);
    }
    internal::WriteCheckpoint(path, save);
  });
}

void Checkpoint::Load(const std::filesystem::path& path) {
  internal::ReadWithinMemory(
      path, [&] { internal::Restore(internal::StateOf(cpu_).runtime, tracked_, path); });
}

}  // namespace nn
}  // namespace tally
