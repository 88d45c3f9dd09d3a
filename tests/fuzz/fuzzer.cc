// libFuzzer's entry points, for the parser that TALLY_FUZZ_PARSER names. If the first argument is a
// folder, the seeds are put there. TALLY_FUZZ_SECONDS limits the CPU time: libFuzzer's own limit
// counts the wall clock, of which a busy machine gives only a share.

#include <sys/time.h>

#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "tally/base/message.h"
#include "tests/io/fuzz_targets.h"

namespace {

const tally::testing::FuzzTarget* target = nullptr;
std::filesystem::path scratch;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** argv) {
  target = &tally::testing::FuzzTargets().at(std::getenv("TALLY_FUZZ_PARSER"));
  scratch = std::filesystem::temp_directory_path();
  const std::filesystem::path corpus = (*argv)[1];
  if (is_directory(corpus)) {
    int count = 0;
    for (const std::string& seed : target->seeds(scratch)) {
      std::ofstream(corpus / tally::internal::Message("seed", count++)) << seed;
    }
  }
  if (const char* seconds = std::getenv("TALLY_FUZZ_SECONDS")) {
    // libFuzzer ends cleanly at SIGUSR1.
    std::signal(SIGPROF, [](int) { std::raise(SIGUSR1); });
    const itimerval limit = {.it_value = {.tv_sec = std::atol(seconds)}};
    setitimer(ITIMER_PROF, &limit, nullptr);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    target->read(scratch, {data, data + size});
  } catch (const tally::IoError&) {
    // A refusal is a right answer. Any other exception ends the run.
  }
  return 0;
}
