#include "tally/exported/schema.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "tally/base/message.h"

namespace tally::internal::exported {
namespace {

// For the example's inputs. Empty if their values decide one.
std::optional<std::vector<int64_t>> ExampleSizes(const Json& list) {
  std::vector<int64_t> sizes;
  for (const Json& size : ItemsOf(list)) {
    const auto [kind, value] = CaseOf(size);
    if (kind != "as_int" && value.at("hint").is_null()) return std::nullopt;
    sizes.push_back(WholeOf(kind == "as_int" ? value : CaseOf(value.at("hint")).second));
    if (sizes.back() < 0) Reject("it has a size or stride of ", sizes.back());
  }
  return sizes;
}

}  // namespace

const std::string& TextOf(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& ItemsOf(const Json& json) { return json.get_ref<const Json::array_t&>(); }

int64_t WholeOf(const Json& json) {
  if (!json.is_number_integer()) Reject("it has ", json.type_name(), " in place of an integer");
  return json.get<int64_t>();
}

std::pair<std::string_view, const Json&> CaseOf(const Json& json) {
  const auto& object = json.get_ref<const Json::object_t&>();
  if (object.size() != 1) Reject("it has a union with ", object.size(), " cases");
  return {object.begin()->first, object.begin()->second};
}

const StoredType& TypeOf(const Json& meta) {
  // By PyTorch's ScalarType.
  constexpr std::array<std::string_view, 14> kNames = {
      "", "U8", "I8", "I16", "I32", "I64", "F16", "F32", "F64", "", "", "", "BOOL", "BF16"};
  const int64_t code = WholeOf(meta.at("dtype"));
  const StoredType* type =
      code >= 0 && code < std::ssize(kNames) ? FindStoredType(kNames[code]) : nullptr;
  if (type == nullptr) {
    Reject("it has a tensor of PyTorch's type number ", code, "; Tally has no complex, 8-bit ",
           "floating or wide unsigned types");
  }
  return ReadAs(*type, DType::kFloat32);
}

std::optional<TensorSpec> ExampleSpec(const Json& meta) {
  const auto sizes = ExampleSizes(meta.at("sizes"));
  const auto strides = ExampleSizes(meta.at("strides"));
  if (!sizes || !strides) return std::nullopt;
  TensorSpec spec{TypeOf(meta).dtype, Shape(*sizes)};
  if (strides->size() != sizes->size())
    Reject("it has ", strides->size(), " strides for ", spec.shape);
  std::ranges::copy(*strides, spec.strides.begin());
  return spec;
}

void ForEachElement(const Json& argument,
                    absl::FunctionRef<void(const Json&, bool is_value)> visit) {
  const auto [kind, content] = CaseOf(argument);
  const auto element = [&, kind = kind](const Json& outer) {
    const Json* json = &outer;
    std::string_view tag = kind;
    // Optional tensors and symbolic numbers are unions themselves.
    if (kind.starts_with("as_sym_") || kind.starts_with("as_optional_")) {
      tag = CaseOf(outer).first;
      json = &CaseOf(outer).second;
    }
    if (tag == "as_none") return visit(Json(), false);
    if (tag.starts_with("as_tensor")) return visit(json->at("name"), true);
    if (tag == "as_name") return visit(*json, true);
    double number = 0;  // Infinities and NaN are written as text.
    const bool spelt = tag.starts_with("as_float") && json->is_string();
    if (spelt && absl::SimpleAtod(TextOf(*json), &number)) return visit(number, false);
    visit(*json, false);
  };
  if (!content.is_array()) return element(content);
  for (const Json& one : content) element(one);
}

std::vector<std::string> NamesIn(const Json& arguments) {
  std::vector<std::string> names;
  for (const Json& argument : ItemsOf(arguments)) {
    ForEachElement(argument, [&](const Json& json, bool is_value) {
      if (is_value) names.push_back(TextOf(json));
    });
  }
  return names;
}

}  // namespace tally::internal::exported
