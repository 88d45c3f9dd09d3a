#include "tally/io/safetensors.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>
#include <vector>

#include "tally/base/write_file.h"
#include "tally/io/stored_values.h"

namespace tally::internal {
namespace {

constexpr size_t kSafetensorsHeaderLimit = 100'000'000;
constexpr const char* kSafetensorsMetadata = "__metadata__";

struct SafetensorsEntry {
  std::string key;
  const StoredType* type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

// The number of top-level keys. Refuses nesting and lists that no header needs, which would cost
// many times their length to parse.
size_t SurveySafetensorsHeader(const InputFile& file, std::string_view text) {
  constexpr int kMaxDepth = 3;
  constexpr int kMaxListLength = 64;
  size_t keys = 0;
  int depth = 0;
  int commas = 0;  // Since the last key.
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      quoted = !quoted;
    } else if (quoted) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      if (++depth > kMaxDepth) file.Fail("its header is nested more than ", kMaxDepth, " deep");
    } else if (c == '}' || c == ']') {
      --depth;
    } else if (c == ':') {
      commas = 0;
      if (depth == 1) ++keys;
    } else if (c == ',' && ++commas > kMaxListLength) {
      file.Fail("its header has a list of more than ", kMaxListLength, " items");
    }
  }
  return keys;
}

nlohmann::json ReadSafetensorsHeader(InputFile& file) {
  const auto length = ReadLittleEndian<uint64_t>(file, "its header's length");
  if (length > kSafetensorsHeaderLimit) {
    file.Fail("its header has ", length, " bytes; the limit is ", kSafetensorsHeaderLimit);
  }
  const std::string text = ReadStoredText(file, length, "its header");
  const size_t keys = SurveySafetensorsHeader(file, text);
  auto header = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) file.Fail("its header is not valid JSON");
  if (header.size() != keys) file.Fail("its header has a key twice");
  return header;
}

std::map<std::string, std::string> ParseSafetensorsMetadata(const InputFile& file,
                                                            const nlohmann::json& json) {
  if (!json.is_object() && !json.is_null()) file.Fail("its metadata is not an object");
  std::map<std::string, std::string> metadata;
  for (const auto& item : json.items()) {
    if (!item.value().is_string()) file.Fail("its metadata \"", item.key(), "\" is not a string");
    metadata.emplace(item.key(), item.value().get<std::string>());
  }
  return metadata;
}

SafetensorsEntry ParseSafetensorsEntry(const InputFile& file, const std::string& key,
                                       const nlohmann::json& json) {
  const auto fail = [&](const auto&... cause) { file.Fail('"', key, "\" ", cause...); };
  const auto sizes = [&](const char* field) {
    const auto is_size = [](const nlohmann::json& item) {
      return item.is_number_unsigned() &&
             item.get<uint64_t>() <= std::numeric_limits<int64_t>::max();
    };
    const auto list = json.find(field);
    if (list == json.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_size)) {
      fail("needs a list of sizes as its ", field);
    }
    return list->get<std::vector<int64_t>>();
  };

  const auto dtype = json.find("dtype");
  if (dtype == json.end() || !dtype->is_string()) fail("has no dtype");
  const StoredType* type = FindStoredType(dtype->get<std::string>());
  if (type == nullptr) fail("has the unsupported dtype ", dtype->get<std::string>());
  const Shape shape = StoredShape(file, sizes("shape"));
  const std::vector<int64_t> offsets = sizes("data_offsets");
  if (offsets.size() != 2) fail("has ", offsets.size(), " data_offsets instead of 2");
  const int64_t bytes = shape.num_elements() * static_cast<int64_t>(type->size);
  if (offsets[1] - offsets[0] != bytes) {
    fail("needs ", bytes, " bytes as ", type->name, " ", shape, ", but has ",
         offsets[1] - offsets[0]);
  }
  return {key, type, shape, offsets[0], offsets[1]};
}

}  // namespace

ArrayFile ReadSafetensors(InputFile& file) {
  const nlohmann::json header = ReadSafetensorsHeader(file);
  ArrayFile content;
  std::vector<SafetensorsEntry> entries;
  for (const auto& item : header.items()) {
    if (item.key() == kSafetensorsMetadata) {
      content.metadata = ParseSafetensorsMetadata(file, item.value());
    } else {
      entries.push_back(ParseSafetensorsEntry(file, item.key(), item.value()));
    }
  }

  std::ranges::sort(entries, {},
                    [](const auto& entry) { return std::tie(entry.begin, entry.end); });
  int64_t end = 0;
  for (const SafetensorsEntry& entry : entries) {
    if (entry.begin != end) {
      file.Fail("its data has ", entry.begin > end ? "a gap" : "an overlap", ": \"", entry.key,
                "\" begins at ", entry.begin, " instead of ", end);
    }
    end = entry.end;
  }
  file.Require(end, "its values");

  for (const SafetensorsEntry& entry : entries) {
    content.arrays.emplace(entry.key, ReadStoredValues(file, *entry.type, entry.shape));
  }
  file.ExpectEnd();
  return content;
}

void WriteSafetensors(const std::filesystem::path& path, const ArrayFile& content) {
  const auto refuse = [&](const auto&... cause) {
    Reject("cannot write ", path.string(), ": ", cause...);
  };
  if (content.arrays.contains(kSafetensorsMetadata))
    refuse("the key ", kSafetensorsMetadata, " is reserved");

  auto header = nlohmann::json::object();
  if (!content.metadata.empty()) header[kSafetensorsMetadata] = content.metadata;
  std::vector<const HostArray*> in_order;
  size_t end = 0;
  for (const size_t size : {8, 4, 1}) {  // Widest first, which keeps every array aligned.
    for (const auto& [key, array] : content.arrays) {
      if (SizeOf(array.dtype) != size) continue;
      header[key] = {{"dtype", StoredTypeOf(array.dtype).name},
                     {"shape", std::vector(array.shape.dims().begin(), array.shape.dims().end())},
                     {"data_offsets", {end, end + array.bytes.size()}}};
      end += array.bytes.size();
      in_order.push_back(&array);
    }
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const nlohmann::json::type_error& error) {
    refuse("a key or its metadata is not UTF-8: ", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > kSafetensorsHeaderLimit) {
    refuse("its header would have ", text.size(), " bytes; the limit is ", kSafetensorsHeaderLimit);
  }

  std::string out;
  out.reserve(sizeof(uint64_t) + text.size() + end);
  AppendLittleEndian<uint64_t>(out, text.size());
  out += text;
  for (const HostArray* array : in_order) AppendValues(out, *array);
  WriteFile(path, out);
}

}  // namespace tally::internal
