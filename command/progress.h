#pragma once

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <string>

namespace tally::command {

// Says on the standard error what is going on, once the work has taken a second. A terminal gets
// one line that changes and then goes. A log gets at most a line a second.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (shown_) std::cerr << kClearLine;
  }

  void Say(const std::string& doing) {
    if (Clock::now() < quiet_until_) return;
    if (isatty(STDERR_FILENO) == 1) {
      std::cerr << kClearLine << "tally: " << doing;
      shown_ = true;
    } else {
      std::cerr << "tally: " << doing << '\n';
      quiet_until_ = Clock::now() + kQuiet;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::seconds kQuiet{1};
  static constexpr const char* kClearLine = "\r\033[K";

  Clock::time_point quiet_until_ = Clock::now() + kQuiet;
  bool shown_ = false;
};

}  // namespace tally::command
