#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <stdexcept>
#include <string>

namespace tally::testing {

// Both output streams of a shell command, which must exit with `status`.
inline std::string OutputOfCommand(const std::string& command, int status = 0) {
  std::FILE* pipe = popen((command + " 2>&1").c_str(), "r");
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  EXPECT_EQ(pclose(pipe), W_EXITCODE(status, 0)) << output;
  return output;
}

}  // namespace tally::testing
