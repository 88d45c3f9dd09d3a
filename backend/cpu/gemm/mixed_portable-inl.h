// The kernel of a mixed product for any processor. It widens its factors, and multiplies floats.

// Highway includes this once for each target.
#if defined(TALLY_MIXED_PORTABLE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_MIXED_PORTABLE_INL_H_
#undef TALLY_MIXED_PORTABLE_INL_H_
#else
#define TALLY_MIXED_PORTABLE_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/gemm_tile-inl.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"
#include "tally/backend/cpu/gemm/mixed_pack-inl.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::mixed {

HWY_FLATTEN inline void NarrowSingles(const MixedStrip& strip, BFloat16* to, int64_t row_stride) {
  for (int64_t r = 0; r < strip.rows; ++r) {
    const float* sums = strip.c + r * strip.c_row_stride;
    BFloat16* row = to + r * row_stride;
    ForEachVector(strip.columns, [=](int64_t j, int64_t count)
                                     HWY_ATTR { Store(Load(sums + j, count), row + j, count); });
  }
}

inline void PackSingles(const FactorLines& from, const PackedLines& to) {
  if (from.data.is_float()) return Pack(Singles<float>{from.rounds}, from, to);
  Pack(Singles<BFloat16>{}, from, to);
}

inline void MultiplySingles(MixedStrip& strip) {
  gemm::Strip floats{.depth = strip.words,
                     .columns = strip.columns,
                     .a = strip.a,
                     .b = {strip.b, gemm::kTileColumns, strip.panel_stride},
                     .addend = strip.addend,
                     .addend_row_stride = strip.addend_row_stride,
                     .chains = true,
                     .c = strip.c,
                     .c_row_stride = strip.c_row_stride,
                     .prefetches = strip.prefetches,
                     .next_a = strip.next_a,
                     .next_b = strip.next_b};
  gemm::MultiplyStrip(strip.rows, floats);
  strip.next_a = floats.next_a;
  strip.next_b = floats.next_b;
}

#if HWY_TARGET != HWY_SCALAR
// The address may lie beyond the operand.
template <typename T>
HWY_INLINE void FetchAhead(const T* from, int64_t elements) {
  __builtin_prefetch(
      reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + elements * sizeof(T)));
}

// Adds to a tile of c, which is kGroups wide, the product with columns that are widened or rounded
// in registers. Their runs are short, so it asks for those of a later tile.
template <typename T, int64_t kRows, int64_t kGroups, bool kTransposes>
HWY_INLINE void MultiplyTileInPlace(const MixedStrip& strip, const FactorLines& b, int64_t column) {
  const Group d;
  const Singles<T> reader{b.rounds};
  const T* from = b.data.As<T>() + column * b.line_stride;
  float* c = strip.c + column;
  Words sums[kRows][kGroups];
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroups; ++g) {
      sums[r][g] = hn::LoadU(d, c + r * strip.c_row_stride + g * kGroupLanes);
    }
  }
  const auto factor = [&](int64_t r, int64_t l)
                          HWY_ATTR { return hn::Set(d, strip.a.data[r * strip.a.row_stride + l]); };
  int64_t l = 0;
  if constexpr (kTransposes) {
    for (; l + kStepTerms <= b.depth; l += kStepTerms) {
      HWY_UNROLL(4)
      for (int64_t g = 0; g < kGroups; ++g) {
        const T* group = from + g * kGroupLanes * b.line_stride + l;
        // Four steps cover a cache line, and each asks for a quarter of the columns.
        for (int64_t j = 0; j < kGroupLanes; j += 4) {
          FetchAhead(group, (kGroups * kGroupLanes + j + l / kStepTerms % 4) * b.line_stride);
        }
        Words step[kStepTerms];
        reader.Transposed(group, b.line_stride, step);
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kStepTerms; ++i) {
          HWY_UNROLL(4)
          for (int64_t r = 0; r < kRows; ++r) {
            sums[r][g] = hn::MulAdd(factor(r, l + i), step[i], sums[r][g]);
          }
        }
      }
    }
  }
  for (; l < b.depth; ++l) {
    const T* terms = from + l * b.term_stride;
    T gathered[kGroups * kGroupLanes];
    if constexpr (kTransposes) {
      for (int64_t j = 0; j < kGroups * kGroupLanes; ++j) gathered[j] = terms[j * b.line_stride];
      terms = gathered;
    } else {
      FetchAhead(terms, 4 * kLineFloats);
    }
    Words row[kGroups];
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroups; ++g) row[g] = reader.Along(d, terms + g * kGroupLanes);
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      HWY_UNROLL(4)
      for (int64_t g = 0; g < kGroups; ++g)
        sums[r][g] = hn::MulAdd(factor(r, l), row[g], sums[r][g]);
    }
  }
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int64_t g = 0; g < kGroups; ++g) {
      hn::StoreU(sums[r][g], d, c + r * strip.c_row_stride + g * kGroupLanes);
    }
  }
}

template <typename T, int64_t kRows, bool kTransposes>
HWY_NOINLINE HWY_FLATTEN void MultiplyFewRows(const MixedStrip& HWY_RESTRICT strip,
                                              const FactorLines b) {
  if constexpr (kRows > 1) {
    if (strip.rows < kRows) return MultiplyFewRows<T, kRows - 1, kTransposes>(strip, b);
  }
  // Enough sums to hide their latency. More transposed columns would evict each other.
  constexpr int64_t kGroups = kRows <= 2 && !kTransposes ? 4 : 2;
  for (int64_t column = 0; column < b.count; column += kGroups * kGroupLanes) {
    MultiplyTileInPlace<T, kRows, kGroups, kTransposes>(strip, b, column);
  }
}

// Takes the columns in bands, whose sums hide each other's latency, and asks for the next band.
template <typename T>
HWY_NOINLINE void MultiplyByDots(const MixedStrip& HWY_RESTRICT strip, const FactorLines b) {
  constexpr int64_t kBand = 8;
  constexpr int64_t kRun = 2 * kLineFloats;
  const gemm::Floats d;
  const Singles<T> reader{b.rounds};
  const float* a = strip.a.data;
  const int64_t whole = b.depth / kRun * kRun;
  for (int64_t first = 0; first < b.count; first += kBand) {
    const T* columns[kBand];
    gemm::Vector sums[kBand];
    HWY_UNROLL(8)
    for (int64_t j = 0; j < kBand; ++j) {
      columns[j] = b.data.As<T>() + std::min(first + j, b.count - 1) * b.line_stride;
      sums[j] = hn::Zero(d);
    }
    for (int64_t run = 0; run < whole; run += kRun) {
      HWY_UNROLL(8)
      for (int64_t j = 0; j < kBand; ++j) {
        FetchAhead(columns[j] + run, kBand * b.line_stride);
        for (int64_t l = run; l < run + kRun; l += gemm::kLanes) {
          sums[j] = hn::MulAdd(hn::LoadU(d, a + l), reader.Along(d, columns[j] + l), sums[j]);
        }
      }
    }
    float totals[kBand];
    HWY_UNROLL(8)
    for (int64_t j = 0; j < kBand; ++j) totals[j] = hn::GetLane(hn::SumOfLanes(d, sums[j]));
    for (int64_t l = whole; l < b.depth; ++l) {
      HWY_UNROLL(8)
      for (int64_t j = 0; j < kBand; ++j) totals[j] += a[l] * reader.Word(columns[j] + l);
    }
    for (int64_t j = 0; j < std::min(kBand, b.count - first); ++j) strip.c[first + j] += totals[j];
  }
}

inline void MultiplyInPlace(const MixedStrip& strip, const FactorLines& b, bool by_dots) {
  if (b.data.is_float()) {
    if (by_dots) return MultiplyByDots<float>(strip, b);
    return MultiplyFewRows<float, kMostRoundingRows, false>(strip, b);
  }
  if (by_dots) return MultiplyByDots<BFloat16>(strip, b);
  if (b.line_stride == 1) return MultiplyFewRows<BFloat16, gemm::kTileRows, false>(strip, b);
  MultiplyFewRows<BFloat16, kMostTransposedRows, true>(strip, b);
}
#endif

constexpr MixedKernel kPortableKernel = {
    .word_terms = 1,
    .word_grain = 1,
    .strip_rows = gemm::kTileRows,
    .panel_columns = gemm::kTileColumns,
    .needs_rows = false,
    .pack = PackSingles,
    .multiply = MultiplySingles,
    .narrow = NarrowSingles,
#if HWY_TARGET != HWY_SCALAR
    .multiply_in_place = MultiplyInPlace,
#endif
};

}  // namespace tally::internal::HWY_NAMESPACE::mixed
HWY_AFTER_NAMESPACE();

#endif
