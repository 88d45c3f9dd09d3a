// ATen's operators that make a tensor, or compute with sizes.

#include <algorithm>
#include <cmath>

#include "tally/base/context.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/compare.h"
#include "tally/ops/creation.h"
#include "tally/ops/random.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

// That of the argument "size", or else that of "self".
Shape ShapeToMake(AtenCall& call) {
  const bool like_self = call.Has("self");
  return like_self && !call.IsGiven("size") ? call.Self().shape() : Shape(call.Ints("size"));
}

NDArray FilledWith(AtenCall& call, double value) {
  return Full(call.device(), ShapeToMake(call),
              IsFloating(call.dtype()) ? value : std::trunc(value), call.dtype());
}

// Outside training it gives its mean, so stochastic depth, which divides by that, does nothing.
NDArray Bernoulli(AtenCall& call) {
  const double chance = call.Real("p");
  if (!context.training) return FilledWith(call, chance);
  return RandomUniform(call.device(), ShapeToMake(call)) < chance;
}

}  // namespace

void AddCreation(AtenTable& table) {
  using enum AtenOp::Kind;
  table.Add(
      "zeros zeros_like new_zeros zero empty empty_like new_empty empty_permuted",
      [](AtenCall& c) { return FilledWith(c, 0); }, kLikeSelf);
  table.Add("ones ones_like new_ones", [](AtenCall& c) { return FilledWith(c, 1); }, kLikeSelf);
  table.Add(
      "full full_like new_full", [](AtenCall& c) { return FilledWith(c, c.Real("fill_value")); },
      kLikeSelf);
  table.Add(
      "fill", [](AtenCall& c) { return BroadcastTo(c.Operand("value"), ShapeToMake(c)); },
      kLikeSelf);
  table.Add(
      "copy", [](AtenCall& c) { return BroadcastTo(c.Operand("src"), ShapeToMake(c)); }, kLikeSelf);
  table.Add("scalar_tensor", [](AtenCall& c) { return c.Operand("s"); });
  table.Add("arange", [](AtenCall& c) {
    return Arange(c.device(), c.Real("start", 0), c.Real("end"), c.Real("step", 1), c.dtype());
  });
  table.Add("linspace", [](AtenCall& c) {
    return Linspace(c.device(), c.Real("start"), c.Real("end"), c.Int("steps"), c.dtype());
  });
  table.Add("eye", [](AtenCall& c) {
    return Equal(Unsqueeze(Arange(c.device(), c.Int("n")), 1),
                 Arange(c.device(), c.Int("m", c.Int("n"))));
  });
  table.Add(
      "rand rand_like", [](AtenCall& c) { return RandomUniform(c.device(), ShapeToMake(c)); },
      kRandom);
  table.Add(
      "randn randn_like", [](AtenCall& c) { return RandomNormal(c.device(), ShapeToMake(c)); },
      kRandom);
  table.Add("bernoulli", Bernoulli, kRandom);
}

void AddNumbers(AtenTable& table) {
  using enum AtenOp::Kind;
  table.Add(
      "sym_size", [](AtenCall& c) { return static_cast<double>(c.Self().shape()[c.Axis("dim")]); },
      kLikeSelf);
  table.Add(
      "sym_numel", [](AtenCall& c) { return static_cast<double>(c.Self().shape().num_elements()); },
      kLikeSelf);
  table.Add("_operator.add", [](AtenCall& c) { return c.Real("a") + c.Real("b"); });
  table.Add("_operator.sub", [](AtenCall& c) { return c.Real("a") - c.Real("b"); });
  table.Add("_operator.mul", [](AtenCall& c) { return c.Real("a") * c.Real("b"); });
  table.Add("_operator.truediv", [](AtenCall& c) { return c.Real("a") / c.Real("b"); });
  table.Add("_operator.floordiv",
            [](AtenCall& c) { return std::floor(c.Real("a") / c.Real("b")); });
  table.Add("_operator.mod", [](AtenCall& c) {
    return c.Real("a") - std::floor(c.Real("a") / c.Real("b")) * c.Real("b");
  });
  table.Add("_operator.pow", [](AtenCall& c) { return std::pow(c.Real("a"), c.Real("b")); });
  table.Add("_operator.neg", [](AtenCall& c) { return -c.Real("a"); });
  table.Add("torch.sym_max", [](AtenCall& c) { return std::max(c.Real("a"), c.Real("b")); });
  table.Add("torch.sym_min", [](AtenCall& c) { return std::min(c.Real("a"), c.Real("b")); });
  table.Add("torch.sym_float", [](AtenCall& c) { return c.Real("a"); });
  table.Add("torch.sym_int", [](AtenCall& c) { return std::trunc(c.Real("a")); });
  table.Add("math.trunc", [](AtenCall& c) { return std::trunc(c.Real("x")); });
  table.Add("torch.sym_sqrt torch._sym_sqrt", [](AtenCall& c) { return std::sqrt(c.Real("a")); });
}

}  // namespace tally::internal::exported
