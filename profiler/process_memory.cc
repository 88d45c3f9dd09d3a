#include "tally/profiler/process_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <string>

#include "tally/profiler/outside_pool.h"

namespace tally::internal {

ProcessMemory ProcessMemory::Measure() {
  ProcessMemory memory{.convolution_plans = OutsidePool::Total(OutsidePool::kConvolutionPlans),
                       .graphs = OutsidePool::Total(OutsidePool::kGraphs)};
  std::ifstream status("/proc/self/status");
  status.exceptions(std::ios::badbit);  // Or a lack of heap would look like the end of the file.
  for (std::string word; status >> word;) {
    if (word == "VmRSS:") status >> memory.resident;
    if (word == "VmHWM:") status >> memory.peak_resident;
  }
  memory.resident *= 1024;
  memory.peak_resident *= 1024;
  return memory;
}

size_t ProcessMemory::Resident() noexcept {
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  std::array<char, 64> text{};  // The size, and then the resident pages.
  const char* const begin = text.data();
  const char* const end = begin + std::max<ssize_t>(read(file, text.data(), text.size()), 0);
  close(file);
  size_t pages = 0;
  if (const char* space = std::find(begin, end, ' '); space != end) {
    std::from_chars(space + 1, end, pages);
  }
  return pages * sysconf(_SC_PAGESIZE);
}

}  // namespace tally::internal
