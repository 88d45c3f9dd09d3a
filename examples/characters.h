// A text as numbers, for a model that reads a character at a time.
#pragma once

#include <tally/tally.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <string>
#include <vector>

struct Characters {
  std::vector<std::string> alphabet;  // In order of appearance.
  std::vector<int32_t> tokens;        // Indices into it.
};

// A UTF-8 sequence is one character. In any other encoding, each byte is.
inline Characters ReadCharacters(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    throw tally::IoError("cannot read " + path.string());
  }
  const std::string text(std::istreambuf_iterator<char>(file), {});
  Characters characters;
  std::map<std::string, int32_t> numbers;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const bool leads = (text[end++] & 0xc0) == 0xc0;
    while (leads && end < text.size() && end - begin < 4 && (text[end] & 0xc0) == 0x80) ++end;
    const auto [entry, added] =
        numbers.try_emplace(text.substr(begin, end - begin), numbers.size());
    if (added) characters.alphabet.push_back(entry->first);
    characters.tokens.push_back(entry->second);
  }
  return characters;
}
