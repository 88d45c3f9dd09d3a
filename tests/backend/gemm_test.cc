#include "tally/backend/cpu/gemm/gemm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <memory>
#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/engine/executor.h"
#include "tests/backend/matrix_layouts.h"
#include "tests/support/simd_targets.h"

namespace tally::internal {
namespace {

using testing::FencedArray;
using testing::kLayouts;
using testing::Layout;

// Holds small integers, whose sums are exact in any order, and NaN in the gaps between them.
template <typename T>
class Operand {
 public:
  Operand(int64_t rows, int64_t columns, Layout layout, std::mt19937& random)
      : strides_(testing::Strides(layout, rows, columns)),
        storage_(rows * columns == 0
                     ? 0
                     : (rows - 1) * std::abs(strides_[0]) + (columns - 1) * strides_[1] + 1,
                 std::numeric_limits<T>::quiet_NaN()),
        origin_(storage_.values().data() +
                (strides_[0] < 0 && rows > 0 ? (1 - rows) * strides_[0] : 0)) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        origin_[i * strides_[0] + j * strides_[1]] = static_cast<T>(random() % 17) - 8;
      }
    }
  }

  MatrixView<T> view() const { return {origin_, strides_[0], strides_[1]}; }

 private:
  std::array<int64_t, 2> strides_;
  FencedArray<T> storage_;
  T* origin_;
};

struct Size {
  int64_t m, n, k;
};

template <typename T>
T PlainElement(const GemmProblem<T>& p, int64_t i, int64_t j) {
  T sum = p.bias != nullptr ? p.bias[j] : 0;
  for (int64_t l = 0; l < p.k; ++l) {
    sum += p.a.data[i * p.a.row_stride + l * p.a.column_stride] *
           p.b.data[l * p.b.row_stride + j * p.b.column_stride];
  }
  return sum;
}

class GemmTest : public testing::EachSimdTarget {
 protected:
  // A bias or accumulation, a gap between the rows of c and a finishing step are left to chance.
  template <typename T = float>
  ::testing::AssertionResult IsExact(Size size, Layout a_layout, Layout b_layout) {
    constexpr T kUntouched = 0.5;
    const auto [m, n, k] = size;
    const Operand<T> a(m, k, a_layout, random_);
    const Operand<T> b(k, n, b_layout, random_);
    const Operand<T> bias(1, n, Layout::kRows, random_);
    const int64_t stride = random_() % 2 == 0 ? n : n + 3;
    const FencedArray<T> c(m == 0 ? 0 : (m - 1) * stride + n, kUntouched);
    GemmProblem<T> problem{m, n, k, a.view(), b.view(), c.values().data(), stride};
    if (random_() % 2 == 0) problem.bias = bias.view().data;
    problem.accumulate = problem.bias == nullptr && random_() % 2 == 0;
    const FencedArray<float> packed(packs_ ? PackedFloats(k, n) : 0, NAN);
    if constexpr (std::is_same_v<T, float>) {
      if (packs_) {
        PackFactor(problem, packed.values().data(), Parallel(*executor_));
        problem.packed_b = packed.values().data();
      }
    }
    const auto halve = [&](int64_t row, int64_t rows, int64_t column, int64_t columns) {
      for (int64_t i = row; i < row + rows; ++i) {
        for (int64_t j = column; j < column + columns; ++j) problem.c[i * stride + j] /= 2;
      }
    };
    const GemmFinish finish = halve;
    if (always_finishes_ || random_() % 2 == 0) problem.finish = &finish;
    Gemm(problem, Parallel(*executor_));

    const T divisor = problem.finish != nullptr ? 2 : 1;
    for (int64_t index = 0; index < std::ssize(c.values()); ++index) {
      const int64_t i = index / stride;
      const int64_t j = index % stride;
      const T kept = problem.accumulate ? kUntouched : 0;
      const T expected = j < n ? (kept + PlainElement(problem, i, j)) / divisor : kUntouched;
      if (problem.c[index] == expected) continue;
      return ::testing::AssertionFailure()
             << "m, n, k = " << m << ", " << n << ", " << k << " with layouts "
             << static_cast<int>(a_layout) << " and " << static_cast<int>(b_layout) << ": c[" << i
             << ", " << j << "] is " << problem.c[index] << ", not " << expected;
    }
    return ::testing::AssertionSuccess();
  }

  bool packs_ = false;
  bool always_finishes_ = false;
  std::mt19937 random_{1};
  std::unique_ptr<Executor> executor_ = MakeSerialExecutor();
};

// Between them, these reach every kind of blocking, with several blocks along each axis.
constexpr std::array<Size, 8> kBlockedSizes = {{{55, 203, 261},
                                                {101, 70, 300},
                                                {7, 403, 515},
                                                {20, 333, 131},
                                                {300, 3, 270},
                                                {500, 1, 300},
                                                {1, 500, 300},
                                                {50, 900, 59}}};

TEST_P(GemmTest, IsExactForEveryRaggedTile) {
  for (int64_t m = 1; m <= 14; ++m) {
    for (int64_t n = 1; n <= 81; ++n) {
      const int64_t k = 1 + (m + n) % 9;
      ASSERT_TRUE(IsExact({m, n, k}, Layout::kRows, Layout::kRows));
      ASSERT_TRUE(IsExact({m, n, k}, Layout::kColumns, Layout::kColumns));
    }
  }
}

TEST_P(GemmTest, IsExactForEveryRaggedDotProduct) {
  for (int64_t k = 64; k <= 80; ++k) {
    ASSERT_TRUE(IsExact({2, 11, k}, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact({11, 2, k}, Layout::kRows, Layout::kColumns));
  }
}

TEST_P(GemmTest, IsExactForFewRowsAndVeryLongSums) {
  for (int64_t m = 1; m <= 5; ++m) {
    ASSERT_TRUE(IsExact({m, 40 + m, 32 + m}, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact({m, 9, 4200 + m}, Layout::kRows, Layout::kColumns));
  }
}

TEST_P(GemmTest, IsExactWhereItReadsTheColumnsOfBInPlace) {
  for (const Size size : {Size{8, 101, 50}, Size{13, 149, 90}, Size{16, 97, 2100},
                          Size{31, 250, 131}, Size{48, 295, 300}, Size{62, 400, 530}}) {
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact(size, Layout::kColumns, Layout::kColumns));
  }
}

TEST_P(GemmTest, IsExactAcrossBlocks) {
  for (const Size& size : kBlockedSizes) {
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kRows));
    ASSERT_TRUE(IsExact(size, Layout::kColumns, Layout::kRows));
  }
}

TEST_P(GemmTest, IsExactWithAPackedFactorThatThreadsShare) {
  packs_ = true;
  executor_ = MakeThreadExecutor(3);
  for (const Size size : {Size{1, 500, 300}, Size{7, 403, 515}, Size{50, 1, 9}, Size{20, 67, 3}}) {
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kRows));
  }
}

TEST_P(GemmTest, IsExactWhenSharesAreCutIntoPieces) {
  executor_ = MakeThreadExecutor(2);
  for (const bool packs : {false, true}) {
    packs_ = packs;
    ASSERT_TRUE(IsExact({9, 1100, 330}, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact({110, 290, 230}, Layout::kColumns, Layout::kRows));
  }
}

TEST_P(GemmTest, FinishesEachElementOnceOnEveryPath) {
  executor_ = MakeThreadExecutor(3);
  always_finishes_ = true;
  for (const Size size : {Size{55, 203, 261}, Size{2, 300, 70}, Size{900, 1, 300}, Size{5, 3, 0}}) {
    ASSERT_TRUE(IsExact(size, Layout::kRows, Layout::kColumns));
    ASSERT_TRUE(IsExact(size, Layout::kColumns, Layout::kRows));
  }
  ASSERT_TRUE(IsExact<double>({200, 60, 70}, Layout::kRows, Layout::kRows));
}

TEST_P(GemmTest, TakesAnyStridesInBothPrecisions) {
  for (const Size size : {Size{13, 67, 35}, Size{3, 21, 99}, Size{19, 1, 41}}) {
    for (int a = 0; a < kLayouts; ++a) {
      for (int b = 0; b < kLayouts; ++b) {
        ASSERT_TRUE(IsExact<float>(size, static_cast<Layout>(a), static_cast<Layout>(b)));
        ASSERT_TRUE(IsExact<double>(size, static_cast<Layout>(a), static_cast<Layout>(b)));
      }
    }
  }
}

TEST_P(GemmTest, TakesEmptyOperands) {
  for (const Size size : {Size{0, 5, 3}, Size{5, 0, 3}, Size{5, 3, 0}, Size{0, 0, 0}}) {
    for (int repeat = 0; repeat < 8; ++repeat) {
      ASSERT_TRUE(IsExact<float>(size, Layout::kRows, Layout::kColumns));
      ASSERT_TRUE(IsExact<double>(size, Layout::kRows, Layout::kColumns));
    }
  }
}

TEST_P(GemmTest, GivesTheSameBitsOnAnyNumberOfThreads) {
  std::vector<float> values(1 << 19);
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
  const float* data = values.data();
  const std::array executors = {MakeThreadExecutor(2), MakeThreadExecutor(3),
                                MakeThreadExecutor(8)};

  for (const auto [m, n, k] :
       {Size{101, 203, 261}, Size{7, 403, 515}, Size{900, 3, 515}, Size{1, 900, 515}}) {
    const MatrixView<float> a_rows{data, k, 1};
    const MatrixView<float> a_columns{data, 1, m};
    const MatrixView<float> b_rows{data + 1, n, 1};
    const MatrixView<float> b_columns{data + 1, 1, k};
    for (const auto& [a, b] :
         {std::pair(a_rows, b_columns), {a_rows, b_rows}, {a_columns, b_rows}}) {
      std::vector<float> expected(m * n);
      Gemm({m, n, k, a, b, expected.data(), n, data}, Parallel(*executor_));
      for (const auto& executor : executors) {
        std::vector<float> actual(m * n);
        Gemm({m, n, k, a, b, actual.data(), n, data}, Parallel(*executor));
        ASSERT_TRUE(actual == expected) << m << " rows on " << executor->threads() << " threads";
      }
    }
  }
}

// Each product has all four pairs of layouts, as views of the same random numbers.
class GemmBitsTest : public GemmTest {
 protected:
  GemmBitsTest() {
    std::ranges::generate(values_,
                          [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
  }

  std::vector<GemmProblem<float>> Problems(std::initializer_list<Size> sizes) const {
    std::vector<GemmProblem<float>> problems;
    const float* data = values_.data();
    for (const auto [m, n, k] : sizes) {
      for (const MatrixView<float> a : {MatrixView{data, k, 1}, MatrixView{data, 1, m}}) {
        for (const MatrixView<float> b : {MatrixView{data + 1, n, 1}, MatrixView{data + 1, 1, k}}) {
          problems.push_back({m, n, k, a, b, nullptr, n});
        }
      }
    }
    return problems;
  }

  std::vector<float> Result(GemmProblem<float> problem) const {
    std::vector<float> c(problem.m * problem.n);
    problem.c = c.data();
    Gemm(problem, Parallel(*executor_));
    return c;
  }

  std::vector<float> values_ = std::vector<float>(1 << 18);
  std::unique_ptr<Executor> threads_ = MakeThreadExecutor(3);
};

TEST_P(GemmBitsTest, ARowDoesNotDependOnTheOthers) {
  for (GemmProblem<float> whole :
       Problems({{71, 203, 261}, {71, 1, 300}, {71, 3, 515}, {50, 43, 4203}, {50, 1, 4203}})) {
    if (random_() % 2 == 0) whole.bias = values_.data();
    for (const bool in_order : {false, true}) {
      whole.in_order = in_order;
      std::vector<float> c(whole.m * whole.n);
      GemmProblem<float> part = whole;
      int64_t row = 0;
      for (const int64_t rows : {in_order ? 1 : 2, 2, 3, 4, 5, 9, 15, 100}) {
        part.m = std::min(rows, whole.m - row);
        part.a.data = whole.a.data + row * whole.a.row_stride;
        part.c = c.data() + row * whole.n;
        Gemm(part, Parallel(*threads_));
        row += part.m;
      }
      ASSERT_TRUE(c == Result(whole)) << whole.n << " columns, depth " << whole.k;
    }
  }
}

TEST_P(GemmBitsTest, ASumInOrderCanBeCutAnywhere) {
  for (GemmProblem<float> whole :
       Problems({{71, 203, 561}, {71, 1, 600}, {1, 1, 600}, {3, 43, 4203}, {30, 3, 4203}})) {
    whole.in_order = true;
    std::vector<float> c(whole.m * whole.n, NAN);
    GemmProblem<float> part = whole;
    part.c = c.data();
    int64_t done = 0;
    for (const int64_t depth : {1, 0, 37, 301, 5000}) {
      part.k = std::min(depth, whole.k - done);
      part.a.data = whole.a.data + done * whole.a.column_stride;
      part.b.data = whole.b.data + done * whole.b.row_stride;
      part.accumulate = done > 0;
      Gemm(part, Parallel(*threads_));
      done += part.k;
    }
    ASSERT_TRUE(c == Result(whole)) << whole.m << " by " << whole.n;
  }
}

INSTANTIATE_TEST_SUITE_P(Simd, GemmBitsTest, testing::SimdTargets(), testing::SimdTargetName);
INSTANTIATE_TEST_SUITE_P(Simd, GemmTest, testing::SimdTargets(), testing::SimdTargetName);

}  // namespace
}  // namespace tally::internal
