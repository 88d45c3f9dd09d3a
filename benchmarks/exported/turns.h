#pragma once

#include <filesystem>
#include <string_view>

namespace tally::bench {

// Sets up a task from the files of prepare_race.py. Then it takes a timed turn for each line that
// it reads, and prints a line of JSON, as onnx_turns.py and torch_turns.py do.
void TakeTurns(const std::filesystem::path& folder, std::string_view task);

}  // namespace tally::bench
