#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tally/backend/backend.h"
#include "tally/base/message.h"
#include "tally/base/recycled.h"
#include "tally/base/small_vector.h"
#include "tally/base/tensor_spec.h"
#include "tally/imperative/split.h"

namespace tally::internal {

class Backprop;
class RandomSource;
class Saver;

using InputSpecs = std::span<const TensorSpec>;
using Specs = SmallVector<TensorSpec, 3>;

// Which formula an elementwise operator applies, and with which number.
struct FormulaId {
  std::string_view name;
  double number = 0;
};

// A field of an operator. Its text is a literal, or belongs to the operator.
struct Attribute {
  using Value = std::variant<bool, int64_t, double, DType, std::string_view, std::vector<int64_t>>;

  Attribute(std::string_view name, Value value) : name(name), value(std::move(value)) {}

  // In GCC 12's library, a variant's own copy crashes if the heap refuses the list.
  Attribute(const Attribute& other)
      : name(other.name),
        value(std::visit([](const auto& one) { return Value(one); }, other.value)) {}
  Attribute(Attribute&&) = default;
  Attribute& operator=(const Attribute&) = default;
  Attribute& operator=(Attribute&&) = default;
  ~Attribute() = default;

  // Doubles compare by their bits, so NaN equals itself and 0 differs from -0.
  bool operator==(const Attribute& other) const;

  template <typename State>
  friend State AbslHashValue(State state, const Attribute& attribute) {
    return std::visit([&](const auto& value) { return State::combine(std::move(state), value); },
                      attribute.value);
  }

  std::string_view name;
  Value value;
};

using Attributes = std::vector<Attribute>;

std::ostream& operator<<(std::ostream& out, const Attribute& attribute);    // "stride=[1, 2]".
std::ostream& operator<<(std::ostream& out, const Attributes& attributes);  // With commas between.

Attributes Joined(Attributes first, const Attributes& second);
Attributes AttributesOf(const TensorSpec& spec);
std::vector<int64_t> ListOf(const Shape& shape);

// Adds `attribute` if `given`, so that a field that few calls set does not crowd a graph's text.
Attributes JoinedIf(bool given, Attributes attributes, Attribute attribute);

// What the tape keeps of a call. It holds no arrays: what it needs later, it lists in Save.
class GradientRule {
 public:
  virtual ~GradientRule() = default;

  virtual std::string_view name() const = 0;

  virtual void Save(Saver& /*saver*/) const {}

  // For each input, whether one of these outputs depends on it. Backward follows only those that
  // do. The default, which is empty, stands for all.
  virtual RecycledVector<bool> InputsReachedFrom(std::span<const int> /*outputs*/) const {
    return {};
  }

  // Gives `backprop` the gradient of every input that it wants. The default throws.
  virtual void Gradient(Backprop& backprop) const;

  // The same for a Grad that is recorded, by calls that can be differentiated in turn. Saved arrays
  // have their history here. Nothing may hide it, as an Alias, a change in place or a saved
  // intermediate result would. The default throws.
  virtual void RecordedGradient(Backprop& backprop) const;
};

// What an input means for the types of a call that mixes float32 and bfloat16. Such a call is
// *narrow* if all its floating values and factors are bfloat16, and its results then are too.
enum class InputKind {
  kValue,
  kFactor,  // A value that Autocast casts.
  kWeight,  // It may be float32 in a narrow call, which rounds it as it reads.
  kExact,   // It may be float32 in a narrow call, which reads it as it is.
};

// A computation, as an immutable value. Derive from Op, below.
class Operator : public GradientRule, public Kernel {
 public:
  std::string_view name() const override = 0;
  virtual std::shared_ptr<const Operator> Clone() const = 0;

  // The outputs, which are dense. Every check of the arguments is here, by Reject. Pure.
  virtual Specs Infer(InputSpecs inputs) const = 0;

  // The scratch memory that each backend's kernel needs. Pure: it may depend neither on the machine
  // nor on the number of threads. Both exist in every build, so that a dry run can plan for a GPU.
  virtual size_t CpuWorkspaceBytes(InputSpecs /*inputs*/) const { return 0; }
  virtual size_t GpuWorkspaceBytes(InputSpecs /*inputs*/, const Target& /*target*/) const {
    return 0;
  }
  size_t WorkspaceBytes(InputSpecs inputs, const Target& target) const {
    return target.is_gpu ? GpuWorkspaceBytes(inputs, target) : CpuWorkspaceBytes(inputs);
  }

  // Roughly, in multiply-adds. It guides threads and fit, and changes no result.
  virtual int64_t Cost(InputSpecs inputs, InputSpecs outputs) const;

  // An input in a layout that the kernel does not accept is copied to row-major order first.
  virtual bool AcceptsLayout(int /*input*/, const TensorSpec& spec) const {
    return spec.IsRowMajor();
  }

  // Whether the first output may be in this input's memory, if both have the same layout.
  virtual bool MayOverwrite(int /*input*/) const { return false; }

  // Whether it has an accumulating form, which takes a sum as one more, last input and adds the
  // only output's terms to it. The sum has the layout of that output, which may overwrite it. On
  // the CPU, the terms are added one by one in order, so cutting them into several calls changes no
  // bit.
  virtual bool CanAccumulate() const { return false; }

  // The ways in which a call can run in parts, the best first. By default, an elementwise operator
  // can be cut along any axis, and no other at all.
  virtual Splits SplitsOf(InputSpecs inputs, InputSpecs outputs) const;

  // The operator for a part of a call. The default, which is null, stands for this one.
  virtual std::shared_ptr<const Operator> ForPart(const CallPart& /*part*/) const {
    return nullptr;
  }

  // A call that cannot be cut may equal two, with the same bits: `rows` takes its inputs and can be
  // cut, and `rest` makes its only output from the only one of `rows`.
  struct TwoCalls {
    std::shared_ptr<const Operator> rows, rest;
  };
  virtual std::optional<TwoCalls> AsTwoCalls(InputSpecs /*inputs*/) const { return std::nullopt; }

  // An elementwise operator has one, and a graph may fuse it with others.
  virtual std::optional<FormulaId> formula() const { return std::nullopt; }

  // Whether its kernels can apply elementwise calls to their result. ProducerOp overrides this.
  virtual bool TakesEpilogue() const { return false; }

  // Whether Infer and the kernels deal with bfloat16 as they do with any other type, as those of a
  // copy do. Invoke puts any other operator in a MixedOp, which asks it the next three.
  virtual bool HandlesTypes() const { return false; }

  virtual InputKind KindOf(int /*input*/, const TensorSpec& /*spec*/) const {
    return InputKind::kValue;
  }

  // Whether this output is float32 even in a narrow call, as statistics and losses are.
  virtual bool KeepsFloat32(int /*output*/) const { return false; }

  // Whether the kernel for `target` reads and writes these operands in the types that they have.
  // Otherwise it gets float32 copies. Infer sees float32 either way.
  virtual bool TakesBFloat16(InputSpecs /*inputs*/, InputSpecs /*outputs*/,
                             const Target& /*target*/) const {
    return false;
  }

  // The operator inside a MixedOp, or else this one.
  virtual const Operator& Unwrapped() const { return *this; }

  // Every field that affects what it computes. Two operators of one name and equal attributes
  // compute the same function.
  virtual Attributes attributes() const { return {}; }

  // Which thread may call Execute. Only an operator with side effects is asked.
  enum class Placement {
    kAny,
    kCaller,  // On the CPU, the caller waits for its turn. Waiting for a GPU's would be idling.
    kWorker,  // It may wait for a device.
  };
  virtual Placement placement() const { return Placement::kAny; }

  // Does the work of a call outside a graph. `backend` is that of the outputs.
  virtual void Execute(Backend& backend, const KernelArgs& args) const {
    backend.Launch(*this, args);
  }

  // Called once for each run, in program order, when nothing can fail any more.
  virtual StepValues NextStep(RandomSource& /*random*/) const { return {}; }
};

// `Derived` has a `kName`, a `Run` for each backend's call and, unless it is pure, `kTraits`. If a
// trait depends on a field, `kTraits` has it and an override of traits() clears it. Operators that
// share fields or rules have those in a `Base`.
template <typename Derived, typename Base = Operator>
class Op : public Base {
 public:
  static constexpr OpTraits kTraits = {};

  using Base::Base;

  std::string_view name() const final { return Derived::kName; }
  OpTraits traits() const override { return Derived::kTraits; }
  std::shared_ptr<const Operator> Clone() const final {
    static_assert(
        sizeof(Derived) == sizeof(Operator) || Differ(&Derived::attributes, &Operator::attributes),
        "an operator with fields must override attributes");
    static_assert(Derived::kTraits.uses_step() == Differ(&Derived::NextStep, &Operator::NextStep),
                  "override NextStep if and only if kTraits has random or reads_learning_rate");
    static_assert(
        Derived::kTraits.checks_indices == Differ(&Derived::RejectIndex, &Kernel::RejectIndex),
        "override RejectIndex if and only if kTraits has checks_indices");
    return MakeRecycled<Derived>(self());
  }
  void Launch(const CpuCall& call) const final { self().Run(call); }
  void Launch([[maybe_unused]] const CudaCall& call) const final {
    if constexpr (kWithCuda) self().Run(call);
  }

 private:
  // A pointer to an override has another type than a pointer to the function that it overrides.
  template <typename A, typename B>
  static constexpr bool Differ(A /*a*/, B /*b*/) {
    return !std::is_same_v<A, B>;
  }

  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

// Checks for shape rules. `what` names the argument: "the input".
void RequireFloating(const TensorSpec& spec, std::string_view what);
void RequireSameType(InputSpecs inputs);         // float32 and bfloat16 may mix.
void RequireKnownSizes(const Shape& shape);      // Refuses the -1 that only Reshape can resolve.
void RequireWritable(const TensorSpec& target);  // Refuses an array whose elements overlap.

}  // namespace tally::internal
