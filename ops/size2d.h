#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tally {

// A height and a width, such as a kernel's or a stride's: `3` is square, `{1, 3}` is one row.
struct Size2d {
  constexpr Size2d(int64_t both) : height(both), width(both) {}  // NOLINT(*-explicit-*)
  constexpr Size2d(int64_t rows, int64_t columns) : height(rows), width(columns) {}

  friend bool operator==(const Size2d&, const Size2d&) = default;

  int64_t height;
  int64_t width;
};

namespace nn {
using tally::Size2d;
}  // namespace nn

namespace internal {

std::string PairText(Size2d size);  // "3", or "1 x 3".
inline std::vector<int64_t> ListOf(Size2d size) { return {size.height, size.width}; }

// Throws InvalidArgument unless both its parts are from `least` to `most`.
void RequireWithin(std::string_view what, Size2d size, int64_t least, int64_t most);

}  // namespace internal

}  // namespace tally
