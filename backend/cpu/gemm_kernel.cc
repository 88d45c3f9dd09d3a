// A block of b is packed into panels that stay in the second-level cache. A few rows of a then
// pass over all the panels, each time summing one tile of c in registers.

#include "tally/backend/cpu/gemm_kernel.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/gemm_kernel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using View = MatrixView<float>;
using Problem = GemmProblem<float>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

// A tile's sums take three quarters of the registers: 24 with AVX-512, 12 with AVX2.
constexpr int64_t kTileRows = 6;
constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 192;
constexpr int64_t kBlockRows = 8 * kTileRows;
static_assert(kBlockColumns % kTileColumns == 0);

// An operand that spans no more floats than this stays in the first-level cache as it lies.
constexpr int64_t kCachedFloats = 4096;

View From(const View& view, int64_t row, int64_t column) {
  return {view.data + row * view.row_stride + column * view.column_stride, view.row_stride,
          view.column_stride};
}

// Copies `count` floats, at most a vector's, without a call or a loop.
HWY_INLINE void CopyFew(const float* from, int64_t count, float* to) {
#pragma GCC unroll 8
  for (int64_t piece = kLanes; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(to, from, piece * sizeof(float));
    from += piece;
    to += piece;
  }
}

// These two touch only the first `count` floats, which masks guarantee on few targets.
HWY_INLINE Vector LoadFirst(const float* from, int64_t count) {
  if (count == kLanes) return hn::LoadU(Floats(), from);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kLanes] = {};
  CopyFew(from, count, lanes);
  return hn::Load(Floats(), lanes);
#else
  return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
#endif
}

HWY_INLINE void StoreFirst(Vector vector, int64_t count, float* to) {
  if (count == kLanes) return hn::StoreU(vector, Floats(), to);
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kLanes];
  hn::Store(vector, Floats(), lanes);
  CopyFew(lanes, count, to);
#else
  hn::BlendedStore(vector, hn::FirstN(Floats(), count), Floats(), to);
#endif
}

// ---- Tiles ----

// c = a b + addend, for a few rows and a run of panels that each hold whole vectors.
struct Strip {
  int64_t depth, columns;
  View a;
  const float* b;
  int64_t b_row_stride, b_panel_stride;
  const float* addend;  // May be null.
  int64_t addend_row_stride;
  float* c;
  int64_t c_row_stride;
};

// Only the first `last_lanes` of each row's last vector belong to c.
template <int64_t kRows, int64_t kVectors>
HWY_INLINE void MultiplyTile(const Strip& strip, const float* b, int64_t column,
                             int64_t last_lanes) {
  const Floats d;
  Vector sums[kRows * kVectors];
#pragma GCC unroll 32
  for (Vector& sum : sums) sum = hn::Zero(d);

  const float* a = strip.a.data;
#pragma GCC unroll 2
  for (int64_t left = strip.depth; left > 0; --left) {
    Vector row[kVectors];
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v) row[v] = hn::LoadU(d, b + v * kLanes);
#pragma GCC unroll 8
    for (int64_t r = 0; r < kRows; ++r) {
      const Vector factor = hn::Set(d, a[r * strip.a.row_stride]);
#pragma GCC unroll 8
      for (int64_t v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = hn::MulAdd(factor, row[v], sums[r * kVectors + v]);
      }
    }
    a += strip.a.column_stride;
    b += strip.b_row_stride;
  }

#pragma GCC unroll 8
  for (int64_t r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
    for (int64_t v = 0; v < kVectors; ++v) {
      const int64_t lanes = v + 1 < kVectors ? kLanes : last_lanes;
      const int64_t j = column + v * kLanes;
      Vector sum = sums[r * kVectors + v];
      if (strip.addend != nullptr) {
        sum = hn::Add(sum, LoadFirst(strip.addend + r * strip.addend_row_stride + j, lanes));
      }
      StoreFirst(sum, lanes, strip.c + r * strip.c_row_stride + j);
    }
  }
}

// The last tile of a strip, in as few vectors as cover it.
template <int64_t kRows, int64_t kVectors = kTileVectors>
HWY_NOINLINE void MultiplyEdge(const Strip& strip, const float* b, int64_t column) {
  const int64_t last_lanes = strip.columns - column - (kVectors - 1) * kLanes;
  if constexpr (kVectors > 1) {
    if (last_lanes <= 0) return MultiplyEdge<kRows, kVectors - 1>(strip, b, column);
  }
  MultiplyTile<kRows, kVectors>(Strip(strip), b, column, last_lanes);
}

template <int64_t kRows = kTileRows>
void MultiplyStrip(int64_t rows, const Strip& strip) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return MultiplyStrip<kRows - 1>(rows, strip);
  }
  const Strip local = strip;  // Stores to c cannot alias a copy.
  const float* b = local.b;
  int64_t column = 0;
  for (; column + kTileColumns <= local.columns; column += kTileColumns) {
    MultiplyTile<kRows, kTileVectors>(local, b, column, kLanes);
    b += local.b_panel_stride;
  }
  if (column < local.columns) MultiplyEdge<kRows>(strip, b, column);
}

// Avoids leaving one or two rows, whose sums are too few to hide a multiply-add's latency.
int64_t StripRows(int64_t rows_left) {
  if (rows_left <= kTileRows) return rows_left;
  return rows_left <= kTileRows + 2 ? 4 : kTileRows;
}

// ---- Packing ----

#if HWY_TARGET != HWY_SCALAR
// More than eight columns at a time would evict each other when their stride is a power of two.
using Group = hn::CappedTag<float, 8>;
constexpr int64_t kGroupColumns = hn::MaxLanes(Group());

// Four floats from `from` in the first 128 bits, and four from `stride` further on in the next.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag d, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(d, hn::LoadU(half, from + stride), hn::LoadU(half, from));
  }
}

// Turns four floats from each of a group of columns into four rows of a panel.
HWY_INLINE void TransposeQuads(const float* from, int64_t stride, float* to) {
  const Group d;
  const hn::Repartition<double, Group> pairs;
  const auto c0 = LoadQuads(d, from, 4 * stride);
  const auto c1 = LoadQuads(d, from + stride, 4 * stride);
  const auto c2 = LoadQuads(d, from + 2 * stride, 4 * stride);
  const auto c3 = LoadQuads(d, from + 3 * stride, 4 * stride);
  const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, c0, c1));
  const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, c2, c3));
  const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, c0, c1));
  const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, c2, c3));
  hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, low01, low23)), d, to);
  hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, low01, low23)), d, to + kTileColumns);
  hn::Store(hn::BitCast(d, hn::InterleaveLower(pairs, high01, high23)), d, to + 2 * kTileColumns);
  hn::Store(hn::BitCast(d, hn::InterleaveUpper(pairs, high01, high23)), d, to + 3 * kTileColumns);
}
#endif

// Fills one panel from a matrix with any strides, in registers where its columns are contiguous.
void GatherPanel(const View b, int64_t depth, int64_t columns, float* panel) {
  if (columns % kLanes != 0) {
    float* last = panel + columns / kLanes * kLanes;
    for (int64_t l = 0; l < depth; ++l)
      hn::Store(hn::Zero(Floats()), Floats(), last + l * kTileColumns);
  }
  int64_t done_depth = 0;
  int64_t done_columns = 0;
#if HWY_TARGET != HWY_SCALAR
  if (b.row_stride == 1) {
    done_depth = depth / 4 * 4;
    done_columns = columns / kGroupColumns * kGroupColumns;
    for (int64_t j = 0; j < done_columns; j += kGroupColumns) {
      for (int64_t l = 0; l < done_depth; l += 4) {
        TransposeQuads(From(b, l, j).data, b.column_stride, panel + l * kTileColumns + j);
      }
    }
  }
#endif
  for (int64_t j = done_depth == depth ? done_columns : 0; j < columns; ++j) {
    for (int64_t l = j < done_columns ? done_depth : 0; l < depth; ++l) {
      panel[l * kTileColumns + j] = *From(b, l, j).data;
    }
  }
}

// Lays b out as panels of `depth` by kTileColumns floats, padding the last vector with zeros.
void PackB(const View b, int64_t depth, int64_t columns, float* panels) {
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < columns; j += kTileColumns) {
      GatherPanel(From(b, 0, j), depth, std::min(kTileColumns, columns - j), panels + j * depth);
    }
    return;
  }
  const int64_t whole = columns / kTileColumns * kTileColumns;
  for (int64_t l = 0; l < depth; ++l) {
    const float* from = b.data + l * b.row_stride;
    float* to = panels + l * kTileColumns;
    for (int64_t j = 0; j < whole; j += kTileColumns) {
      std::memcpy(to + j * depth, from + j, kTileColumns * sizeof(float));
    }
    for (int64_t j = whole; j < columns; j += kLanes) {
      hn::Store(LoadFirst(from + j, std::min(kLanes, columns - j)), Floats(),
                to + whole * depth + (j - whole));
    }
  }
}

// Brings the contiguous columns of a together, which would otherwise crowd a few cache sets.
View PackA(const View a, int64_t rows, int64_t depth, float* packed) {
  for (int64_t l = 0; l < depth; ++l) {
    for (int64_t i = 0; i < rows; i += kLanes) {
      hn::Store(LoadFirst(From(a, i, l).data, std::min(kLanes, rows - i)), Floats(),
                packed + l * kBlockRows + i);
    }
  }
  return {packed, 1, kBlockRows};
}

// ---- Blocks ----

// The size of the fewest even pieces, each a multiple of `grain` and at most `limit`, that cover.
int64_t EvenPiece(int64_t size, int64_t limit, int64_t grain) {
  if (size <= limit) return size;
  const int64_t step = (size + limit - 1) / limit * grain;
  return (size + step - 1) / step * grain;
}

void MultiplyByTiles(const Problem& p, const GemmPart& part) {
  alignas(64) float panels[kBlockDepth * kBlockColumns];
  alignas(64) float packed_a[kBlockDepth * kBlockRows];

  const bool streams_b =
      p.b.column_stride == 1 && p.m <= 8 && p.k * std::abs(p.b.row_stride) > kCachedFloats;
  const int64_t block_depth = EvenPiece(p.k, streams_b ? 16 : kBlockDepth, 16);
  const bool b_in_place = streams_b || (p.b.column_stride == 1 &&
                                        block_depth * std::abs(p.b.row_stride) <= kCachedFloats);
  const bool packs_a = p.a.row_stride == 1 &&
                       block_depth * std::abs(p.a.column_stride) > kCachedFloats &&
                       part.columns > kTileColumns;
  const int64_t block_columns =
      b_in_place
          ? part.columns
          : EvenPiece(part.columns,
                      kBlockDepth * kBlockColumns / block_depth / kTileColumns * kTileColumns,
                      kTileColumns);

  const int64_t end_row = part.first_row + part.rows;
  const int64_t end_column = part.first_column + part.columns;
  for (int64_t j = part.first_column, columns = 0; j < end_column; j += columns) {
    columns = std::min(block_columns, end_column - j);
    const bool packs_b = !b_in_place || columns < kLanes;
    if (!packs_b) columns -= columns % kLanes;
    for (int64_t l = 0; l < p.k; l += block_depth) {
      Strip strip;
      strip.depth = std::min(block_depth, p.k - l);
      strip.columns = columns;
      strip.c_row_stride = p.c_row_stride;
      if (packs_b) PackB(From(p.b, l, j), strip.depth, columns, panels);
      strip.b = packs_b ? panels : From(p.b, l, j).data;
      strip.b_row_stride = packs_b ? kTileColumns : p.b.row_stride;
      strip.b_panel_stride = packs_b ? kTileColumns * strip.depth : kTileColumns;
      strip.addend_row_stride = l > 0 ? p.c_row_stride : 0;
      for (int64_t i = part.first_row; i < end_row; i += kBlockRows) {
        const int64_t rows = std::min(kBlockRows, end_row - i);
        const View a =
            packs_a ? PackA(From(p.a, i, l), rows, strip.depth, packed_a) : From(p.a, i, l);
        for (int64_t r = 0; r < rows; r += StripRows(rows - r)) {
          strip.a = From(a, r, 0);
          strip.c = p.c + (i + r) * p.c_row_stride + j;
          strip.addend = l > 0 ? strip.c : p.bias != nullptr ? p.bias + j : nullptr;
          MultiplyStrip(StripRows(rows - r), strip);
        }
      }
    }
  }
}

}  // namespace

void MultiplyPartOnTarget(const Problem& whole, const GemmPart& part) {
  MultiplyByTiles(whole, part);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(MultiplyPartOnTarget);

void MultiplyPart(const GemmProblem<float>& whole, const GemmPart& part) {
  HWY_DYNAMIC_DISPATCH(MultiplyPartOnTarget)(whole, part);
}

}  // namespace tally::internal
#endif
