#include "tally/ndarray/smallest_budget.h"

#include <numeric>

#include "tally/base/message.h"

namespace tally {

size_t SmallestBudget(RuntimeOptions options, const std::function<void(Runtime&)>& program) {
  constexpr int kMiBShift = 20;
  constexpr size_t kMostMiB = size_t{1} << 42;
  if (!program) internal::Reject("SmallestBudget: there is no program");
  options.dry_run = true;
  const auto fits = [&](size_t mib) {
    options.memory_budget = mib << kMiBShift;
    Runtime runtime(options);
    try {
      program(runtime);
    } catch (const OutOfMemory&) {
      if (mib == kMostMiB) throw;  // The program has a limit of its own.
      return false;
    }
    return true;
  };
  size_t enough = 1;
  while (!fits(enough)) enough *= 2;
  for (size_t too_little = enough / 2; enough - too_little > 1;) {
    const size_t mib = std::midpoint(too_little, enough);
    (fits(mib) ? enough : too_little) = mib;
  }
  return enough << kMiBShift;
}

}  // namespace tally
