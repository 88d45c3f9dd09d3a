// The faults that reviewers found in MXNet's profiler, and the checks that would have found them.

#include <thread>

#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using checks::RequireGolden;
using checks::RequireNoneUnknown;
using checks::RequireRow;
using checks::WriteGolden;

class Scale : public nn::Block {
 public:
  Scale() : Block("scale"), factor_(AddParameter("factor", {4}, nn::Constant(2))) {}
  explicit Scale(const nn::Parameter& shared)
      : Block("scale"), factor_(AddParameter("factor", shared)) {}

  const nn::Parameter& factor() const { return factor_; }

 private:
  NDArray Forward(const NDArray& x) override { return Tanh(x * factor_.value(), "squashed"); }

  nn::Parameter factor_;
};

class NamingTest : public RuntimeTest {
 protected:
  static NDArray Input(const Device& device) {
    const ProfilerScope scope("input");
    return Ones(device, {2, 4});
  }

  static std::vector<Allocation> ProfileInANewRuntime() {
    Runtime runtime(RuntimeOptions::GluonReference());
    nn::Sequential net = SmallMlp(runtime.cpu());
    net.Hybridize();
    const Record record;
    net(Input(runtime.cpu())).Backward();
    return runtime.profiler().GluonRows(runtime.cpu());
  }

  ScratchFolder folder_;
  std::filesystem::path golden_ = folder_.path() / "golden.txt";
};

TEST_F(NamingTest, RecordingAndCaptureKeepAUsersNodeName) {
  for (const bool hybridize : {false, true}) {
    Scale net;
    net.Initialize(cpu_);
    if (hybridize) net.Hybridize();
    const Record record;
    const NDArray y = net(Input(cpu_));
    y.Backward();
    RequireRow(Live(), "scale:squashed", 32, Role::kActivation);
    RequireRow(runtime_.profiler().GluonRows(cpu_), "scale:squashed", 32);
    EXPECT_EQ(y.name(), "squashed");
  }
}

TEST_F(NamingTest, ParameterNamesHoldNoIdsAndNoGlobalCounts) {
  for (int net_number = 0; net_number < 2; ++net_number) {
    nn::Sequential net = SmallMlp(cpu_);
    const Record record;
    net(Input(cpu_)).Backward();
    RequireRow(Live(), "mlp:dense0:weight", 256, Role::kParameter);
    RequireRow(Live(), "mlp:dense1:bias", 12, Role::kGradient);
  }
}

TEST_F(NamingTest, InitializationIsAttributedEvenWhenDeferred) {
  Scale at_once;
  at_once.Initialize(cpu_);
  nn::Sequential deferred = SmallMlp(cpu_);
  deferred.Hybridize();
  deferred(Input(cpu_));
  const std::vector<Allocation> all_that_was_held = runtime_.profiler().GluonRows(cpu_);
  RequireNoneUnknown(all_that_was_held);
  RequireRow(all_that_was_held, "scale:in_arg:factor", 16);
  RequireRow(all_that_was_held, "mlp:dense1:in_arg:weight", 192);
}

TEST_F(NamingTest, AScopeDoesNotLeakIntoAnotherThread) {
  const ProfilerScope scope("main");
  NDArray theirs;
  std::thread([&] {
    const ProfilerScope other("other");
    theirs = Zeros(cpu_, {1});
  }).join();
  const NDArray ours = Zeros(cpu_, {2});
  RequireRow(Live(), "other:zeros", 4);
  RequireRow(Live(), "main:zeros", 8);
}

TEST_F(NamingTest, PendingWorkKeepsTheScopeOfItsCall) {
  Runtime deferring({}, {.executor = internal::MakeShuffledExecutor(1)});
  NDArray product;
  {
    const ProfilerScope scope("early");
    const NDArray x = Ones(deferring.cpu(), {128, 128});
    product = MatMul(x, x);
  }
  const ProfilerScope scope("late");
  deferring.WaitAll();
  RequireRow(deferring.profiler().Live(deferring.cpu()), "early:matmul", 65536);
}

TEST_F(NamingTest, EachParameterHasExactlyOneOwner) {
  nn::Sequential net("tied");
  net.Add(Scale(net.Add(Scale()).factor()));
  net.Initialize(cpu_);
  const ProfilerScope scope("loose");
  const nn::Parameter loose(cpu_, "offset", {3}, nn::Constant(0));
  loose.grad();
  for (const auto& [key, parameter] : net.Parameters()) parameter.grad();
  EXPECT_THAT(Owners(Live()), ::testing::UnorderedElementsAre(
                                  "tied:scale0:factor/parameter", "tied:scale0:factor/gradient",
                                  "loose:offset/parameter", "loose:offset/gradient"));
}

TEST_F(NamingTest, TakingAnotherModelsValuesChangesNoName) {
  nn::Sequential net = SmallMlp(cpu_);
  net(Input(cpu_));
  WriteGolden(Live(), golden_);
  {
    nn::Sequential source("pretrained");
    source.Add(nn::Dense(16));
    source.Add(nn::Dropout(0));
    source.Add(nn::Dense(3));
    source.Initialize(cpu_);
    source(Input(cpu_));
    net.CopyFrom(source);
    EXPECT_EQ(Weights(net), Weights(source));
  }
  RequireGolden(Live(), golden_);
}

TEST_F(NamingTest, ProfilingTwiceInOneProcessGivesTheSameRows) {
  WriteGolden(ProfileInANewRuntime(), golden_);
  RequireGolden(ProfileInANewRuntime(), golden_);
  RequireRow(ProfileInANewRuntime(), "input:in_arg:data", 32);
}

TEST_F(NamingTest, RequireRowShowsWhatThereIsInstead) {
  const NDArray x = Input(cpu_);
  EXPECT_THROW_WITH(RequireRow(Live(), "input:ones", 8), Error, "input:ones (data, 32 of 64");
  EXPECT_THROW_WITH(RequireRow(Live(), "ones", 32), Error, "no row is ones with 32 bytes");
  EXPECT_THROW_WITH(RequireRow(Live(), "input:ones", 32, Role::kState), Error, "(state)");
}

TEST_F(NamingTest, ARowOutsideEveryScopeIsUnknown) {
  const NDArray stray = Zeros(cpu_, {1});
  EXPECT_THROW_WITH(RequireNoneUnknown(Live()), Error, "zeros (data, 4 of 64 bytes) at naming_");
  EXPECT_THROW_WITH(RequireNoneUnknown(runtime_.profiler().GluonRows(cpu_)), Error, "<unk>:_zeros");
}

TEST_F(NamingTest, AGoldenFileHasNoSourcesAndGivesADiff) {
  EXPECT_THROW_WITH(RequireGolden({}, golden_), IoError, "WriteGolden makes one");
  const NDArray kept = Zeros(cpu_, {1}, "two\nlines");
  NDArray changed = Zeros(cpu_, {2});
  WriteGolden(Live(), golden_);
  EXPECT_EQ(ContentsOf(golden_),
            "two\\nlines (data, 4 of 64 bytes)\nzeros (data, 8 of 64 bytes)\n");
  changed = Zeros(cpu_, {3});
  EXPECT_THROW_WITH(RequireGolden(Live(), golden_), Error,
                    "(-):\n+ zeros (data, 12 of 64 bytes)\n- zeros (data, 8 of 64 bytes)");
}

}  // namespace
}  // namespace tally::testing
