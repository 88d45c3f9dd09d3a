#include <algorithm>
#include <array>
#include <cstring>
#include <set>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "tally/base/guards.h"
#include "tally/base/message.h"
#include "tally/io/formats/array_file.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/save/files.h"

namespace tally {
namespace internal {
namespace {

// What PyTorch's and MXNet's spellings of a key have in common. MXNet's exported and Module files
// join the parts with underscores.
std::string CommonSpelling(std::string key) {
  static constexpr auto kEndings = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"_gamma", "_weight"},
      {"_beta", "_bias"},
      {"_moving_mean", "_running_mean"},
      {"_moving_var", "_running_var"},
      {"_l0_i2h_weight", "_weight_ih_l0"},
      {"_l0_h2h_weight", "_weight_hh_l0"},
      {"_l0_i2h_bias", "_bias_ih_l0"},
      {"_l0_h2h_bias", "_bias_hh_l0"},
  });
  if (key.starts_with("arg:") || key.starts_with("aux:")) key.erase(0, 4);
  key.insert(0, "_");
  std::ranges::replace(key, '.', '_');
  for (const auto& [mxnet, pytorch] : kEndings) {
    if (key.ends_with(mxnet)) return key.replace(key.size() - mxnet.size(), mxnet.size(), pytorch);
  }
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
  std::multimap<std::string, std::string> wanted;  // The keys that the file lacks, by spelling.
  for (const auto& [key, parameter] : BlockTree::Members(block)) {
    keys.insert(key);
    if (!arrays.contains(key)) wanted.emplace(CommonSpelling(key), key);
  }
  HostArrays adapted;
  for (auto& [key, array] : arrays) {
    const bool known = keys.contains(key);
    if (!known && key.ends_with("num_batches_tracked")) continue;
    if (array.dtype == DType::kFloat64) NarrowToFloat32(array);
    const std::string spelling = CommonSpelling(key);
    const bool respell = !known && wanted.count(spelling) == 1;
    adapted.emplace(respell ? wanted.extract(spelling).mapped() : key, std::move(array));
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
  const std::vector<nn::NamedParameter> members = BlockTree::Members(block);
  std::vector<std::string> faults = Mismatches(members, shapes);
  const auto differ = [&](const std::string& first, const std::string& second) {
    return weights.at(first).bytes != weights.at(second).bytes;
  };
  for (std::string& fault : Conflicts(members, shapes, differ)) faults.push_back(std::move(fault));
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
  internal::WriteSafetensors(path, {internal::WeightsOf(*this), {internal::kPyTorchFormat}});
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
