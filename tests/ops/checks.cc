#include "tests/ops/checks.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tests/ops/closeness.h"
#include "tests/ops/trial.h"

namespace tally::testing {
namespace {

using internal::IsFloating;
using internal::Message;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

void ExpectRight(const Case& row, const HostValues& values, DType dtype, const Outcome& outcome) {
  EXPECT_EQ(outcome.dtype, row.result_type.value_or(dtype));
  if (row.property != nullptr) return row.property(values, outcome.result);
  ExpectClose(outcome.result, row.reference(values), Tolerance(outcome.dtype));
}

constexpr double kRoundingTolerance = 0x1p-6;

// Updates take only float32.
bool TakesBFloat16(const Case& row) { return std::ranges::count_if(row.types, IsFloating) > 1; }

HostValues DrawBFloat16(const Case& row, int64_t n) {
  HostValues values = Draw(row.inputs, DType::kFloat32, n);
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    if (row.inputs[i].dtype) continue;
    for (double& value : values.tensors[i].values) {
      value = static_cast<float>(internal::BFloat16(static_cast<float>(value)));
    }
  }
  return values;
}

// `expected` is the outcome in float32.
void ExpectRounded(const Outcome& actual, const Outcome& expected) {
  EXPECT_EQ(internal::Widened(actual.dtype), expected.dtype);
  ExpectClose(actual.result, expected.result, IsFloating(actual.dtype) ? kRoundingTolerance : 0);
  for (size_t i = 0; i < expected.gradients.size(); ++i) {
    SCOPED_TRACE(Message("gradient ", i));
    // Its terms were rounded before they cancelled, so the error follows the largest.
    const double largest = std::max(Largest(expected.gradients[i]), Largest(expected.result));
    ExpectClose(actual.gradients[i], expected.gradients[i], 2 * kRoundingTolerance, largest);
  }
}

// The derivative of the result, weighted by `head`, as one input moves along `direction`.
double Slope(const Device& device, const Case& row, HostValues values, const Tensor& head,
             int input, const std::vector<double>& direction) {
  const auto result_after = [&](double step) {
    std::vector<double>& moved = values.tensors[input].values;
    for (size_t i = 0; i < moved.size(); ++i) moved[i] += step * direction[i];
    return Run(device, row, values, {.dtype = DType::kFloat64}).result.values;
  };
  const std::vector<double> above = result_after(kStep);
  const std::vector<double> below = result_after(-2 * kStep);
  double change = 0;
  for (size_t i = 0; i < above.size(); ++i) change += head.values[i] * (above[i] - below[i]);
  return change / (2 * kStep);
}

// Where there are too many elements to move one by one.
void ExpectRightAlongOneDirection(const Device& device, const Case& row, const HostValues& values,
                                  const Trial& trial, const Outcome& outcome) {
  std::minstd_rand random(4);
  for (size_t i = 0; i < trial.wanted.size(); ++i) {
    if (outcome.gradients[i].values.empty()) continue;
    std::vector<double> direction;
    double slope = 0;
    double norm = 0;
    for (const double derivative : outcome.gradients[i].values) {
      slope += direction.emplace_back(random() % 2 == 0 ? 1 : -1) * derivative;
      norm += derivative * derivative;
    }
    EXPECT_NEAR(slope, Slope(device, row, values, outcome.head, trial.wanted[i], direction),
                1e-4 * std::sqrt(norm))
        << "gradient " << i;
  }
}

// The row's result, and then `order` derivatives of it, each folded into one number by fixed
// weights. The weights of the inputs' gradients are the direction in which the inputs move.
struct Derivatives {
  std::vector<double> Along(double step, int order, bool captured) const {
    HostValues moved = values;
    for (const int input : trial.wanted) {
      std::vector<double>& elements = moved.tensors[input].values;
      for (size_t i = 0; i < elements.size(); ++i) elements[i] += step * Weight(i + input);
    }
    internal::StateOf(device).runtime.random.Seed(3);
    Arguments leaves = Upload(device, row.inputs, moved, trial);
    for (const int input : trial.wanted) leaves.arrays[input].AttachGrad();
    const Record record;
    const auto call = [&](std::span<const NDArray> inputs) {
      // Tanh gives the gradient that arrives at the operator a history too.
      const NDArray y = row.call({device, values.n, {inputs.begin(), inputs.end()}});
      return Fold(y + Tanh(y), 0);
    };
    NDArray folded = captured ? Capture(call)(leaves.arrays) : call(leaves.arrays);
    std::vector<NDArray> inputs;
    inputs.reserve(trial.wanted.size());
    for (const int input : trial.wanted) inputs.push_back(leaves[input]);
    std::vector<double> results = {folded.Item<double>()};
    for (int i = 0; i < order; ++i) {
      const std::vector<NDArray> gradients = Grad(folded, inputs);
      folded = Full(device, {}, 0, DType::kFloat64);
      for (size_t j = 0; j < inputs.size(); ++j)
        folded = folded + Fold(gradients[j], trial.wanted[j]);
      results.push_back(folded.Item<double>());
    }
    return results;
  }

  static double Weight(size_t index) { return index % 3 == 0 ? -0.5 : index % 5 == 0 ? 0.25 : 1; }

  NDArray Fold(const NDArray& array, size_t first) const {
    std::vector<double> weights(array.shape().num_elements());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = Weight(i + first);
    return Sum(Cast(array, DType::kFloat64) * FromVector(device, weights, array.shape()));
  }

  const Device& device;
  const Case& row;
  Trial trial = FullTrial(row, DType::kFloat64);
  HostValues values = Draw(row.inputs, trial.dtype, 2);
};

}  // namespace

void CheckValues(const Device& device, const Case& row, int64_t n) {
  for (const DType dtype : row.types) {
    SCOPED_TRACE(Message(dtype, ", kN = ", n));
    const HostValues values = Draw(row.inputs, dtype, n);
    ExpectRight(row, values, dtype, Run(device, row, values, {.dtype = dtype}));
  }
}

void CheckDerivatives(const Device& device, const Case& row) {
  const Trial trial = FullTrial(row, DType::kFloat64);
  if (trial.wanted.empty()) return;
  const HostValues values = Draw(row.inputs, trial.dtype, 2);
  const Outcome all = Run(device, row, values, trial);
  for (size_t i = 0; i < trial.wanted.size(); ++i) {
    const int input = trial.wanted[i];
    SCOPED_TRACE(Message("input ", input));
    Tensor slopes = values[input];
    for (size_t element = 0; element < slopes.values.size(); ++element) {
      std::vector<double> direction(slopes.values.size());
      direction[element] = 1;
      slopes.values[element] = Slope(device, row, values, all.head, input, direction);
    }
    ExpectClose(all.gradients[i], slopes, 1e-7);
    for (const bool chained : {false, true}) {
      const Trial alone{.dtype = trial.dtype, .wanted = {input}, .chained = chained};
      ExpectClose(Run(device, row, values, alone).gradients[0], all.gradients[i], 0);
    }
  }
}

std::string CheckHigherDerivatives(const Device& device, const Case& row) {
  constexpr int kOrder = 3;
  const Derivatives derivatives{device, row};
  if (derivatives.trial.wanted.empty()) return {};
  std::vector<double> exact;
  try {
    exact = derivatives.Along(0, kOrder, /*captured=*/false);
  } catch (const InvalidArgument& error) {
    return error.what();
  }
  const std::vector<double> captured = derivatives.Along(0, kOrder, /*captured=*/true);
  const std::vector<double> above = derivatives.Along(kStep, kOrder - 1, /*captured=*/false);
  const std::vector<double> below = derivatives.Along(-kStep, kOrder - 1, /*captured=*/false);
  for (int order = 1; order <= kOrder; ++order) {
    const double size = 1 + std::abs(exact[order]);
    EXPECT_NEAR(captured[order], exact[order], 1e-12 * size) << "derivative " << order;
    if (!row.smooth) continue;
    EXPECT_NEAR(exact[order], (above[order - 1] - below[order - 1]) / (2 * kStep), 1e-5 * size)
        << "derivative " << order;
  }
  return {};
}

void CheckFloatGradients(const Device& device, const Case& row, int64_t n) {
  if (!row.differentiable) return;
  const HostValues values = Draw(row.inputs, DType::kFloat32, n);
  const Outcome exact = Run(device, row, values, FullTrial(row, DType::kFloat64));
  for (const bool chained : {false, true}) {
    Trial trial = FullTrial(row, DType::kFloat32);
    trial.chained = chained;
    ExpectGradientsClose(Run(device, row, values, trial), exact, trial.dtype);
  }
}

void CheckBFloat16(const Device& device, const Case& row, Layout layout) {
  if (!TakesBFloat16(row)) return;
  for (const int64_t n : {int64_t{row.refuses_empty ? 1 : 0}, kFew}) {
    SCOPED_TRACE(Message("kN = ", n));
    const HostValues values = DrawBFloat16(row, n);
    Trial trial = FullTrial(row, DType::kBFloat16);
    trial.layouts = {layout, Layout::kRowMajor};
    trial.head_layout = layout;
    const Outcome eager = Run(device, row, values, trial);
    ExpectRounded(eager, Run(device, row, values, FullTrial(row, DType::kFloat32)));
    trial.captured = true;
    const Outcome captured = Run(device, row, values, trial);
    ExpectClose(captured.result, eager.result, 0);
    ExpectGradientsClose(captured, eager, trial.dtype);
  }
}

void CheckMixedTypes(const Device& device, const Case& row) {
  if (!TakesBFloat16(row)) return;
  const HostValues values = DrawBFloat16(row, kFew);
  const Trial wide = FullTrial(row, DType::kFloat32);
  const Outcome expected = Run(device, row, values, wide);
  for (size_t i = 0; row.inputs.size() > 1 && i < row.inputs.size(); ++i) {
    if (row.inputs[i].dtype) continue;
    for (const auto& [one, others] : {std::pair(DType::kBFloat16, DType::kFloat32),
                                      std::pair(DType::kFloat32, DType::kBFloat16)}) {
      SCOPED_TRACE(Message("input ", i, " alone is ", one));
      Case mixed = row;
      mixed.inputs[i].dtype = one;
      EXPECT_NO_THROW(
          ExpectRounded(Run(device, mixed, values, FullTrial(mixed, others)), expected));
    }
  }
  const Autocast autocast(DType::kBFloat16);
  ExpectRounded(Run(device, row, values, wide), expected);
}

void CheckHigherDerivativesInBFloat16(const Device& device, const Case& row) {
  constexpr int kOrder = 2;
  if (!TakesBFloat16(row) || !row.differentiable || !row.smooth) return;
  const HostValues values = DrawBFloat16(row, 2);
  const auto derivatives = [&](DType dtype, bool captured) {
    return Derivatives{device, row, FullTrial(row, dtype), values}.Along(0, kOrder, captured);
  };
  std::vector<double> expected;
  try {
    expected = derivatives(DType::kFloat32, /*captured=*/false);
  } catch (const InvalidArgument&) {
    return;  // CheckHigherDerivatives has these refusals.
  }
  const std::vector<double> eager = derivatives(DType::kBFloat16, /*captured=*/false);
  const std::vector<double> captured = derivatives(DType::kBFloat16, /*captured=*/true);
  const double size = 1 + Largest({{kOrder + 1}, expected});
  for (int order = 1; order <= kOrder; ++order) {
    EXPECT_NEAR(eager[order], expected[order], 4 * kRoundingTolerance * size) << order;
    EXPECT_NEAR(captured[order], eager[order], kRoundingTolerance * size) << order;
  }
}

void CheckLayouts(const Device& device, const Case& row) {
  using enum Layout;
  const std::vector<std::vector<Layout>> mixes = {
      {kColumnMajor}, {kGapped}, {kRowMajor, kColumnMajor}, {kColumnMajor, kGapped, kRowMajor}};
  for (const DType dtype : row.types) {
    const HostValues values = Draw(row.inputs, dtype, kFew);
    Trial trial = FullTrial(row, dtype);
    for (const Layout head : {kRowMajor, kColumnMajor, kGapped, kRepeated}) {
      Trial plain = FullTrial(row, dtype);
      if (head == kRepeated) plain.head_layout = kRepeated;
      const Outcome expected = Run(device, row, values, plain);
      for (size_t mix = 0; mix < mixes.size(); ++mix) {
        SCOPED_TRACE(Message(dtype, ", mix ", mix, ", head layout ", static_cast<int>(head)));
        trial.layouts = mixes[mix];
        trial.head_layout = head;
        const Outcome outcome = Run(device, row, values, trial);
        ExpectClose(outcome.result, expected.result, Tolerance(outcome.dtype));
        ExpectGradientsClose(outcome, expected, dtype);
      }
      if (trial.wanted.empty()) break;
    }
  }
}

void CheckEmpty(const Device& device, const Case& row) {
  for (const DType dtype : row.types) {
    SCOPED_TRACE(Message(dtype));
    const HostValues values = Draw(row.inputs, dtype, 0);
    const Trial trial = FullTrial(row, dtype);
    if (row.refuses_empty) {
      EXPECT_THROW(Run(device, row, values, trial), InvalidArgument);
      continue;
    }
    const Outcome outcome = Run(device, row, values, trial);
    ExpectRight(row, values, dtype, outcome);
    if (dtype == DType::kFloat64) ExpectRightAlongOneDirection(device, row, values, trial, outcome);
  }
}

void CheckLarge(std::span<const Device> devices, const Case& row) {
  const Trial trial = FullTrial(row, row.types.front());
  const HostValues values = Draw(row.inputs, trial.dtype, row.large);
  const Outcome first = Run(devices.front(), row, values, trial);
  ExpectRight(row, values, trial.dtype, first);
  ExpectRightAlongOneDirection(devices.front(), row, values, trial, first);
  for (const Device& device : devices.subspan(1)) {
    const Outcome other = Run(device, row, values, trial);
    ExpectSameBits(other.result, first.result);
    for (size_t i = 0; i < first.gradients.size(); ++i) {
      ExpectSameBits(other.gradients[i], first.gradients[i]);
    }
  }
}

void CheckAgainst(const Device& device, const Device& other, const Case& row, int64_t n,
                  bool exact) {
  for (const DType dtype : row.types) {
    SCOPED_TRACE(Message(dtype, ", kN = ", n));
    const Trial trial = FullTrial(row, dtype);
    const HostValues values = Draw(row.inputs, dtype, n);
    const Outcome actual = Run(device, row, values, trial);
    const Outcome expected = Run(other, row, values, trial);
    EXPECT_EQ(actual.dtype, expected.dtype);
    const auto compare = [&](const Tensor& got, const Tensor& want, DType type) {
      if (exact) return ExpectSameBits(got, want);
      ExpectClose(got, want, Tolerance(type));
    };
    compare(actual.result, expected.result, expected.dtype);
    for (size_t i = 0; i < expected.gradients.size(); ++i) {
      SCOPED_TRACE(Message("gradient ", i));
      compare(actual.gradients[i], expected.gradients[i], dtype);
    }
  }
}

void CheckCaptured(const Device& device, const Case& row) {
  for (const int64_t n : {int64_t{row.refuses_empty ? 1 : 0}, kFew}) {
    for (const Layout layout : {Layout::kRowMajor, Layout::kColumnMajor, Layout::kGapped}) {
      SCOPED_TRACE(Message("kN = ", n, ", layout ", static_cast<int>(layout)));
      Trial trial = FullTrial(row, row.types.front());
      trial.layouts = {layout};
      trial.head_layout = layout;
      trial.chained = layout == Layout::kRowMajor && !trial.wanted.empty();
      const HostValues values = Draw(row.inputs, trial.dtype, n);
      const Outcome eager = Run(device, row, values, trial);
      trial.captured = true;
      const Outcome captured = Run(device, row, values, trial);
      ExpectClose(captured.result, eager.result, 0);
      ExpectGradientsClose(captured, eager, trial.dtype);
    }
  }
}

void CheckDryRun(const Device& real, const Device& dry, const Case& row) {
  const auto books = [](const Device& device) {
    return std::pair(device.memory(), internal::StateOf(device).runtime.profiler.AtPeak(device));
  };
  for (const int64_t n : {kFew, std::max(row.large, kFew)}) {
    const HostValues values = Draw(row.inputs, row.types.front(), n);
    for (const bool captured : {false, true}) {
      Trial trial = FullTrial(row, row.types.front());
      trial.captured = captured;
      if (n == kFew) trial.layouts = {Layout::kGapped};  // Which many kernels need a copy of.
      for (const Device& device : {real, dry}) {
        device.ResetPeak();
        Run(device, row, values, trial);
      }
      EXPECT_EQ(books(dry), books(real)) << "kN = " << n << (captured ? ", captured" : "");
    }
  }
}

size_t CheckHistory(Runtime& runtime, const Case& row) {
  const auto nodes = [&](bool captured) {
    const ProfilerScope scope("net:block");
    const Trial trial{.dtype = row.types.front(), .captured = captured};
    runtime.profiler().Start();
    Run(runtime.cpu(), row, Draw(row.inputs, trial.dtype, kFew), trial);
    runtime.profiler().Stop();
    std::set<std::string> names;
    for (const OperatorTime& time : runtime.profiler().OperatorTimes()) {
      EXPECT_THAT(time.scope, StartsWith("net:block"));
      EXPECT_NE(time.name, "");
      names.insert(time.scope + ":" + time.name);
    }
    return names;
  };
  const std::set<std::string> eager = nodes(/*captured=*/false);
  EXPECT_EQ(nodes(/*captured=*/true), eager);
  return eager.size();
}

void CheckRefusal(const Device& device, const Refusal& row) {
  const Arguments arguments =
      Upload(device, row.inputs, Draw(row.inputs, DType::kFloat32, kFew), {});
  const ProfilerScope scope("block");
  const auto throws =
      ThrowsMessage<InvalidArgument>(AllOf(StartsWith("block"), HasSubstr(row.message)));
  if (row.by_kernel) {
    const NDArray result = row.call(arguments);
    EXPECT_THAT([&] { result.ToVector<double>(); }, throws);
  } else {
    const MemoryStats before = device.memory();
    EXPECT_THAT([&] { row.call(arguments); }, throws);
    EXPECT_TRUE(device.memory() == before);
  }
}

std::set<std::string> Exercise(const Device& device, const Case& row) {
  const Trial trial = FullTrial(row, row.types.front());
  return Run(device, row, Draw(row.inputs, trial.dtype, kFew), trial).rules;
}

}  // namespace tally::testing
