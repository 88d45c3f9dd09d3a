// The quick form of scripts/fuzz: its targets and seeds, under a seeded mutator.

#include <array>
#include <random>

#include "tests/io/fuzz_targets.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

void Mutate(std::string& input, const std::string& donor, std::mt19937& random) {
  using std::string_view_literals::operator""sv;
  static constexpr std::array kTokens = {"\0\0\0\0"sv, "\xff\xff\xff\xff"sv,
                                         "\x7f"sv,     "0"sv,
                                         "-1"sv,       "9223372036854775807"sv,
                                         ","sv,        "\""sv,
                                         "\n"sv,       "["sv};
  const size_t at = random() % (input.size() + 1);
  const size_t length = 1 + random() % 8;
  const std::string_view token = kTokens[random() % kTokens.size()];
  switch (random() % 6) {
    case 0:
      input.erase(at, length);
      break;
    case 1:
      input.insert(at, token);
      break;
    case 2:
      input.replace(at, token.size(), token);
      break;
    case 3:
      input.replace(at, length, donor, random() % donor.size(), length);
      break;
    default:
      if (at < input.size()) input[at] = static_cast<char>(input[at] ^ 1 << (length - 1));
  }
}

using FuzzTest = ::testing::TestWithParam<const char*>;

TEST_P(FuzzTest, AMutatedFileIsReadOrRefusedByName) {
  constexpr int kInputs = 400;
  const ScratchFolder folder;
  const FuzzTarget& target = FuzzTargets().at(GetParam());
  const std::vector<std::string> seeds = target.seeds(folder.path());
  for (const std::string& seed : seeds) {
    ASSERT_NO_THROW(target.read(folder.path(), seed)) << ::testing::PrintToString(seed);
  }

  std::mt19937 random(1);
  int refused = 0;
  for (int i = 0; i < kInputs; ++i) {
    std::string input = seeds[i % seeds.size()];
    do {
      Mutate(input, seeds[random() % seeds.size()], random);
    } while (random() % 3 == 0);
    SCOPED_TRACE(::testing::PrintToString(input));
    try {
      target.read(folder.path(), input);
    } catch (const IoError& error) {
      ASSERT_THAT(error.what(), ::testing::HasSubstr(folder.path().string()));
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kInputs);
}

INSTANTIATE_TEST_SUITE_P(Parsers, FuzzTest,
                         ::testing::Values("csv", "idx", "numpy", "params", "profile", "pt2",
                                           "safetensors", "shards"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace tally::testing
