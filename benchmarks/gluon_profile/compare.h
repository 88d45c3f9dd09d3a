#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace tally::bench {

// A line of a CSV file in MXNet's format.
struct Row {
  std::string name;
  size_t requested = 0;
  size_t actual = 0;
  bool reused = false;
  bool available = true;  // Only nvml_amend can be without its sizes.
};

std::vector<Row> ReadProfile(const std::filesystem::path& file);

// Why a published row has no counterpart, or nothing if it must have one.
std::string_view Excuse(const Row& row, bool on_gpu);

// Prints both profiles side by side, with a verdict for each row. Returns whether all match.
// The sizes of resources depend on the card, so on a GPU each need only be there.
bool Compare(const std::vector<Row>& published, std::vector<Row> ours, bool on_gpu);

}  // namespace tally::bench
