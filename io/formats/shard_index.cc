// The index of safetensors in shards: {"metadata": {...}, "weight_map": {KEY: FILE, ...}}.
#include <string>
#include <string_view>

#include "tally/io/formats/array_file.h"
#include "tally/io/json_document.h"

namespace tally::internal {
namespace {

std::map<std::string, std::string> ShardsIn(const InputFile& file, const nlohmann::json& json) {
  constexpr char kNoMap[] =
      "its weight_map must be an object that gives a file's name for each key";
  if (!json.is_object()) file.Fail(kNoMap);
  std::map<std::string, std::string> shards;
  for (const auto& [key, item] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (!item.is_string()) file.Fail(kNoMap);
    const auto& name = item.get_ref<const std::string&>();
    // A link is still followed, since Hugging Face's cache is made of links.
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      file.Fail("its weight_map puts \"", key, "\" in \"", name,
                "\", which is not the name of a file in its own folder");
    }
    shards.emplace(key, name);
  }
  return shards;
}

// Texts, numbers and booleans, all as text.
Metadata MetadataIn(const nlohmann::json& json) {
  Metadata metadata;
  if (!json.is_object()) return metadata;
  for (const auto& [key, item] : json.get_ref<const nlohmann::json::object_t&>()) {
    if (item.is_string()) metadata[key] = item.get_ref<const std::string&>();
    if (item.is_number() || item.is_boolean()) metadata[key] = item.dump();
  }
  return metadata;
}

}  // namespace

ShardIndex ReadShardIndex(InputFile& file) {
  const JsonDocument document(file, file.ReadRest(size_t{100} << 20), /*most_levels=*/64);
  ShardIndex index;
  if (document->contains("weight_map")) index.shards = ShardsIn(file, document->at("weight_map"));
  if (document->contains("metadata")) index.metadata = MetadataIn(document->at("metadata"));
  if (index.shards.empty()) {
    file.Fail("it is JSON, but no index of shards: it lists no arrays under \"weight_map\"");
  }
  return index;
}

}  // namespace tally::internal
