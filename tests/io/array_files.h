// The content of files in each format, sound or not. IDX and gzip are in idx_files.h.
#pragma once

#include <zip.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tally/io/formats/array_file.h"
#include "tally/io/formats/stored_values.h"

namespace tally {

inline std::string Repeated(std::string_view text, size_t count) {
  std::string all(count > 0 ? text : "");
  const size_t size = text.size() * count;
  while (all.size() < size) all.append(all, 0, size - all.size());
  return all;
}

template <typename... Numbers>
std::string Packed(Numbers... numbers) {
  std::string bytes;
  (internal::AppendLittleEndian(bytes, numbers), ...);
  return bytes;
}

inline std::string Safetensors(const std::string& header, const std::string& data = "") {
  return Packed(uint64_t{header.size()}) + header + data;
}

// One array in a safetensors header.
inline std::string Entry(std::string_view key, const char* dtype, std::string_view shape,
                         int64_t begin, int64_t end) {
  return internal::Message('"', key, R"(":{"dtype":")", dtype, R"(","shape":)", shape,
                           R"(,"data_offsets":[)", begin, ',', end, "]}");
}

inline std::string NpyWithHeader(const std::string& header, const std::string& data) {
  return "\x93NUMPY" + Packed(uint16_t{1}, static_cast<uint16_t>(header.size())) + header + data;
}

inline std::string Npy(const std::string& descr, const std::string& shape, const std::string& data,
                       const std::string& fortran_order = "False") {
  return NpyWithHeader(
      "{'descr': " + descr + ", 'fortran_order': " + fortran_order + ", 'shape': " + shape + "}",
      data);
}

inline std::string Params(uint64_t count, const std::string& rest) {
  return std::string(internal::kMxnetMagic) + Packed(uint64_t{0}, count) + rest;
}

// Returns `path`.
inline std::filesystem::path WriteZip(const std::filesystem::path& path,
                                      const std::map<std::string, std::string>& members,
                                      int method) {
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, content] : members) {
    zip_source_t* source = zip_source_buffer(archive, content.data(), content.size(), 0);
    zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
  }
  if (zip_close(archive) != 0) throw std::runtime_error("cannot write " + path.string());
  return path;
}

}  // namespace tally
