#include <exception>
#include <iostream>

#include "tests/onnx/node.h"
#include "tests/support/close.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/test_data.h"

namespace tally::testing {
namespace {

NDArray RunOnnxCase(const nlohmann::json& entry, const std::map<std::string, NDArray>& arrays) {
  OnnxNode node = {entry.at("opset"), {}, entry.at("attributes"), {}};
  for (const auto& attribute : node.attributes.items()) node.unread.insert(attribute.key());
  for (const std::string& key : entry.at("inputs").get<std::vector<std::string>>()) {
    node.inputs.push_back(key.empty() ? NDArray() : arrays.at(key));
  }
  return RunOnnxNode(entry.at("op"), node);
}

using OnnxTest = RuntimeTest;

// One test for all, because CTest keeps a list of tests until their program is built again.
TEST_F(OnnxTest, EveryCaseInTheIndexPasses) {
  const std::filesystem::path folder = TestData() / "onnx";
  if (!exists(folder / "index.json"))
    GTEST_SKIP() << "no index.json in " << folder << "; set TALLY_TEST_DATA";
  const auto index = nlohmann::json::parse(ContentsOf(folder / "index.json"));
  ASSERT_FALSE(index.at("cases").empty());
  for (const auto& item : index.at("cases").items()) {
    try {
      const auto arrays = io::Load(cpu_, folder / (item.key() + ".safetensors"));
      EXPECT_TRUE(IsCloseTo(RunOnnxCase(item.value(), arrays), arrays.at("out"), index.at("atol"),
                            index.at("rtol")))
          << item.key();
    } catch (const std::exception& error) {
      ADD_FAILURE() << item.key() << ": " << error.what();
    }
  }
  std::cout << "Ran " << index.at("cases").size() << " cases\n";
}

TEST_F(OnnxTest, WhatCannotBeMappedFails) {
  const auto run = [&](const char* op, const char* attributes) {
    RunOnnxCase({{"op", op},
                 {"opset", 13},
                 {"attributes", nlohmann::json::parse(attributes)},
                 {"inputs", {"x"}}},
                {{"x", Vector({1})}});
  };
  EXPECT_THROW_WITH(run("Celu", "{}"), std::invalid_argument, "the operator Celu");
  EXPECT_THROW_WITH(run("Relu", R"({"alpha": 2})"), std::invalid_argument, "the attribute alpha");
}

}  // namespace
}  // namespace tally::testing
