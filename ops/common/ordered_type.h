#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tally/base/dtype.h"

namespace tally::internal {

// As VisitDType, for a kernel that only compares and moves values. To that, bool is uint8.
template <typename Visitor>
void VisitOrdered(DType dtype, const Visitor& visit) {
  VisitDType(dtype, [&]<typename T>() {
    visit.template operator()<std::conditional_t<std::same_as<T, bool>, uint8_t, T>>();
  });
}

}  // namespace tally::internal
