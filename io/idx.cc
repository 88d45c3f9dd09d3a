#include "tally/io/idx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>
#include <utility>

namespace tally::internal {
namespace {

template <typename T>
T FromBigEndian(const uint8_t* bytes) {
  std::array<uint8_t, sizeof(T)> ordered;
  std::copy_n(bytes, sizeof(T), ordered.begin());
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(ordered);
  return std::bit_cast<T>(ordered);
}

template <typename Stored, Element Value = Stored>
HostArray ReadValues(InputFile& file, const Shape& shape) {
  const auto count = static_cast<size_t>(shape.num_elements());
  std::vector<uint8_t> bytes = file.Read(count * sizeof(Stored), Message("its ", shape, " values"));
  if constexpr (!std::is_same_v<Stored, uint8_t>) {
    // From the back, so that a widened value covers only bytes that have been read.
    bytes.resize(count * sizeof(Value));
    for (size_t i = count; i-- > 0;) {
      const Value value = FromBigEndian<Stored>(&bytes[i * sizeof(Stored)]);
      std::memcpy(&bytes[i * sizeof(Value)], &value, sizeof(Value));
    }
  }
  return {kDTypeOf<Value>, shape, std::move(bytes)};
}

struct ElementType {
  uint8_t code;
  HostArray (*read)(InputFile&, const Shape&);
};

constexpr std::array<ElementType, 6> kElementTypes = {{{0x08, ReadValues<uint8_t>},
                                                       {0x09, ReadValues<int8_t, int32_t>},
                                                       {0x0B, ReadValues<int16_t, int32_t>},
                                                       {0x0C, ReadValues<int32_t>},
                                                       {0x0D, ReadValues<float>},
                                                       {0x0E, ReadValues<double>}}};

const ElementType& ReadElementType(InputFile& file) {
  std::array<uint8_t, 2> zeros{};
  file.ReadSome(zeros);  // If the file ends here, the next read says so.
  if (zeros[0] != 0 || zeros[1] != 0) file.Fail("it is not an IDX file");
  const uint8_t code = file.Read(1, "its element type").front();
  const auto type = std::ranges::find(kElementTypes, code, &ElementType::code);
  if (type == kElementTypes.end()) {
    file.Fail("it is not an IDX file: there is no element type ", int{code});
  }
  return *type;
}

Shape ReadShape(InputFile& file) {
  const size_t rank = file.Read(1, "its rank").front();
  if (rank > Shape::kMaxRank) file.Fail("it has ", rank, " axes; the limit is ", Shape::kMaxRank);
  const std::vector<uint8_t> bytes = file.Read(rank * sizeof(uint32_t), "its shape");
  std::vector<int64_t> dims(rank);
  for (size_t i = 0; i < rank; ++i) dims[i] = FromBigEndian<uint32_t>(&bytes[i * sizeof(uint32_t)]);
  try {
    return Shape(dims);
  } catch (const InvalidArgument& error) {
    file.Fail("its ", error.what());
  }
}

}  // namespace

HostArray ReadIdx(InputFile& file) {
  const ElementType& type = ReadElementType(file);
  HostArray array = type.read(file, ReadShape(file));
  file.ExpectEnd();
  return array;
}

}  // namespace tally::internal
