// What the blocking loop of a mixed product asks of an instruction set.
//
// A kernel reads its factors as 32-bit words, which are kept as floats. A word is one term, widened
// to float32, or a pair of consecutive bfloat16 terms with the earlier in the upper half.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tally/backend/cpu/gemm/gemm_kernel.h"
#include "tally/backend/cpu/gemm/mixed_gemm.h"

namespace tally::internal {

// Rows of a, or columns of b, of `depth` terms each.
struct FactorLines {
  // It is cut short where these lines end.
  FactorLines Part(int64_t line, int64_t most_lines, int64_t term, int64_t most_terms) const {
    return {data + (line * line_stride + term * term_stride),
            std::min(most_lines, count - line),
            std::min(most_terms, depth - term),
            line_stride,
            term_stride,
            rounds};
  }

  MixedInput data;
  int64_t count, depth;
  int64_t line_stride, term_stride;
  bool rounds;
};

// Where lines are packed to. Each is filled up to `words` with zeros.
struct PackedLines {
  // Each line's words are contiguous.
  static PackedLines Rows(float* data, int64_t words) { return {data, words, 1, 1}; }

  // Panels of `lines` lines, a power of two, in which each word's lines are contiguous.
  static PackedLines Panels(float* data, int64_t words, int64_t lines) {
    return {data, words, lines, lines};
  }

  float* Line(int64_t line) const {
    const int64_t within = line & (panel_lines - 1);
    return data + (line - within) * words + within;
  }

  float* data;
  int64_t words, word_stride, panel_lines;
};

// c = a b + addend, for packed factors. A kernel may read up to a whole tile of rows and a whole
// panel of columns, whatever they hold.
struct MixedStrip {
  int64_t rows, columns, words;
  MatrixView<float> a;
  const float* b;
  int64_t panel_stride;
  const float* addend;  // May be null, or `c`.
  int64_t addend_row_stride;
  float* c;
  int64_t c_row_stride;
  bool prefetches;
  Lookahead next_a, next_b;
};

// The terms that a vector loop takes from each line at a time.
inline constexpr int64_t kStepTerms = 8;

inline constexpr int64_t kInPlaceColumns = 32;

// The most rows that are multiplied in place by a b that must be transposed, or rounded.
inline constexpr int64_t kMostTransposedRows = 4;
inline constexpr int64_t kMostRoundingRows = 4;

struct MixedKernel {
  int64_t word_terms;
  int64_t word_grain;  // Lines are padded to a multiple of this.
  int64_t strip_rows, panel_columns;
  bool needs_rows;  // Whether a's words must be contiguous.

  void (*pack)(const FactorLines& from, const PackedLines& to);
  void (*multiply)(MixedStrip& strip);

  // Rounds the strip's `c`.
  void (*narrow)(const MixedStrip& strip, BFloat16* to, int64_t row_stride);

  // If there is one, it adds to the strip's `c` a product with `b` as it lies. It takes the dot
  // products of a single row with contiguous lines, or else adds in the order of `multiply`. Then
  // `b` has a multiple of kInPlaceColumns lines, which are adjacent or, in bfloat16, contiguous.
  void (*multiply_in_place)(const MixedStrip& strip, const FactorLines& b, bool by_dots) = nullptr;

  // If there are any, a thread calls them before and after it multiplies.
  void (*enter)() = nullptr;
  void (*leave)() = nullptr;
};

// Widens its factors, and multiplies them as float32.
const MixedKernel& PortableMixedKernel();

// For AVX512-BF16 and for AMX. They are null unless this process can run them.
const MixedKernel* PairMixedKernel();
const MixedKernel* TileMixedKernel();

const MixedKernel& QuickestMixedKernel();

}  // namespace tally::internal
