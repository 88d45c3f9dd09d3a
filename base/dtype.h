#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string_view>
#include <type_traits>

namespace tally {

enum class DType { kFloat32, kFloat64, kInt32, kInt64, kUInt8, kBool };

std::ostream& operator<<(std::ostream& out, DType dtype);

// The C++ types that arrays hold.
template <typename T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, int32_t> ||
                  std::same_as<T, int64_t> || std::same_as<T, uint8_t> || std::same_as<T, bool>;

namespace internal {

template <Element T>
inline constexpr DType kDTypeOf = std::same_as<T, float>     ? DType::kFloat32
                                  : std::same_as<T, double>  ? DType::kFloat64
                                  : std::same_as<T, int32_t> ? DType::kInt32
                                  : std::same_as<T, int64_t> ? DType::kInt64
                                  : std::same_as<T, uint8_t> ? DType::kUInt8
                                                             : DType::kBool;

constexpr bool IsFloating(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

// Calls `visit.operator()<T>()` with the element type of `dtype`.
template <typename Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit.template operator()<float>();
    case DType::kFloat64:
      return visit.template operator()<double>();
    case DType::kInt32:
      return visit.template operator()<int32_t>();
    case DType::kInt64:
      return visit.template operator()<int64_t>();
    case DType::kUInt8:
      return visit.template operator()<uint8_t>();
    case DType::kBool:
      break;
  }
  return visit.template operator()<bool>();
}

// As VisitDType, for a `dtype` that is known to be floating.
template <typename Visitor>
constexpr decltype(auto) VisitFloating(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat32) return visit.template operator()<float>();
  return visit.template operator()<double>();
}

constexpr size_t SizeOf(DType dtype) {
  return VisitDType(dtype, []<typename T>() { return sizeof(T); });
}

// "float32", as NumPy spells it.
std::string_view ToString(DType dtype);

}  // namespace internal
}  // namespace tally
