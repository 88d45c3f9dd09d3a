#include "tally/profiler/history.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

namespace tally::internal {

void History::Start() {
  const std::scoped_lock lock(mutex_);
  spans_.clear();
  running_ = true;
}

void History::Add(KernelSpan span) {
  const std::scoped_lock lock(mutex_);
  if (spans_.size() < kMaxEvents) spans_.push_back(std::move(span));
}

std::vector<OperatorTime> History::OperatorTimes() const {
  using Text = std::string_view;
  const std::scoped_lock lock(mutex_);
  std::map<std::tuple<Text, Text, Text, Text, Text>, size_t> indices;
  std::vector<OperatorTime> times;
  for (const auto& [label, op, device, thread, begin, end] : spans_) {
    const double seconds = std::chrono::duration<double>(end - begin).count();
    const auto [entry, added] = indices.try_emplace(
        {device, label.scope.view(), label.name.view(), label.suffix, op}, times.size());
    if (added) {
      times.push_back({.device = std::string(device),
                       .scope = std::string(label.scope.view()),
                       .name = label.FullName(),
                       .op = std::string(op),
                       .min = seconds});
    }
    OperatorTime& time = times[entry->second];
    ++time.count;
    time.total += seconds;
    time.min = std::min(time.min, seconds);
    time.max = std::max(time.max, seconds);
  }
  std::ranges::sort(times, std::greater(), &OperatorTime::total);
  return times;
}

}  // namespace tally::internal
