// Converts the factors of a mixed product into words, in the order in which a kernel reads them.
// Vectors have at most eight words, so AVX-512 runs the same code as AVX2.

// Highway includes this once for each target.
#if defined(TALLY_MIXED_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_MIXED_PACK_INL_H_
#undef TALLY_MIXED_PACK_INL_H_
#else
#define TALLY_MIXED_PACK_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE::mixed {

namespace hn = hwy::HWY_NAMESPACE;

using Group = hn::CappedTag<float, 8>;
using Words = hn::Vec<Group>;
constexpr int64_t kGroupLanes = hn::MaxLanes(Group());

template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadBits(Tag d, const BFloat16* from) {
  return hn::LoadU(d, reinterpret_cast<const uint16_t*>(from));
}

// The upper halves are those of BFloat16(x), and the lower ones mean nothing.
template <typename Tag>
HWY_INLINE auto RoundedBits(Tag /*d*/, hn::Vec<Tag> x) {
  const hn::RebindToUnsigned<Tag> du;
  const auto bits = hn::BitCast(du, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  return hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(x)), hn::Or(bits, hn::Set(du, 0x400000)),
                        hn::Add(hn::Add(bits, hn::Set(du, 0x7FFF)), odd));
}

template <typename Tag, typename Bits>
HWY_INLINE hn::Vec<Tag> UpperHalves(Tag d, Bits bits) {
  return hn::BitCast(d, hn::And(bits, hn::Set(hn::RebindToUnsigned<Tag>(), 0xFFFF0000)));
}

#if HWY_TARGET != HWY_SCALAR
using Quad = hn::CappedTag<float, 4>;
using QuadHalves = hn::Repartition<uint16_t, Quad>;

// Transposes the first four lanes of four vectors, and likewise any other four.
HWY_INLINE void TransposeQuads(Words* words) {
  const Group d;
  const hn::Repartition<double, Group> twos;
  const auto low01 = hn::BitCast(twos, hn::InterleaveLower(d, words[0], words[1]));
  const auto low23 = hn::BitCast(twos, hn::InterleaveLower(d, words[2], words[3]));
  const auto high01 = hn::BitCast(twos, hn::InterleaveUpper(d, words[0], words[1]));
  const auto high23 = hn::BitCast(twos, hn::InterleaveUpper(d, words[2], words[3]));
  words[0] = hn::BitCast(d, hn::InterleaveLower(twos, low01, low23));
  words[1] = hn::BitCast(d, hn::InterleaveUpper(twos, low01, low23));
  words[2] = hn::BitCast(d, hn::InterleaveLower(twos, high01, high23));
  words[3] = hn::BitCast(d, hn::InterleaveUpper(twos, high01, high23));
}

// Turns a Reader::LoadQuad from each of a group of lines into four vectors across the lines.
template <typename Reader, typename T, typename Tag = Group>
HWY_INLINE void LoadQuads(const T* from, int64_t stride, hn::Vec<Tag>* words) {
  HWY_UNROLL(4)
  for (int64_t i = 0; i < 4; ++i) {
    if constexpr (hn::MaxLanes(Tag()) == 4) {
      words[i] = Reader::LoadQuad(from + i * stride);
    } else {
      words[i] = hn::Combine(Tag(), Reader::LoadQuad(from + (i + 4) * stride),
                             Reader::LoadQuad(from + i * stride));
    }
  }
  TransposeQuads(words);
}

// The reverse. It spoils `words`.
template <typename Tag = Group>
HWY_INLINE void StoreQuads(hn::Vec<Tag>* words, float* to, int64_t stride) {
  TransposeQuads(words);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < 4; ++i) {
    if constexpr (hn::MaxLanes(Tag()) == 4) {
      hn::StoreU(words[i], Tag(), to + i * stride);
    } else {
      const hn::Half<Tag> half;
      hn::StoreU(hn::LowerHalf(half, words[i]), half, to + i * stride);
      hn::StoreU(hn::UpperHalf(half, words[i]), half, to + (i + 4) * stride);
    }
  }
}
#endif

// A reader makes words of elements of type T:
//
//   Word        one word, from `terms` terms that are `stride` apart
//   Along       consecutive words of a contiguous line
//   Across      one word of each of a group of adjacent lines, whose terms are `stride` apart
//   Transposed  the same for kStepTerms terms, of contiguous lines that are `stride` apart

// Makes a word of each term.
template <typename T>
struct Singles {
  using Element = T;
  static constexpr int64_t kTerms = 1;

  HWY_INLINE float Word(const T* from, int64_t /*stride*/ = 0, int64_t /*terms*/ = 1) const {
    return rounds ? float{BFloat16(*from)} : float{*from};
  }

#if HWY_TARGET != HWY_SCALAR
  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> Rounded(Tag d, hn::Vec<Tag> x) const {
    return rounds ? UpperHalves(d, RoundedBits(d, x)) : x;
  }

  template <typename Tag>
  HWY_INLINE hn::Vec<Tag> Along(Tag d, const T* from) const {
    if constexpr (std::same_as<T, float>) {
      return Rounded(d, hn::LoadU(d, from));
    } else {
      const auto bits = LoadBits(hn::Rebind<uint16_t, Tag>(), from);
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<Tag>(), bits)));
    }
  }

  HWY_INLINE Words Across(const T* from, int64_t /*stride*/) const { return Along(Group(), from); }

  HWY_INLINE static hn::Vec<Quad> LoadQuad(const T* from) {
    if constexpr (std::same_as<T, float>) {
      return hn::LoadU(Quad(), from);
    } else {
      return hn::BitCast(Quad(), LoadBits(QuadHalves(), from));
    }
  }

  HWY_INLINE void Transposed(const T* from, int64_t stride, Words* words) const {
    const Group d;
    if constexpr (std::same_as<T, float>) {
      LoadQuads<Singles>(from, stride, words);
      LoadQuads<Singles>(from + 4, stride, words + 4);
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kStepTerms; ++i) words[i] = Rounded(d, words[i]);
    } else {
      // Transposing before widening halves the shuffles.
      Words pairs[4];
      LoadQuads<Singles>(from, stride, pairs);
      HWY_UNROLL(4)
      for (int64_t i = 0; i < 4; ++i) {
        const auto bits = hn::BitCast(hn::RebindToUnsigned<Group>(), pairs[i]);
        words[2 * i] = hn::BitCast(d, hn::ShiftLeft<16>(bits));
        words[2 * i + 1] = UpperHalves(d, bits);
      }
    }
  }
#endif

  bool rounds;
};

#if HWY_TARGET != HWY_SCALAR
// Makes a word of two terms. Floats are rounded by Instructions::Narrow, which flushes denormals.
template <typename T, typename Instructions>
struct Pairs {
  using Element = T;
  static constexpr int64_t kTerms = 2;

  HWY_INLINE static uint32_t Bits(BFloat16 x) { return x.bits; }
  HWY_INLINE static uint32_t Bits(float x) {
    const bool is_flushed = std::abs(x) < std::numeric_limits<float>::min();
    return BFloat16(is_flushed ? std::copysign(0.0F, x) : x).bits;
  }

  template <typename Tag>
  HWY_INLINE static hn::Vec<Tag> LoadHalves(Tag d, const T* from) {
    if constexpr (std::same_as<T, float>) {
      return Instructions::Narrow(d, from);
    } else {
      return LoadBits(d, from);
    }
  }

  // Memory has the earlier term in the lower half, but VDPBF16PS adds the upper one first.
  template <typename V>
  HWY_INLINE static Words Swapped(V pairs) {
    const hn::RebindToUnsigned<Group> du;
    return hn::BitCast(Group(), hn::RotateRight<16>(hn::BitCast(du, pairs)));
  }

  HWY_INLINE float Word(const T* from, int64_t stride, int64_t terms) const {
    return std::bit_cast<float>(Bits(from[0]) << 16 | (terms > 1 ? Bits(from[stride]) : 0));
  }

  HWY_INLINE Words Along(Group /*d*/, const T* from) const {
    return Swapped(LoadHalves(hn::Repartition<uint16_t, Group>(), from));
  }

  HWY_INLINE Words Across(const T* from, int64_t stride) const {
    const hn::RebindToUnsigned<Group> du;
    const hn::Rebind<uint16_t, Group> halves;
    return hn::BitCast(Group(),
                       hn::Or(hn::ShiftLeft<16>(hn::PromoteTo(du, LoadHalves(halves, from))),
                              hn::PromoteTo(du, LoadHalves(halves, from + stride))));
  }

  HWY_INLINE static hn::Vec<Quad> LoadQuad(const T* from) {
    return hn::BitCast(Quad(), LoadHalves(QuadHalves(), from));
  }

  HWY_INLINE void Transposed(const T* from, int64_t stride, Words* words) const {
    LoadQuads<Pairs>(from, stride, words);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < 4; ++i) words[i] = Swapped(words[i]);
  }
};

// In the next three, the last group of lines and the last step of words go back to fit, and pack a
// few words again.

// From contiguous lines to rows.
template <typename Reader>
HWY_INLINE void PackAlong(const Reader reader, const FactorLines from, const PackedLines to) {
  const int64_t last = from.depth / Reader::kTerms - kGroupLanes;
  for (int64_t line = 0; line < from.count; ++line) {
    const auto* terms = from.data.As<typename Reader::Element>() + line * from.line_stride;
    float* row = to.Line(line);
    for (int64_t w = 0; w < last; w += kGroupLanes) {
      hn::StoreU(reader.Along(Group(), terms + w * Reader::kTerms), Group(), row + w);
    }
    hn::StoreU(reader.Along(Group(), terms + last * Reader::kTerms), Group(), row + last);
  }
}

// From contiguous lines to panels. Several groups pass over a band of a panel, so that has to fit
// the first-level cache.
template <typename Reader>
HWY_INLINE void PackTransposed(const Reader reader, const FactorLines from, const PackedLines to) {
  constexpr int64_t kStep = kStepTerms / Reader::kTerms;
  const int64_t words = from.depth / Reader::kTerms;
  const int64_t band = 4096 / to.panel_lines;
  for (int64_t first = 0; first < words; first += band) {
    const int64_t end = std::min(words, first + band);
    for (int64_t next_line = 0; next_line < from.count; next_line += kGroupLanes) {
      const int64_t line = std::min(next_line, from.count - kGroupLanes);
      const auto* terms = from.data.As<typename Reader::Element>() + line * from.line_stride;
      float* panel = to.Line(line);
      for (int64_t next = first; next < end; next += kStep) {
        const int64_t w = std::min(next, words - kStep);
        Words step[kStep];
        reader.Transposed(terms + w * Reader::kTerms, from.line_stride, step);
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kStep; ++i) {
          hn::StoreU(step[i], Group(), panel + (w + i) * to.word_stride);
        }
      }
    }
  }
}

// From adjacent lines to panels or rows.
template <typename Reader>
HWY_INLINE void PackAcross(const Reader reader, const FactorLines from, const PackedLines to) {
  constexpr int64_t kStep = kStepTerms / Reader::kTerms;
  const int64_t words = from.depth / Reader::kTerms;
  const int64_t word_stride = Reader::kTerms * from.term_stride;
  for (int64_t next = 0; next < words; next += kStep) {
    const int64_t w = std::min(next, words - kStep);
    const auto* terms = from.data.As<typename Reader::Element>() + w * word_stride;
    for (int64_t next_line = 0; next_line < from.count; next_line += kGroupLanes) {
      const int64_t line = std::min(next_line, from.count - kGroupLanes);
      float* first = to.Line(line) + w * to.word_stride;
      Words step[kStep];
      HWY_UNROLL(8)
      for (int64_t i = 0; i < kStep; ++i) {
        step[i] = reader.Across(terms + i * word_stride + line, from.term_stride);
      }
      if (to.panel_lines == 1) {
        HWY_UNROLL(2)
        for (int64_t i = 0; i < kStep; i += 4) StoreQuads(step + i, first + i, to.words);
      } else {
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kStep; ++i) {
          hn::StoreU(step[i], Group(), first + i * to.word_stride);
        }
      }
    }
  }
}

// Packs the whole words of as many lines as vectors can, and returns that number.
template <typename Reader>
HWY_INLINE int64_t PackVectors(const Reader reader, FactorLines from, const PackedLines& to) {
  const bool to_rows = to.panel_lines == 1;
  if (from.term_stride == 1 && to_rows) {
    if (from.depth < kGroupLanes * Reader::kTerms) return 0;
    PackAlong(reader, from, to);
    return from.count;
  }
  // A group must not go back into the panel before.
  const int64_t in_last_panel = from.count & (to.panel_lines - 1);
  if (in_last_panel < kGroupLanes) from.count -= in_last_panel;
  if (from.count < kGroupLanes || from.depth < kStepTerms) return 0;
  if (from.term_stride == 1) {
    PackTransposed(reader, from, to);
  } else if (from.line_stride == 1) {
    PackAcross(reader, from, to);
  } else {
    return 0;
  }
  return from.count;
}
#endif

template <typename Reader>
HWY_NOINLINE void Pack(const Reader reader, const FactorLines from, const PackedLines to) {
  constexpr int64_t kTerms = Reader::kTerms;
#if HWY_TARGET != HWY_SCALAR
  const int64_t begun = PackVectors(reader, from, to);
#else
  const int64_t begun = 0;
#endif
  const bool has_tails = to.words * kTerms != from.depth;
  for (int64_t line = has_tails ? 0 : begun; line < from.count; ++line) {
    const auto* terms = from.data.As<typename Reader::Element>() + line * from.line_stride;
    float* words = to.Line(line);
    for (int64_t w = line < begun ? from.depth / kTerms : 0; w < to.words; ++w) {
      const int64_t left = from.depth - w * kTerms;
      words[w * to.word_stride] =
          left > 0 ? reader.Word(terms + w * kTerms * from.term_stride, from.term_stride, left) : 0;
    }
  }
}

}  // namespace tally::internal::HWY_NAMESPACE::mixed
HWY_AFTER_NAMESPACE();

#endif
