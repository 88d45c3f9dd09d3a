#include "tally/nn/checkpoint.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "tally/base/guards.h"
#include "tally/base/message.h"
#include "tally/imperative/record.h"
#include "tally/io/formats/array_file.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/optim/optimizer_state.h"
#include "tally/nn/save/files.h"

namespace tally {
namespace internal {
namespace {

constexpr char kRuntimePart[] = "";  // No user can take this name.
constexpr char kVersionKey[] = "tally.checkpoint";
constexpr char kVersion[] = "2";
constexpr char kFirstVersion[] = "1";
constexpr char kChecksumKey[] = "crc32";

// It covers the keys, types and shapes too, so a flipped bit in the header cannot pass.
std::string ChecksumOf(const HostArrays& arrays) {
  uLong crc = 0;
  for (const auto& [key, array] : arrays) {
    const std::string heading = Message(key, "\n", array.dtype, "\n", array.shape, "\n");
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(heading.data()), heading.size());
    if (!array.bytes.empty()) crc = crc32_z(crc, array.bytes.data(), array.bytes.size());
  }
  return std::to_string(crc);
}

HostArray HostCopy(DType dtype, const Shape& shape, const void* values) {
  const auto* bytes = static_cast<const uint8_t*>(values);
  return {dtype, shape, {bytes, bytes + shape.num_elements() * SizeOf(dtype)}};
}

HostArray HostText(std::string_view text) {
  return HostCopy(DType::kUInt8, {static_cast<int64_t>(text.size())}, text.data());
}

std::string MomentKey(size_t entry, size_t moment) { return Message(entry, ".moment", moment); }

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

// Gives the arrays that are saved for each kind of tracked thing.
class PartMaker {
 public:
  explicit PartMaker(const TrackedParameters& parameters) {
    for (const auto& [key, parameter] : parameters) tracked_keys_.emplace(parameter, key);
  }

  HostArrays operator()(const nn::Block* block) const { return WeightsOf(*block); }
  HostArrays operator()(TrackedNumber number) const {
    return {{"value", HostCopy(number.dtype, {}, number.value)}};
  }
  HostArrays operator()(const std::string* text) const { return {{"text", HostText(*text)}}; }
  HostArrays operator()(const NDArray* array) const { return {{"array", ToHost(*array)}}; }

  HostArrays operator()(const nn::Optimizer* optimizer) const {
    const OptimizerState& state = StateOf(*optimizer);
    HostArrays part = {{"kind", HostText(KindOf(state))},
                       {"learning_rate", HostCopy(DType::kFloat64, {}, state.learning_rate.get())}};
    if (state.step_counts.defined()) part.emplace("step_counts", ToHost(state.step_counts));
    for (size_t i = 0; i < state.entries.size(); ++i) {
      const OptimizerState::Entry& entry = state.entries[i];
      const auto tracked = tracked_keys_.find(&StateOf(entry.parameter));
      part.emplace(Message(i, ".key"), HostText(entry.key));
      if (tracked != tracked_keys_.end()) {
        part.emplace(Message(i, ".tracked_key"), HostText(tracked->second));
      }
      for (size_t j = 0; j < entry.moments.size(); ++j) {
        part.emplace(MomentKey(i, j), ToHost(entry.moments[j]));
      }
    }
    return part;
  }

 private:
  std::map<const ParameterState*, std::string> tracked_keys_;  // Any one of a shared parameter's.
};

// Checks and allocates for every part, and changes nothing until Commit. What does not fit is an
// InvalidArgument.
class Restoration {
 public:
  Restoration(const Device& cpu, TrackedParameters parameters)
      : cpu_(cpu), parameters_(std::move(parameters)) {}

  void Prepare(const nn::Block* block, const HostArrays& part) {
    if (const auto faults = WeightFaults(*block, part); !faults.empty())
      Reject(absl::StrJoin(faults, "; "));
    PrepareWeights(*block, part, materialization_, writes_);
  }

  void Prepare(TrackedNumber number, const HostArrays& part) {
    PrepareBytes(number.value, Find(part, "value", number.dtype, {}));
  }

  void Prepare(std::string* text, const HostArrays& part) {
    changes_.emplace_back([text, saved = TextIn(part, "text")] { *text = saved; });
  }

  void Prepare(NDArray* array, const HostArrays& part) {
    if (!array->defined()) {
      changes_.emplace_back(
          [array, saved = ToDevice(cpu_, Find(part, "array"), "checkpoint")] { *array = saved; });
      return;
    }
    const HostArray& values = Find(part, "array", array->dtype(), array->shape());
    changes_.emplace_back([array, saved = ToDevice(array->device(), values, "checkpoint")] {
      array->CopyFrom(saved);
    });
  }

  // After the blocks, which give deferred parameters their shapes.
  void Prepare(const nn::Optimizer* optimizer, const HostArrays& part) {
    OptimizerState& state = StateOf(*optimizer);
    if (const std::string kind = TextIn(part, "kind"); kind != KindOf(state)) {
      Reject("it was ", kind, ", and is now ", KindOf(state));
    }
    PrepareBytes(state.learning_rate.get(), Find(part, "learning_rate", DType::kFloat64, {}));
    const std::vector<size_t> saved = SavedIndices(state, part);
    auto restored = std::make_shared<OptimizerState>(state);
    for (size_t i = 0; i < restored->entries.size(); ++i) {
      OptimizerState::Entry& entry = restored->entries[i];
      if (part.contains(MomentKey(saved[i], 0)))
        restored->EnsureState(entry, std::source_location());
      for (size_t j = 0; j < entry.moments.size(); ++j)
        PrepareState(entry.moments[j], part, MomentKey(saved[i], j));
    }
    if (restored->step_counts.defined()) PrepareStepCounts(restored->step_counts, part, saved);
    changes_.emplace_back([&state, restored] { state = *restored; });
  }

  void PrepareRandom(const HostArrays& part) {
    RandomKey key;
    std::memcpy(static_cast<void*>(&key), Find(part, "random", DType::kInt64, {2}).bytes.data(),
                sizeof key);
    changes_.emplace_back([this, key] { StateOf(cpu_).runtime.random.Restore(key); });
  }

  void Commit() {
    const PauseRecording pause;
    materialization_.Keep();
    writes_.Commit();
    for (const auto& change : changes_) change();
  }

 private:
  static const HostArray& Find(const HostArrays& part, const std::string& key) {
    const auto array = part.find(key);
    if (array == part.end())
      Reject("it has no ", key, ", so it was saved as another kind of thing");
    return array->second;
  }

  static const HostArray& Find(const HostArrays& part, const std::string& key, DType dtype,
                               const Shape& shape) {
    const HostArray& array = Find(part, key);
    if (array.dtype != dtype || array.shape != shape) {
      Reject("its ", key, " is ", array.dtype, " ", array.shape, ", but must be ", dtype, " ",
             shape);
    }
    return array;
  }

  static std::string TextIn(const HostArrays& part, const std::string& key) {
    const std::vector<uint8_t>& bytes = Find(part, key).bytes;
    return {bytes.begin(), bytes.end()};
  }

  // For each of an optimizer's entries, the index that it has in `part`, which has as many.
  std::vector<size_t> SavedIndices(const OptimizerState& state, const HostArrays& part) const {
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

  void PrepareStepCounts(const NDArray& target, const HostArrays& part,
                         const std::vector<size_t>& saved) {
    HostArray& counts = PrepareZeros(target);
    if (!part.contains("step_counts")) return;
    const HostArray& source = Find(part, "step_counts", target.dtype(), target.shape());
    const size_t size = SizeOf(target.dtype());
    for (size_t i = 0; i < saved.size(); ++i) {
      std::memcpy(&counts.bytes[i * size], &source.bytes[saved[i] * size], size);
    }
  }

  void PrepareBytes(void* target, const HostArray& saved) {
    changes_.emplace_back(
        [target, &saved] { std::memcpy(target, saved.bytes.data(), saved.bytes.size()); });
  }

  // State that did not exist yet goes back to zeros, in place: a captured step may be using it.
  void PrepareState(const NDArray& target, const HostArrays& part, const std::string& key) {
    if (part.contains(key))
      return writes_.Add(target, Find(part, key, target.dtype(), target.shape()));
    PrepareZeros(target);
  }

  // Returns the zeros, which may be changed until Commit.
  HostArray& PrepareZeros(const NDArray& target) {
    made_.push_back({target.dtype(), target.shape(), std::vector<uint8_t>(SpecOf(target).bytes())});
    writes_.Add(target, made_.back());
    return made_.back();
  }

  Device cpu_;
  TrackedParameters parameters_;
  Materialization materialization_;
  PendingWrites writes_;
  std::deque<HostArray> made_;  // Values to write that are not in the file.
  std::vector<std::function<void()>> changes_;
};

}  // namespace

void WriteCheckpoint(const std::filesystem::path& path, CheckpointParts parts) {
  ArrayFile file;
  for (auto& [name, arrays] : parts) {
    for (auto& [key, array] : arrays)
      file.arrays.emplace(Message(name, "/", key), std::move(array));
  }
  file.metadata = {{kVersionKey, kVersion}, {kChecksumKey, ChecksumOf(file.arrays)}};
  WriteSafetensors(path, file);
}

CheckpointParts ReadCheckpoint(const std::filesystem::path& path) {
  ArrayFile file = ReadArrayFile(path);
  const auto fail = [&](const auto&... cause) { InputFile(path).Fail(cause...); };
  if (!file.metadata.contains(kVersionKey)) {
    fail("it is not a checkpoint; Block::Load reads a file of weights");
  }
  if (const std::string& version = file.metadata[kVersionKey];
      version != kVersion && version != kFirstVersion) {
    fail("its format is version ", version, ", and this Tally reads ", kFirstVersion, " and ",
         kVersion);
  }
  // The checksum sees a bool as it was read, not as it was stored.
  const auto altered = [](const auto& item) { return item.second.had_odd_bools; };
  if (file.metadata[kChecksumKey] != ChecksumOf(file.arrays) ||
      std::ranges::any_of(file.arrays, altered)) {
    fail("it is damaged: its checksum does not match");
  }
  CheckpointParts parts;
  for (auto& [key, array] : file.arrays) {
    const size_t slash = key.find('/');
    parts[key.substr(0, slash)].emplace(key.substr(slash + 1), std::move(array));
  }
  return parts;
}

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
  const internal::RandomKey random = internal::StateOf(cpu_).runtime.random.Peek();
  internal::CheckpointParts parts;
  parts[internal::kRuntimePart].emplace("random", internal::HostCopy(DType::kInt64, {2}, &random));
  const internal::PartMaker part_of(internal::ParametersIn(tracked_));
  for (const auto& [name, tracked] : tracked_) parts[name] = std::visit(part_of, tracked);
  internal::WriteCheckpoint(path, std::move(parts));
}

void Checkpoint::Load(const std::filesystem::path& path) {
  internal::RejectWhileTracing("Load");
  internal::CheckpointParts parts = internal::ReadCheckpoint(path);
  internal::Restoration restoration(cpu_, internal::ParametersIn(tracked_));
  std::vector<std::string> faults;
  const auto attempt = [&](const std::string& name, const auto& prepare) {
    try {
      prepare();
    } catch (const InvalidArgument& error) {
      faults.push_back(name + ": " + error.what());
    }
  };
  for (const bool blocks : {true, false}) {
    for (const auto& [name, tracked] : tracked_) {
      if (std::holds_alternative<Block*>(tracked) != blocks) continue;
      // A block may have no parameters, and then no part.
      if (!blocks && !parts.contains(name)) {
        faults.push_back(name + " is missing");
        continue;
      }
      const internal::HostArrays& part = parts[name];
      attempt(name,
              [&] { std::visit([&](auto thing) { restoration.Prepare(thing, part); }, tracked); });
    }
  }
  attempt("the runtime", [&] { restoration.PrepareRandom(parts[internal::kRuntimePart]); });
  if (!faults.empty())
    internal::Reject<IoError>(path.string(), " does not fit. ", absl::StrJoin(faults, ". "));
  restoration.Commit();
}

}  // namespace nn
}  // namespace tally
