// ATen's operators that view, arrange or pick elements.

#include <algorithm>
#include <numeric>
#include <utility>

#include "tally/base/message.h"
#include "tally/exported/aten/call.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/arrange.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/compare.h"
#include "tally/ops/creation.h"
#include "tally/ops/gather.h"
#include "tally/ops/join.h"
#include "tally/ops/views.h"

namespace tally::internal::exported {
namespace {

using enum AtenOp::Kind;

std::vector<int> AxesInOrder(const NDArray& x) {
  std::vector<int> axes(x.shape().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

NDArray Reversed(AtenCall& call) {
  std::vector<int> axes = AxesInOrder(call.Self());
  std::ranges::reverse(axes);
  return Permute(call.Self(), axes);
}

NDArray MoveAxis(const NDArray& x, int from, int to) {
  std::vector<int> axes = AxesInOrder(x);
  axes.erase(axes.begin() + x.shape().ResolveAxis(from));
  axes.insert(axes.begin() + x.shape().ResolveAxis(to), from);
  return Permute(x, axes);
}

NDArray Flatten(const NDArray& x, int first_axis, int last_axis) {
  if (x.shape().rank() == 0) return Reshape(x, {1});
  const std::span<const int64_t> dims = x.shape().dims();
  const int first = x.shape().ResolveAxis(first_axis);
  const int last = x.shape().ResolveAxis(last_axis);
  if (first > last) Reject("axis ", first, " comes after axis ", last);
  Sizes sizes(dims.begin(), dims.begin() + first);
  sizes.push_back(Shape(dims.subspan(first, last - first + 1)).num_elements());
  sizes.insert(sizes.end(), dims.begin() + last + 1, dims.end());
  return Regroup(x, Shape(sizes));
}

NDArray Pick(const NDArray& x, int axis, int64_t index) {
  if (index < 0) index += x.shape()[axis];
  return Squeeze(Slice(x, axis, index, index + 1), axis);
}

// The number of results is fixed by the file, which bounds the work for any declared size.
std::vector<NDArray> Parts(AtenCall& call, int64_t size) {
  const int axis = call.Axis("dim", 0);
  const int64_t length = call.Self().shape()[axis];
  if (size > 0 && std::cmp_greater(DivideUp(length, size), call.result_count())) {
    Reject("an axis of ", length, " has more parts than the ", call.result_count(),
           " that were exported");
  }
  return tally::Split(call.Self(), size, axis);
}

std::vector<NDArray> OperandsIn(AtenCall& call) {
  std::vector<NDArray> tensors = call.Tensors("tensors");
  for (NDArray& tensor : tensors) tensor = As(tensor, call.dtype());
  return tensors;
}

NDArray Cat(AtenCall& call) {
  std::vector<NDArray> tensors = OperandsIn(call);
  // PyTorch passes over an empty vector, as which a cache starts.
  std::erase_if(tensors, [](const NDArray& tensor) { return tensor.shape() == Shape{0}; });
  const int axis = call.Axis("dim", 0);
  if (tensors.size() > 1) return Concat(tensors, axis);
  return tensors.empty() ? Zeros(call.device(), {0}) : tensors.front();
}

std::vector<NDArray> Broadcast(std::vector<NDArray> tensors) {
  Shape shape;
  for (const NDArray& tensor : tensors) shape = BroadcastShapes(shape, tensor.shape());
  for (NDArray& tensor : tensors) tensor = BroadcastTo(tensor, shape);
  return tensors;
}

std::vector<NDArray> Grid(AtenCall& call) {
  if (call.Text("indexing", "ij") != "ij") Reject("the indexing must be ij");
  std::vector<NDArray> axes = call.Tensors("tensors");
  for (size_t i = 0; i < axes.size(); ++i) {
    for (size_t later = i + 1; later < axes.size(); ++later) axes[i] = Unsqueeze(axes[i], -1);
  }
  return Broadcast(std::move(axes));
}

NDArray Roll(AtenCall& call) {
  const Sizes shifts = call.Ints("shifts");
  std::vector<int> axes = call.AxisList("dims");
  NDArray x = axes.empty() ? Reshape(call.Self(), {-1}) : call.Self();
  if (axes.empty()) axes = {0};
  if (axes.size() != shifts.size())
    Reject("it has ", shifts.size(), " shifts for ", axes.size(), " axes");
  for (size_t i = 0; i < axes.size() && x.shape().num_elements() > 0; ++i) {
    const int64_t length = x.shape()[axes[i]];
    const int64_t cut = (length - shifts[i] % length) % length;
    x = Concat({Slice(x, axes[i], cut, length), Slice(x, axes[i], 0, cut)}, axes[i]);
  }
  return Reshape(x, call.Self().shape());
}

NDArray Padded(AtenCall& call) {
  const std::string_view text = call.Text("mode", "constant");
  const PadMode mode = text == "reflect"     ? PadMode::kReflect
                       : text == "replicate" ? PadMode::kReplicate
                       : text == "circular"  ? PadMode::kCircular
                                             : PadMode::kConstant;
  const PadOptions options{mode, call.Real("value", 0)};
  const Sizes amounts = call.Ints("pad");
  const bool adds_none = std::ranges::all_of(amounts, [](int64_t amount) { return amount == 0; });
  return adds_none ? call.Self() : Pad(call.Self(), amounts, options);
}

NDArray Differences(AtenCall& call) {
  if (call.Int("n", 1) != 1) Reject("n must be 1");
  const int axis = call.Axis("dim", -1);
  std::vector<NDArray> parts;
  for (const std::string_view name : {"prepend", "self", "append"}) {
    if (call.Has(name)) parts.push_back(call.Operand(name));
  }
  const NDArray x = Concat(parts, axis);
  const NDArray later = StridedSlice(x, axis, {.begin = 1});
  const NDArray earlier = StridedSlice(x, axis, {.end = -1});
  return x.dtype() == DType::kBool ? NotEqual(later, earlier) : later - earlier;
}

NDArray PixelShuffle(AtenCall& call) {
  const NDArray x = call.Self();
  const int64_t factor = call.Int("upscale_factor");
  const Shape& shape = x.shape();
  const NDArray parts = Regroup(x, {shape[0], -1, factor, factor, shape[2], shape[3]});
  return Flatten(Flatten(Permute(parts, {0, 1, 4, 2, 5, 3}), 4, 5), 2, 3);
}

// Replaces an axis by two: its windows, and the elements of each.
NDArray SlidingWindows(const NDArray& x, int axis, int64_t size, int64_t step, int64_t dilation) {
  const int64_t reach = Shape{size - 1, dilation}.num_elements();
  const NDArray starts = Arange(x.device(), 0, x.shape()[axis] - reach, step, DType::kInt64);
  const NDArray offsets = Arange(x.device(), 0, reach + 1, dilation, DType::kInt64);
  return Gather(x, axis, Unsqueeze(starts, 1) + offsets);
}

NDArray Unfolded(AtenCall& call) {
  const int axis = call.Self().shape().ResolveAxis(call.Axis("dimension"));
  return MoveAxis(SlidingWindows(call.Self(), axis, call.Int("size"), call.Int("step"), 1),
                  axis + 1, -1);
}

NDArray Patches(AtenCall& call) {
  NDArray x = call.Self();
  for (const int axis : {3, 2}) {
    const auto along = [&](std::string_view name) { return Shape(call.Ints(name))[axis - 4]; };
    Sizes amounts(2 * static_cast<size_t>(x.shape().rank() - x.shape().ResolveAxis(axis)));
    std::fill(amounts.end() - 2, amounts.end(), along("padding"));
    x = SlidingWindows(Pad(x, amounts), axis, along("kernel_size"), along("stride"),
                       along("dilation"));
  }
  return Flatten(Flatten(Permute(x, {0, 1, 3, 5, 2, 4}), 4, 5), 1, 3);
}

// NumPy's advanced indexing, by one index into the joined axes.
NDArray Index(const NDArray& x, const std::vector<NDArray>& indices) {
  std::vector<int> order;
  for (int axis = 0; axis < std::ssize(indices); ++axis) {
    if (!indices[axis].defined()) continue;
    if (indices[axis].dtype() == DType::kBool) Reject("a mask would make a shape depend on values");
    order.push_back(x.shape().ResolveAxis(axis));
  }
  if (order.empty()) return x;
  if (order.size() == 1) return Gather(x, order[0], indices[order[0]]);
  NDArray joined;
  for (const int axis : order) {
    // This counts a negative index from the end, and checks it against its own axis.
    const NDArray index = Gather(Arange(x.device(), x.shape()[axis]), 0, indices[axis]);
    joined = joined.defined() ? joined * static_cast<double>(x.shape()[axis]) + index : index;
  }
  const auto count = static_cast<int>(order.size());
  if (order.back() - order.front() == count - 1) {
    return Gather(Flatten(x, order.front(), order.back()), order.front(), joined);
  }
  for (const int axis : AxesInOrder(x)) {
    if (std::ranges::count(order, axis) == 0) order.push_back(axis);
  }
  return Gather(Flatten(Permute(x, order), 0, count - 1), 0, joined);
}

NDArray PutAt(const NDArray& x, const NDArray& positions, const NDArray& values,
              bool adds = false) {
  const Shape flat{positions.shape().num_elements()};
  return Reshape((adds ? AddAlongAxis : PutAlongAxis)(
                     Reshape(x, {x.shape().num_elements()}), 0, Reshape(positions, flat),
                     Reshape(BroadcastTo(values, positions.shape()), flat), {}),
                 x.shape());
}

NDArray PositionsIn(const NDArray& x) {
  return Reshape(Arange(x.device(), x.shape().num_elements()), x.shape());
}

NDArray IndexPut(AtenCall& call) {
  const NDArray x = call.Self();
  const NDArray values = call.Operand("values");
  const bool adds = call.Flag("accumulate");
  const std::vector<NDArray> indices = call.Tensors("indices");
  if (indices.size() != 1 || indices[0].dtype() != DType::kBool || values.shape().rank() > 0) {
    return PutAt(x, Index(PositionsIn(x), indices), values, adds);
  }
  NDArray mask = indices[0];
  while (mask.shape().rank() < x.shape().rank()) mask = Unsqueeze(mask, -1);
  return Where(mask, adds ? x + values : values, x);
}

NDArray Sliced(const NDArray& x, AtenCall& call) {
  const int axis = call.Axis("dim", 0);
  return StridedSlice(
      x, axis, {call.Int("start", 0), call.Int("end", x.shape()[axis]), call.Int("step", 1)});
}

void AddViews(AtenTable& table) {
  table.Add(
      "alias contiguous to _to_copy clone lift_fresh_copy", [](AtenCall& c) { return c.Self(); },
      kIdentity);
  table.Add(
      "type_as",
      [](AtenCall& c) {
        c.Ignore("other");
        return c.Self();
      },
      kIdentity);
  table.Add("detach", [](AtenCall& c) { return c.Self().Detach(); }, kView);
  table.Add(
      "view _unsafe_view", [](AtenCall& c) { return Regroup(c.Self(), Shape(c.Ints("size"))); },
      kView);
  table.Add(
      "reshape", [](AtenCall& c) { return Regroup(c.Self(), Shape(c.Ints("shape"))); }, kReshape);
  table.Add(
      "view_as reshape_as",
      [](AtenCall& c) { return Regroup(c.Self(), c.Tensor("other").shape()); }, kLikeOther);
  table.Add(
      "flatten",
      [](AtenCall& c) { return Flatten(c.Self(), c.Axis("start_dim", 0), c.Axis("end_dim", -1)); },
      kReshape);
  table.Add(
      "unflatten",
      [](AtenCall& c) {
        return Regroup(c.Self(),
                       ReplaceAxis(c.Self().shape(), c.Axis("dim"), Shape(c.Ints("sizes"))));
      },
      kView);
  table.Add(
      "squeeze",
      [](AtenCall& c) {
        return c.IsGiven("dim") ? Squeeze(c.Self(), c.AxisList("dim")) : Squeeze(c.Self());
      },
      kView);
  table.Add("unsqueeze", [](AtenCall& c) { return Unsqueeze(c.Self(), c.Axis("dim")); }, kView);
  table.Add(
      "transpose swapdims",
      [](AtenCall& c) { return Transpose(c.Self(), c.Axis("dim0"), c.Axis("dim1")); }, kView);
  table.Add(
      "swapaxes", [](AtenCall& c) { return Transpose(c.Self(), c.Axis("axis0"), c.Axis("axis1")); },
      kView);
  table.Add("mT", [](AtenCall& c) { return Transpose(c.Self()); }, kView);
  table.Add("t numpy_T", Reversed, kView);
  table.Add("permute", [](AtenCall& c) { return Permute(c.Self(), c.AxisList("dims")); }, kView);
  table.Add(
      "movedim moveaxis",
      [](AtenCall& c) { return MoveAxis(c.Self(), c.Axis("source"), c.Axis("destination")); },
      kView);
  table.Add(
      "expand broadcast_to",
      [](AtenCall& c) { return BroadcastTo(c.Self(), Shape(c.Ints("size"))); }, kView);
  table.Add(
      "expand_as", [](AtenCall& c) { return BroadcastTo(c.Self(), c.Tensor("other").shape()); },
      kLikeOther);
  table.Add(
      "select", [](AtenCall& c) { return Pick(c.Self(), c.Axis("dim"), c.Int("index")); }, kView);
  table.Add("slice", [](AtenCall& c) { return Sliced(c.Self(), c); }, kView);
  table.Add(
      "narrow",
      [](AtenCall& c) {
        return Slice(StridedSlice(c.Self(), c.Axis("dim"), {c.Int("start")}), c.Axis("dim"), 0,
                     c.Int("length"));
      },
      kView);
  table.Add("split", [](AtenCall& c) { return Parts(c, c.Int("split_size")); }, kView);
  table.Add(
      "split_with_sizes",
      [](AtenCall& c) { return tally::Split(c.Self(), c.Ints("split_sizes"), c.Axis("dim", 0)); },
      kView);
  table.Add(
      "chunk",
      [](AtenCall& c) {
        return Parts(
            c, DivideUp(c.Self().shape()[c.Axis("dim", 0)], std::max<int64_t>(c.Int("chunks"), 1)));
      },
      kView);
  table.Add(
      "unbind",
      [](AtenCall& c) {
        std::vector<NDArray> parts = Parts(c, 1);
        for (NDArray& part : parts) part = Squeeze(part, c.Axis("dim", 0));
        return parts;
      },
      kView);
}

void AddIndexing(AtenTable& table) {
  table.Add("index _unsafe_index",
            [](AtenCall& c) { return Index(c.Self(), c.Tensors("indices")); });
  table.Add("index_put", IndexPut);
  table.Add("index_select", [](AtenCall& c) {
    return Gather(c.Self(), c.Axis("dim"), Reshape(c.Tensor("index"), {-1}));
  });
  table.Add("gather",
            [](AtenCall& c) { return TakeAlongAxis(c.Self(), c.Axis("dim"), c.Tensor("index")); });
  table.Add("scatter", [](AtenCall& c) {
    return PutAlongAxis(c.Self(), c.Axis("dim"), c.Tensor("index"),
                        c.Operand(c.Has("src") ? "src" : "value"));
  });
  table.Add("scatter_add", [](AtenCall& c) {
    return AddAlongAxis(c.Self(), c.Axis("dim"), c.Tensor("index"), c.Operand("src"));
  });
  table.Add("slice_scatter", [](AtenCall& c) {
    return PutAt(c.Self(), Sliced(PositionsIn(c.Self()), c), c.Operand("src"));
  });
  table.Add("select_scatter", [](AtenCall& c) {
    return PutAt(c.Self(), Pick(PositionsIn(c.Self()), c.Axis("dim"), c.Int("index")),
                 c.Operand("src"));
  });
  table.Add("one_hot",
            [](AtenCall& c) { return OneHot(c.Self(), c.Int("num_classes"), c.dtype()); });
  table.Add(kPositions, [](AtenCall& c) { return PositionsIn(c.Self()); }, kLikeSelf);
  table.Add(kPutAt, [](AtenCall& c) {
    return PutAt(c.Self(), c.Tensor("positions"), c.Operand("values"));
  });
}

}  // namespace

void AddMovement(AtenTable& table) {
  table.Add("cat concat concatenate", Cat);
  table.Add("stack", [](AtenCall& c) { return Stack(OperandsIn(c), c.Axis("dim", 0)); });
  table.Add("broadcast_tensors", [](AtenCall& c) { return Broadcast(c.Tensors("tensors")); });
  table.Add("meshgrid", Grid);
  table.Add("repeat", [](AtenCall& c) { return Repeat(c.Self(), c.Ints("repeats")); });
  table.Add("tile", [](AtenCall& c) {
    Sizes counts = c.Ints("dims");
    while (std::ssize(counts) < c.Self().shape().rank()) counts.insert(counts.begin(), 1);
    return Repeat(c.Self(), counts);
  });
  table.Add("repeat_interleave", [](AtenCall& c) {
    c.Ignore("output_size");
    return RepeatInterleave(c.Has("dim") ? c.Self() : Reshape(c.Self(), {-1}), c.Int("repeats"),
                            c.Axis("dim", 0));
  });
  table.Add("flip", [](AtenCall& c) { return Flip(c.Self(), c.AxisList("dims")); });
  table.Add("roll", Roll);
  table.Add("pad constant_pad_nd", Padded);
  table.Add("tril", [](AtenCall& c) { return Tril(c.Self(), c.Int("diagonal", 0)); });
  table.Add("triu", [](AtenCall& c) { return Triu(c.Self(), c.Int("diagonal", 0)); });
  table.Add("diff", Differences);
  table.Add("pixel_shuffle", PixelShuffle);
  table.Add("unfold", Unfolded, kView);
  table.Add("im2col", Patches);
  AddViews(table);
  AddIndexing(table);
}

}  // namespace tally::internal::exported
