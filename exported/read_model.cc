// Turns the program in a file of torch.export.save into a Model.
#include <algorithm>
#include <iterator>
#include <map>
#include <unordered_map>
#include <utility>

#include "tally/exported/archive.h"
#include "tally/exported/model.h"
#include "tally/exported/origin.h"
#include "tally/exported/schema.h"

namespace tally::internal::exported {
namespace {

constexpr int kMostNestedGraphs = 16;

// The values of one graph, by name.
class Scope {
 public:
  Scope(Model& model, const Json& graph) : model_(model), tensors_(graph.at("tensor_values")) {}

  ValueId Find(const Json& name) const {
    const auto found = ids_.find(TextOf(name));
    if (found == ids_.end()) Reject("it uses the value ", TextOf(name), " before making it");
    return found->second;
  }

  void Bind(const std::string& name, ValueId id) {
    if (!ids_.emplace(name, id).second) Reject("it makes the value ", name, " twice");
  }

  const Json& MetaOf(const std::string& name) const { return tensors_.at(name); }

  ValueId Define(const std::string& name) {
    ValueInfo info;
    if (tensors_.contains(name)) {
      info.dtype = TypeOf(MetaOf(name)).dtype;
      info.stored_type = TypeOf(MetaOf(name)).name;
      if (const std::optional<TensorSpec> spec = ExampleSpec(MetaOf(name))) {
        info.shape = spec->shape;
        info.contiguous = spec->IsRowMajor();
      }
    }
    const ValueId id = model_.AddValue(info);
    Bind(name, id);
    return id;
  }

 private:
  Model& model_;
  const Json& tensors_;
  std::unordered_map<std::string, ValueId> ids_;
};

std::vector<Atom> AtomsOf(const Json& argument, const Scope& scope) {
  std::vector<Atom> atoms;
  ForEachElement(argument, [&](const Json& json, bool is_value) {
    Atom& atom = atoms.emplace_back();
    if (is_value) {
      atom = scope.Find(json);
    } else if (json.is_boolean()) {
      atom = json.get<bool>() ? 1.0 : 0.0;
    } else if (json.is_number()) {
      atom = json.get<double>();
    } else if (!json.is_null()) {
      atom = json.is_string() ? TextOf(json) : json.type_name();  // A device, or a graph.
    }
  });
  return atoms;
}

std::vector<ValueId> ValuesIn(const Json& argument, const Scope& scope) {
  std::vector<ValueId> ids;
  ForEachElement(argument, [&](const Json& json, bool is_value) {
    if (is_value) ids.push_back(scope.Find(json));
  });
  return ids;
}

// "add_" for torch.ops.aten.add_.Tensor, and the whole name outside ATen.
std::string OpNameOf(std::string_view target) {
  constexpr std::string_view kAten = "torch.ops.aten.";
  if (!target.starts_with(kAten)) return std::string(target);
  target.remove_prefix(kAten.size());
  return std::string(target.substr(0, target.find('.')));
}

// `size` is a SymInt, and `ranges` has the bounds of the symbols.
nn::ExportedInput::Axis InputAxisOf(const Json& size, int64_t example, const Json& ranges) {
  if (!size.contains("as_expr")) return {.example = example, .least = example, .most = example};
  std::string_view symbol = TextOf(size.at("as_expr").at("expr_str"));
  // A plain symbol is written as Symbol('s0', positive=True, integer=True).
  if (constexpr std::string_view kSymbol = "Symbol('"; symbol.starts_with(kSymbol)) {
    symbol.remove_prefix(kSymbol.size());
    symbol = symbol.substr(0, symbol.find('\''));
  }
  nn::ExportedInput::Axis axis{.example = example, .symbol = std::string(symbol)};
  if (!ranges.contains(axis.symbol)) return axis;
  const Json& range = ranges.at(axis.symbol);
  // PyTorch raises a lower bound to 2 for its own reasoning, and does not enforce that.
  if (!range.at("min_val").is_null() && WholeOf(range.at("min_val")) > 2) {
    axis.least = WholeOf(range.at("min_val"));
  }
  if (!range.at("max_val").is_null()) axis.most = WholeOf(range.at("max_val"));
  return axis;
}

class ModelReader {
 public:
  explicit ModelReader(const std::filesystem::path& path) : archive_(path) {}

  Model Read() && {
    const Json& program = archive_.program();
    const Json& graph = program.at("graph_module").at("graph");
    const Json& signature = program.at("graph_module").at("signature");
    Scope scope(model_, graph);
    for (const Json& spec : ItemsOf(signature.at("input_specs"))) {
      AddInput(spec, program.at("range_constraints"), scope);
    }
    AddNodes(graph, scope, Nesting());
    for (const Json& spec : ItemsOf(signature.at("output_specs"))) AddOutput(spec, scope);
    return std::move(model_);
  }

 private:
  void AddInput(const Json& spec, const Json& ranges, Scope& scope) {
    using enum StoredTensor::Kind;
    const auto [kind, content] = CaseOf(spec);
    if (kind == "constant_input") return;  // The graph has its value built in.
    if (kind == "user_input") return AddUserInput(content.at("arg"), ranges, scope);
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      Reject("the model has an input of kind ", kind, ", but Tally takes only tensors");
    }
    const bool saved = kind == "buffer" && content.at("persistent").get<bool>();
    AddTensor(TextOf(content.at(Message(kind, "_name"))),
              kind == "parameter" ? kParameter
              : saved             ? kBuffer
                                  : kConstant,
              scope.Define(TextOf(content.at("arg").at("name"))));
  }

  void AddUserInput(const Json& argument, const Json& ranges, Scope& scope) {
    const auto [kind, content] = CaseOf(argument);
    if (kind.starts_with("as_sym_"))
      Reject("the model takes a dynamic number; pass a tensor instead");
    if (kind != "as_tensor") return;
    const std::string& name = TextOf(content.at("name"));
    const ValueInfo info = model_.info(model_.input_values.emplace_back(scope.Define(name)));
    if (!info.dtype || !info.shape) Reject("its input ", name, " has no shape");
    nn::ExportedInput& input = model_.inputs.emplace_back(nn::ExportedInput{name, *info.dtype});
    for (int i = 0; const Json& size : scope.MetaOf(name).at("sizes")) {
      const auto& axis = input.axes.emplace_back(InputAxisOf(size, (*info.shape)[i++], ranges));
      if (!axis.symbol.empty() &&
          symbols_.emplace(axis.symbol, axis.example).first->second != axis.example) {
        Reject("its example gives the size ", axis.symbol, " two values");
      }
      if (axis.example < axis.least || axis.example > axis.most.value_or(axis.example)) {
        Reject("the example of its input ", name, " is outside its own range");
      }
    }
  }

  void AddTensor(const std::string& key, StoredTensor::Kind kind, ValueId value) {
    StoredTensor tensor = archive_.FindTensor(key, model_.info(value));
    if (kind == StoredTensor::Kind::kParameter && !IsFloating(tensor.spec.dtype)) {
      kind = StoredTensor::Kind::kBuffer;
    }
    tensor.kind = kind;
    tensor.value = value;
    const auto [earlier, added] =
        places_.try_emplace(tensor.elements.place(), model_.tensors.size());
    if (!added && tensor.spec.size() > 0) {
      const StoredTensor& other = model_.tensors[earlier->second];
      if (other.spec == tensor.spec && other.kind == kind) tensor.tied_to = earlier->second;
    }
    keys_.emplace(key, model_.tensors.size());
    model_.tensors.push_back(std::move(tensor));
  }

  // What the `with` blocks around a call have set.
  struct Nesting {
    bool no_grad = false;
    bool no_autocast = false;
    int depth = 0;
  };

  void AddNodes(const Json& graph, Scope& scope, const Nesting& nesting) {
    for (const Json& json : ItemsOf(graph.at("nodes"))) {
      const std::string& target = TextOf(json.at("target"));
      const auto is_off = [&](size_t setting) {
        return !json.at("inputs").at(setting).at("arg").at("as_bool").get<bool>();
      };
      if (target == "torch.ops.higher_order.wrap_with_set_grad_enabled") {
        Inline(json, scope, {is_off(0), nesting.no_autocast, nesting.depth + 1});
      } else if (target == "torch.ops.higher_order.wrap_with_autocast") {
        Inline(json, scope, {nesting.no_grad, is_off(2), nesting.depth + 1});
      } else {
        const Json& metadata = json.at("metadata");
        Node node{.op = OpNameOf(target),
                  .module = InnermostModule(metadata.value("nn_module_stack", "")),
                  .line = InnermostLine(metadata.value("stack_trace", "")),
                  .no_grad = nesting.no_grad,
                  .no_autocast = nesting.no_autocast};
        for (const Json& input : ItemsOf(json.at("inputs"))) {
          node.arguments.push_back({TextOf(input.at("name")), AtomsOf(input.at("arg"), scope)});
        }
        for (const std::string& name : NamesIn(json.at("outputs"))) {
          node.outputs.push_back(scope.Define(name));
        }
        model_.nodes.push_back(std::move(node));
      }
    }
  }

  // Takes the calls of a `with` block, whose node has settings, a graph and that graph's inputs.
  void Inline(const Json& node, Scope& outer, const Nesting& nesting) {
    if (nesting.depth > kMostNestedGraphs)
      Reject("its graphs nest over ", kMostNestedGraphs, " deep");
    const Json* graph = nullptr;
    std::vector<ValueId> operands;
    for (const Json& input : ItemsOf(node.at("inputs"))) {
      const Json& argument = input.at("arg");
      if (argument.contains("as_graph")) graph = &argument.at("as_graph").at("graph");
      std::ranges::copy(ValuesIn(argument, outer), std::back_inserter(operands));
    }
    if (graph == nullptr) Reject("it has a block without a graph");
    const auto bind = [](Scope& scope, const Json& names, const std::vector<ValueId>& ids) {
      const std::vector<std::string> list = NamesIn(names);
      if (list.size() != ids.size())
        Reject("it gives ", ids.size(), " values ", list.size(), " names");
      for (size_t i = 0; i < ids.size(); ++i) scope.Bind(list[i], ids[i]);
    };
    Scope inner(model_, *graph);
    bind(inner, graph->at("inputs"), operands);
    AddNodes(*graph, inner, nesting);
    std::vector<ValueId> results;
    for (const std::string& name : NamesIn(graph->at("outputs")))
      results.push_back(inner.Find(name));
    bind(outer, node.at("outputs"), results);
  }

  void AddOutput(const Json& spec, const Scope& scope) {
    const auto [kind, content] = CaseOf(spec);
    if (kind == "user_input_mutation") return;
    if (kind == "user_output") {
      for (const ValueId id : ValuesIn(content.at("arg"), scope)) {
        if (model_.info(id).dtype) model_.outputs.push_back(id);
      }
      return;
    }
    if (kind != "buffer_mutation") Reject("the model has an output of kind ", kind);
    const std::string& key = TextOf(content.at("buffer_name"));
    const auto buffer = keys_.find(key);
    if (buffer == keys_.end()) Reject("it changes ", key, ", which is no buffer");
    model_.tensors[buffer->second].updated = scope.Find(content.at("arg").at("name"));
  }

  Pt2Archive archive_;
  std::map<std::pair<const InputFile*, uint64_t>, size_t> places_;  // The first tensor at each.
  std::map<std::string, size_t> keys_;                              // The tensor of each.
  std::map<std::string, int64_t> symbols_;                          // Their values in the example.
  Model model_;
};

}  // namespace

Model ReadModel(const std::filesystem::path& path) {
  try {
    return ModelReader(path).Read();
  } catch (const Json::exception& error) {
    FailToRead(path, Message("it does not follow the schema of torch.export: ", error.what()));
  }
}

}  // namespace tally::internal::exported
