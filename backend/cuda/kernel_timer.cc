#include "tally/backend/cuda/kernel_timer.h"

#include <algorithm>
#include <utility>

#include "tally/backend/cuda/status.h"

namespace tally::internal {
namespace {

Clock::duration Between(const Event& from, const Event& to) {
  float milliseconds = 0;
  CheckCuda(cudaEventElapsedTime(&milliseconds, from.get(), to.get()), "cudaEventElapsedTime");
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

}  // namespace

Event KernelTimer::Mark() {
  if (spare_.empty()) spare_.push_back(NewEvent(cudaEventDefault));
  Event event = std::move(spare_.back());
  spare_.pop_back();
  RecordEvent(event, stream_.get());
  return event;
}

void KernelTimer::Time(const Label& label, std::string_view op, absl::FunctionRef<void()> enqueue) {
  Collect();
  if (pending_.empty()) {
    if (last_end_) spare_.push_back(std::move(last_end_));
    last_end_time_ = std::max(last_end_time_, Clock::now());
  }
  Event begin = Mark();
  enqueue();
  pending_.push_back({label, std::string(op), std::move(begin), Mark()});
}

void KernelTimer::Collect() {
  for (; !pending_.empty() && HasHappened(pending_.front().end); pending_.pop_front()) {
    auto& [label, op, begin, end] = pending_.front();
    const Clock::time_point begin_time =
        last_end_time_ + (last_end_ ? Between(last_end_, begin) : Clock::duration());
    last_end_time_ = begin_time + Between(begin, end);
    history_.Add(
        {.label = label, .op = op, .device = device_, .begin = begin_time, .end = last_end_time_});
    if (last_end_) spare_.push_back(std::move(last_end_));
    spare_.push_back(std::move(begin));
    last_end_ = std::move(end);
  }
}

}  // namespace tally::internal
