#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/examples/interrupt.h"
#include "tests/io/idx_files.h"
#include "tests/support/run_program.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using ::testing::Not;

class FashionMnistTest : public ::testing::Test {
 protected:
  // Each class has a bright stripe of its own, which a few steps learn.
  void WriteSet(const std::string& name, uint32_t count, int label_offset = 0) {
    constexpr int kPixels = 28 * 28;
    constexpr int kStripe = kPixels / 10;
    std::string images(count * kPixels, '\0');
    std::string labels;
    for (uint32_t i = 0; i < count; ++i) {
      images.replace(i * kPixels + i % 10 * kStripe, kStripe, kStripe, '\xff');
      labels += static_cast<char>(i % 10 + label_offset);
    }
    data_.Write(name + "-images-idx3-ubyte.gz", Gzip(Idx(kIdxBytes, {count, 28, 28}, images)));
    data_.Write(name + "-labels-idx1-ubyte.gz", Gzip(Idx(kIdxBytes, {count}, labels)));
  }

  // Both output streams of the example, which must exit with `status`.
  std::string Output(const std::string& flags, int status,
                     const std::string& program = "fashion_mnist") {
    return testing::OutputOfCommand("'" TALLY_EXAMPLES_DIR "/" + program +
                                        "' --threads=2 --data='" + data_.path().string() + "' " +
                                        flags,
                                    status);
  }

  ScratchFolder data_;
};

TEST_F(FashionMnistTest, LearnsAndPrintsTheTable) {
  WriteSet("train", 300);
  WriteSet("t10k", 20);
  EXPECT_THAT(Output("--epochs=2", 0),
              AllOf(HasSubstr("\nepoch 2/2"), HasSubstr("test accuracy 1.0000"),
                    HasSubstr("dense2"), Not(HasSubstr("\r"))));
}

TEST_F(FashionMnistTest, TheCnnLearnsAndSavesItsWeights) {
  WriteSet("train", 100);
  WriteSet("t10k", 25);
  const std::filesystem::path weights = data_.path() / "cnn.safetensors";
  EXPECT_THAT(Output("--epochs=3 --batch=8 --save=" + weights.string(), 0, "cnn"),
              AllOf(HasSubstr("206970 parameters"), HasSubstr("\nepoch 3/3"),
                    HasSubstr("test accuracy 1.0000"), HasSubstr("act. grad")));
  EXPECT_TRUE(std::filesystem::exists(weights));
}

TEST_F(FashionMnistTest, NamesAMissingFolderInOneLine) {
  EXPECT_THAT(Output("--data=no-such-folder", 1),
              MatchesRegex("fashion_mnist: cannot read no-such-folder/train-images[^\n]*\n"));
}

TEST_F(FashionMnistTest, ReportsALabelOutOfRange) {
  WriteSet("train", 10, 1);
  WriteSet("t10k", 10);
  EXPECT_THAT(Output("", 1), AllOf(HasSubstr("label"), Not(HasSubstr("accuracy"))));
}

TEST_F(FashionMnistTest, RefusesBadArguments) {
  EXPECT_THAT(Output("--epochs=0", 1), HasSubstr("--epochs must be at least 1"));
  EXPECT_THAT(Output("--threads=-1", 1), HasSubstr("threads"));
  EXPECT_THAT(Output("stray", 1), HasSubstr("stray is not a flag"));
}

TEST_F(FashionMnistTest, ExplainsAMissingDevice) {
  EXPECT_THAT(Output("--device gpu99", 1), HasSubstr("there is no gpu99"));
  EXPECT_THAT(Output("--device=gpu1x", 1), HasSubstr("--device must be cpu, gpu"));
}

TEST_F(FashionMnistTest, CtrlCEndsTraining) {
  WriteSet("train", 20);
  WriteSet("t10k", 10);
  for (const std::string program : {"fashion_mnist", "cnn"}) {
    testing::ExpectCtrlCToEnd(program + " --threads=2 --data='" + data_.path().string() + "'");
  }
}

}  // namespace
}  // namespace tally
