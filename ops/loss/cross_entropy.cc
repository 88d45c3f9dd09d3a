#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/cast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/compare.h"
#include "tally/ops/gather.h"
#include "tally/ops/loss.h"
#include "tally/ops/loss/loss_op.h"
#include "tally/ops/reduce.h"
#include "tally/ops/reduce/plans.h"
#include "tally/ops/softmax.h"
#include "tally/ops/views.h"

namespace tally {
namespace internal {
namespace {

void CheckCrossEntropy(const TensorSpec& logits, const TensorSpec& labels) {
  RequireFloating(logits, "the array of logits");
  RequireLabelType(labels);
  if (logits.shape.rank() < 2) {
    Reject("the logits are ", logits.shape, ", but must be [batch, classes] or have more axes");
  }
  if (const Shape expected = ReplaceAxis(logits.shape, 1, {}); labels.shape != expected) {
    Reject("the labels are ", labels.shape, ", but logits ", logits.shape, " expect ", expected,
           logits.shape.rank() > 2 ? "; the classes are axis 1, or Reshape to [-1, classes]" : "");
  }
  if (logits.size() == 0) Reject("the logits are ", logits.shape, ", which is empty");
}

void CheckClassWeights(const NDArray& weights, const NDArray& logits) {
  const Shape expected{logits.shape()[1]};
  if (Widened(weights.dtype()) != Widened(logits.dtype()) || weights.shape() != expected) {
    Reject("the weights are ", weights.dtype(), " ", weights.shape(), ", but logits ",
           logits.shape(), " expect ", logits.dtype(), " ", expected);
  }
}

// With a row of logits for each label. Only a form that is `weighted` reads `weights`.
NDArray CrossEntropyOfRows(const NDArray& logits, const NDArray& labels, const NDArray& weights,
                           CrossEntropyForm form) {
  const auto apply = [&](const NDArray& rows, const NDArray& row_labels) {
    return form.weighted ? Apply(CrossEntropyOp(form), {}, rows, row_labels, weights)
                         : Apply(CrossEntropyOp(form), {}, rows, row_labels);
  };
  if (logits.shape().rank() == 2) return apply(logits, labels);
  auto classes_last = WithHeapErrors([&] { return std::vector<int>(logits.shape().rank()); });
  std::iota(classes_last.begin() + 1, classes_last.end(), 2);
  classes_last.back() = 1;
  NDArray losses =
      apply(Reshape(Permute(logits, classes_last), {-1, logits.shape()[1]}), Reshape(labels, {-1}));
  return form.per_row ? Reshape(losses, labels.shape()) : losses;
}

// The gradients of a CrossEntropyOp, by calls that can be recorded.
class CrossEntropySlopes {
 public:
  CrossEntropySlopes(Backprop& backprop, const CrossEntropyForm& form)
      : logits_(backprop.Input(0)) {
    const int64_t rows = logits_.shape()[0];
    const int64_t classes = logits_.shape()[1];
    NDArray labels = backprop.Input(1);
    if (form.ignored) {
      const NDArray counted = NotEqual(labels, static_cast<double>(*form.ignored));
      labels = Where(counted, labels, 0);
      counted_ = Reshape(counted, {rows, 1});
    }
    targets_ = OneHot(labels, classes, logits_.dtype());
    if (form.smoothing > 0) {
      targets_ = targets_ * (1 - form.smoothing) + form.smoothing / static_cast<double>(classes);
    }
    const NDArray& gradient = backprop.OutputGradient();
    shares_ = form.per_row ? Reshape(gradient, {rows, 1}) : gradient / static_cast<double>(rows);
    if (form.weighted) weights_ = backprop.Input(CrossEntropyOp::kWeights);
  }

  NDArray OfLogits() const {
    if (!weights_.defined()) return Shared(Softmax(logits_) - targets_);
    const NDArray masses = targets_ * weights_;
    return Shared(Softmax(logits_) * Sum(masses, KeepAxes(1)) - masses);
  }
  NDArray OfWeights() const { return -Sum(Shared(targets_ * LogSoftmax(logits_)), 0); }

 private:
  NDArray Shared(const NDArray& slopes) const {
    return counted_.defined() ? Where(counted_, slopes * shares_, 0) : slopes * shares_;
  }

  NDArray logits_;
  NDArray targets_;
  NDArray shares_;
  NDArray counted_;  // These two may be undefined.
  NDArray weights_;
};

// Returns each label's weight, which is zero if it is ignored. `options` has weights or an ignored
// label.
NDArray LabelWeights(const NDArray& labels, DType dtype, const CrossEntropyOptions& options) {
  NDArray counted;
  if (options.ignored_label)
    counted = NotEqual(labels, static_cast<double>(*options.ignored_label));
  if (!options.weights.defined()) return Cast(counted, dtype);
  // Labels are clipped, so that it is the loss that reports a bad one.
  const auto last = static_cast<double>(options.weights.shape()[0] - 1);
  NDArray weights = Gather(options.weights, 0, Clip(Cast(labels, DType::kInt64), 0, last));
  if (weights.dtype() != dtype) weights = Cast(weights, dtype);
  return counted.defined() ? Where(counted, weights, 0) : weights;
}

}  // namespace

CrossEntropyForm CrossEntropyForm::Of(const CallPart& part) const {
  CrossEntropyForm form = *this;
  form.first_row += part.Offset(part.inputs[0].shape[0]);
  form.whole_rows = RowsOfMean(part.inputs[0]);
  return form;
}

size_t CrossEntropyOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return form.per_row ? 0 : GpuLossWorkspaceBytes(inputs[0]);
}

Specs CrossEntropyOp::Infer(InputSpecs inputs) const {
  CheckCrossEntropy(inputs[0], inputs[1]);
  return {TensorSpec::RowMajor(form.unrounded ? DType::kFloat64 : inputs[0].dtype,
                               form.per_row ? inputs[1].shape : Shape())};
}

Splits CrossEntropyOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return form.per_row ? SplitsOfRows(inputs, outputs, 2, 1) : Splits();
}

std::shared_ptr<const Operator> CrossEntropyOp::ForPart(const CallPart& part) const {
  return std::make_shared<CrossEntropyOp>(form.Of(part));
}

std::optional<Operator::TwoCalls> CrossEntropyOp::AsTwoCalls(InputSpecs inputs) const {
  if (form.per_row) return std::nullopt;
  const CrossEntropyForm rows{
      .per_row = true, .ignored = form.ignored, .unrounded = true, .smoothing = form.smoothing};
  return TwoCalls{
      std::make_shared<CrossEntropyOp>(rows),
      std::make_shared<CrossEntropyMeanOp>(Widened(inputs[0].dtype), inputs[0].shape[1])};
}

void CrossEntropyOp::Save(Saver& saver) const {
  saver.Inputs({0, 1});
  if (form.weighted) saver.Input(kWeights);
}

void CrossEntropyOp::Gradient(Backprop& backprop) const {
  if (form.weighted && backprop.Wants(kWeights)) {
    backprop.Set(kWeights, CrossEntropySlopes(backprop, form).OfWeights());
  }
  if (!backprop.Wants(0)) return;
  Arrays operands = Pack(backprop.Input(0), backprop.Input(1), backprop.OutputGradient());
  if (form.weighted) operands.push_back(backprop.Input(kWeights));
  backprop.Compute(0, CrossEntropyGradientOp(form), std::move(operands));
}

void CrossEntropyOp::RecordedGradient(Backprop& backprop) const {
  const CrossEntropySlopes slopes(backprop, form);
  if (form.weighted && backprop.Wants(kWeights)) backprop.Set(kWeights, slopes.OfWeights());
  if (backprop.Wants(0)) backprop.Set(0, slopes.OfLogits());
}

size_t CrossEntropyMeanOp::GpuWorkspaceBytes(InputSpecs inputs, const Target& /*target*/) const {
  return GpuSumPlan(inputs[0], AllAxes(inputs[0])).WorkspaceBytes();
}

Splits CrossEntropyGradientOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, form.per_row ? 3 : 2, 1);
}

std::shared_ptr<const Operator> CrossEntropyGradientOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<CrossEntropyGradientOp>(*this);
  op->form = form.Of(part);
  return op;
}

Attributes LabelledOp::attributes() const {
  Attributes attributes = {{"per_row", form.per_row}};
  if (form.ignored) attributes.emplace_back("ignored", *form.ignored);
  if (form.unrounded) attributes.emplace_back("unrounded", true);
  if (form.smoothing > 0) attributes.emplace_back("smoothing", form.smoothing);
  if (form.weighted) attributes.emplace_back("weighted", true);
  if (form.whole_rows == 0) return attributes;
  return Joined(attributes, {{"first_row", form.first_row}, {"whole_rows", form.whole_rows}});
}

void LabelledOp::RejectIndex(const KernelArgs& args, int64_t position, int64_t index) const {
  Reject("row ", form.first_row + position, " has label ", index, ", but there are ",
         args.inputs[0].shape[1], " classes, numbered from 0");
}

}  // namespace internal

NDArray CrossEntropy(const NDArray& logits, const NDArray& labels, const Name& name) {
  return CrossEntropy(logits, labels, CrossEntropyOptions(), name);
}

NDArray CrossEntropy(const NDArray& logits, const NDArray& labels,
                     const CrossEntropyOptions& options, const Name& name) {
  using internal::CrossEntropyOp;
  const bool weighted = options.weights.defined();
  const internal::OpScope scope(CrossEntropyOp::kName, name);
  internal::CheckCrossEntropy(internal::SpecOf(logits), internal::SpecOf(labels));
  if (weighted) internal::CheckClassWeights(options.weights, logits);
  const double smoothing = options.label_smoothing;
  if (std::isnan(smoothing) || smoothing < 0 || smoothing > 1) {
    internal::Reject("label_smoothing is ", smoothing, ", but must be from 0 to 1");
  }
  const bool mean = options.reduction == Reduction::kMean;
  if (mean && !weighted && !options.ignored_label) {
    return internal::CrossEntropyOfRows(logits, labels, {}, {.smoothing = smoothing});
  }

  // Without smoothing, a row's weight is a factor of its loss, and the kernel need not know it.
  const bool scaled = weighted && smoothing == 0;
  NDArray losses = internal::CrossEntropyOfRows(logits, labels, options.weights,
                                                {.per_row = true,
                                                 .ignored = options.ignored_label,
                                                 .smoothing = smoothing,
                                                 .weighted = weighted && !scaled});
  NDArray weights;
  if (scaled || mean) weights = internal::LabelWeights(labels, losses.dtype(), options);
  if (scaled) losses = std::move(losses) * weights;
  if (options.reduction == Reduction::kNone) return losses;
  return mean ? Sum(losses) / Sum(weights) : Sum(losses);
}

}  // namespace tally
