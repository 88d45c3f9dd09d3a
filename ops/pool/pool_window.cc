#include "tally/ops/pool/pool_window.h"

#include <string_view>

#include "tally/base/message.h"
#include "tally/ops/common/shape_rules.h"

namespace tally::internal {
namespace {

void RequirePoolSize(std::string_view what, Size2d size, int64_t least) {
  constexpr int64_t kLargest = int64_t{1} << 24;  // Keeps positions far from overflow.
  RequireWithin(what, size, least, kLargest);
}

int64_t WindowSpan(const PoolWindow& window, int64_t Size2d::* along) {
  return (window.kernel.*along - 1) * window.options.dilation.*along + 1;
}

PoolAxis WindowsAlong(const PoolWindow& window, const Shape& shape, int axis,
                      int64_t Size2d::* along) {
  const PoolOptions& options = window.options;
  PoolAxis windows{
      .input = shape[axis],
      .kernel = window.kernel.*along,
      .stride = options.stride.*along == 0 ? window.kernel.*along : options.stride.*along,
      .padding = options.padding.*along,
      .dilation = options.dilation.*along};
  const int64_t slack = windows.input + 2 * windows.padding - WindowSpan(window, along) +
                        (options.ceil_mode ? windows.stride - 1 : 0);
  if (slack < 0) Reject("the input ", shape, " is smaller than one window: ", window.Text());
  if (windows.padding > 0 && windows.dilation > windows.input) {
    Reject("a window could step over all of the input ", shape, ": ", window.Text());
  }
  windows.output = slack / windows.stride + 1;
  while (windows.Position(windows.output - 1, 0) >= windows.input) --windows.output;
  return windows;
}

}  // namespace

void PoolWindow::Check() const {
  RequirePoolSize("the kernel", kernel, 1);
  RequirePoolSize("stride", options.stride, 0);
  RequirePoolSize("padding", options.padding, 0);
  RequirePoolSize("dilation", options.dilation, 1);
  for (const auto along : {&Size2d::height, &Size2d::width}) {
    if (options.padding.*along < WindowSpan(*this, along)) continue;
    Reject("a window would hold nothing but padding: ", Text());
  }
}

Pooling PoolWindow::Over(const Shape& input) const {
  RequirePoolable(input);
  Check();
  Pooling pooling{.batch = input[0], .channels = input[1], .divisor = divisor};
  if (input.rank() == 4) {
    pooling.rows = WindowsAlong(*this, input, 2, &Size2d::height);
  } else {
    for (const Size2d size : {kernel, options.stride, options.padding, options.dilation}) {
      if (size.height == size.width) continue;
      Reject("the input ", input, " has one axis to slide along, but ", PairText(size),
             " is for two");
    }
  }
  pooling.columns = WindowsAlong(*this, input, -1, &Size2d::width);
  return pooling;
}

Shape PoolWindow::ResultShape(const Shape& input) const {
  const Pooling pooling = Over(input);
  if (input.rank() == 3) return {input[0], input[1], pooling.columns.output};
  return {input[0], input[1], pooling.rows.output, pooling.columns.output};
}

std::string PoolWindow::Text() const {
  return Message("kernel ", PairText(kernel), ", stride ",
                 PairText(options.stride == 0 ? kernel : options.stride), ", padding ",
                 PairText(options.padding), ", dilation ", PairText(options.dilation),
                 options.ceil_mode ? ", ceil mode" : "");
}

Attributes PoolWindow::attributes() const {
  static constexpr std::array<std::string_view, 3> kDivisors = {"one", "input_taps", "padded_taps"};
  return {{"kernel", ListOf(kernel)},
          {"stride", ListOf(options.stride == 0 ? kernel : options.stride)},
          {"padding", ListOf(options.padding)},
          {"dilation", ListOf(options.dilation)},
          {"ceil_mode", options.ceil_mode},
          {"divisor", kDivisors.at(static_cast<size_t>(divisor))}};
}

void RequirePoolable(const Shape& input) {
  RequireSequencesOrImages(input);
  if (input[2] == 0 || input[-1] == 0) {
    Reject("the input is ", input, ", but only its batch and channels may be empty");
  }
}

void CheckUpsampleFactor(Size2d factor) { RequirePoolSize("the factor", factor, 1); }

}  // namespace tally::internal
