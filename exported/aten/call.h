// What the functions that stand for ATen's operators are given, and the table of them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <variant>
#include <vector>

#include "tally/exported/model.h"
#include "tally/ndarray/ndarray.h"

namespace tally::internal::exported {

// A tensor, a number, or neither while it has not been computed.
using Datum = std::variant<std::monostate, NDArray, double>;

using Sizes = std::vector<int64_t>;

struct AtenOp;

// The arguments of one node, by ATen's names. An argument that is absent or None has its default,
// and without one, as with one of the wrong kind, InvalidArgument is thrown.
class AtenCall {
 public:
  // `last_uses` are the operands that nothing needs after this call, once for each time that it
  // takes them.
  AtenCall(const Model& model, const Node& node, std::span<Datum> data,
           std::span<const ValueId> last_uses, const Device& device)
      : model_(model), node_(node), data_(data), last_uses_(last_uses), device_(device) {}

  // Puts the results of `op` in their places among the data.
  void Run(const AtenOp& op);

  bool Has(std::string_view name) { return !AtomsOf(name).empty(); }
  // Unlike Has, it is true for an empty list.
  bool IsGiven(std::string_view name) const { return node_.Find(name) != nullptr; }
  bool IsTensor(std::string_view name);
  bool IsText(std::string_view name);

  NDArray Tensor(std::string_view name);
  NDArray Self();                                       // The first argument, whatever its name.
  std::vector<NDArray> Tensors(std::string_view name);  // Not defined for a None.

  // A tensor or a number, as an array of the result's type or of `dtype`. If this is its last use,
  // the result is its only handle, so that it can be donated.
  NDArray Operand(std::string_view name) { return Operand(name, dtype()); }
  NDArray Operand(std::string_view name, DType dtype);

  // The tensor `name`, or one of `shape` that is filled with `value`.
  NDArray TensorOr(std::string_view name, const Shape& shape, double value);

  double Real(std::string_view name, std::optional<double> fallback = std::nullopt);
  int64_t Int(std::string_view name, std::optional<int64_t> fallback = std::nullopt);
  int Axis(std::string_view name, std::optional<int> fallback = std::nullopt);
  bool Flag(std::string_view name, bool fallback = false) { return Real(name, fallback) != 0; }
  std::string_view Text(std::string_view name, std::string_view fallback);

  // These are empty by default.
  std::vector<double> Reals(std::string_view name);
  Sizes Ints(std::string_view name);
  std::vector<int> AxisList(std::string_view name);

  // Accepts an argument that makes no difference to Tally's result.
  void Ignore(std::string_view name) { AtomsOf(name); }

  // The first argument that was given and that nothing has asked for, or null.
  const Argument* Unread() const;

  DType dtype() const;  // Of the first result.
  size_t result_count() const { return node_.outputs.size(); }
  const Device& device() const { return device_; }

 private:
  std::span<const Atom> AtomsOf(std::string_view name);
  const Atom& Only(std::string_view name);
  const NDArray* TensorIn(const Atom& atom) const;
  double NumberIn(const Atom& atom, std::string_view name) const;

  const Model& model_;
  const Node& node_;
  const std::span<Datum> data_;
  const std::span<const ValueId> last_uses_;
  const Device& device_;
  std::vector<bool> read_ = std::vector<bool>(node_.arguments.size());
};

// `x` itself if it has this type. Under Autocast, bfloat16 passes for float32.
NDArray As(NDArray x, DType dtype);

struct AtenOp {
  enum class Kind {
    kPlain,
    kView,       // Its results lie in the memory of its first argument.
    kReshape,    // The same, unless PyTorch has to copy.
    kIdentity,   // Its result is its first argument, but for the type. PyTorch may copy it.
    kRandom,     // Its results differ from call to call, or between modes.
    kLikeSelf,   // It reads only the shape of its first argument.
    kLikeOther,  // A view, which reads only the shape of the argument "other".
  };

  // Results are cast to the types that the file declares. One that the function leaves out is not
  // supported.
  using Function = std::variant<NDArray (*)(AtenCall&), std::vector<NDArray> (*)(AtenCall&),
                                double (*)(AtenCall&)>;

  std::string_view name;
  Function function;
  Kind kind;
};

class AtenTable {
 public:
  // `names` is a literal, with spaces between synonyms. One function serves all overloads.
  void Add(std::string_view names, AtenOp::Function function,
           AtenOp::Kind kind = AtenOp::Kind::kPlain);

  // Null if Tally has no such operator.
  static const AtenOp* Find(std::string_view name);

 private:
  std::unordered_map<std::string_view, AtenOp> operators_;
};

void AddElementwise(AtenTable& table);
void AddCreation(AtenTable& table);
void AddMovement(AtenTable& table);
void AddReductions(AtenTable& table);
void AddProducts(AtenTable& table);
void AddLayers(AtenTable& table);
void AddLosses(AtenTable& table);
void AddNumbers(AtenTable& table);

// Operators that Functionalize calls. The first numbers the elements of `self` in row-major order.
// The second gives a copy of `self` with `values` at such `positions`. The third gives `values`,
// and passes its gradient to `self`.
inline constexpr std::string_view kPositions = "tally_positions";
inline constexpr std::string_view kPutAt = "tally_put_at";
inline constexpr std::string_view kWithValues = "tally_with_values";

}  // namespace tally::internal::exported
