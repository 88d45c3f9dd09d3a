#include "tally/backend/cpu/gemm/mixed_gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "tally/backend/cpu/gemm/mixed_kernel.h"
#include "tally/engine/executor.h"
#include "tests/backend/emulated_kernels.h"
#include "tests/backend/matrix_layouts.h"

namespace tally::internal::mixed_test {
namespace {

using testing::FencedArray;
using testing::Layout;
using enum testing::Layout;

struct Variant {
  const char* name;
  int64_t targets;
  const MixedKernel* (*kernel)();
  int64_t cut_grain;  // Of the cuts in a sum that change no bit.
};

const MixedKernel* Portable() { return &PortableMixedKernel(); }

constexpr std::array<Variant, 7> kVariants = {
    {{"Avx512", HWY_AVX3, Portable, 1},
     {"Avx2", HWY_AVX2, Portable, 1},
     {"Portable", HWY_STATIC_TARGET, Portable, 1},
     {"EmulatedPairs", HWY_AVX2 | HWY_NEON, EmulatedPairKernel, 1},
     {"EmulatedTiles", HWY_AVX2 | HWY_NEON, EmulatedTileKernel, 32},
     {"Pairs", HWY_AVX3, PairMixedKernel, 1},
     {"Tiles", HWY_AVX3, TileMixedKernel, 32}}};

float Rounded(float x) { return float{BFloat16(x)}; }

// In either type. The gaps between its elements hold NaN.
class Matrix {
 public:
  Matrix(int64_t rows, int64_t columns, std::array<int64_t, 2> strides, bool is_float)
      : strides_(strides),
        size_(rows * columns == 0
                  ? 0
                  : (rows - 1) * std::abs(strides[0]) + (columns - 1) * strides[1] + 1) {
    const int64_t origin = strides[0] < 0 && size_ > 0 ? (1 - rows) * strides[0] : 0;
    if (is_float) {
      floats_ = wide_.emplace(size_, NAN).values().data() + origin;
    } else {
      halves_ = narrow_.emplace(size_, BFloat16(NAN)).values().data() + origin;
    }
  }

  float Get(int64_t i, int64_t j) const {
    const int64_t at = i * strides_[0] + j * strides_[1];
    return floats_ != nullptr ? floats_[at] : float{halves_[at]};
  }

  void Set(int64_t i, int64_t j, float value) const {
    const int64_t at = i * strides_[0] + j * strides_[1];
    if (floats_ != nullptr) {
      floats_[at] = value;
    } else {
      halves_[at] = BFloat16(value);
    }
  }

  template <bool kConst>
  MixedPointer<kConst> data() const {
    return floats_ != nullptr ? MixedPointer<kConst>(floats_) : halves_;
  }
  MixedView view() const { return {data<true>(), strides_[0], strides_[1]}; }

 private:
  std::array<int64_t, 2> strides_;
  int64_t size_;
  std::optional<FencedArray<float>> wide_;
  std::optional<FencedArray<BFloat16>> narrow_;
  float* floats_ = nullptr;
  BFloat16* halves_ = nullptr;
};

struct Size {
  int64_t m, n, k;
};

class MixedGemmTest : public ::testing::TestWithParam<Variant> {
 protected:
  void SetUp() override {
    const int64_t target = hwy::SupportedTargets() & HWY_TARGETS & GetParam().targets;
    if (target != 0) {
      hwy::SetSupportedTargetsForTest(target);
      kernel_ = GetParam().kernel();
    }
    if (kernel_ == nullptr) GTEST_SKIP() << "this processor or build lacks " << GetParam().name;
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  bool Toss() { return random_() % 2 == 0; }

  // Small integers, whose sums are exact in any order. In float32 they are a little off, which only
  // rounding hides. Returns what a product is to read, row by row.
  std::vector<float> Fill(const Matrix& matrix, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        const uint32_t word = random_();
        const float integer = static_cast<float>(word % 17) - 8;
        matrix.Set(i, j, integer * (word >> 31 != 0 ? 1.001F : 0.999F));
      }
    }
    std::vector<float> values(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      values[i] = std::round(matrix.Get(i / columns, i % columns));
    }
    return values;
  }

  // The types, a bias or accumulation, a gap between the rows of c and a finishing step are left to
  // chance.
  ::testing::AssertionResult IsExact(Size size, Layout a_layout, Layout b_layout) {
    const auto [m, n, k] = size;
    const Matrix a(m, k, testing::Strides(a_layout, m, k), Toss());
    const Matrix b(k, n, testing::Strides(b_layout, k, n), float_b_.value_or(Toss()));
    const Matrix bias(1, n, {n, 1}, Toss());
    const int64_t stride = Toss() ? n : n + 3;
    const Matrix c(m, n, {stride, 1}, float_c_.value_or(Toss()));
    const std::vector<float> a_values = Fill(a, m, k), b_values = Fill(b, k, n);
    MixedProblem p{m, n, k, a.view(), b.view(), c.data<false>(), stride};
    p.kernel = kernel_;
    p.in_order = Toss();
    if (Toss()) p.bias = bias.data<true>();
    p.accumulate = !p.bias && Toss();

    std::vector<float> sums(m * n);
    for (int64_t j = 0; j < n; ++j) bias.Set(0, j, static_cast<float>(j) + 0.25F);
    for (int64_t i = 0; i < m; ++i) {
      float* row = sums.data() + i * n;
      for (int64_t j = 0; j < n; ++j) {
        if (p.accumulate) c.Set(i, j, static_cast<float>(i - j));
        row[j] = p.accumulate ? c.Get(i, j) : p.bias ? bias.Get(0, j) : 0;
      }
      for (int64_t l = 0; l < k; ++l) {
        const float factor = a_values[i * k + l];
        const float* terms = b_values.data() + l * n;
        for (int64_t j = 0; j < n; ++j) row[j] += factor * terms[j];
      }
    }

    const FencedArray<float> packed(packs_ ? MixedPackedFloats(k, n) : 0, NAN);
    if (packs_) {
      PackFactor(p, packed.values().data(), Parallel(*executor_));
      p.packed_b = packed.values().data();
    }
    const auto halve = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
      for (int64_t i = row; i < row + rows; ++i) {
        for (int64_t j = column; j < column + columns; ++j) c.Set(i, j, c.Get(i, j) / 2);
      }
    };
    const GemmFinish finish = halve;
    if (Toss()) p.finish = &finish;
    Gemm(p, Parallel(*executor_));

    for (int64_t i = 0; i < m && n > 0; ++i) {
      for (int64_t j = 0; j < (i + 1 < m ? stride : n); ++j) {
        const float sum = j < n ? sums[i * n + j] / (p.finish != nullptr ? 2 : 1) : NAN;
        const float expected = p.c.is_float() ? sum : Rounded(sum);
        if (j < n ? c.Get(i, j) == expected : std::isnan(c.Get(i, j))) continue;
        return ::testing::AssertionFailure()
               << "m, n, k = " << m << ", " << n << ", " << k << " with layouts "
               << static_cast<int>(a_layout) << " and " << static_cast<int>(b_layout) << ": c[" << i
               << ", " << j << "] is " << c.Get(i, j) << ", not " << expected;
      }
    }
    return ::testing::AssertionSuccess();
  }

  // Products of random numbers, in the layouts of a dense layer and its gradients.
  std::vector<MixedProblem> Problems(std::initializer_list<Size> sizes) {
    floats_.resize(1 << 16);
    for (float& value : floats_) {
      value = std::uniform_real_distribution<float>(-1, 1)(random_);
      halves_.emplace_back(value);
    }
    const MixedInput x = std::as_const(halves_).data();
    const MixedInput w = std::as_const(floats_).data() + 1;
    std::vector<MixedProblem> problems;
    for (const auto [m, n, k] : sizes) {
      problems.push_back({m, n, k, {x, k, 1}, {w, 1, k}, {}, n});
      problems.push_back({m, n, k, {x, k, 1}, {w, n, 1}, {}, n});
      problems.push_back({m, n, k, {w, k, 1}, {x, 1, k}, {}, n});
      problems.push_back({m, n, k, {x, 1, m}, {x + 1, n, 1}, {}, n});
    }
    for (MixedProblem& problem : problems) problem.kernel = kernel_;
    return problems;
  }

  static std::vector<float> Result(MixedProblem problem, Executor& executor) {
    std::vector<float> c(problem.m * problem.n);
    problem.c = c.data();
    Gemm(problem, Parallel(executor));
    return c;
  }

  const MixedKernel* kernel_ = nullptr;
  std::optional<bool> float_b_, float_c_;
  bool packs_ = false;
  std::mt19937 random_{1};
  std::unique_ptr<Executor> executor_ = MakeSerialExecutor();
  std::vector<float> floats_;
  std::vector<BFloat16> halves_;
};

TEST_P(MixedGemmTest, IsExactForRaggedTiles) {
  for (const int64_t m : {1, 2, 3, 4, 5, 6, 7, 11, 16, 17, 32, 33}) {
    for (const int64_t n : {1, 7, 8, 16, 23, 32, 41, 48, 64, 75}) {
      const int64_t k = 1 + random_() % 40;
      ASSERT_TRUE(IsExact({m, n, k}, kRows, kColumns));
      ASSERT_TRUE(IsExact({m, n, k}, kColumns, kRows));
    }
  }
}

TEST_P(MixedGemmTest, IsExactForFewRows) {
  for (const bool float_b : {true, false}) {
    float_b_ = float_b;
    for (int64_t m = 1; m <= 7; ++m) {
      for (const Layout layout : {kRows, kColumns}) {
        for (int64_t k = 62; k <= 65; ++k) ASSERT_TRUE(IsExact({m, 37 + m, k}, kRows, layout));
      }
    }
  }
  for (const Size size : {Size{1, 9, 12301}, Size{4, 33, 3100}, Size{24, 1400, 33}}) {
    ASSERT_TRUE(IsExact(size, kRows, kColumns));
    ASSERT_TRUE(IsExact(size, kRows, kRows));
  }
}

TEST_P(MixedGemmTest, IsExactAcrossBlocks) {
  for (const Size size : {Size{50, 18, 531}, Size{6, 270, 531}, Size{101, 263, 20}}) {
    ASSERT_TRUE(IsExact(size, kRows, kColumns));
    ASSERT_TRUE(IsExact(size, kRows, kRows));
    ASSERT_TRUE(IsExact(size, kColumns, kRows));
  }
}

TEST_P(MixedGemmTest, RoundsOnceWhenTheSumsOfAllRowsDoNotFit) {
  float_c_ = false;
  ASSERT_TRUE(IsExact({520, 17, 530}, kRows, kColumns));
  ASSERT_TRUE(IsExact({30, 1030, 70}, kColumns, kRows));
}

TEST_P(MixedGemmTest, IsExactWithAPackedFactorThatThreadsShare) {
  packs_ = true;
  executor_ = MakeThreadExecutor(3);
  for (const Size size : {Size{1, 200, 300}, Size{7, 270, 531}, Size{50, 1, 9}, Size{20, 67, 3}}) {
    ASSERT_TRUE(IsExact(size, kRows, kColumns));
    ASSERT_TRUE(IsExact(size, kRows, kRows));
  }
}

TEST_P(MixedGemmTest, TakesAnyStrides) {
  for (const Size size : {Size{13, 27, 35}, Size{3, 21, 19}, Size{19, 1, 41}}) {
    for (int a = 0; a < testing::kLayouts; ++a) {
      for (int b = 0; b < testing::kLayouts; ++b) {
        ASSERT_TRUE(IsExact(size, static_cast<Layout>(a), static_cast<Layout>(b)));
      }
    }
  }
}

TEST_P(MixedGemmTest, TakesEmptyOperands) {
  for (const Size size : {Size{0, 5, 3}, Size{5, 0, 3}, Size{5, 3, 0}, Size{0, 0, 0}}) {
    for (int repeat = 0; repeat < 16; ++repeat) ASSERT_TRUE(IsExact(size, kRows, kColumns));
  }
}

// Each of the values meets only zeros and a one, in vectors and at their edges.
TEST_P(MixedGemmTest, RoundsFactorsAndResultsAsBFloat16Does) {
  const std::array values = {
      1.00390625F, 1.01171875F, -1.0039064F, 3.39e38F,
      3.4e38F,     -INFINITY,   1e-39F,      std::bit_cast<float>(0x7FFFFFFF)};
  constexpr int64_t kSide = 17;
  const std::vector<float> zeros(kSide * kSide);
  std::vector<float> ones = zeros;
  std::fill_n(ones.begin(), kSide, 1.0F);
  const auto is_rounded = [](float actual, float value) {
    if (std::isnan(value)) return std::isnan(actual);
    return actual == (std::isnormal(value) || std::isinf(value) ? Rounded(value) : 0);
  };
  for (const float value : values) {
    for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>(kSide, 1), {1, kSide}}) {
      std::vector<float> b = zeros;
      for (int64_t j = 0; j < kSide; ++j) b[j * columns] = value;
      MixedProblem p{kSide, kSide, kSide, {ones.data(), 1, kSide}, {b.data(), rows, columns},
                     {},    kSide};
      p.kernel = kernel_;
      for (const float sum : Result(p, *executor_)) ASSERT_TRUE(is_rounded(sum, value)) << value;

      const std::vector<float> bias(kSide, value);
      std::vector<BFloat16> c(kSide * kSide);
      p.b.data = zeros.data();
      p.bias = bias.data();
      p.c = c.data();
      Gemm(p, Parallel(*executor_));
      for (const BFloat16 sum : c) ASSERT_TRUE(is_rounded(float{sum}, value)) << value;
    }
  }
}

// Which columns lie at the edge of a vector depends on the number of threads.
TEST_P(MixedGemmTest, GivesAZeroTheSameSignInEveryColumn) {
  constexpr int64_t kHeight = 7, kWidth = 67, kDepth = 16;
  const std::vector<float> ones(kHeight * kDepth, 1.0F), bias(kWidth, -0.0F);
  for (const float zero : {-0.0F, -1e-39F}) {
    const std::vector<float> b(kDepth * kWidth, zero);
    MixedProblem p{kHeight, kWidth, kDepth, {ones.data(), kDepth, 1}, {b.data(), kWidth, 1}};
    p.c_row_stride = kWidth;
    p.bias = bias.data();
    p.kernel = kernel_;
    const std::vector<float> c = Result(p, *executor_);
    for (const float sum : c) ASSERT_EQ(std::signbit(sum), std::signbit(c.front())) << zero;
  }
}

TEST_P(MixedGemmTest, WithoutRoundingIsTheFloat32Product) {
  for (MixedProblem p : Problems({{21, 43, 270}, {3, 43, 70}})) {
    p.rounds = false;
    p.in_order = true;
    std::vector<float> widened, expected(p.m * p.n);
    for (const BFloat16 half : halves_) widened.push_back(float{half});
    const auto as_floats = [&](const MixedView& view) {
      const float* data = view.data.is_float()
                              ? view.data.As<float>()
                              : widened.data() + (view.data.As<BFloat16>() - halves_.data());
      return MatrixView<float>{data, view.row_stride, view.column_stride};
    };
    Gemm(GemmProblem<float>{.m = p.m,
                            .n = p.n,
                            .k = p.k,
                            .a = as_floats(p.a),
                            .b = as_floats(p.b),
                            .c = expected.data(),
                            .c_row_stride = p.n,
                            .in_order = true},
         Parallel(*executor_));
    ASSERT_TRUE(Result(p, *executor_) == expected);
  }
}

TEST_P(MixedGemmTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  const auto threads = MakeThreadExecutor(3);
  for (const MixedProblem& p : Problems({{70, 75, 261}, {1, 243, 267}})) {
    ASSERT_TRUE(Result(p, *threads) == Result(p, *executor_)) << p.m << " rows";
  }
}

TEST_P(MixedGemmTest, ARowDoesNotDependOnTheOthers) {
  for (MixedProblem whole : Problems({{50, 37, 135}, {50, 1, 135}})) {
    whole.in_order = Toss();
    std::vector<float> c(whole.m * whole.n);
    MixedProblem part = whole;
    int64_t row = 0;
    for (const int64_t rows : {whole.in_order ? 1 : 2, 3, 4, 5, 100}) {
      part.m = std::min(rows, whole.m - row);
      part.a.data = whole.a.data + row * whole.a.row_stride;
      part.c = c.data() + row * whole.n;
      Gemm(part, Parallel(*executor_));
      row += part.m;
    }
    ASSERT_TRUE(c == Result(whole, *executor_)) << whole.n << " columns";
  }
}

TEST_P(MixedGemmTest, ASumInOrderCanBeCut) {
  for (MixedProblem whole : Problems({{13, 21, 561}, {13, 1, 300}, {1, 9, 300}})) {
    whole.in_order = true;
    std::vector<float> c(whole.m * whole.n, NAN);
    MixedProblem part = whole;
    part.c = c.data();
    int64_t done = 0;
    for (const int64_t grains : {1, 0, 3, 5, 5000}) {
      part.k = std::min(grains * GetParam().cut_grain, whole.k - done);
      part.a.data = whole.a.data + done * whole.a.column_stride;
      part.b.data = whole.b.data + done * whole.b.row_stride;
      part.accumulate = done > 0;
      Gemm(part, Parallel(*executor_));
      done += part.k;
    }
    ASSERT_TRUE(c == Result(whole, *executor_)) << whole.m << " by " << whole.n;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, MixedGemmTest, ::testing::ValuesIn(kVariants),
                         [](const auto& info) { return std::string(info.param.name); });

}  // namespace
}  // namespace tally::internal::mixed_test
