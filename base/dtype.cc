#include "tally/base/dtype.h"

#include <array>
#include <ostream>

namespace tally {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << internal::ToString(dtype);
}

std::string_view internal::ToString(DType dtype) {
  static constexpr std::array<std::string_view, 6> kNames = {"float32", "float64", "int32",
                                                             "int64",   "uint8",   "bool"};
  return kNames.at(static_cast<size_t>(dtype));
}

}  // namespace tally
