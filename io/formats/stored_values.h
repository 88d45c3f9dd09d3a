#pragma once

// What the binary formats share: element types, shapes and numbers as files store them.

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "tally/io/formats/array_file.h"

namespace tally::internal {

static_assert(std::endian::native == std::endian::little);

struct StoredType {
  std::string_view name;   // As safetensors spells it: "F32".
  std::string_view numpy;  // "f4", or empty if NumPy has no such type.
  size_t size;
  DType dtype;  // What it is read as.
  void (*convert)(std::vector<uint8_t>& bytes);
};

// These return null for a type that cannot be read.
const StoredType* FindStoredType(std::string_view name);
const StoredType* FindNumpyType(std::string_view numpy);

const StoredType& StoredTypeOf(DType dtype);

void RequireStoredRank(const InputFile& file, int64_t rank);

// Fails for `dims` that no array can have.
Shape StoredShape(const InputFile& file, std::span<const int64_t> dims);

HostArray ReadStoredValues(InputFile& file, const StoredType& type, const Shape& shape,
                           std::endian order = std::endian::little);

std::string ReadStoredText(InputFile& file, size_t length, std::string_view what);

template <typename T>
T ReadLittleEndian(InputFile& file, std::string_view what) {
  T value;
  std::memcpy(&value, file.Read(sizeof(T), what).data(), sizeof(T));
  return value;
}

template <typename T>
void AppendLittleEndian(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

inline void AppendValues(std::string& out, const HostArray& array) {
  out.append(reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size());
}

}  // namespace tally::internal
