// As in the float32 product, a block of b is packed into panels that stay in the second-level
// cache, and strips of a pass over them. Here a is always packed too. The sums of a bfloat16 result
// wait on the stack until they are whole, which limits the rows that one packing of b serves.

#include "tally/backend/cpu/gemm/mixed_gemm.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "tally/backend/cpu/gemm/gemm_kernel.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"
#include "tally/backend/cpu/simd/convert.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {
namespace mixed {
namespace {

// The words on the stack, 304 KiB in all.
constexpr int64_t kWordsOfA = 48 * 256;
constexpr int64_t kWordsOfB = 256 * 128;
constexpr int64_t kSums = 256 * 128;

// No kernel pads a line to a multiple of more terms, or has wider panels.
constexpr int64_t kTermGrain = 32;
constexpr int64_t kWidestPanel = 64;

// A product that touches no more words gains nothing from prefetching.
constexpr int64_t kCachedWords = 32768;

// Every grain is a power of two. Divisions would take a tenth of a small product's time.
int64_t RoundedUp(int64_t size, int64_t grain) { return (size + grain - 1) & -grain; }

// The size of the fewest even pieces that cover `size`, in multiples of `grain` up to `limit`.
int64_t EvenPiece(int64_t size, int64_t limit, int64_t grain) {
  limit &= -grain;
  return RoundedUp(size <= limit ? size : DivideUp(size, DivideUp(size, limit)), grain);
}

int64_t WordsFor(int64_t terms, const MixedKernel& kernel) {
  return RoundedUp(kernel.word_terms == 1 ? terms : DivideUp(terms, 2), kernel.word_grain);
}

FactorLines RowsOfA(const MixedProblem& p) {
  return {p.a.data, p.m, p.k, p.a.row_stride, p.a.column_stride, p.rounds};
}

FactorLines ColumnsOfB(const MixedProblem& p) {
  return {p.b.data, p.n, p.k, p.b.column_stride, p.b.row_stride, p.rounds};
}

// A pair of bfloat16 terms is fetched as one float.
Lookahead LookAt(const FactorLines& lines) {
  const int64_t shift = lines.data.is_float() ? 0 : 1;
  const float* data = lines.data.As<float>();
  if (lines.term_stride == 1) {
    return {{data, lines.line_stride >> shift, 1}, lines.count, lines.depth >> shift};
  }
  if (lines.line_stride != 1) return {};
  return {{data, lines.term_stride >> shift, 1}, lines.depth, lines.count >> shift};
}

const MixedKernel& KernelOf(const MixedProblem& p) {
  if (!p.rounds) return PortableMixedKernel();
  return p.kernel != nullptr ? *p.kernel : QuickestMixedKernel();
}

// How a product is computed. It follows from the whole, since it may decide the order of a sum.
struct Method {
  const MixedKernel& kernel;
  bool in_place = false;  // Whether the rows are too few to repay packing b.
  bool by_dots = false;
};

Method ChooseMethod(const MixedProblem& p) {
  if (p.packed_b != nullptr || (p.b.row_stride != 1 && p.b.column_stride != 1)) {
    return {KernelOf(p)};
  }
  // A single row waits for b to arrive, however it is multiplied.
  const bool is_alone = p.m == 1 && !p.in_order;
  const MixedKernel& kernel = is_alone ? PortableMixedKernel() : KernelOf(p);
  if (kernel.multiply_in_place == nullptr) return {kernel};
  if (is_alone && p.b.row_stride == 1 && p.k >= 32) return {kernel, true, true};
  const bool b_has_rows = p.b.column_stride == 1;
  if (p.b.data.is_float()) return {kernel, b_has_rows && p.m <= kMostRoundingRows};
  return {kernel, p.m <= (b_has_rows ? 4 * kernel.strip_rows : kMostTransposedRows)};
}

struct Blocking {
  int64_t depth, columns;  // Of a block of b.
  int64_t rows;            // Of a block of a.
  int64_t pass_rows;       // Those that a block of b is packed for.
};

Blocking ChooseBlocking(const MixedProblem& p, const Method& method, const GemmPart& part) {
  if (method.in_place) {
    // Rows of b are read in as few streams as the processor follows.
    const int64_t most_depth = p.b.column_stride == 1 && !method.by_dots ? 32 : kWordsOfA / p.m;
    return {EvenPiece(p.k, most_depth, kTermGrain),
            EvenPiece(part.columns, kSums / p.m, kInPlaceColumns), part.rows, part.rows};
  }
  const MixedKernel& kernel = method.kernel;
  int64_t most_words = 256;
  int64_t most_columns = 256;
  if (p.packed_b == nullptr && p.b.column_stride == 1 && part.rows <= 32) {
    // So few rows leave no time to fetch the next block, but the processor follows long runs.
    most_words = 32;
    most_columns = kSums / 32;
  } else if (p.a.column_stride != 1 && p.c.is_float()) {
    // Packing a takes a few cache lines from each of its columns, so fewer and wider blocks win.
    most_words = 128;
  }
  const int64_t words =
      EvenPiece(WordsFor(p.k, kernel), most_words, std::max(kernel.word_grain, kStepTerms));
  const int64_t depth = words * kernel.word_terms;
  const int64_t columns =
      EvenPiece(part.columns, std::min(most_columns, kWordsOfB / words), kWidestPanel);
  // Whole strips, and whole cache lines across them.
  const int64_t rows = 96 * words <= kWordsOfA ? 96 : 48 / kernel.strip_rows * kernel.strip_rows;
  const bool keeps_sums = !p.c.is_float() && depth < p.k;
  return {depth, columns, rows, keeps_sums ? EvenPiece(part.rows, kSums / columns, 2) : part.rows};
}

// Where a block of b begins, and the first row of a that it is packed for.
struct Block {
  int64_t row, term, column;
};

// Computes a part block by block: first down b, then down a, and then across.
class BlockedProduct {
 public:
  BlockedProduct(const MixedProblem& p, const Method& method, const GemmPart& part)
      : p_(p),
        method_(method),
        kernel_(method.kernel),
        blocking_(ChooseBlocking(p, method, part)),
        part_(part),
        a_(RowsOfA(p).Part(part.first_row, part.rows, 0, p.k)),
        b_(ColumnsOfB(p).Part(part.first_column, part.columns, 0, p.k)) {
    const int64_t words = part.rows * part.columns + p.k * (part.rows + part.columns);
    strip_.prefetches = words > kCachedWords && part.rows > 12 && !method.in_place;
  }

  void Run() {
    if (kernel_.enter != nullptr) kernel_.enter();
    for (Block block{}; block.column < b_.count;) {
      const Block next = After(block);
      Multiply(block, next);
      block = next;
    }
    if (kernel_.leave != nullptr) kernel_.leave();
  }

 private:
  Block After(const Block& block) const {
    if (block.term + blocking_.depth < p_.k) {
      return {block.row, block.term + blocking_.depth, block.column};
    }
    if (PassEnd(block) < a_.count) return {PassEnd(block), 0, block.column};
    return {0, 0, block.column + blocking_.columns};
  }

  int64_t PassEnd(const Block& block) const {
    return std::min(a_.count, block.row + blocking_.pass_rows);
  }

  FactorLines BlockOfA(const Block& block, int64_t row) const {
    return a_.Part(row, std::min(blocking_.rows, PassEnd(block) - row), block.term,
                   blocking_.depth);
  }

  FactorLines BlockOfB(const Block& block) const {
    return b_.Part(block.column, blocking_.columns, block.term, blocking_.depth);
  }

  void Multiply(const Block& block, const Block& next) {
    const bool has_next = next.column < b_.count;
    const FactorLines b = BlockOfB(block);
    strip_.columns = b.count;
    strip_.words = WordsFor(b.depth, kernel_);
    if (!method_.in_place) SetPanels(block, b);
    if (strip_.prefetches && has_next && p_.packed_b == nullptr) {
      strip_.next_b = LookAt(BlockOfB(next));
    }
    const int64_t end = PassEnd(block);
    for (int64_t row = block.row; row < end; row += blocking_.rows) {
      const FactorLines a = BlockOfA(block, row);
      if (strip_.prefetches && (row + a.count < end || has_next)) {
        strip_.next_a =
            LookAt(row + a.count < end ? BlockOfA(block, row + a.count) : BlockOfA(next, next.row));
      }
      // A strip stays in the first-level cache. If all of a is one block, it is packed only once.
      const bool is_all = a.count == a_.count && a.depth == a_.depth;
      const bool by_strips = a.term_stride == 1 && !is_all;
      if (!by_strips && (!is_all || block.column == 0)) PackA(a);
      for (int64_t r = 0; r < a.count; r += strip_.rows) {
        strip_.rows = StripRows(a.count - r);
        if (by_strips) {
          PackA(a.Part(r, strip_.rows, 0, a.depth));
        } else {
          strip_.a.data = packed_a_ + r * strip_.a.row_stride;
        }
        MultiplyStrip(block, row + r, b);
      }
      if (p_.finish != nullptr && block.term + b.depth == p_.k) {
        (*p_.finish)(part_.first_row + row, a.count, part_.first_column + block.column, b.count);
      }
    }
  }

  void SetPanels(const Block& block, const FactorLines& b) {
    const int64_t width = kernel_.panel_columns;
    if (p_.packed_b != nullptr) {
      const int64_t words = WordsFor(p_.k, kernel_);
      strip_.b = p_.packed_b + (part_.first_column + block.column) * words +
                 block.term / kernel_.word_terms * width;
      strip_.panel_stride = words * width;
      return;
    }
    kernel_.pack(b, PackedLines::Panels(packed_b_, strip_.words, width));
    strip_.b = packed_b_;
    strip_.panel_stride = strip_.words * width;
  }

  // Keeps a's orientation if the kernel allows, which spares a transposition.
  void PackA(const FactorLines& a) {
    if (a.term_stride == 1 || kernel_.needs_rows || method_.in_place) {
      kernel_.pack(a, PackedLines::Rows(packed_a_, strip_.words));
      strip_.a = {packed_a_, strip_.words, 1};
    } else {
      const auto one_panel = static_cast<int64_t>(std::bit_ceil<uint64_t>(blocking_.rows));
      kernel_.pack(a, {packed_a_, strip_.words, blocking_.rows, one_panel});
      strip_.a = {packed_a_, 1, blocking_.rows};
    }
  }

  // Avoids leaving one or two rows, whose sums are too few to hide a multiply-add's latency.
  int64_t StripRows(int64_t left) const {
    const int64_t most = kernel_.strip_rows;
    if (left <= most) return left;
    return left <= most + 2 ? most - 2 : most;
  }

  void MultiplyStrip(const Block& block, int64_t row, const FactorLines& b) {
    const int64_t column = part_.first_column + block.column;
    const MixedOutput c = p_.c + ((part_.first_row + row) * p_.c_row_stride + column);
    const bool narrows = !c.is_float() && block.term + b.depth == p_.k;
    const int64_t kept_rows = b.depth < p_.k ? row - block.row : 0;
    strip_.c = c.is_float() ? c.As<float>() : sums_ + kept_rows * blocking_.columns;
    strip_.c_row_stride = c.is_float() ? p_.c_row_stride : blocking_.columns;

    if (block.term > 0) {
      StartFrom(strip_.c, strip_.c_row_stride);
    } else if (p_.accumulate) {
      StartFrom(c, p_.c_row_stride);
    } else {
      StartFrom(p_.bias ? p_.bias + column : p_.bias, 0);
    }
    if (narrows && strip_.prefetches) PrefetchResult(c.As<BFloat16>());
    if (method_.in_place) {
      kernel_.multiply_in_place(strip_, b, method_.by_dots);
    } else {
      kernel_.multiply(strip_);
    }
    if (narrows) kernel_.narrow(strip_, c.As<BFloat16>(), p_.c_row_stride);
  }

  // Sets the addend. What the kernel cannot read where it lies is first put where the sums go.
  void StartFrom(MixedInput first, int64_t row_stride) {
    const bool is_read = first.is_float() && !method_.in_place;
    strip_.addend = is_read ? first.As<float>() : strip_.c;
    strip_.addend_row_stride = is_read ? row_stride : strip_.c_row_stride;
    if (is_read || first.As<float>() == strip_.c) return;
    for (int64_t r = 0; r < strip_.rows; ++r) {
      float* to = strip_.c + r * strip_.c_row_stride;
      if (!first) {
        std::fill_n(to, strip_.columns, 0.0F);
      } else if (first.is_float()) {
        std::copy_n(first.As<float>() + r * row_stride, strip_.columns, to);
      } else {
        WidenFloats(first.As<BFloat16>() + r * row_stride, strip_.columns, to);
      }
    }
  }

  void PrefetchResult(const BFloat16* c) const {
    for (int64_t r = 0; r < strip_.rows; ++r) {
      for (int64_t j = 0; j < strip_.columns; j += 2 * kLineFloats) {
        __builtin_prefetch(c + r * p_.c_row_stride + j);
      }
    }
  }

  alignas(64) float packed_a_[kWordsOfA];
  alignas(64) float packed_b_[kWordsOfB];
  alignas(64) float sums_[kSums];
  const MixedProblem& p_;
  const Method method_;
  const MixedKernel& kernel_;
  const Blocking blocking_;
  const GemmPart part_;
  const FactorLines a_, b_;
  MixedStrip strip_;
};

// For a depth of zero.
void WriteEmptySums(const MixedProblem& p) {
  for (int64_t i = 0; i < p.m && !p.accumulate; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      float sum = 0;
      if (p.bias) sum = p.bias.is_float() ? p.bias.As<float>()[j] : float{p.bias.As<BFloat16>()[j]};
      if (p.c.is_float()) {
        p.c.As<float>()[i * p.c_row_stride + j] = sum;
      } else {
        p.c.As<BFloat16>()[i * p.c_row_stride + j] = BFloat16(sum);
      }
    }
  }
  if (p.finish != nullptr) (*p.finish)(0, p.m, 0, p.n);
}

// Not inlined, so that the stack holds the blocks of one product at a time.
[[gnu::noinline]] void MultiplyInBlocks(const MixedProblem& p, const Method& method,
                                        const GemmPart& part) {
  if (part.columns > 0) BlockedProduct(p, method, part).Run();
}

void MultiplyInParts(const MixedProblem& p, const Parallel& parallel) {
  const Method method = ChooseMethod(p);
  const auto multiply = [&](const GemmPart& part) {
    const auto [row, rows, column, columns] = part;
    // Packing the last few columns changes no bit.
    const int64_t rest = method.in_place && !method.by_dots ? columns % kInPlaceColumns : 0;
    MultiplyInBlocks(p, method, {row, rows, column, columns - rest});
    MultiplyInBlocks(p, {method.kernel}, {row, rows, column + columns - rest, rest});
  };
  const int64_t grain = p.packed_b != nullptr ? kWidestPanel : kInPlaceColumns;
  ForEachPart(p.m, p.n, p.k, grain, parallel, multiply);
}

}  // namespace
}  // namespace mixed

void Gemm(const MixedProblem& problem, const Parallel& parallel) {
  const FlushDenormals flush;
  if (problem.m == 0 || problem.n == 0) return;
  if (problem.k == 0) return mixed::WriteEmptySums(problem);
  if (problem.n > 1 || problem.c_row_stride != 1 || problem.bias || problem.packed_b != nullptr) {
    return mixed::MultiplyInParts(problem, parallel);
  }
  MultiplyColumnAsRow(problem, parallel, mixed::MultiplyInParts);
}

int64_t MixedPackedFloats(int64_t k, int64_t n) {
  return mixed::RoundedUp(k, mixed::kTermGrain) * mixed::RoundedUp(n, mixed::kWidestPanel);
}

void PackFactor(const MixedProblem& problem, float* packed, const Parallel& parallel) {
  if (problem.k == 0) return;
  const MixedKernel& kernel = mixed::KernelOf(problem);
  const int64_t words = mixed::WordsFor(problem.k, kernel);
  const int64_t grain =
      mixed::RoundedUp(DivideUp(2 * kTaskElements, problem.k), mixed::kWidestPanel);
  parallel.ForRanges(problem.n, grain, [&](int64_t begin, int64_t end) {
    kernel.pack(mixed::ColumnsOfB(problem).Part(begin, end - begin, 0, problem.k),
                PackedLines::Panels(packed + begin * words, words, kernel.panel_columns));
  });
}

}  // namespace tally::internal
