#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "tally/base/write_file.h"
#include "tally/io/formats/array_file.h"
#include "tally/io/formats/safetensors_header.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal {
namespace {

constexpr size_t kSafetensorsHeaderLimit = 100'000'000;

SafetensorsHeader ReadSafetensorsHeader(InputFile& file) {
  const auto length = ReadLittleEndian<uint64_t>(file, "its header's length");
  if (length > kSafetensorsHeaderLimit) {
    file.Fail("its header has ", length, " bytes; the limit is ", kSafetensorsHeaderLimit);
  }
  return ParseSafetensorsHeader(file, ReadStoredText(file, length, "its header"));
}

}  // namespace

ArrayFile ReadSafetensors(InputFile& file) {
  SafetensorsHeader header = ReadSafetensorsHeader(file);
  std::vector<const std::pair<const std::string, SafetensorsEntry>*> in_order;
  in_order.reserve(header.entries.size());
  for (const auto& item : header.entries) in_order.push_back(&item);
  std::ranges::sort(in_order, {}, [](const auto* item) {
    return std::pair(item->second.begin, item->second.end);
  });

  int64_t end = 0;
  for (const auto* item : in_order) {
    const auto& [key, entry] = *item;
    if (entry.begin != end) {
      file.Fail("its data has ", entry.begin > end ? "a gap" : "an overlap", ": \"", key,
                "\" begins at ", entry.begin, " instead of ", end);
    }
    end = entry.end;
  }
  file.Require(end, "its values");

  ArrayFile content{.metadata = std::move(header.metadata)};
  for (const auto* item : in_order) {
    const auto& [key, entry] = *item;
    content.arrays.emplace(key, ReadStoredValues(file, *entry.type, entry.shape));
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
