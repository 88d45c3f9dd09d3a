#include "tally/base/dtype.h"

#include <ostream>
#include <stdexcept>

namespace tally {

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << internal::ToString(dtype);
}

std::string_view internal::ToString(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return "float32";
    case DType::kFloat64:
      return "float64";
    case DType::kInt32:
      return "int32";
    case DType::kInt64:
      return "int64";
    case DType::kUInt8:
      return "uint8";
    case DType::kBool:
      return "bool";
  }
  throw std::out_of_range("no such DType");
}

}  // namespace tally
