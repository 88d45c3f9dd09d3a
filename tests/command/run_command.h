// Runs the real program, in a folder of its own.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <string>

#include "tests/support/run_program.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {

class CommandTest : public ::testing::Test {
 protected:
  // The standard output of `tally arguments`, which must exit with `status`.
  std::string Tally(const std::string& arguments, int status = 0) const {
    return OutputOfCommand(
        "cd '" + folder.path().string() + "' && ('" TALLY_COMMAND "' " + arguments + " 2>errors)",
        status);
  }

  nlohmann::json JsonOf(const std::string& arguments, int status = 0) const {
    return nlohmann::json::parse(Tally(arguments + " --json", status));
  }

  // What it says when it exits with 2, and prints no result.
  std::string RefusalOf(const std::string& arguments) const {
    EXPECT_EQ(Tally(arguments, 2), "") << arguments;
    return ContentsOf(folder.path() / "errors");
  }

  const ScratchFolder folder;
};

}  // namespace tally::testing
