#include "tally/exported/origin.h"

#include <charconv>
#include <mutex>
#include <set>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace tally::internal::exported {
namespace {

// A profile may name a file after its model is gone, so these are never freed.
const char* Lasting(std::string_view file) {
  static auto& mutex = *new std::mutex;
  static auto& files = *new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  return files.emplace(file).first->c_str();
}

bool IsPyTorchs(std::string_view file) {
  return file.find("-packages/torch/") != std::string_view::npos;
}

}  // namespace

std::string InnermostModule(std::string_view stack) {
  // A slice of a ModuleList is a step such as "slice(None, 2, None)", which is no module.
  std::string entry;
  int depth = 0;
  for (const char c : stack.substr(stack.rfind(';') + 1)) {
    if (c == ')') --depth;
    if (depth <= 0) entry += c;
    if (c == '(') ++depth;
  }
  const std::vector<std::string> fields = absl::StrSplit(entry, ',');
  if (fields.size() != 3) return {};
  std::vector<std::string> steps = absl::StrSplit(fields[1], '.', absl::SkipEmpty());
  std::erase_if(steps, [](const std::string& step) { return step.ends_with(')'); });
  return absl::StrJoin(steps, ".");
}

SourceLine InnermostLine(std::string_view traceback) {
  constexpr std::string_view kBefore = "File \"";
  constexpr std::string_view kBetween = "\", line ";
  std::string_view file;
  uint32_t line = 0;
  for (size_t at = 0; (at = traceback.find(kBefore, at)) != std::string_view::npos;) {
    at += kBefore.size();
    const size_t end = traceback.find(kBetween, at);
    if (end == std::string_view::npos) break;
    const std::string_view next = traceback.substr(at, end - at);
    at = end + kBetween.size();
    if (IsPyTorchs(next) && !file.empty() && !IsPyTorchs(file)) continue;
    file = next;
    std::from_chars(traceback.data() + at, traceback.data() + traceback.size(), line);
  }
  return {Lasting(file), line};
}

}  // namespace tally::internal::exported
