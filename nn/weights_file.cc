#include "tally/nn/weights_file.h"

#include <cstring>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tally/io/array_file.h"
#include "tally/ndarray/tracer.h"
#include "tally/nn/block_tree.h"

namespace tally {
namespace internal {
namespace {

// Gluon's spelling of `key`, if that is what it is, in PyTorch's.
std::string Respelt(std::string key) {
  if (key.starts_with("arg:") || key.starts_with("aux:")) key.erase(0, 4);
  const size_t last = key.rfind('.') + 1;
  if (key.substr(last) == "gamma") return key.substr(0, last) + "weight";
  if (key.substr(last) == "beta") return key.substr(0, last) + "bias";
  return key;
}

void NarrowToFloat32(HostArray& array) {
  std::vector<uint8_t> narrow(array.bytes.size() / 2);
  for (size_t i = 0; i < narrow.size(); i += sizeof(float)) {
    double wide = 0;
    std::memcpy(&wide, &array.bytes[2 * i], sizeof wide);
    const auto value = static_cast<float>(wide);
    std::memcpy(&narrow[i], &value, sizeof value);
  }
  array = {DType::kFloat32, array.shape, std::move(narrow)};
}

// A file that PyTorch or Gluon wrote, as Tally would have written it for `block`.
HostArrays Adapted(HostArrays arrays, const nn::Block& block) {
  std::set<std::string> keys;
  for (const auto& [key, parameter] : BlockTree::Members(block)) keys.insert(key);
  HostArrays adapted;
  for (auto& [key, array] : arrays) {
    const bool known = keys.contains(key);
    if (!known && key.ends_with("num_batches_tracked")) continue;
    if (array.dtype == DType::kFloat64) NarrowToFloat32(array);
    const std::string other = Respelt(key);
    const bool respell =
        !known && keys.contains(other) && !arrays.contains(other) && !adapted.contains(other);
    adapted.emplace(respell ? other : key, std::move(array));
  }
  return adapted;
}

}  // namespace

HostArrays WeightsOf(const nn::Block& block) {
  HostArrays weights;
  for (const auto& [key, parameter] : BlockTree::Members(block)) {
    if (!weights.emplace(key, ToHost(parameter.value())).second) {
      Reject("two parameters have the key ", key, "; take the dot out of one's name");
    }
  }
  return weights;
}

std::vector<std::string> WeightFaults(const nn::Block& block, const HostArrays& weights) {
  std::map<std::string, Shape> shapes;
  for (const auto& [key, array] : weights) shapes[key] = array.shape;
  std::vector<std::string> faults = Mismatches(BlockTree::Members(block), shapes);
  for (const auto& [key, array] : weights) {
    if (array.dtype == DType::kFloat32) continue;
    faults.push_back(Message(key, " is ", array.dtype, ", but must be floating"));
  }
  return faults;
}

void PrepareWeights(const nn::Block& block, const HostArrays& weights,
                    Materialization& materialization, PendingWrites& writes) {
  for (const auto& [key, parameter] : BlockTree::Members(block)) {
    const auto values = weights.find(key);
    if (values == weights.end()) continue;
    writes.Add(materialization.Add(parameter, values->second.shape), values->second);
  }
}

}  // namespace internal

void nn::Block::Save(const std::filesystem::path& path) const {
  internal::WriteSafetensors(path, {.arrays = internal::WeightsOf(*this)});
}

void nn::Block::Load(const std::filesystem::path& path) {
  internal::RejectWhileTracing("Load");
  const internal::HostArrays weights =
      internal::Adapted(internal::ReadArrayFile(path).arrays, *this);
  if (const auto faults = internal::WeightFaults(*this, weights); !faults.empty()) {
    internal::Reject<IoError>(path.string(), " does not fit ", state().kind, ": ",
                              absl::StrJoin(faults, "; "));
  }
  internal::Materialization materialization;
  internal::PendingWrites writes;
  internal::PrepareWeights(*this, weights, materialization, writes);
  materialization.Keep();
  writes.Commit();
}

}  // namespace tally
