// ATen's matrix products, and attention.

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/attention.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/matmul.h"
#include "tally/ops/reduce.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

// Autocast gains nothing where no sum is taken, and rotary embeddings make their angles that way.
NDArray Product(const NDArray& a, const NDArray& b) {
  const bool sums = a.shape().rank() > 0 && a.shape()[-1] > 1;
  const Override autocast(context.autocast, context.autocast && sums);
  return MatMul(a, b);
}

NDArray AddProduct(AtenCall& call, std::string_view left, std::string_view right) {
  NDArray product = MatMul(call.Tensor(left), call.Tensor(right));
  const double alpha = call.Real("alpha", 1);
  const double beta = call.Real("beta", 1);
  if (alpha != 1) product = std::move(product) * alpha;
  NDArray addend = call.Self();
  if (beta == 0) return product;                    // Then even NaN in the addend is ignored.
  addend = As(std::move(addend), product.dtype());  // It must not promote a bfloat16 product.
  return std::move(product) + (beta == 1 ? addend : addend * beta);
}

// An operand of einsum, with a letter for each axis.
struct Lettered {
  bool Has(char letter) const { return letters.find(letter) != std::string::npos; }

  NDArray InOrder(const std::string& order) const {
    std::vector<int> axes;
    for (const char letter : order) {
      if (!Has(letter)) Reject("no operand has the axis ", letter);
      axes.push_back(static_cast<int>(letters.find(letter)));
    }
    return Permute(array, axes);
  }

  Sizes SizesOf(const std::string& some) const {
    Sizes sizes;
    for (const char letter : some)
      sizes.push_back(array.shape()[static_cast<int>(letters.find(letter))]);
    return sizes;
  }

  void SumAllBut(const std::string& needed) {
    for (size_t axis = letters.size(); axis-- > 0;) {
      if (needed.find(letters[axis]) != std::string::npos) continue;
      array = Sum(array, static_cast<int>(axis));
      letters.erase(axis, 1);
    }
  }

  NDArray array;
  std::string letters;
};

// One batch of matrix products, which leaves only the `needed` axes.
Lettered Contract(Lettered a, Lettered b, const std::string& needed) {
  a.SumAllBut(needed + b.letters);
  b.SumAllBut(needed + a.letters);
  std::string batch, rows, inner, columns;
  for (const char letter : a.letters) {
    (!b.Has(letter) ? rows : needed.find(letter) != std::string::npos ? batch : inner) += letter;
  }
  std::ranges::copy_if(b.letters, std::back_inserter(columns),
                       [&](char letter) { return !a.Has(letter); });
  const auto matrices = [&](const Lettered& x, const std::string& first,
                            const std::string& second) {
    Sizes sizes = x.SizesOf(batch);
    for (const std::string& part : {first, second})
      sizes.push_back(Shape(x.SizesOf(part)).num_elements());
    return Regroup(x.InOrder(batch + first + second), Shape(sizes));
  };
  const NDArray product = Product(matrices(a, rows, inner), matrices(b, inner, columns));
  Sizes sizes(product.shape().dims().begin(), product.shape().dims().end() - 2);
  std::ranges::copy(a.SizesOf(rows), std::back_inserter(sizes));
  std::ranges::copy(b.SizesOf(columns), std::back_inserter(sizes));
  return {Reshape(product, Shape(sizes)), batch + rows + columns};
}

// Digits stand for the axes of an ellipsis, counted from the last.
std::string WithoutEllipsis(std::string term, int64_t rank) {
  const size_t at = term.find("...");
  if (at == std::string::npos) return term;
  const std::string digits = "76543210";
  const auto count = std::clamp<int64_t>(rank + 3 - std::ssize(term), 0, Shape::kMaxRank);
  return term.replace(at, 3, digits.substr(digits.size() - count));
}

NDArray Einsum(AtenCall& call) {
  call.Ignore("path");
  std::string equation(call.Text("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos) Reject("the equation must name the result's axes after ->");
  std::vector<Lettered> operands;
  int64_t spread = 0;  // The most axes of an ellipsis.
  size_t begin = 0;
  for (const NDArray& tensor : call.Tensors("tensors")) {
    const size_t end = std::min(equation.find(',', begin), arrow);
    const std::string term = equation.substr(std::min(begin, end), end - std::min(begin, end));
    const std::string letters = WithoutEllipsis(term, tensor.shape().rank());
    const auto repeats = [&](char letter) { return std::ranges::count(letters, letter) > 1; };
    if (std::ssize(letters) != tensor.shape().rank() || std::ranges::any_of(letters, repeats)) {
      Reject("the term ", term, " must name each axis of ", tensor.shape(), " once");
    }
    if (letters != term) spread = std::max(spread, std::ssize(letters) + 3 - std::ssize(term));
    operands.push_back({tensor, letters});
    begin = end + 1;
  }
  if (operands.empty()) Reject("it has no operands");
  std::string result = equation.substr(arrow + 2);
  result = WithoutEllipsis(result, std::ssize(result) - 3 + spread);
  Lettered product = operands.front();
  for (size_t i = 1; i < operands.size(); ++i) {
    std::string needed = result;
    for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].letters;
    product = Contract(std::move(product), operands[i], needed);
  }
  product.SumAllBut(result);
  return product.InOrder(result);
}

NDArray DotProductAttention(AtenCall& call) {
  call.Ignore("enable_gqa");  // The shapes say so too.
  AttentionOptions options{
      .causal = call.Flag("is_causal"), .dropout = call.Real("dropout_p", 0), .head_axis = true};
  if (call.Has("scale")) options.scale = call.Real("scale");
  if (call.Has("attn_mask")) {
    const NDArray mask = call.Tensor("attn_mask");
    (mask.dtype() == DType::kBool ? options.mask : options.bias) = mask;
  }
  return Attention(call.Tensor("query"), call.Tensor("key"), call.Tensor("value"), options);
}

}  // namespace

void AddProducts(AtenTable& table) {
  table.Add("linear", [](AtenCall& c) {
    return c.Has("bias") ? Linear(c.Self(), c.Tensor("weight"), c.Tensor("bias"))
                         : Linear(c.Self(), c.Tensor("weight"));
  });
  table.Add("matmul", [](AtenCall& c) { return Product(c.Self(), c.Tensor("other")); });
  table.Add("mm bmm", [](AtenCall& c) { return Product(c.Self(), c.Tensor("mat2")); });
  table.Add("addmm", [](AtenCall& c) { return AddProduct(c, "mat1", "mat2"); });
  table.Add("baddbmm", [](AtenCall& c) { return AddProduct(c, "batch1", "batch2"); });
  table.Add("outer",
            [](AtenCall& c) { return Unsqueeze(c.Operand("self"), 1) * c.Operand("vec2"); });
  table.Add("einsum", Einsum);
  table.Add("scaled_dot_product_attention", DotProductAttention, AtenOp::Kind::kRandom);
}

}  // namespace tally::internal::exported
