#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tally/io/formats/stored_values.h"
#include "tally/io/input_file.h"

namespace tally::internal {

inline constexpr char kSafetensorsMetadata[] = "__metadata__";

struct SafetensorsEntry {
  const StoredType* type;
  Shape shape;
  int64_t begin;  // In the data. The range is as long as the type and the shape need.
  int64_t end;
};

struct SafetensorsHeader {
  std::map<std::string, SafetensorsEntry> entries;
  std::map<std::string, std::string> metadata;
};

// Parses the JSON `text`, and fails in the name of `file` at its first fault.
SafetensorsHeader ParseSafetensorsHeader(const InputFile& file, std::string_view text);

}  // namespace tally::internal
