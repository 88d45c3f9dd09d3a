#include <thread>

#include "tally/profiler/report/formats.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsSupersetOf;
using ::testing::StartsWith;

using ProfilerTest = RuntimeTest;

TEST_F(ProfilerTest, ARowSaysWhoWhatWhereAndHowMuch) {
  const ProfilerScope outer("data");
  const ProfilerScope inner("train");
  const int line = __LINE__ + 1;
  const NDArray x = Zeros(cpu_, {10, 10}, "images");
  EXPECT_THAT(Live(), ElementsAre(Allocation{.scope = "data:train",
                                             .name = "images",
                                             .role = Role::kData,
                                             .source = "profiler_test.cc:" + std::to_string(line),
                                             .requested_bytes = 400,
                                             .actual_bytes = 448,
                                             .reused = false}));
}

TEST_F(ProfilerTest, ThePeakRemembersWhatHasBeenFreed) {
  const NDArray kept = Zeros(cpu_, {16}, "kept");
  Zeros(cpu_, {1000}, "brief");
  const NDArray late = Zeros(cpu_, {16}, "late");
  EXPECT_THAT(Owners(AtPeak()), ElementsAre("kept/data", "brief/data"));
  cpu_.ResetPeak();
  EXPECT_THAT(Owners(AtPeak()), ElementsAre("kept/data", "late/data"));
}

TEST_F(ProfilerTest, ThePeakKeepsTheNameOfAnArrayWhoseMemoryWasTakenOver) {
  NDArray x = Ones(cpu_, {16}, "mine");
  x = std::move(x) * 2;
  EXPECT_THAT(Owners(AtPeak()), ElementsAre("mine/data"));
  EXPECT_THAT(Owners(Live()), ElementsAre("multiply_scalar/activation"));
}

TEST_F(ProfilerTest, EveryByteOfTrainingHasAnOwnerInTheUsersCode) {
  nn::Sequential net = SmallMlp(cpu_);
  nn::Adam adam(net.Parameters());
  const NDArray x = RandomNormal(cpu_, {64, 8}, 0, 1, "x");
  const NDArray labels = RandomInt(cpu_, {64}, 0, 3, "labels");
  for (int step = 0; step < 3; ++step) TrainStep(net, adam, x, labels);

  EXPECT_EQ(ActualBytes(Live()), cpu_.memory().live_bytes);
  EXPECT_EQ(ActualBytes(AtPeak()), cpu_.memory().peak_bytes);
  EXPECT_THAT(Owners(AtPeak()),
              IsSupersetOf({"x/data", "mlp:dense0:weight/parameter", "mlp:dense0:weight/gradient",
                            "mlp:dense1:bias/optimizer state", "mlp:dense0:tanh/activation",
                            "mlp:dropout0:dropout/activation",
                            "mlp:dense1:dense_backward/activation gradient"}));
  for (const Allocation& row : AtPeak()) {
    EXPECT_THAT(row.source, ::testing::ContainsRegex("_test\\.(cc|h):[0-9]+$")) << row;
  }
}

TEST_F(ProfilerTest, AUsersBlockNeedsNoAnnotation) {
  struct Gate : nn::Block {
    Gate() : Block("gate") {}
    NDArray Forward(const NDArray& x) override { return Sigmoid(x); }
  };
  nn::Sequential net("net");
  net.Add(Gate());
  net.Initialize(cpu_);
  const NDArray x = Zeros(cpu_, {4});
  const ProfilerScope ignored("caller");
  const NDArray y = net(x);
  EXPECT_THAT(Owners(Live()), ElementsAre("zeros/data", "net:gate0:sigmoid/activation"));
}

TEST_F(ProfilerTest, ThreadsKeepTheirOwnScopesAndAFreeGoesToTheOwner) {
  const ProfilerScope scope("main");
  NDArray mine = Zeros(cpu_, {100}, "mine");
  NDArray theirs;
  std::jthread([&] {
    theirs = Zeros(cpu_, {4}, "theirs");
    const ProfilerScope other("other");
    mine = {};
  }).join();
  EXPECT_THAT(Owners(Live()), ElementsAre("theirs/data"));
  EXPECT_EQ(cpu_.memory().live_bytes, 64);
}

TEST_F(ProfilerTest, RefusesADeviceOfAnotherRuntime) {
  Runtime other;
  EXPECT_THROW_WITH(runtime_.profiler().Live(other.cpu()), InvalidArgument, "another Runtime");
  EXPECT_THAT(other.profiler().Table(other.cpu()), StartsWith("at the peak"));
}

TEST(Table, IsATreeOfScopesByRoles) {
  const std::vector<Allocation> rows = {
      {.scope = "mlp:dense0", .name = "weight", .role = Role::kParameter, .actual_bytes = 2048},
      {.scope = "mlp:größe", .name = "relu", .role = Role::kActivation, .actual_bytes = 512},
      {.scope = "mlp:dense0", .name = "dense", .role = Role::kActivation, .actual_bytes = 1024},
      {.name = "two\nlines", .role = Role::kActivation, .actual_bytes = 64},
  };
  EXPECT_EQ(internal::FormatTable(rows),
            "at the peak  parameter  activation     total\n"
            "mlp           2.00 KiB    1.50 KiB  3.50 KiB\n"
            "  dense0      2.00 KiB    1.00 KiB  3.00 KiB\n"
            "  größe              -       512 B     512 B\n"
            "(two?lines)          -        64 B      64 B\n"
            "total         2.00 KiB    1.56 KiB  3.56 KiB\n");
}

}  // namespace
}  // namespace tally::testing
