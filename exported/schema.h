// The JSON forms of PyTorch's torch/_export/serde/schema.py. Each function throws InvalidArgument
// or Json::exception for any other form.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/base/tensor_spec.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal::exported {

using Json = nlohmann::json;

const std::string& TextOf(const Json& json);
const Json::array_t& ItemsOf(const Json& json);
int64_t WholeOf(const Json& json);

// The case and the content of a union, which is an object with one key.
std::pair<std::string_view, const Json&> CaseOf(const Json& json);

// Both take a TensorMeta. The spec is for the example's inputs, and empty if their values decide
// it.
const StoredType& TypeOf(const Json& meta);
std::optional<TensorSpec> ExampleSpec(const Json& meta);

// Calls `visit` with each element of an argument, which is the argument itself unless it is a list.
// With `is_value`, the element is the name of a value of the graph.
void ForEachElement(const Json& argument,
                    absl::FunctionRef<void(const Json&, bool is_value)> visit);

// The names of the values in a list of arguments.
std::vector<std::string> NamesIn(const Json& arguments);

}  // namespace tally::internal::exported
