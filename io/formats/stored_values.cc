#include "tally/io/formats/stored_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

namespace tally::internal {
namespace {

struct StoredFloat16 {
  explicit operator float() const {
    const int exponent = (bits >> 10) & 0x1f;
    const uint32_t fraction = bits & 0x3ffU;
    const uint32_t rebiased = exponent == 0x1f ? 0xff : exponent - 15 + 127;
    const float magnitude = exponent == 0 ? std::ldexp(static_cast<float>(fraction), -24)
                                          : std::bit_cast<float>(rebiased << 23 | fraction << 13);
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

  uint16_t bits;
};

struct StoredBFloat16 {
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <typename Stored, Element Value>
void ConvertStored(std::vector<uint8_t>& bytes) {
  if constexpr (!std::is_same_v<Stored, Value>) {
    const size_t count = bytes.size() / sizeof(Stored);
    bytes.resize(count * sizeof(Value));
    // From the back, so that a widened value covers only bytes that have been read.
    for (size_t i = count; i-- > 0;) {
      Stored stored;
      std::memcpy(&stored, &bytes[i * sizeof(Stored)], sizeof(Stored));
      const auto value = static_cast<Value>(stored);
      std::memcpy(&bytes[i * sizeof(Value)], &value, sizeof(Value));
    }
  }
}

template <typename Stored, Element Value = Stored>
constexpr StoredType StoredAs(std::string_view name, std::string_view numpy) {
  return {name, numpy, sizeof(Stored), kDTypeOf<Value>, ConvertStored<Stored, Value>};
}

// Each DType's own form comes before those that are widened to it.
constexpr std::array kStoredTypes = {
    StoredAs<float>("F32", "f4"),
    StoredAs<double>("F64", "f8"),
    StoredAs<int32_t>("I32", "i4"),
    StoredAs<int64_t>("I64", "i8"),
    StoredAs<uint8_t>("U8", "u1"),
    StoredAs<uint8_t, bool>("BOOL", "b1"),
    StoredAs<StoredFloat16, float>("F16", "f2"),
    StoredAs<StoredBFloat16, float>("BF16", ""),
    StoredAs<int8_t, int32_t>("I8", "i1"),
    StoredAs<int16_t, int32_t>("I16", "i2"),
    StoredAs<uint16_t, int32_t>("U16", "u2"),
    StoredAs<uint32_t, int64_t>("U32", "u4"),
    StoredAs<int64_t>("U64", "u8"),
};

const StoredType* FindStoredTypeBy(std::string_view StoredType::* field, std::string_view text) {
  const auto type = std::ranges::find(kStoredTypes, text, field);
  return text.empty() || type == kStoredTypes.end() ? nullptr : &*type;
}

}  // namespace

const StoredType* FindStoredType(std::string_view name) {
  return FindStoredTypeBy(&StoredType::name, name);
}

const StoredType* FindNumpyType(std::string_view numpy) {
  return FindStoredTypeBy(&StoredType::numpy, numpy);
}

const StoredType& StoredTypeOf(DType dtype) {
  return *VisitDType(dtype, []<typename T>() {
    constexpr auto kType = std::ranges::find(kStoredTypes, kDTypeOf<T>, &StoredType::dtype);
    static_assert(kType != kStoredTypes.end(), "this type needs a row in kStoredTypes");
    return kType;
  });
}

void RequireStoredRank(const InputFile& file, int64_t rank) {
  if (rank < 0 || rank > Shape::kMaxRank) {
    file.Fail("it has an array of ", rank, " axes; the limit is ", Shape::kMaxRank);
  }
}

Shape StoredShape(const InputFile& file, std::span<const int64_t> dims) {
  RequireStoredRank(file, std::ssize(dims));
  for (const int64_t size : dims) {
    if (size < 0) file.Fail("it has an axis of size ", size);
  }
  try {
    return Shape(dims);
  } catch (const InvalidArgument& error) {
    file.Fail("its ", error.what());
  }
}

HostArray ReadStoredValues(InputFile& file, const StoredType& type, const Shape& shape,
                           std::endian order) {
  std::vector<uint8_t> bytes =
      file.Read(shape.num_elements() * type.size, Message("its ", shape, " values"));
  if (order == std::endian::big && type.size > 1) {
    for (size_t i = 0; i < bytes.size(); i += type.size) {
      std::ranges::reverse(std::span(bytes).subspan(i, type.size));
    }
  }
  if (type.name == "U64") {
    for (size_t top = type.size - 1; top < bytes.size(); top += type.size) {
      if (bytes[top] >= 0x80) file.Fail("it has a uint64 value that is too large for int64");
    }
  }
  const bool odd_bools = type.dtype == DType::kBool &&
                         std::ranges::any_of(bytes, [](uint8_t byte) { return byte > 1; });
  type.convert(bytes);
  return {type.dtype, shape, std::move(bytes), odd_bools};
}

std::string ReadStoredText(InputFile& file, size_t length, std::string_view what) {
  const std::vector<uint8_t> bytes = file.Read(length, what);
  return {bytes.begin(), bytes.end()};
}

}  // namespace tally::internal
