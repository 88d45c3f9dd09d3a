// An entry point for each parser, which libFuzzer (scripts/fuzz) and fuzz_test.cc both drive.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace tally::testing {

// Both functions keep their files in `folder`.
struct FuzzTarget {
  // Sound inputs to start from.
  std::vector<std::string> (*seeds)(const std::filesystem::path& folder);

  // Reads a file that is made from `input`. Refusing it is an IoError, and any other exception is
  // a fault.
  //
  // The first byte's bits say how the rest becomes a file. The target itself can compress it and
  // work out lengths and checksums, so that these do not keep mutations from the parser.
  void (*read)(const std::filesystem::path& folder, const std::string& input);
};

std::vector<std::string> Pt2Seeds(const std::filesystem::path& folder);
void FuzzPt2(const std::filesystem::path& folder, const std::string& input);

// By the parser's name.
const std::map<std::string, FuzzTarget>& FuzzTargets();

}  // namespace tally::testing
