#include "tally/io/formats/stored_values.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <type_traits>
#include <utility>

#include "tally/base/message.h"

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
  explicit operator BFloat16() const { return BFloat16(static_cast<float>(*this)); }

  uint16_t bits;
};

template <typename Stored, typename Value>
void ConvertStored(const uint8_t* from, uint8_t* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    Stored stored;
    std::memcpy(&stored, from + i * sizeof(Stored), sizeof(Stored));
    const auto value = static_cast<Value>(stored);
    std::memcpy(to + i * sizeof(Value), &value, sizeof(Value));
  }
}

template <typename Stored, typename Value = Stored>
constexpr StoredType StoredAs(std::string_view name, std::string_view numpy) {
  return {name, numpy, sizeof(Stored), kDTypeOf<Value>,
          std::is_same_v<Stored, Value> ? nullptr : ConvertStored<Stored, Value>};
}

// Each DType's own form comes before those that are widened to it.
constexpr std::array kStoredTypes = {
    StoredAs<float>("F32", "f4"),
    StoredAs<double>("F64", "f8"),
    StoredAs<BFloat16>("BF16", ""),
    StoredAs<int32_t>("I32", "i4"),
    StoredAs<int64_t>("I64", "i8"),
    StoredAs<uint8_t>("U8", "u1"),
    StoredAs<uint8_t, bool>("BOOL", "b1"),
    StoredAs<StoredFloat16, float>("F16", "f2"),
    StoredAs<int8_t, int32_t>("I8", "i1"),
    StoredAs<int16_t, int32_t>("I16", "i2"),
    StoredAs<uint16_t, int32_t>("U16", "u2"),
    StoredAs<uint32_t, int64_t>("U32", "u4"),
    StoredAs<int64_t>("U64", "u8"),
};

// The other ways to read floating values.
constexpr std::array kConversions = {
    StoredAs<double, float>("F64", "f8"),           StoredAs<BFloat16, float>("BF16", ""),
    StoredAs<float, BFloat16>("F32", "f4"),         StoredAs<double, BFloat16>("F64", "f8"),
    StoredAs<StoredFloat16, BFloat16>("F16", "f2"),
};

const StoredType* FindStoredTypeBy(std::string_view StoredType::* field, std::string_view text) {
  const auto type = std::ranges::find(kStoredTypes, text, field);
  return text.empty() || type == kStoredTypes.end() ? nullptr : &*type;
}

// The elements of `array` from `first` on, unconverted but in this machine's byte order.
void ReadUnconverted(const StoredArray& array, int64_t first, std::span<uint8_t> out) {
  const size_t size = array.type->size;
  const size_t begin = first * size;
  if (array.file == nullptr) {
    std::ranges::fill(out, 0);
    if (begin < array.held.size())
      array.held.copy(reinterpret_cast<char*>(out.data()), out.size(), begin);
    return;
  }
  array.file->Seek(array.offset + begin);
  array.file->ReadInto(out, "its values");
  if (array.order == std::endian::little || size == 1) return;
  for (size_t i = 0; i < out.size(); i += size) std::ranges::reverse(out.subspan(i, size));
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

const StoredType& ReadAs(const StoredType& type, DType dtype) {
  for (const StoredType& other : kConversions) {
    if (other.name == type.name && other.dtype == dtype) return other;
  }
  return *FindStoredType(type.name);
}

StoredArray StoredArray::Held(DType dtype, const Shape& shape, std::string bytes) {
  return {.type = &StoredTypeOf(dtype), .shape = shape, .held = std::move(bytes)};
}

void StoredArray::Read(int64_t first, std::span<uint8_t> out) const {
  if (type->convert == nullptr) return ReadUnconverted(*this, first, out);
  InputBlock block;
  while (!out.empty()) {
    const size_t count = std::min(out.size() / SizeOf(dtype()), block.size() / type->size);
    ReadUnconverted(*this, first, std::span(block).first(count * type->size));
    type->convert(block.data(), out.data(), count);
    first += static_cast<int64_t>(count);
    out = out.subspan(count * SizeOf(dtype()));
  }
}

void StoredArray::ForEachPiece(VisitPiece visit) const {
  InputBlock block;
  for (size_t done = 0; done < bytes(); done += block.size()) {
    const auto piece = std::span(block).first(std::min(bytes() - done, block.size()));
    Read(static_cast<int64_t>(done / SizeOf(dtype())), piece);
    visit(piece);
  }
}

std::string StoredArray::ReadAll() const {
  std::string all(bytes(), '\0');
  Read(0, {reinterpret_cast<uint8_t*>(all.data()), all.size()});
  return all;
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

StoredArray PassStoredValues(const SharedFile& file, const StoredType& type, const Shape& shape,
                             std::endian order) {
  StoredArray array{&type, shape, file, file->position(), order};
  const uint64_t bytes = shape.num_elements() * type.size;
  const std::string what = Message("its ", shape, " values");
  if (type.name != "U64" || file->checking() == Checking::kHeaders) {
    file->Pass(bytes, what);
    return array;
  }
  file->Require(bytes, what);
  array.ForEachPiece([&](std::span<const uint8_t> piece) {
    for (size_t top = type.size - 1; top < piece.size(); top += type.size) {
      if (piece[top] >= 0x80) file->Fail("it has a uint64 value that is too large for int64");
    }
  });
  return array;
}

std::string ReadStoredText(InputFile& file, size_t length, std::string_view what) {
  const std::vector<uint8_t> bytes = file.Read(length, what);
  return {bytes.begin(), bytes.end()};
}

}  // namespace tally::internal
