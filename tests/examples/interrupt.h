#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <string>

namespace tally::testing {

// Starts an example for endless epochs, presses Ctrl-C after the first, and expects that to end it.
inline void ExpectCtrlCToEnd(const std::string& example_and_flags) {
  // A shell's background job inherits an ignored SIGINT, which `env` undoes.
  const std::string command = "echo $$; exec env --default-signal=INT '" TALLY_EXAMPLES_DIR "'/" +
                              example_and_flags + " --epochs=1000000 2>&1";
  std::FILE* pipe = popen(command.c_str(), "r");
  ASSERT_NE(pipe, nullptr);
  std::string output;
  bool interrupted = false;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) {
    output += static_cast<char>(c);
    if (!interrupted && output.ends_with("epoch 1/")) {
      interrupted = kill(std::stoi(output), SIGINT) == 0;
    }
  }
  EXPECT_EQ(pclose(pipe), W_EXITCODE(0, SIGINT)) << output;
}

}  // namespace tally::testing
