#include "tally/profiler/process_memory.h"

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

}  // namespace tally::internal
