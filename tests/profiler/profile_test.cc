// What the page shows, as plain data, and its JSON.

#include "tally/profiler/report/profile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tally/io/read_profile.h"
#include "tally/ndarray/take_profile.h"
#include "tally/profiler/packed_shape.h"
#include "tests/support/fitted_nets.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using internal::Phase;
using internal::Profile;
using internal::ReadProfile;
using internal::TakeProfile;

enum class Stepping { kEager, kHybridized, kCaptured, kFitted, kOwnRule };

struct ProfiledRun {
  Stepping stepping = Stepping::kEager;
  bool dry_run = false;
  bool freezes = false;
  bool plain_sgd = false;
  size_t budget = 0;
};

// Of the two steps after the first.
Profile ProfileOf(const ProfiledRun& run) {
  Runtime runtime({.threads = 1, .memory_budget = run.budget, .dry_run = run.dry_run});
  const Device cpu = runtime.cpu();
  nn::Sequential net("mlp");
  net.Add(nn::Dense(32, {.activation = nn::Act::kTanh}));
  nn::Block& widest = net.Add(nn::Dense(64, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dense(3));
  if (run.freezes) widest.Freeze();
  net.Initialize(cpu);
  if (run.stepping == Stepping::kHybridized) net.Hybridize();
  nn::Adam adam(net.Parameters());
  nn::Sgd sgd(net.Parameters());
  nn::CustomOptimizer own(net.Parameters(), {.name = "own", .apply = [](nn::UpdateArrays& update) {
                                               update.value = update.value - Tanh(update.gradient);
                                             }});
  nn::Optimizer* optimizer = &adam;
  if (run.plain_sgd) optimizer = &sgd;
  if (run.stepping == Stepping::kOwnRule) optimizer = &own;
  std::function<NDArray(const NDArray&, const NDArray&)> step =
      [&](const NDArray& x, const NDArray& y) { return TrainStep(net, *optimizer, x, y).Detach(); };
  if (run.stepping == Stepping::kCaptured) step = Capture(step);
  if (run.stepping == Stepping::kFitted) step = Capture(step, {.fit = true});
  const NDArray x = RandomNormal(cpu, {256, 8});
  const NDArray y = RandomInt(cpu, {256}, 0, 3);
  step(x, y);
  cpu.ResetPeak();
  runtime.profiler().Start();
  for (int i = 0; i < 2; ++i) step(x, y);
  runtime.profiler().Stop();
  return TakeProfile(runtime.profiler());
}

std::string JsonOf(const Profile& profile) {
  std::ostringstream text;
  internal::WriteProfile(profile, text);
  return text.str();
}

size_t LiveAt(const Profile::Moment& moment) {
  return std::reduce(moment.bytes.begin(), moment.bytes.end());
}

std::vector<Phase> PhasesIn(const Profile::Device& device) {
  std::vector<Phase> phases;
  for (const Profile::Moment& moment : device.timeline) {
    if (moment.phase == Phase::kNone || (!phases.empty() && phases.back() == moment.phase))
      continue;
    phases.push_back(moment.phase);
  }
  return phases;
}

const std::vector<ProfiledRun> kEveryStepping = {
    {Stepping::kEager},
    {Stepping::kHybridized},
    {Stepping::kCaptured},
    {Stepping::kOwnRule},
    {.stepping = Stepping::kFitted, .budget = 160 << 10}};

TEST(PackedShape, KeepsEveryRankAndDropsOnlyAxesThatAreTooLong) {
  const auto text = [](DType dtype, const Shape& shape) {
    return internal::PackedShape(internal::TensorSpec::RowMajor(dtype, shape)).Text();
  };
  EXPECT_EQ(internal::PackedShape().Text(), "");
  EXPECT_EQ(text(DType::kFloat32, {}), "float32 []");
  EXPECT_EQ(text(DType::kBool, {int64_t{1} << 40, 0, 3}), "bool");
  EXPECT_EQ(text(DType::kInt64, {int64_t{1} << 40, 3}), "int64 [1099511627776, 3]");
  EXPECT_EQ(text(DType::kUInt8, {(1 << 30) - 1, 0, 7, 9}), "uint8 [1073741823, 0, 7, 9]");
  EXPECT_EQ(text(DType::kFloat64, {32767, 2, 3, 4, 5, 6, 7, 8}),
            "float64 [32767, 2, 3, 4, 5, 6, 7, 8]");
  EXPECT_EQ(text(DType::kFloat64, {1, 2, 3, 4, 5, 6, 7, 32768}), "float64");
}

void ExpectConsistent(const Profile::Device& device) {
  std::vector<std::array<size_t, internal::kRoleCount>> sums(device.timeline.size());
  for (const Profile::Lifetime& life : device.lifetimes) {
    const Profile::Row& owner = device.owners.at(life.owner);
    for (size_t i = life.begin; i < life.end; ++i) {
      sums.at(i)[static_cast<size_t>(owner.role)] += owner.actual_bytes;
    }
  }
  size_t highest = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    sums[i][static_cast<size_t>(Role::kWorkspace)] += device.timeline[i].vacant_bytes;
    ASSERT_EQ(sums[i], device.timeline[i].bytes) << i;
    ASSERT_LE(LiveAt(device.timeline[i]), device.timeline[i].reserved_bytes) << i;
    highest = std::max(highest, LiveAt(device.timeline[i]));
  }
  EXPECT_EQ(highest, device.stats.peak_bytes);
  EXPECT_EQ(LiveAt(device.timeline.back()), device.stats.live_bytes);
  for (const Profile::Row& row : device.at_peak) highest -= row.actual_bytes;
  EXPECT_EQ(highest, 0);
}

TEST(ProfileData, TheOwnersOfEachMomentAddUpToItAndTheHighestIsThePeak) {
  for (const ProfiledRun& run : kEveryStepping) {
    SCOPED_TRACE(static_cast<int>(run.stepping));
    ExpectConsistent(ProfileOf(run).devices.at(0));
  }
}

TEST(ProfileData, TheyAddUpAcrossTheStagesAndLendersOfRandomNets) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Runtime runtime({.threads = 1, .dry_run = true, .gluon_rules = seed % 5 == 4});
    runtime.profiler().Start();
    RandomNet net(seed);
    net.Initialize(runtime.cpu());
    if (seed % 3 != 0) net.Hybridize();
    const std::unique_ptr<nn::Optimizer> optimizer = net.MakeOptimizer();
    std::function<NDArray(const NDArray&, const NDArray&)> step = [&](const NDArray& x,
                                                                      const NDArray& y) {
      const Record record;
      const NDArray loss = net.Loss(x, y);
      loss.Backward();
      optimizer->Step();
      return loss.Detach();
    };
    if (seed % 3 == 0) step = Capture(step, {.keep_gradients = seed % 2 == 0});
    for (int i = 0; i < 2; ++i) step(net.Input(runtime.cpu()), net.Labels(runtime.cpu()));
    net(net.Input(runtime.cpu()));
    ExpectConsistent(TakeProfile(runtime.profiler()).devices.at(0));
  }
}

TEST(ProfileData, EachStepIsForwardBackwardAndUpdate) {
  using enum Phase;
  for (const ProfiledRun& run : kEveryStepping) {
    const std::vector<Phase> phases = PhasesIn(ProfileOf(run).devices.at(0));
    if (run.stepping == Stepping::kFitted) {
      EXPECT_GT(std::ranges::count(phases, kBackward), 2) << "Each slice has its own.";
      EXPECT_EQ(phases.front(), kForward);
      EXPECT_EQ(phases.back(), kUpdate);
    } else {
      EXPECT_EQ(phases, (std::vector{kForward, kBackward, kUpdate, kForward, kBackward, kUpdate}))
          << static_cast<int>(run.stepping);
    }
  }
}

TEST(ProfileData, ADryRunGivesTheSameButForTimes) {
  const auto books = [](const ProfiledRun& run) {
    Profile profile = ProfileOf(run);
    EXPECT_EQ(profile.dry_run, run.dry_run);
    for (Profile::Moment& moment : profile.devices.at(0).timeline) {
      EXPECT_EQ(std::exchange(moment.resident_bytes, 0) > 1 << 20, !run.dry_run);
      moment.time = 0;
    }
    return JsonOf({.devices = profile.devices, .savings = profile.savings});
  };
  for (ProfiledRun run : kEveryStepping) {
    const std::string real = books(run);
    run.dry_run = true;
    EXPECT_EQ(books(run), real);
  }
}

TEST(ProfileData, ASavedValueHasItsShapeItsReaderAndItsLifeEvenInAnArena) {
  for (const Stepping stepping : {Stepping::kEager, Stepping::kCaptured}) {
    const Profile::Device device = ProfileOf({stepping}).devices.at(0);
    const auto is_hidden = [](const Profile::Row& row) {
      return row.scope == "mlp:dense0" && row.role == Role::kActivation &&
             row.type == "float32 [256, 32]";
    };
    EXPECT_EQ(std::ranges::count_if(device.at_peak, is_hidden), 1);
    int saved = 0;
    for (const Profile::Lifetime& life : device.lifetimes) {
      const Profile::Row& owner = device.owners[life.owner];
      if (owner.role == Role::kParameter) {
        EXPECT_FALSE(life.made_in || life.freed_in);
        EXPECT_EQ(owner.saved_for, "");
      }
      if (!is_hidden(owner) || owner.saved_for.empty()) continue;
      ++saved;
      // A graph fuses the gradient of tanh into that of the next layer.
      EXPECT_EQ(owner.saved_for,
                stepping == Stepping::kEager ? "mlp:dense0:tanh" : "mlp:dense1:dense");
      EXPECT_EQ(life.made_in, Phase::kForward);
      EXPECT_EQ(life.freed_in, Phase::kBackward);
    }
    EXPECT_EQ(saved, 2) << "One for each step.";
  }
}

TEST(ProfileData, ARowHasItsShapeWithoutAHistoryAndAfterDonation) {
  Runtime runtime({.threads = 1});
  const NDArray x = Tanh(Reshape(Ones(runtime.cpu(), {6}), {2, 3}), "reused");
  runtime.cpu().ResetPeak();
  const Profile::Device device = TakeProfile(runtime.profiler()).devices.at(0);
  ASSERT_EQ(device.at_peak.size(), 1);
  EXPECT_EQ(device.at_peak[0].name, "reused");
  EXPECT_EQ(device.at_peak[0].type, "float32 [2, 3]");
  EXPECT_TRUE(device.timeline.empty());
}

TEST(ProfileData, ALongHistoryIsThinnedButKeepsThePeakWithAllItsOwners) {
  Runtime runtime({.threads = 1, .dry_run = true});
  runtime.profiler().Start();
  for (int round = 0; round < 700; ++round) {
    std::vector<NDArray> arrays(round == 500 ? 61 : 60);
    for (NDArray& array : arrays) array = Zeros(runtime.cpu(), {round == 500 ? 16 : 8});
  }
  const Profile::Device device = TakeProfile(runtime.profiler()).devices.at(0);
  EXPECT_LE(device.timeline.size(), 6000);
  EXPECT_EQ(device.lifetimes.size(), 30000);
  const auto peak = std::ranges::max_element(device.timeline, {}, LiveAt);
  EXPECT_EQ(LiveAt(*peak), device.stats.peak_bytes);
  const size_t at = peak - device.timeline.begin();
  const auto is_live = [&](const auto& life) { return life.begin <= at && at < life.end; };
  EXPECT_EQ(std::ranges::count_if(device.lifetimes, is_live), 61);
}

TEST(ProfileData, ThinningLosesNoUpdate) {
  Runtime runtime({.threads = 1, .dry_run = true});
  nn::Sequential net = SmallMlp(runtime.cpu());
  nn::Sgd optimizer(net.Parameters());
  runtime.profiler().Start();
  for (int step = 0; step < 100; ++step) {
    TrainStep(net, optimizer, Ones(runtime.cpu(), {4, 8}), RandomInt(runtime.cpu(), {4}, 0, 3));
    for (int i = 0; i < 60; ++i) Ones(runtime.cpu(), {4096});
  }
  const Profile::Device device = TakeProfile(runtime.profiler()).devices.at(0);
  EXPECT_LT(device.timeline.size(), 6000);
  EXPECT_EQ(std::ranges::count(PhasesIn(device), Phase::kUpdate), 100);
}

TEST(ProfileData, EachSavingIsWhatItsLineOfCodeGets) {
  const Profile plain = ProfileOf({.dry_run = true});
  const MemoryStats before = plain.Fullest().stats;
  const auto bytes_of = [&](const std::string& code) {
    const auto saving = std::ranges::find(plain.savings, code, &Profile::Saving::code);
    return saving == plain.savings.end() ? 0 : saving->bytes;
  };
  const auto after = [](const ProfiledRun& run) { return ProfileOf(run).Fullest().stats; };
  EXPECT_EQ(plain.savings.size(), 3);
  EXPECT_EQ(bytes_of("nn::Sgd optimizer(net.Parameters());"),
            before.peak_bytes - after({.plain_sgd = true}).peak_bytes);
  // It may also spare a saved value, but not here.
  EXPECT_EQ(bytes_of("block.Freeze();  // mlp:dense1, before Initialize"),
            before.peak_bytes - after({.freezes = true}).peak_bytes);
  EXPECT_EQ(bytes_of("device.SetMemoryBudget(" + std::to_string(before.peak_bytes) + ");"),
            before.peak_reserved_bytes - after({.budget = before.peak_bytes}).peak_reserved_bytes);
  EXPECT_TRUE(TakeProfile(Runtime({.threads = 1}).profiler()).savings.empty());
}

class ProfileJsonTest : public ::testing::Test {
 protected:
  void ExpectRefused(const std::string& content, const std::string& cause) {
    const std::filesystem::path file = folder_.Write("refused.json", content);
    EXPECT_THROW_WITH(ReadProfile(file), IoError, cause);
    EXPECT_THROW_WITH(ReadProfile(file), IoError, file.string());
  }
  std::string With(const std::string& text, const std::string& replacement) const {
    return absl::StrReplaceAll(pinned_, {{text, replacement}});
  }

  const ScratchFolder folder_;
  const std::filesystem::path pinned_file_ = TALLY_SOURCE_DIR "/tests/profiler/version1.json";
  const std::string pinned_ = ContentsOf(pinned_file_);
};

TEST_F(ProfileJsonTest, AFileReadsBackAsItWasAndIsThePagesData) {
  Runtime runtime({.threads = 1, .dry_run = true});
  runtime.profiler().Start();
  const NDArray x = Tanh(Ones(runtime.cpu(), {2}), "</script>\n\"é\"");
  runtime.profiler().WriteJson(folder_.path() / "profile.json");
  runtime.profiler().WriteHtml(folder_.path() / "profile.html");
  const std::string written = ContentsOf(folder_.path() / "profile.json");
  EXPECT_EQ(JsonOf(ReadProfile(folder_.path() / "profile.json")), written);
  EXPECT_THAT(ContentsOf(folder_.path() / "profile.html"), ::testing::HasSubstr(written));

  const std::string captured = JsonOf(ProfileOf({Stepping::kCaptured}));
  EXPECT_EQ(JsonOf(ReadProfile(folder_.Write("captured.json", captured))), captured);
}

TEST_F(ProfileJsonTest, VersionOneStaysReadable) {
  const Profile profile = ReadProfile(pinned_file_);
  EXPECT_EQ(JsonOf(profile), pinned_);
  const Profile::Device& device = profile.Fullest();
  EXPECT_EQ(device.name, "gpu0");
  EXPECT_EQ(device.stats.peak_bytes, 4096);
  EXPECT_EQ(device.at_peak.at(1).role, Role::kActivation);
  EXPECT_EQ(device.timeline.at(1).phase, Phase::kForward);
  EXPECT_EQ(device.timeline.at(1).bytes[static_cast<size_t>(Role::kActivation)], 2048);
  EXPECT_EQ(device.lifetimes.at(1).freed_in, Phase::kBackward);
  EXPECT_EQ(profile.batch.value().growing_bytes, 3072);
  EXPECT_EQ(profile.savings.at(0).bytes, 1536);
  const std::string extended = With(R"("note":)", R"("later":[{"a":1}],"note":)");
  EXPECT_EQ(JsonOf(ReadProfile(folder_.Write("extended.json", extended))), pinned_);
}

TEST_F(ProfileJsonTest, AnythingElseIsRefusedWithItsCause) {
  EXPECT_THROW_WITH(ReadProfile(folder_.path() / "missing"), IoError, "missing");
  for (size_t length = 1; length + 1 < pinned_.size(); length += 37) {
    ExpectRefused(pinned_.substr(0, length), "cut short");
  }
  ExpectRefused("", "it is empty");
  ExpectRefused("<!doctype html>", "not a profile");
  ExpectRefused(R"({"traceEvents":[]})", "not a profile");
  ExpectRefused(pinned_ + '\0' + "more", "not valid JSON");
  ExpectRefused(With("4096,", "4096,,"), "not valid JSON at byte");
  ExpectRefused(R"({"format":"tally-profile","version":2})", "version 2");
  ExpectRefused("{\"a\":" + std::string(100000, '['), "nested more than 16");
  ExpectRefused("{\"a\":[" + std::string(4'000'000, ','), "more than 4000000 values");
  ExpectRefused(With("net:dense0", std::string(1000, ':')), "scope is nested");
  ExpectRefused(With("4096,", "1e999,"), "too large");
  ExpectRefused(With("4096,", "-1,"), "devices[1].peak_bytes is not a whole number");
  ExpectRefused(With("4096,", "4095,"), "at_peak adds up to more than peak_bytes");
  ExpectRefused(With("\"parameter\"", "\"weights\""), "at_peak[0].role is \"weights\"");
  ExpectRefused(With("\"savings\"", "\"saving\""), "it has no \"savings\"");
  ExpectRefused(With("[1,1,2,1,2]", "[2,1,2,1,2]"), "lifetimes[1][0] is 2");
  ExpectRefused(With("[1,1,2,1,2]", "[1,1,4,1,2]"), "lifetimes[1][2] is 4");
  ExpectRefused(With("\"cpu\"", "\"gpu0\""), "gpu0 twice");
  ExpectRefused(JsonOf({}), "no devices");

  const std::filesystem::path huge = folder_.Write("huge.json", pinned_);
  resize_file(huge, size_t{1} << 30);
  EXPECT_THROW_WITH(ReadProfile(huge), IoError, "larger than the limit, 64");
}

}  // namespace
}  // namespace tally::testing
