// Small files as torch.export.save writes them, made without PyTorch.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tests/io/array_files.h"

namespace tally::testing {

class Pt2 {
 public:
  using Sizes = std::vector<int64_t>;
  using Arguments = std::vector<std::pair<std::string, std::string>>;

  // A size that stands for a dynamic batch of at most 4,096, whose example is 2.
  static constexpr int64_t kBatch = -1;
  static constexpr int kFloat = 7;
  static constexpr int kLong = 5;

  static std::string Tensor(const std::string& name) {
    return Text(R"({"as_tensor":{"name":")", name, "\"}}");
  }
  static std::string Int(int64_t number) { return Text(R"({"as_int":)", number, "}"); }

  Pt2& Input(const std::string& name, const Sizes& sizes, int type = kFloat) {
    Declare(name, sizes, type);
    inputs_.push_back(Text(R"({"user_input":{"arg":)", Tensor(name), "}}"));
    return *this;
  }

  // Its value in the graph is called as its key is. Its elements count up in steps of 1/64.
  Pt2& Parameter(const std::string& key, const Sizes& sizes) {
    Declare(key, sizes, kFloat);
    inputs_.push_back(
        Text(R"({"parameter":{"arg":{"name":")", key, R"("},"parameter_name":")", key, "\"}}"));
    const std::string file = Text("weight_", weights_.size());
    weights_.push_back(Text('"', key, R"(":{"path_name":")", file,
                            R"(","use_pickle":false,"tensor_meta":)", Meta(sizes, kFloat), "}"));
    std::string& bytes = data_["model/data/weights/" + file];
    for (int64_t i = 0; i < Shape(sizes).num_elements(); ++i)
      bytes += Packed(static_cast<float>(i % 17 - 8) / 64);
    return *this;
  }

  // A call of ATen's `op`, on a line of net.py that is its number among the calls.
  Pt2& Call(const std::string& result, const Sizes& sizes, const std::string& op,
            const Arguments& arguments, const std::string& module = "") {
    Declare(result, sizes, kFloat);
    std::vector<std::string> inputs;
    for (const auto& [name, json] : arguments)
      inputs.push_back(Text(R"({"name":")", name, R"(","arg":)", json, "}"));
    nodes_.push_back(Text(R"({"target":"torch.ops.aten.)", op, R"(.default","inputs":[)",
                          Joined(inputs), R"(],"outputs":[)", Tensor(result),
                          R"(],"metadata":{"nn_module_stack":"L,)", module,
                          R"(,Net","stack_trace":"File \"/home/net.py\", line )", nodes_.size() + 1,
                          ", in forward\"}}"));
    return *this;
  }

  // A torch.nn.Linear at `module`. The result is called as that is.
  Pt2& Linear(const std::string& module, const std::string& x, int64_t inputs, int64_t units) {
    Parameter(module + ".weight", {units, inputs}).Parameter(module + ".bias", {units});
    return Call(module, {kBatch, units}, "linear",
                {{"input", Tensor(x)},
                 {"weight", Tensor(module + ".weight")},
                 {"bias", Tensor(module + ".bias")}},
                module);
  }

  Pt2& Output(const std::string& name) {
    outputs_.push_back(Text(R"({"user_output":{"arg":)", Tensor(name), "}}"));
    return *this;
  }

  std::map<std::string, std::string> Members() const {
    std::map<std::string, std::string> members = data_;
    members["model/models/model.json"] = Text(
        R"({"schema_version":{"major":8},"range_constraints":{"s0":{"min_val":1,"max_val":4096}},)",
        R"("graph_module":{"graph":{"nodes":[)", Joined(nodes_), R"(],"tensor_values":{)",
        Joined(values_), R"(}},"signature":{"input_specs":[)", Joined(inputs_),
        R"(],"output_specs":[)", Joined(outputs_), "]}}}");
    members["model/data/weights/model_weights_config.json"] =
        Text(R"({"config":{)", Joined(weights_), "}}");
    members["model/data/constants/model_constants_config.json"] = R"({"config":{}})";
    return members;
  }

  std::filesystem::path Write(const std::filesystem::path& path) const {
    return WriteZip(path, Members(), ZIP_CM_STORE);
  }

 private:
  template <typename... Parts>
  static std::string Text(const Parts&... parts) {
    return internal::Message(parts...);
  }
  static std::string Joined(const std::vector<std::string>& items) {
    return absl::StrJoin(items, ",");
  }

  static std::string Meta(const Sizes& sizes, int type) {
    std::vector<std::string> written(sizes.size());
    std::vector<std::string> strides(sizes.size());
    int64_t stride = 1;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      const bool batch = sizes[axis] == kBatch;
      written[axis] = batch
                          ? R"json({"as_expr":{"expr_str":"Symbol('s0')","hint":{"as_int":2}}})json"
                          : Int(sizes[axis]);
      strides[axis] = Int(std::exchange(stride, stride * (batch ? 2 : sizes[axis])));
    }
    return Text(R"({"dtype":)", type, R"(,"sizes":[)", Joined(written), R"(],"strides":[)",
                Joined(strides), R"(],"storage_offset":{"as_int":0},"requires_grad":true})");
  }

  void Declare(const std::string& name, const Sizes& sizes, int type) {
    values_.push_back(Text('"', name, "\":", Meta(sizes, type)));
  }

  std::vector<std::string> nodes_, values_, inputs_, outputs_, weights_;
  std::map<std::string, std::string> data_;
};

// body.0, a ReLU and head.
inline Pt2 MlpPt2(int64_t inputs = 3, int64_t hidden = 4, int64_t classes = 2) {
  Pt2 file;
  file.Input("x", {Pt2::kBatch, inputs})
      .Linear("body.0", "x", inputs, hidden)
      .Call("h", {Pt2::kBatch, hidden}, "relu_", {{"self", Pt2::Tensor("body.0")}}, "body")
      .Linear("head", "h", hidden, classes)
      .Output("head");
  return file;
}

}  // namespace tally::testing
