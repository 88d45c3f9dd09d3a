#pragma once

#include <cstdlib>
#include <filesystem>

namespace tally::testing {

// Where files that others wrote are kept, outside the repository. It may not exist.
inline std::filesystem::path TestData() {
  const char* chosen = std::getenv("TALLY_TEST_DATA");
  return chosen != nullptr ? chosen : TALLY_SOURCE_DIR "/.cache/data";
}

}  // namespace tally::testing
