// The elementwise and update kernels on each instruction set, against scalar float64.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <numbers>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/update/update_op.h"
#include "tally/tally.h"
#include "tests/support/simd_targets.h"

namespace tally::internal {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using Doubles = std::vector<double>;
using Floats = std::vector<float>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Special values, then every magnitude, then a fine grid where the functions bend.
Floats Arguments() {
  Floats values = {NAN, INFINITY, -INFINITY, 0, -0.0F, 1, -1, 88.7F, 88.8F, -87, -104};
  for (float x = 1e-30F; x < 1e38F; x *= 1.7F) values.insert(values.end(), {x, -x});
  for (int i = -1200; i <= 1200; ++i) values.push_back(static_cast<float>(i) / 101);
  return values;
}

// Relatively, or within `floor`.
bool IsNear(double actual, double expected, double tolerance, double floor) {
  const auto rounded = static_cast<float>(expected);
  if (std::isnan(rounded)) return std::isnan(actual);
  if (std::isinf(rounded)) return actual == rounded;
  return std::abs(actual - expected) <= tolerance * std::abs(expected) + floor;
}

double NormalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

class SimdTest : public testing::EachSimdTarget {
 protected:
  using Function = std::function<NDArray(const NDArray&)>;
  using Reference = std::function<double(double)>;

  template <typename T>
  NDArray Vector(const std::vector<T>& values) {
    return FromVector(cpu_, values, {std::ssize(values)});
  }

  // 1, 2, 3 and so on.
  NDArray Counting(const Shape& shape) {
    Floats values(shape.num_elements());
    std::iota(values.begin(), values.end(), 1.0F);
    return FromVector(cpu_, values, shape);
  }

  void ExpectMatches(const Function& function, const Reference& reference, double tolerance = 1e-6,
                     double floor = 1e-37) {
    const Floats x = Arguments();
    const Floats y = function(Vector(x)).ToVector<float>();
    for (size_t i = 0; i < x.size(); ++i) {
      ASSERT_PRED4(IsNear, y[i], reference(x[i]), tolerance, floor) << "at " << x[i];
    }
  }

  // `function` is differentiated under a head gradient of 3.
  void ExpectSlope(const Function& function, const Reference& slope, double floor) {
    const auto gradient = [&](NDArray x) {
      x.AttachGrad();
      const Record record;
      function(x).Backward(Full(cpu_, x.shape(), 3));
      return x.grad();
    };
    ExpectMatches(gradient, [&](double x) { return 3 * slope(x); }, 1e-6, floor);
  }

  Runtime runtime_{{.threads = 2}};
  Device cpu_ = runtime_.cpu();
};

TEST_P(SimdTest, ArithmeticMatchesFloat64) {
  const auto three = [&](const NDArray& x) { return Full(cpu_, x.shape(), 3); };
  ExpectMatches([&](auto& x) { return x + three(x); }, [](double x) { return x + 3; });
  ExpectMatches([&](auto& x) { return x - three(x); }, [](double x) { return x - 3; });
  ExpectMatches([&](auto& x) { return x * three(x); }, [](double x) { return x * 3; });
  ExpectMatches([&](auto& x) { return three(x) / x; }, [](double x) { return 3 / x; });
  ExpectSlope([&](auto& x) { return three(x) / x; }, [](double x) { return -3 / x / x; }, 2e-37);
  ExpectSlope([](auto& x) { return 3 / x; }, [](double x) { return -3 / x / x; }, 2e-37);

  const auto expect_same = [&](auto formula) { ExpectMatches(formula, formula); };
  expect_same([](const auto& x) { return -x; });
  expect_same([](const auto& x) { return x + 3; });
  expect_same([](const auto& x) { return x - 3; });
  expect_same([](const auto& x) { return x * 3; });
  expect_same([](const auto& x) { return x / 3; });
  expect_same([](const auto& x) { return 3 - x; });
  expect_same([](const auto& x) { return 3 / x; });
}

TEST_P(SimdTest, ActivationsMatchFloat64) {
  ExpectMatches([](auto& x) { return Relu(x); }, [](double x) { return x < 0 ? 0 : x; }, 0, 0);
  ExpectMatches([](auto& x) { return Tanh(x); }, [](double x) { return std::tanh(x); });
  ExpectMatches([](auto& x) { return Sigmoid(x); },
                [](double x) { return 1 / (1 + std::exp(-x)); });
  // In the far tail, the rounding of x * x alone costs more than 1e-6.
  ExpectMatches([](auto& x) { return Gelu(x); },
                [](double x) { return x == -kInfinity ? 0 : x * NormalCdf(x); }, 1e-6, 1e-8);
}

// These subtract numbers near 1, so their errors are absolute.
TEST_P(SimdTest, ActivationGradientsMatchFloat64) {
  ExpectSlope([](auto& x) { return Relu(x); }, [](double x) { return x <= 0 ? 0 : 1; }, 0);
  ExpectSlope([](auto& x) { return Tanh(x); }, [](double x) { return std::pow(std::cosh(x), -2); },
              2e-6);
  ExpectSlope([](auto& x) { return Sigmoid(x); },
              [](double x) { return 1 / (2 + 2 * std::cosh(x)); }, 1e-6);
  const auto gelu_slope = [](double x) {
    const double density = std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
    return NormalCdf(x) + (std::isinf(x) ? 0 : x * density);
  };
  ExpectSlope([](auto& x) { return Gelu(x); }, gelu_slope, 1e-6);
}

TEST_P(SimdTest, MathMatchesTheStandardLibraryAtEveryMagnitude) {
  ExpectMatches([](auto& x) { return Sin(x); }, [](double x) { return std::sin(x); });
  ExpectMatches([](auto& x) { return Cos(x); }, [](double x) { return std::cos(x); });
  ExpectMatches([](auto& x) { return Erf(x); }, [](double x) { return std::erf(x); });
  ExpectMatches([](auto& x) { return Floor(x); }, [](double x) { return std::floor(x); }, 0, 0);
  ExpectMatches([](auto& x) { return Round(x); }, [](double x) { return std::rint(x); }, 0, 0);
  ExpectMatches([](auto& x) { return Elu(x); }, [](double x) { return x > 0 ? x : std::expm1(x); });
  ExpectMatches([](auto& x) { return Softplus(x); },
                [](double x) { return x > 20 ? x : std::log1p(std::exp(x)); });
}

TEST_P(SimdTest, ExponentialsAndLogarithmsMatchTheStandardLibrary) {
  ExpectMatches([](auto& x) { return Exp(x); }, [](double x) { return std::exp(x); });
  ExpectMatches([](auto& x) { return Log(x); }, [](double x) { return std::log(x); });
  ExpectMatches([](auto& x) { return Log1p(x); }, [](double x) { return std::log1p(x); });
}

TEST_P(SimdTest, PowersMatchTheStandardLibraryAndWholeOnesAreExact) {
  for (const float other : {-7.0F, -1.0F, 0.0F, 0.3F, 1.001F, 4.0F, 3e9F, INFINITY}) {
    SCOPED_TRACE(other);
    const NDArray scalar = Full(cpu_, {}, other);
    ExpectMatches([&](auto& x) { return tally::Pow(x, scalar); },
                  [&](double x) { return std::pow(x, other); }, 1e-7);
    ExpectMatches([&](auto& x) { return tally::Pow(scalar, x); },
                  [&](double x) { return std::pow(other, x); }, 1e-7);
  }
  EXPECT_THAT(tally::Pow(-3, Vector<float>({2, 5, 15})).ToVector<float>(),
              ElementsAre(9, -243, -14348907));
}

TEST_P(SimdTest, PartialVectorsAreReadAtEveryPlaceInAPage) {
  constexpr int64_t kFloatsInPage = 1024;
  const NDArray x = Counting({kFloatsInPage + 3});
  for (int64_t i = 0; i < kFloatsInPage; ++i) {
    ASSERT_THAT((-Slice(x, 0, i, i + 3)).ToVector<double>(), ElementsAre(-i - 1, -i - 2, -i - 3));
  }
}

TEST_P(SimdTest, BitsDoNotDependOnPositionOrStride) {
  const float expected = Gelu(Full(cpu_, {}, -0.73)).Item<float>();
  for (int64_t size = 1; size <= 35; ++size) {
    const NDArray x = Full(cpu_, {size, 3}, -0.73);
    EXPECT_THAT(Gelu(x).ToVector<float>(), Each(expected));
    EXPECT_THAT(Gelu(Slice(x, 1, 1, 2)).ToVector<float>(), Each(expected));
  }
}

// Short and long rows, within one parallel range and across several.
const Shape kMatrices[] = {{1, 1}, {7, 3}, {33, 65}, {3, 700}, {6001, 3}, {70, 301}, {2, 17001}};

TEST_P(SimdTest, OperandsMayBeBroadcastTransposedOrSliced) {
  for (const Shape& shape : kMatrices) {
    const int64_t rows = shape[0];
    const int64_t columns = shape[1];
    const auto expect = [&](const NDArray& b, int64_t first, int64_t down, int64_t across) {
      Floats expected;
      for (int64_t i = 0; i < shape.num_elements(); ++i) {
        const int64_t subtracted = first + i / columns * down + i % columns * across;
        expected.push_back(i - subtracted);
      }
      EXPECT_TRUE((Counting(shape) - b).ToVector<float>() == expected) << shape << b.shape();
    };
    expect(Counting({}), 0, 0, 0);
    expect(Counting({columns}), 0, 0, 1);
    expect(Counting({rows, 1}), 0, 1, 0);
    expect(Transpose(Counting({columns, rows})), 0, 1, rows);
    expect(Slice(Counting({rows, columns + 2}), 1, 1, -1), 1, columns + 2, 1);
  }
}

TEST_P(SimdTest, WritingToASliceLeavesItsNeighbours) {
  for (const Shape& shape : kMatrices) {
    const int64_t width = shape[1] + 2;
    const NDArray whole = Full(cpu_, {shape[0], width}, -1);
    const NDArray inner = Slice(whole, 1, 1, -1);
    Invoke(FillOp(SpecOf(inner), 5), {}, {}, {.targets = {&inner, 1}});
    Invoke(AddOp(), Pack(inner, Counting(shape)), {}, {.targets = {&inner, 1}});

    Floats expected;
    float next = 6;
    for (int64_t i = 0; i < shape[0] * width; ++i) {
      expected.push_back(i % width == 0 || i % width == width - 1 ? -1 : next++);
    }
    EXPECT_TRUE(whole.ToVector<float>() == expected) << shape;
  }
}

TEST_P(SimdTest, CopiesFollowEveryOrderOfAxes) {
  const NDArray x = Counting({3, 37, 2, 70});
  std::vector<int> axes = {0, 1, 2, 3};
  do {
    const NDArray view = Permute(x, axes);
    const Floats expected = view.ToVector<float>();
    for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
      const NDArray copy = Apply(CopyOp(dtype, CopyOp::Order::kRowMajor), {}, view);
      EXPECT_TRUE(copy.ToVector<float>() == expected) << view.shape() << dtype;
    }
  } while (std::next_permutation(axes.begin(), axes.end()));
}

TEST_P(SimdTest, CopiesSaturateAndArithmeticWraps) {
  const NDArray x = Vector<float>({NAN, -1e30F, -2.9F, 300.5F, 0x1p31F});
  EXPECT_THAT(Apply(CopyOp(DType::kUInt8), {}, x).ToVector<uint8_t>(),
              ElementsAre(0, 0, 0, 255, 255));
  const NDArray whole = Apply(CopyOp(DType::kInt32), {}, x);
  EXPECT_THAT(whole.ToVector<int32_t>(), ElementsAre(0, INT32_MIN, -2, 300, INT32_MAX));
  EXPECT_THAT((whole + 1).ToVector<int32_t>(), ElementsAre(1, INT32_MIN + 1, -1, 301, INT32_MIN));
  EXPECT_THAT((-whole).ToVector<int32_t>(), ElementsAre(0, INT32_MIN, 2, -300, -INT32_MAX));
  EXPECT_EQ((Vector<int64_t>({INT64_MAX}) * 2).Item<int64_t>(), -2);
  EXPECT_EQ((Vector<uint8_t>({1}) - 2).Item<uint8_t>(), 255);
}

class UpdateKernelTest : public SimdTest {
 protected:
  static constexpr double kRate = 0.1;
  static constexpr int kSteps = 3;

  // Takes (step, gradient, value, first state, second state).
  using Rule = std::function<void(int, double, double&, double&, double&)>;

  // Runs `op` on three parameters, of which one spans parallel ranges.
  void ExpectFollows(const Operator& op, int per_parameter, const Rule& rule,
                     const NDArray& steps = {}) {
    Arrays gradients;
    std::vector<NDArray> targets;
    std::vector<Doubles> starts;
    for (const int64_t size : {5, 17001, 19}) {
      gradients.push_back(RandomUniform(cpu_, {size}, 1, 2));
      starts.push_back(targets.emplace_back(RandomNormal(cpu_, {size})).ToVector<double>());
      for (int i = 1; i < per_parameter; ++i) targets.push_back(Zeros(cpu_, {size}));
    }
    if (steps.defined()) targets.push_back(steps);
    for (int i = 0; i < kSteps; ++i) Invoke(op, gradients, {}, {.targets = targets});

    for (size_t p = 0; p < gradients.size(); ++p) {
      const Doubles gradient = gradients[p].ToVector<double>();
      const Doubles actual = targets[p * per_parameter].ToVector<double>();
      for (size_t i = 0; i < actual.size(); ++i) {
        double value = starts[p][i];
        double first = 0;
        double second = 0;
        for (int step = 1; step <= kSteps; ++step) rule(step, gradient[i], value, first, second);
        ASSERT_NEAR(actual[i], value, 2e-6) << "parameter " << p << ", element " << i;
      }
    }
  }

  std::shared_ptr<const double> rate_ = std::make_shared<double>(kRate);
};

TEST_P(UpdateKernelTest, SgdFollowsItsFormula) {
  for (const SgdRule rule : {SgdRule{}, SgdRule{0.9, 0.1, false}, SgdRule{0.9, 0, true}}) {
    const auto step = [&](int, double gradient, double& value, double& velocity, double&) {
      gradient += rule.weight_decay * value;
      velocity = rule.momentum * velocity + gradient;
      value -= kRate * (rule.nesterov ? gradient + rule.momentum * velocity : velocity);
    };
    ExpectFollows(SgdUpdateOp(rate_, rule), rule.momentum == 0 ? 1 : 2, step);
  }
}

TEST_P(UpdateKernelTest, AdamFollowsItsFormulaAndCountsItsSteps) {
  for (const bool decoupled : {false, true}) {
    const auto step = [&](int t, double gradient, double& value, double& m, double& v) {
      if (decoupled) {
        value -= kRate * 0.1 * value;
      } else {
        gradient += 0.1 * value;
      }
      m = 0.8 * m + 0.2 * gradient;
      v = 0.9 * v + 0.1 * gradient * gradient;
      value -= kRate * m / (1 - std::pow(0.8, t)) / (std::sqrt(v / (1 - std::pow(0.9, t))) + 0.01);
    };
    const NDArray steps = Vector<int64_t>({0, 7, 0, 0});
    ExpectFollows(AdamUpdateOp(rate_, {0.8, 0.9, 0.01, 0.1, decoupled}, {3, 0, 2}, 4), 3, step,
                  steps);
    EXPECT_THAT(steps.ToVector<int64_t>(), ElementsAre(kSteps, 7, kSteps, kSteps));
  }
}

INSTANTIATE_TEST_SUITE_P(Simd, SimdTest, testing::SimdTargets(), testing::SimdTargetName);
INSTANTIATE_TEST_SUITE_P(Simd, UpdateKernelTest, testing::SimdTargets(), testing::SimdTargetName);

}  // namespace
}  // namespace tally::internal
