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
};

std::vector<Row> ReadProfile(const std::filesystem::path& file);

// Why a row need not match, or nothing if it must.
std::string_view Excuse(const Row& row);

// Prints both profiles side by side, with a verdict for each row. Returns whether all match.
bool Compare(const std::vector<Row>& published, std::vector<Row> ours);

}  // namespace tally::bench
