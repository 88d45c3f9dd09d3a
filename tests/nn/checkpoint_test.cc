#include <algorithm>
#include <fstream>
#include <optional>

#include "tally/nn/save/files.h"
#include "tests/nn/keyed_block.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Draws its batches and its masks from the runtime, so a resumed run needs the random state.
struct Course {
  explicit Course(uint64_t seed, bool captured = false, int64_t hidden = 4)
      : runtime({.threads = 1, .seed = seed}),
        net(SmallMlp(runtime.cpu(), hidden)),
        captured(captured) {
    checkpoint.Track("net", net).Track("adam", adam).Track("step", step);
  }

  NDArray Step() {
    return TrainStep(net, adam, RandomNormal(runtime.cpu(), {8, 2}),
                     RandomInt(runtime.cpu(), {8}, 0, 3));
  }

  Floats TrainUntil(int64_t last) {
    for (; step < last; ++step) {
      captured ? replay() : Step();
      adam.set_learning_rate(0.9 * adam.learning_rate());
    }
    return Weights(net);
  }

  Runtime runtime;
  nn::Sequential net;
  nn::Adam adam{net.Parameters()};
  int64_t step = 0;
  bool captured;
  Captured<> replay = Capture([this] { return Step(); });
  nn::Checkpoint checkpoint{runtime};
};

// One optimizer over three blocks. The keys of two are the same, and the third is tied.
struct SharedOptimizerRun {
  struct Options {
    bool swap_keys = false;
    bool swap_blocks = false;
    bool track_blocks = true;
  };

  SharedOptimizerRun(Runtime& runtime, Options options)
      : left(runtime.cpu(), Keys("a", "b", options.swap_keys), false),
        right(runtime.cpu(), Keys("a", "b", options.swap_keys), false),
        tied(runtime.cpu(), Keys("in", "out", options.swap_keys && options.track_blocks), true),
        checkpoint(runtime) {
    std::vector<KeyedBlock*> blocks = {&left, &right, &tied};
    if (options.swap_blocks) std::ranges::reverse(blocks);
    std::vector<nn::NamedParameter> parameters;
    for (const KeyedBlock* block : blocks) {
      for (const nn::NamedParameter& parameter : block->Parameters())
        parameters.push_back(parameter);
    }
    checkpoint.Track("adam", adam.emplace(parameters, nn::AdamOptions{.learning_rate = 0.1}));
    if (options.track_blocks)
      checkpoint.Track("left", left).Track("right", right).Track("tied", tied);
  }

  static std::vector<std::string> Keys(const char* first, const char* second, bool swap) {
    return {swap ? second : first, swap ? first : second};
  }

  std::vector<NDArray> All() const {
    return {left.at.at("a").value(), left.at.at("b").value(), right.at.at("a").value(),
            right.at.at("b").value(), tied.at.at("in").value()};
  }

  // Updates the first `count` parameters, each towards a value of its own.
  NDArray Step(int count) {
    const Record record;
    const std::vector<NDArray> all = All();
    NDArray loss = Sum(all[0] * all[0]);
    for (int i = 1; i < count; ++i) loss = loss + Sum((all[i] - 2.0 * i) * (all[i] - 2.0 * i));
    loss.Backward();
    adam->Step();
    return loss;
  }

  // Leaves each parameter with other moments, and another count of steps.
  void StepUnevenly() {
    for (int count = 1; count <= 5; ++count) Step(count);
  }

  Floats Result() const {
    Floats result;
    for (const NDArray& value : All()) result.push_back(value.Item<float>());
    return result;
  }

  KeyedBlock left;
  KeyedBlock right;
  KeyedBlock tied;
  std::optional<nn::Adam> adam;
  nn::Checkpoint checkpoint;
};

class CheckpointTest : public RuntimeTest {
 protected:
  // Flips a bit of `file_`, and then flips it back.
  void ExpectFlipIsRefused(nn::Checkpoint& checkpoint, size_t byte, size_t bit) {
    std::fstream file(file_);
    const auto offset = static_cast<std::streamoff>(byte);
    const auto sound = static_cast<char>(file.seekg(offset).get());
    file.seekp(offset).put(static_cast<char>(sound ^ 1 << bit)).flush();
    EXPECT_THROW(checkpoint.Load(file_), IoError) << "byte " << byte << ", bit " << bit;
    file.seekp(offset).put(sound);
  }

  ScratchFolder folder_;
  const std::filesystem::path file_ = folder_.path() / "saved.safetensors";
};

TEST_F(CheckpointTest, FiveStepsSavedLoadedAndFiveMoreEqualTen) {
  const Floats expected = Course(1).TrainUntil(10);
  for (const bool captured : {false, true}) {
    Course first(1, captured);
    first.TrainUntil(5);
    first.checkpoint.Save(file_);
    Course resumed(2, captured);
    resumed.checkpoint.Load(file_);
    EXPECT_EQ(resumed.step, 5);
    EXPECT_EQ(resumed.TrainUntil(10), expected);

    first.TrainUntil(8);
    first.checkpoint.Load(file_);
    EXPECT_EQ(first.TrainUntil(10), expected);
  }
}

TEST_F(CheckpointTest, AnOptimizersStateFollowsItsParametersIntoAnyOrder) {
  SharedOptimizerRun saved(runtime_, {});
  saved.StepUnevenly();
  saved.checkpoint.Save(file_);
  saved.Step(5);
  for (const bool swap_keys : {false, true}) {
    for (const bool swap_blocks : {false, true}) {
      SharedOptimizerRun resumed(runtime_, {.swap_keys = swap_keys, .swap_blocks = swap_blocks});
      Captured<> step = Capture([&] { return resumed.Step(5); });
      for (int load = 0; load < 3; ++load) {  // Later loads are into the arrays of a graph.
        resumed.checkpoint.Load(file_);
        step();
        EXPECT_EQ(resumed.Result(), saved.Result()) << swap_keys << swap_blocks << load;
      }
    }
  }
}

TEST_F(CheckpointTest, WithoutItsBlocksAnOptimizerGoesByKeysAndThenByOrder) {
  for (const bool saved_with_blocks : {false, true}) {
    SharedOptimizerRun saved(runtime_, {.track_blocks = saved_with_blocks});
    saved.StepUnevenly();
    saved.checkpoint.Save(file_);
    SharedOptimizerRun resumed(runtime_, {.swap_keys = true, .track_blocks = false});
    resumed.left.CopyFrom(saved.left);
    resumed.right.CopyFrom(saved.right);
    resumed.tied.CopyFrom(saved.tied);
    resumed.checkpoint.Load(file_);
    saved.Step(5);
    resumed.Step(5);
    EXPECT_EQ(resumed.Result(), saved.Result());
  }
}

TEST_F(CheckpointTest, AnOptimizerOfOtherParametersDoesNotFit) {
  KeyedBlock net(cpu_, {"a", "b"}, false);
  nn::Adam first({net.Parameters().front()});
  nn::Adam second({net.Parameters().back()});
  nn::Checkpoint(runtime_).Track("net", net).Track("adam", first).Save(file_);
  EXPECT_THROW_WITH(nn::Checkpoint(runtime_).Track("net", net).Track("adam", second).Load(file_),
                    IoError, "adam: it has no state for b");
}

TEST_F(CheckpointTest, GoingBackToBeforeTheFirstStepClearsTheOptimizer) {
  Course course(1, /*captured=*/true);
  course.net(Zeros(course.runtime.cpu(), {1, 2}));
  course.checkpoint.Save(file_);
  const Floats expected = course.TrainUntil(3);
  course.checkpoint.Load(file_);
  EXPECT_EQ(course.TrainUntil(3), expected);
}

TEST_F(CheckpointTest, ACheckpointHoldsNumbersTextAndArrays) {
  double best = 0.1;
  std::string note("a\0\xff\"", 4);
  NDArray table = Transpose(Counting({2, 2}));
  nn::Checkpoint(runtime_)
      .Track("best", best)
      .Track("note", note)
      .Track("table", table)
      .Save(file_);
  double loaded_best = 0;
  std::string loaded_note;
  NDArray loaded_table;
  nn::Checkpoint loading(runtime_);
  loading.Track("best", loaded_best)
      .Track("note", loaded_note)
      .Track("table", loaded_table)
      .Load(file_);
  EXPECT_EQ(loaded_best, best);
  EXPECT_EQ(loaded_note, note);
  EXPECT_EQ(Values(loaded_table), (Floats{0, 2, 1, 3}));
  table *= 0;
  nn::Checkpoint(runtime_).Track("table", table).Load(file_);
  EXPECT_EQ(Values(table), Values(loaded_table));
  EXPECT_THROW_WITH(loading.Track("best", best), InvalidArgument, "'best'");
}

TEST_F(CheckpointTest, ACheckpointThatDoesNotFitChangesNothing) {
  Course saved(1);
  saved.TrainUntil(2);
  saved.checkpoint.Save(file_);
  Course other(2);
  int32_t epoch = 0;
  nn::Sgd sgd(other.net.Parameters());
  nn::Checkpoint wrong(other.runtime);
  wrong.Track("net", other.net).Track("adam", sgd).Track("step", other.step).Track("epoch", epoch);
  EXPECT_THAT(
      [&] { wrong.Load(file_); },
      ThrowsMessage<IoError>(AllOf(HasSubstr("adam: it was Adam"), HasSubstr("epoch is missing"))));
  EXPECT_EQ(other.TrainUntil(2), Course(2).TrainUntil(2));
  EXPECT_THROW_WITH(Course(1, false, 5).checkpoint.Load(file_), IoError, "net: 0.weight is [4, 2]");
}

TEST_F(CheckpointTest, AFlippedBitNeverLoadsOtherValues) {
  Course course(1, false, 1);
  course.TrainUntil(1);
  course.checkpoint.Save(file_);
  const std::string sound = ContentsOf(file_);
  for (size_t byte = 0; byte < sound.size(); ++byte) {
    ExpectFlipIsRefused(course.checkpoint, byte, byte % 8);
  }
}

TEST_F(CheckpointTest, EveryFlippedBitAndEveryCutIsRefused) {
  bool done = true;
  std::string note = "abc";
  nn::Checkpoint checkpoint(runtime_);
  checkpoint.Track("done", done).Track("remark", note).Save(file_);
  const std::string sound = ContentsOf(file_);
  ASSERT_THAT(sound, HasSubstr("}} "));  // The header's padding is tried too.
  for (size_t byte = 0; byte < sound.size(); ++byte) {
    for (size_t bit = 0; bit < 8; ++bit) ExpectFlipIsRefused(checkpoint, byte, bit);
  }
  checkpoint.Load(file_);
  for (size_t size = sound.size(); size-- > 0;) {
    resize_file(file_, size);
    EXPECT_THROW_WITH(checkpoint.Load(file_), IoError, size < 9 ? "cannot read" : "truncated");
  }
}

TEST_F(CheckpointTest, ACheckpointWithoutTheRandomStateDoesNotFit) {
  internal::PendingSave nothing;
  internal::WriteCheckpoint(file_, nothing);
  EXPECT_THROW_WITH(nn::Checkpoint(runtime_).Load(file_), IoError, "the runtime: it has no random");
}

TEST_F(CheckpointTest, OtherFilesAndLaterVersionsAreNamed) {
  io::Save(file_, {});
  EXPECT_THROW_WITH(nn::Checkpoint(runtime_).Load(file_), IoError, "not a checkpoint");
  io::SaveWithMetadata(file_, {}, {{"tally.checkpoint", "3"}});
  EXPECT_THROW_WITH(nn::Checkpoint(runtime_).Load(file_), IoError, "version 3");
}

}  // namespace
}  // namespace tally::testing
