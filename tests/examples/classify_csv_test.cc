#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "absl/strings/str_format.h"
#include "tests/examples/interrupt.h"
#include "tests/support/run_program.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class ClassifyCsvTest : public ::testing::Test {
 protected:
  // The grade takes both a category and a number far from zero. One column is constant, and one has
  // gaps.
  ClassifyCsvTest() {
    std::string rows = "name,color,mass,year,age,grade\n";
    for (int i = 0; i < 200; ++i) {
      const bool red = i % 2 == 0;
      const bool heavy = i / 2 % 2 == 0;
      absl::StrAppendFormat(&rows, "item%d,%s,%d,2020,%s,%d\n", i, red ? "red" : "blue",
                            (heavy ? 90'100 : 90'000) + i % 7,
                            i % 5 == 0 ? "NA" : std::to_string(i % 3),
                            (red ? 10 : 20) + (heavy ? 5 : 0));
    }
    folder_.Write("train.csv", rows);
  }

  std::string Output(const std::string& flags, int status = 0) {
    return testing::OutputOfCommand(
        "cd '" + folder_.path().string() +
            "' && '" TALLY_EXAMPLES_DIR "/classify_csv' --file=train.csv --epochs=10 " + flags,
        status);
  }

  ScratchFolder folder_;
};

TEST_F(ClassifyCsvTest, LearnsNumberedClassesFromTextAndNumbers) {
  EXPECT_THAT(Output("--label=Grade"),
              AllOf(HasSubstr("leaving out name"),
                    HasSubstr("4 columns, 4 classes, 160 rows to train on, 40 to measure on"),
                    HasSubstr("epoch 10/10"), HasSubstr("accuracy 1.0000"), HasSubstr("dense1")));
}

TEST_F(ClassifyCsvTest, AValidationFileIsNumberedAndScaledAsTheTrainingFile) {
  folder_.Write("valid.csv",
                "grade;age;year;mass;color\n15;;2020;90101;red\n15;1;2020;90105;red\n");
  EXPECT_THAT(Output("--label=grade --validation=valid.csv"),
              AllOf(HasSubstr("200 rows to train on, 2 to"), HasSubstr("accuracy 1.0000")));
}

TEST_F(ClassifyCsvTest, ExplainsWhatItCannotLearn) {
  EXPECT_THAT(Output("", 1), HasSubstr("give --file and --label"));
  EXPECT_THAT(Output("--label=size", 1), HasSubstr("no column is called \"size\""));
  EXPECT_THAT(Output("--label=name", 1), HasSubstr("2 to 100 different values, but has 200"));
  EXPECT_THAT(Output("--label=year", 1), HasSubstr("but has 1"));
  EXPECT_THAT(Output("--label=grade --ignore=color,mass,year,age", 1),
              HasSubstr("no column is left"));
}

TEST_F(ClassifyCsvTest, FlagsAdmitNoHeaderGapsAndClassesInTwoCases) {
  folder_.Write("train.csv", "1,hid\n2,hId\n3,\n4,hid\n5,hId\n");
  const std::string flags = "--label=1 --noheader --skip_missing_labels --validation=train.csv";
  EXPECT_THAT(Output(flags, 1), HasSubstr("give --text=1"));
  EXPECT_THAT(Output(flags + " --text=1"), HasSubstr("2 classes, 4 rows to train on, 4 to"));
}

TEST_F(ClassifyCsvTest, CtrlCEndsTraining) {
  testing::ExpectCtrlCToEnd("classify_csv --label=grade --file='" +
                            (folder_.path() / "train.csv").string() + "'");
}

}  // namespace
}  // namespace tally
