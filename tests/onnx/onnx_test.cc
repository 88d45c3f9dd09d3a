#include <exception>
#include <iostream>

#include "tests/onnx/node.h"
#include "tests/support/close.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/test_data.h"

namespace tally::testing {
namespace {

// The outputs, from the first, as far as Tally gives them.
std::vector<NDArray> RunOnnxCase(const nlohmann::json& entry,
                                 const std::map<std::string, NDArray>& arrays) {
  OnnxNode node = {entry.at("opset"), {}, entry.at("attributes"), {}};
  for (const auto& attribute : node.attributes.items()) node.unread.insert(attribute.key());
  for (const std::string& key : entry.at("inputs").get<std::vector<std::string>>()) {
    node.inputs.push_back(key.empty() ? NDArray() : arrays.at(key));
  }
  if (entry.contains("outputs")) node.output_count = entry.at("outputs").size();
  std::vector<NDArray> outputs = {RunOnnxNode(entry.at("op"), node)};
  outputs.insert(outputs.end(), node.later_outputs.begin(), node.later_outputs.end());
  return outputs;
}

// One test runs a whole index, because CTest keeps a list of tests until their program is built
// again.
class OnnxTest : public RuntimeTest {
 protected:
  using Counts = std::map<std::string, int>;

  void RunIndex(const std::filesystem::path& folder) {
    const auto index = nlohmann::json::parse(ContentsOf(folder / "index.json"));
    left_out_ = index.value("left_out", Counts());
    for (const auto& item : index.at("cases").items()) {
      SCOPED_TRACE(item.key());
      try {
        Compare(item.value(), io::Load(cpu_, folder / (item.key() + ".safetensors")),
                index.at("atol"), index.at("rtol"));
        ++ran_;
      } catch (const OnnxInexpressible& lack) {
        ++left_out_[lack.what()];
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
      }
    }
    std::cout << "Ran " << ran_ << " cases\n";
    for (const auto& [kind, count] : left_out_)
      std::cout << "Left out " << count << " for " << kind << "\n";
  }

  void Compare(const nlohmann::json& entry, const std::map<std::string, NDArray>& arrays,
               double absolute, double relative) {
    const std::vector<NDArray> outputs = RunOnnxCase(entry, arrays);
    const auto keys = entry.value("outputs", std::vector<std::string>{"out"});
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys[i].empty()) continue;
      if (i >= outputs.size()) {
        ++missing_outputs_[entry.at("op").get<std::string>() + " " + keys[i]];
        continue;
      }
      EXPECT_TRUE(IsCloseTo(outputs[i], arrays.at(keys[i]), absolute, relative)) << keys[i];
    }
  }

  int ran_ = 0;
  Counts left_out_;
  Counts missing_outputs_;
};

TEST_F(OnnxTest, EveryCaseInTheIndexPasses) {
  const std::filesystem::path folder = TestData() / "onnx";
  if (!exists(folder / "index.json"))
    GTEST_SKIP() << "no index.json in " << folder << "; set TALLY_TEST_DATA";
  RunIndex(folder);
  EXPECT_GT(ran_, 0);
  EXPECT_EQ(left_out_, Counts());
  EXPECT_EQ(missing_outputs_, Counts());
}

// The wheel's version is fixed, so the counts show a case or an output that is no longer compared.
TEST_F(OnnxTest, EveryNodeCaseThatTallyCanExpressPasses) {
  const std::filesystem::path folder = TALLY_SOURCE_DIR "/.cache/onnx";
  if (!exists(folder / "index.json"))
    GTEST_SKIP() << "no index.json in " << folder << "; run scripts/setup-onnx";
  RunIndex(folder);
  EXPECT_EQ(ran_, 756);
  EXPECT_EQ(missing_outputs_, (Counts{{"Attention out.qk_matmul_output", 12},
                                      {"BatchNormalization out.output_var", 2},
                                      {"MaxPool out.z", 2}}));
}

TEST_F(OnnxTest, WhatCannotBeMappedFails) {
  const auto run = [&](const char* op, const char* attributes) {
    RunOnnxCase({{"op", op},
                 {"opset", 13},
                 {"attributes", nlohmann::json::parse(attributes)},
                 {"inputs", {"x"}}},
                {{"x", Vector({1})}});
  };
  EXPECT_THROW_WITH(run("Det", "{}"), std::invalid_argument, "the operator Det");
  EXPECT_THROW_WITH(run("Relu", R"({"alpha": 2})"), std::invalid_argument, "the attribute alpha");
}

}  // namespace
}  // namespace tally::testing
