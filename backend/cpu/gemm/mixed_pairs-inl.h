// The kernels of a mixed product that multiply pairs of terms: with AVX512-BF16 and with AMX. They
// are written over `Instructions`, which mixed_kernel.cc has for the processor, and which the tests
// emulate on any other.

// Highway includes this once for each target.
#if defined(TALLY_MIXED_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_MIXED_PAIRS_INL_H_
#undef TALLY_MIXED_PAIRS_INL_H_
#else
#define TALLY_MIXED_PAIRS_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"
#include "tally/backend/cpu/gemm/mixed_pack-inl.h"

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::mixed {

// The words in a vector register, and in each row and each column of a tile register.
constexpr int64_t kRegisterWords = 16;

// Asks for the next tile's place in c, which may be in the next strip.
HWY_INLINE void PrefetchSums(const MixedStrip& strip, int64_t column, int64_t width) {
  const int64_t next =
      column + width < strip.columns ? column + width : strip.rows * strip.c_row_stride;
  for (int64_t r = 0; r < strip.rows; ++r) {
    for (int64_t j = 0; j < width; j += kLineFloats) {
      __builtin_prefetch(strip.c + r * strip.c_row_stride + next + j);
    }
  }
}

// The sums take 24 of the 32 vector registers.
constexpr int64_t kPairRows = 6;
constexpr int64_t kPairVectors = 4;
constexpr int64_t kPairColumns = kPairVectors * kRegisterWords;

// The strip has kRows rows, or one fewer. The last vector ends where the strip does, if not before.
template <typename Instructions, int64_t kRows, int64_t kVectors>
HWY_NOINLINE void MultiplyPairTile(MixedStrip& HWY_RESTRICT strip, int64_t column) {
  using Register = typename Instructions::Register;
  constexpr int64_t kLast = kVectors - 1;
  const int64_t last_lanes =
      std::min(kRegisterWords, strip.columns - column - kLast * kRegisterWords);
  const int64_t last_row = strip.rows - 1;

  Register sums[kRows][kVectors];
  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(4)
    for (int64_t v = 0; v < kVectors; ++v) sums[r][v] = Instructions::Broadcast(0);
  }
  if (strip.addend != nullptr) {
    HWY_UNROLL(6)
    for (int64_t r = 0; r < kRows; ++r) {
      const float* from =
          strip.addend + (r < kRows - 1 ? r : last_row) * strip.addend_row_stride + column;
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kLast; ++v)
        sums[r][v] = Instructions::Load(from + v * kRegisterWords);
      sums[r][kLast] = Instructions::LoadFirst(from + kLast * kRegisterWords, last_lanes);
    }
  }

  // The next blocks are asked for a little at a time, since a burst would stall the loads.
  constexpr int64_t kWordsBetweenFetches = 32;
  const float* a = strip.a.data;
  const float* b = strip.b + column / kPairColumns * strip.panel_stride;
  int64_t words = strip.words;
  do {
    strip.next_a.Step();
    strip.next_b.Step();
    int64_t left = std::min(words, kWordsBetweenFetches);
    words -= left;
    do {
      Register row[kVectors];
      HWY_UNROLL(4)
      for (int64_t v = 0; v < kVectors; ++v) row[v] = Instructions::Load(b + v * kRegisterWords);
      HWY_UNROLL(6)
      for (int64_t r = 0; r < kRows; ++r) {
        const Register factor = Instructions::Broadcast(a[r * strip.a.row_stride]);
        HWY_UNROLL(4)
        for (int64_t v = 0; v < kVectors; ++v) {
          sums[r][v] = Instructions::AddPairs(sums[r][v], factor, row[v]);
        }
      }
      a += strip.a.column_stride;
      b += kPairColumns;
    } while (--left > 0);
  } while (words > 0);

  HWY_UNROLL(6)
  for (int64_t r = 0; r < kRows; ++r) {
    if (r == kRows - 1 && r > last_row) break;
    float* to = strip.c + r * strip.c_row_stride + column;
    HWY_UNROLL(4)
    for (int64_t v = 0; v < kLast; ++v) Instructions::Store(sums[r][v], to + v * kRegisterWords);
    Instructions::StoreFirst(sums[r][kLast], last_lanes, to + kLast * kRegisterWords);
  }
}

// Takes the smallest tile that covers the strip from `column` on.
template <typename Instructions, int64_t kRows = kPairRows, int64_t kVectors = kPairVectors>
HWY_INLINE void MultiplyFittingTile(MixedStrip& strip, int64_t column) {
  if constexpr (kRows > 2 && kVectors == kPairVectors) {
    if (strip.rows <= kRows - 2) return MultiplyFittingTile<Instructions, kRows - 2>(strip, column);
  }
  if constexpr (kVectors > 1) {
    if (strip.columns - column <= (kVectors - 1) * kRegisterWords) {
      return MultiplyFittingTile<Instructions, kRows, kVectors - 1>(strip, column);
    }
  }
  MultiplyPairTile<Instructions, kRows, kVectors>(strip, column);
}

template <typename Instructions>
void MultiplyByPairs(MixedStrip& strip) {
  for (int64_t column = 0; column < strip.columns; column += kPairColumns) {
    if (strip.prefetches) PrefetchSums(strip, column, kPairColumns);
    MultiplyFittingTile<Instructions>(strip, column);
  }
}

// The operand of LDTILECFG, for eight tiles of the largest size.
struct alignas(64) TileConfiguration {
  uint8_t palette = 1;
  uint8_t start_row = 0;
  uint8_t reserved[14] = {};
  uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
  uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
};
static_assert(sizeof(TileConfiguration) == 64);

// Tiles 0 to 3 hold a square of sums, 4 and 5 its rows of a, and 6 and 7 its columns of b.
constexpr int64_t kSquareSide = 2 * kRegisterWords;

// c = a b + addend for the square at `column`, less the tiles that lie outside the strip.
template <typename Instructions>
HWY_INLINE void MultiplySquare(MixedStrip& strip, int64_t column, const float* addend,
                               int64_t addend_stride, float* c, int64_t c_stride) {
  using I = Instructions;
  constexpr int64_t kSide = kRegisterWords;
  const bool tall = strip.rows > kSide;
  const bool wide = strip.columns - column > kSide;
  if (addend == nullptr) {
    I::template ZeroTile<0>();
    if (wide) I::template ZeroTile<1>();
    if (tall) I::template ZeroTile<2>();
    if (tall && wide) I::template ZeroTile<3>();
  } else {
    I::template LoadTile<0>(addend, addend_stride);
    if (wide) I::template LoadTile<1>(addend + kSide, addend_stride);
    if (tall) I::template LoadTile<2>(addend + kSide * addend_stride, addend_stride);
    if (tall && wide) I::template LoadTile<3>(addend + kSide * (addend_stride + 1), addend_stride);
  }

  const int64_t a_stride = strip.a.row_stride;
  const int64_t panel_stride = strip.panel_stride;
  const float* a = strip.a.data;
  const float* b = strip.b + column / kSide * panel_stride;
  for (int64_t left = strip.words; left > 0; left -= kSide, a += kSide, b += kSide * kSide) {
    I::template LoadTile<4>(a, a_stride);
    I::template LoadTile<6>(b, kSide);
    I::template AddTileProduct<0, 4, 6>();
    if (wide) {
      I::template LoadTile<7>(b + panel_stride, kSide);
      I::template AddTileProduct<1, 4, 7>();
    }
    if (tall) {
      I::template LoadTile<5>(a + kSide * a_stride, a_stride);
      I::template AddTileProduct<2, 5, 6>();
      if (wide) I::template AddTileProduct<3, 5, 7>();
    }
    strip.next_a.Step();
    strip.next_b.Step();
  }

  I::template StoreTile<0>(c, c_stride);
  if (wide) I::template StoreTile<1>(c + kSide, c_stride);
  if (tall) I::template StoreTile<2>(c + kSide * c_stride, c_stride);
  if (tall && wide) I::template StoreTile<3>(c + kSide * (c_stride + 1), c_stride);
}

// Copies a part of a square.
template <typename Instructions>
HWY_NOINLINE void CopySums(int64_t rows, int64_t columns, const float* from, int64_t from_stride,
                           float* to, int64_t to_stride) {
  for (int64_t j = 0; j < columns; j += kRegisterWords) {
    const int64_t lanes = std::min(kRegisterWords, columns - j);
    for (int64_t r = 0; r < rows; ++r) {
      Instructions::StoreFirst(Instructions::LoadFirst(from + r * from_stride + j, lanes), lanes,
                               to + r * to_stride + j);
    }
  }
}

template <typename Instructions>
void MultiplyByTiles(MixedStrip& strip) {
  // Tiles keep one size, since a change would clear them all. So ragged ones go through this.
  alignas(64) float edge[kSquareSide * kSquareSide];
  for (int64_t column = 0; column < strip.columns; column += kSquareSide) {
    const int64_t columns = std::min(kSquareSide, strip.columns - column);
    const bool is_ragged = strip.rows % kRegisterWords != 0 || columns % kRegisterWords != 0;
    const float* addend = strip.addend != nullptr ? strip.addend + column : nullptr;
    int64_t addend_stride = strip.addend_row_stride;
    if (is_ragged && addend != nullptr) {
      CopySums<Instructions>(strip.rows, columns, addend, addend_stride, edge, kSquareSide);
      addend = edge;
      addend_stride = kSquareSide;
    }
    if (strip.prefetches) PrefetchSums(strip, column, kSquareSide);
    float* c = strip.c + column;
    MultiplySquare<Instructions>(strip, column, addend, addend_stride, is_ragged ? edge : c,
                                 is_ragged ? kSquareSide : strip.c_row_stride);
    if (is_ragged) {
      CopySums<Instructions>(strip.rows, columns, edge, kSquareSide, c, strip.c_row_stride);
    }
  }
}

template <typename Instructions>
void ConfigureTiles() {
  static constexpr TileConfiguration kConfiguration;
  Instructions::Configure(kConfiguration);
}

template <typename Instructions>
void PackPairs(const FactorLines& from, const PackedLines& to) {
  if (from.data.is_float()) return Pack(Pairs<float, Instructions>(), from, to);
  Pack(Pairs<BFloat16, Instructions>(), from, to);
}

template <typename Instructions>
void NarrowSums(const MixedStrip& strip, BFloat16* to, int64_t row_stride) {
  using Halves = hn::Repartition<uint16_t, Group>;
  const Halves d;
  constexpr int64_t kLanes = hn::MaxLanes(Halves());
  const int64_t columns = strip.columns;
  for (int64_t r = 0; r < strip.rows; ++r) {
    const float* sums = strip.c + r * strip.c_row_stride;
    BFloat16* row = to + r * row_stride;
    int64_t j = 0;
    for (; j + kLanes <= columns; j += kLanes) {
      hn::StoreU(Instructions::Narrow(d, sums + j), d, reinterpret_cast<uint16_t*>(row + j));
    }
    for (; j < columns; ++j) row[j] = BFloat16(sums[j]);
  }
}

template <typename Instructions>
constexpr MixedKernel kPairKernel = {.word_terms = 2,
                                     .word_grain = 1,
                                     .strip_rows = kPairRows,
                                     .panel_columns = kPairColumns,
                                     .needs_rows = false,
                                     .pack = PackPairs<Instructions>,
                                     .multiply = MultiplyByPairs<Instructions>,
                                     .narrow = NarrowSums<Instructions>};

// Each part of a product configures the tiles and releases them, since other code may use them too.
template <typename Instructions>
constexpr MixedKernel kTileKernel = {.word_terms = 2,
                                     .word_grain = kRegisterWords,
                                     .strip_rows = kSquareSide,
                                     .panel_columns = kRegisterWords,
                                     .needs_rows = true,
                                     .pack = PackPairs<Instructions>,
                                     .multiply = MultiplyByTiles<Instructions>,
                                     .narrow = NarrowSums<Instructions>,
                                     .enter = ConfigureTiles<Instructions>,
                                     .leave = Instructions::Release};

}  // namespace tally::internal::HWY_NAMESPACE::mixed
HWY_AFTER_NAMESPACE();
#endif

#endif
