#include "tally/graph/ir/ir.h"

#include <iterator>
#include <span>

#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

class Printer {
 public:
  Printer(const Ir& ir, const Annotations& annotations)
      : ir_(ir), annotations_(annotations), numbers_(ir.values.size(), kNoId) {}

  std::string Text() && {
    for (const ValueId& input : ir_.inputs) {
      const Storage& storage = ir_.StorageOf(input);
      const bool donated = storage.kind == Storage::Kind::kDonated;
      text_ += Message(Names({&input, 1}), donated ? " = donated " : " = input ", Type(input),
                       Comment(storage.label));
    }
    for (NodeId node = 0; node < std::ssize(ir_.nodes); ++node) {
      if (annotations_.headings.contains(node)) text_ += annotations_.headings.at(node) + "\n";
      Add(ir_.nodes[node]);
    }
    if (!ir_.saved.empty()) text_ += "save " + Names(ir_.saved) + "\n";
    if (!ir_.results.empty()) text_ += "return " + Names(ir_.results) + "\n";
    return std::move(text_);
  }

 private:
  // Values are numbered as they appear, so what a pass has removed leaves no gaps.
  std::string Names(std::span<const ValueId> values) {
    return absl::StrJoin(values, ", ", [&](std::string* out, ValueId value) {
      if (numbers_[value] == kNoId) numbers_[value] = count_++;
      *out += Message("%", numbers_[value]);
    });
  }

  std::string Type(ValueId id) const {
    const Value& value = ir_.values[id];
    std::string type = Message(value.spec.dtype, value.spec.shape);
    if (!value.spec.IsRowMajor()) {
      const auto strides = std::span(value.spec.strides).first(value.spec.shape.rank());
      type += Message(" strides [", absl::StrJoin(strides, ", "), "]");
    }
    if (value.offset != 0) type += Message(" offset ", value.offset / SizeOf(value.spec.dtype));
    return type;
  }

  // A name may hold anything, and must not break its line.
  static std::string Comment(const Label& label) {
    return "  # " + absl::Utf8SafeCEscape(label.Path()) + "\n";
  }

  void Add(const Node& node) {
    text_ += Names(node.outputs);
    if (node.is_view()) {
      text_ += Message(" = view(", Names(node.inputs), ") ", Type(node.outputs[0]), "\n");
      return;
    }
    text_ += " = " + absl::Utf8SafeCEscape(std::string(node.op->name()));
    if (const Attributes attributes = node.op->attributes(); !attributes.empty()) {
      text_ += Message("{", attributes, "}");
    }
    text_ += "(" + Names(node.inputs) + ") ";
    text_ += absl::StrJoin(node.outputs, ", ", [&](std::string* out, ValueId output) {
      const Value& value = ir_.values[output];
      *out += Type(output);
      if (value.replaces != kNoId) {
        *out += " over " + Names({&value.replaces, 1});
      } else if (!annotations_.places.empty()) {
        *out += " in " + annotations_.places[value.storage];
      }
    });
    text_ += Comment(node.label);
  }

  const Ir& ir_;
  const Annotations& annotations_;
  std::vector<int> numbers_;  // By value.
  int count_ = 0;
  std::string text_;
};

}  // namespace

std::string Print(const Ir& ir, const Annotations& annotations) {
  return Printer(ir, annotations).Text();
}

Ir Link(Ir ir) {
  for (Value& value : ir.values) {
    value.producer = value.replaced_by = kNoId;
    value.users.clear();
    value.escapes = false;
  }
  for (NodeId node = 0; node < std::ssize(ir.nodes); ++node) {
    const auto use = [&](ValueId value) {
      Ids& users = ir.values[value].users;
      if (users.empty() || users.back() != node) users.push_back(node);
    };
    for (const ValueId input : ir.nodes[node].inputs) use(input);
    for (const ValueId output : ir.nodes[node].outputs) {
      ir.values[output].producer = node;
      const ValueId replaced = ir.values[output].replaces;
      if (replaced == kNoId) continue;
      use(replaced);
      ir.values[replaced].replaced_by = output;
    }
  }
  for (const ValueId value : ir.results) ir.values[value].escapes = true;
  for (const ValueId value : ir.saved) ir.values[value].escapes = true;
  return ir;
}

}  // namespace tally::internal
