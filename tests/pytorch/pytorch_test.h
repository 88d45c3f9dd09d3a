#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "tally/base/message.h"
#include "tests/support/run_program.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {

// For tests that need installed PyTorch.
class PyTorchTest : public RuntimeTest {
 protected:
  void SetUp() override {
    const char* chosen = std::getenv("TALLY_TORCH");
    python_ = chosen != nullptr && *chosen != 0 ? chosen : TALLY_SOURCE_DIR "/.cache/torch";
    python_ /= "bin/python";
    if (exists(python_)) return;
    const std::string cause =
        internal::Message(python_, " is missing; run scripts/setup-torch, or set TALLY_TORCH");
    const char* required = std::getenv("TALLY_REQUIRE_TORCH");
    if (required != nullptr && std::string_view(required) == "1") FAIL() << cause;
    GTEST_SKIP() << cause;
  }

  // Runs a script of tests/pytorch on the scratch folder, and returns what it printed.
  std::string RunPython(const char* script) const {
    return OutputOfCommand(internal::Message(python_, " '" TALLY_SOURCE_DIR "/tests/pytorch/",
                                             script, "' ", folder_.path()));
  }

  ScratchFolder folder_;

 private:
  std::filesystem::path python_;
};

}  // namespace tally::testing
