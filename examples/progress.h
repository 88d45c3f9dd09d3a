#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"

// A progress bar for one epoch, with its mean loss. A terminal shows it growing; a file or a pipe
// gets only the finished line.
class Progress {
 public:
  Progress(int epoch, int epochs, int64_t steps) : epoch_(epoch), epochs_(epochs), steps_(steps) {}
  ~Progress() {
    Draw();
    std::puts("");
    std::fflush(stdout);
  }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Step(double loss) {
    ++done_;
    mean_loss_ += (loss - mean_loss_) / static_cast<double>(done_);
    if (terminal_ && Clock::now() - drawn_ >= kRedrawAfter) Draw();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kRedrawAfter{50};
  static constexpr int kWidth = 30;

  void Draw() {
    drawn_ = Clock::now();
    const std::string bar(done_ < steps_ ? kWidth * done_ / steps_ : kWidth, '=');
    absl::PrintF("%sepoch %d/%d [%-*s] loss %.4f  %.1f s", terminal_ ? "\r\033[K" : "", epoch_,
                 epochs_, kWidth, bar, mean_loss_,
                 std::chrono::duration<double>(drawn_ - start_).count());
    std::fflush(stdout);
  }

  const int epoch_;
  const int epochs_;
  const int64_t steps_;
  const bool terminal_ = isatty(STDOUT_FILENO) != 0;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point drawn_ = start_;
  int64_t done_ = 0;
  double mean_loss_ = 0;
};
