// The fuzz target for exported models. An input is the graph's JSON and the weights' list, a line
// each; or with a first byte of 0, the archive itself.

#include <fstream>
#include <sstream>

#include "tally/tally.h"
#include "tests/exported/pt2_files.h"
#include "tests/io/fuzz_targets.h"

namespace tally::testing {
namespace {

constexpr const char* kGraphMember = "model/models/model.json";
constexpr const char* kWeightsMember = "model/data/weights/model_weights_config.json";

// It has a list, and a change in place to a view.
Pt2 FuzzedPt2() {
  Pt2 file;
  const auto self = [](const char* name) { return std::pair("self", Pt2::Tensor(name)); };
  file.Input("x", {2, 3})
      .Parameter("a.w", {3})
      .Call("y", {2, 3}, "mul", {self("x"), {"other", Pt2::Tensor("a.w")}}, "a")
      .Call("v", {3}, "select", {self("y"), {"dim", Pt2::Int(0)}, {"index", Pt2::Int(1)}})
      .Call("r", {3}, "relu_", {self("v")})
      .Call("z", {6}, "view", {self("y"), {"size", R"({"as_sym_ints":[{"as_int":6}]})"}})
      .Output("z");
  return file;
}

}  // namespace

std::vector<std::string> Pt2Seeds(const std::filesystem::path& folder) {
  std::vector<std::string> seeds;
  for (const Pt2& file : {FuzzedPt2(), MlpPt2()}) {
    const auto members = file.Members();
    seeds.push_back('\1' + members.at(kGraphMember) + '\n' + members.at(kWeightsMember));
  }
  std::ostringstream archive;
  archive << std::ifstream(FuzzedPt2().Write(folder / "seed")).rdbuf();
  seeds.push_back('\0' + archive.str());
  return seeds;
}

void FuzzPt2(const std::filesystem::path& folder, const std::string& input) {
  const std::filesystem::path path = folder / "input";
  remove(path);
  const std::string content = input.substr(input.empty() ? 0 : 1);
  if (input.starts_with('\0')) {
    std::ofstream(path) << content;
  } else {
    auto members = MlpPt2().Members();
    members[kGraphMember] = content.substr(0, content.find('\n'));
    members[kWeightsMember] = content.substr(content.find('\n') + 1);
    WriteZip(path, members, ZIP_CM_STORE);
  }
  nn::ExportedModule net(path);
  // What was accepted must run on its example's shapes.
  Runtime dry({.dry_run = true});
  net.Initialize(dry.cpu());
  std::vector<NDArray> inputs;
  for (const auto& [name, dtype, axes] : net.inputs()) {
    std::vector<int64_t> sizes;
    sizes.reserve(axes.size());
    for (const nn::ExportedInput::Axis& axis : axes) sizes.push_back(axis.example);
    inputs.push_back(Full(dry.cpu(), Shape(sizes), 0, dtype));
  }
  net(inputs);
  Runtime real({.threads = 1});
  nn::ExportedModule(path).Initialize(real.cpu());
}

}  // namespace tally::testing
