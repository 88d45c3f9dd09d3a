#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "tests/examples/interrupt.h"
#include "tests/support/run_program.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class CharTransformerTest : public ::testing::Test {
 protected:
  std::string Output(const std::string& text, const std::string& flags, int status) {
    folder_.Write("text", text);
    return testing::OutputOfCommand("'" TALLY_EXAMPLES_DIR "/char_transformer' --text='" +
                                        (folder_.path() / "text").string() + "' " + flags,
                                    status);
  }

  ScratchFolder folder_;
};

TEST_F(CharTransformerTest, ContinuesATextOfWideCharacters) {
  EXPECT_THAT(Output("aé€aé€aé€aé€", "--context=3 --layers=1 --epochs=1 --steps=20 --sample=9", 0),
              AllOf(HasSubstr("\naé€aé€aé€\n"), HasSubstr("act. grad")));
}

TEST_F(CharTransformerTest, TakesATextShorterThanItsContextInAnyEncoding) {
  EXPECT_THAT(Output("\xe9t", "--layers=1 --epochs=1 --steps=10 --sample=2", 0),
              HasSubstr("\n\xe9t\n"));
}

TEST_F(CharTransformerTest, ExplainsBadInput) {
  EXPECT_THAT(Output("a", "", 1), HasSubstr("has fewer than two characters"));
  EXPECT_THAT(Output("ab", "--text=missing", 1), HasSubstr("cannot read missing"));
  EXPECT_THAT(Output("ab", "--temperature=0", 1), HasSubstr("--temperature must be positive"));
}

TEST_F(CharTransformerTest, CtrlCEndsTraining) {
  testing::ExpectCtrlCToEnd("char_transformer --layers=1 --steps=1 --text='" +
                            folder_.Write("text", "abc").string() + "'");
}

}  // namespace
}  // namespace tally
