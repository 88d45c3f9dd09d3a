#include <array>
#include <atomic>
#include <filesystem>
#include <fstream>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/invoke.h"
#include "tests/ops/checks.h"
#include "tests/ops/guarded_backend.h"
#include "tests/ops/table.h"
#include "tests/support/simd_targets.h"

namespace tally::testing {
namespace {

using internal::Backend;
using internal::Executor;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// A runtime whose kernels all run between guard bytes.
struct Guarded {
  GuardedBackend* backend = nullptr;
  Runtime runtime{{.threads = 1}, {.wrap_backend = [this](std::unique_ptr<Backend> inner) {
                    auto guarded = std::make_unique<GuardedBackend>(std::move(inner));
                    backend = guarded.get();
                    return guarded;
                  }}};
  Device device = runtime.cpu();
};

// Three threads, and a count of the loops that had more than one part.
class SplitCounter final : public Executor {
 public:
  explicit SplitCounter(std::atomic<int>& splits) : splits_(splits) {}

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    if (count > 1) ++splits_;
    inner_->ParallelFor(count, body);
  }
  void Submit(internal::Job& job) override { inner_->Submit(job); }
  void Wait(absl::FunctionRef<void(internal::Waker&)> arm) override { inner_->Wait(arm); }
  int threads() const override { return inner_->threads(); }
  bool PrefersCaller(int64_t cost) const override { return inner_->PrefersCaller(cost); }

 private:
  std::atomic<int>& splits_;
  std::unique_ptr<Executor> inner_ = internal::MakeParallelExecutor(3);
};

std::set<std::string> OperatorsInTheSources() {
  constexpr std::string_view kMarker = " kName = \"";
  std::set<std::string> names;
  for (const char* folder : {"imperative", "ops"}) {
    const auto root = std::filesystem::path(TALLY_SOURCE_DIR) / folder;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
      if (!entry.is_regular_file()) continue;
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) {
        const size_t marker = line.find(kMarker);
        if (marker == std::string::npos || line.find("static ") > marker) continue;
        const size_t begin = marker + kMarker.size();
        names.insert(line.substr(begin, line.find('"', begin) - begin));
      }
    }
  }
  return names;
}

using OperatorTableOnTarget = EachSimdTarget;

TEST_P(OperatorTableOnTarget, ValuesMatchTheReferences) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) {
    for (const int64_t n : {int64_t{1}, kFew}) CheckValues(cpu.device, row, n);
  });
}

TEST_P(OperatorTableOnTarget, Float32GradientsMatchFloat64) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) {
    for (const int64_t n : {int64_t{1}, kFew}) CheckFloatGradients(cpu.device, row, n);
  });
}

INSTANTIATE_TEST_SUITE_P(Simd, OperatorTableOnTarget, SimdTargets(), SimdTargetName);

TEST(OperatorTable, GradientsMatchFiniteDifferences) {
  Runtime runtime({.threads = 1});
  ForEachCase([&](const Case& row) { CheckDerivatives(runtime.cpu(), row); });
}

TEST(OperatorTable, HigherDerivativesMatchFiniteDifferencesOrAreRefused) {
  Runtime runtime({.threads = 1});
  ForEachCase([&](const Case& row) {
    EXPECT_THAT(CheckHigherDerivatives(runtime.cpu(), row),
                ::testing::AnyOf(
                    "", ::testing::ContainsRegex(
                            "(attention|batch_norm|recurrent|custom) has no higher derivative")));
  });
}

TEST(OperatorTable, BFloat16IsFloat32Rounded) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) {
    for (const Layout layout : {Layout::kColumnMajor, Layout::kGapped}) {
      CheckBFloat16(cpu.device, row, layout);
    }
  });
}

TEST(OperatorTable, BFloat16MixesWithFloat32) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) { CheckMixedTypes(cpu.device, row); });
}

TEST(OperatorTable, BFloat16HasHigherDerivatives) {
  Runtime runtime({.threads = 1});
  ForEachCase([&](const Case& row) { CheckHigherDerivativesInBFloat16(runtime.cpu(), row); });
}

TEST(OperatorTable, LayoutsChangeNothing) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) { CheckLayouts(cpu.device, row); });
}

TEST(OperatorTable, CaptureChangesNothing) {
  Runtime runtime({.threads = 1});
  ForEachCase([&](const Case& row) { CheckCaptured(runtime.cpu(), row); });
}

TEST(OperatorTable, EveryOperatorKeepsItsFullNameInAHistory) {
  Runtime runtime({.threads = 2});
  size_t nodes = 0;
  ForEachCase([&](const Case& row) { nodes += CheckHistory(runtime, row); });
  EXPECT_GE(nodes, WholeTable().cases.size());
}

TEST(OperatorTable, DryRunsAreExact) {
  Runtime real({.threads = 2});
  Runtime dry({.dry_run = true});
  ForEachCase([&](const Case& row) { CheckDryRun(real.cpu(), dry.cpu(), row); });
}

TEST(OperatorTable, EmptyInputsWorkOrAreRefused) {
  const Guarded cpu;
  ForEachCase([&](const Case& row) { CheckEmpty(cpu.device, row); });
}

TEST(OperatorTable, LargeResultsAreRightAndEqualOnAnySchedule) {
  const Guarded serial;
  std::atomic<int> splits = 0;
  Runtime threaded({}, {.executor = std::make_unique<SplitCounter>(splits)});
  Runtime shuffled({}, {.executor = internal::MakeShuffledExecutor(7)});
  ForEachCase([&](const Case& row) {
    if (row.large == 0) return;
    splits = 0;
    CheckLarge(std::array{serial.device, threaded.cpu(), shuffled.cpu()}, row);
    EXPECT_GT(splits, 0) << "the row's large size is too small to be divided";
  });
}

TEST(OperatorTable, BadArgumentsAreNamedAndTakeNoMemory) {
  for (const Refusal& row : WholeTable().refusals) {
    SCOPED_TRACE(row.message);
    CheckRefusal(Guarded().device, row);
    CheckRefusal(Runtime({.threads = 3}).cpu(), row);
  }
}

TEST(OperatorTable, HasARowForEveryOperator) {
  const Guarded cpu;
  std::set<std::string> covered;
  ForEachCase([&](const Case& row) { covered.merge(Exercise(cpu.device, row)); });
  covered.merge(cpu.backend->launched());
  EXPECT_THAT(covered, ::testing::ContainerEq(OperatorsInTheSources()));
}

// Runs `mistake` on arrays of one element.
struct FaultyOp final : internal::Op<FaultyOp> {
  static constexpr std::string_view kName = "faulty";
  using Mistake = void (*)(float* input, float* output, float* workspace);

  explicit FaultyOp(Mistake mistake) : mistake(mistake) {}

  internal::Specs Infer(internal::InputSpecs inputs) const override { return {inputs[0]}; }
  internal::Attributes attributes() const override { return {}; }
  size_t CpuWorkspaceBytes(internal::InputSpecs /*inputs*/) const override { return sizeof(float); }
  void Run(const internal::CpuCall& call) const {
    mistake(call.inputs[0].As<float>(), call.outputs[0].As<float>(),
            reinterpret_cast<float*>(call.workspace.data()));
  }
  static void Run(const internal::CudaCall& /*call*/) { throw Error("only for the CPU"); }

  Mistake mistake;
};

float RunFaulty(FaultyOp::Mistake mistake) {
  const Guarded cpu;
  return internal::Apply(FaultyOp(mistake), {}, Ones(cpu.device, {1})).Item<float>();
}

TEST(GuardedBackend, CatchesStrayWrites) {
  for (const FaultyOp::Mistake mistake : std::initializer_list<FaultyOp::Mistake>{
           [](float* input, float* output, float*) { output[1] = input[1]; },
           [](float*, float* output, float*) { output[-1] = 0; },
           [](float* input, float*, float*) { input[0] = 0; },
           [](float*, float*, float* workspace) { workspace[1] = 0; }}) {
    EXPECT_THAT([&] { RunFaulty(mistake); },
                ThrowsMessage<Error>(HasSubstr("faulty wrote outside its outputs")));
  }
}

TEST(GuardedBackend, TurnsStrayReadsIntoNan) {
  EXPECT_EQ(RunFaulty([](float* input, float* output, float*) { *output = *input; }), 1);
  for (const FaultyOp::Mistake mistake : std::initializer_list<FaultyOp::Mistake>{
           [](float* input, float* output, float*) { *output = input[1]; },
           [](float* input, float* output, float*) { *output += *input; },
           [](float*, float* output, float* workspace) { *output = *workspace; }}) {
    EXPECT_THAT(RunFaulty(mistake), ::testing::IsNan());
  }
}

}  // namespace
}  // namespace tally::testing
