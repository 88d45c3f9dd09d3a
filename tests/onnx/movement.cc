// Operators that make arrays, or move their elements.

#include <algorithm>
#include <cmath>

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

OnnxInts OnnxIntsOf(const NDArray& x) { return x.ToVector<int64_t>(); }
double OnnxNumberOf(const NDArray& x) { return x.ToVector<double>().at(0); }

NDArray OnnxTranspose(OnnxNode& node) {
  std::vector<int> reversed = OnnxAllAxes(node[0]);
  std::ranges::reverse(reversed);
  return Permute(node[0], node.Get("perm", reversed));
}

NDArray OnnxReshape(OnnxNode& node) {
  OnnxInts dims = OnnxIntsOf(node[1]);
  const bool keep_zeros = node.Get("allowzero", 0) != 0;
  for (int i = 0; i < std::ssize(dims); ++i) {
    if (dims[i] == 0 && !keep_zeros) dims[i] = node[0].shape()[i];
  }
  return Reshape(node[0], Shape(dims));
}

NDArray OnnxFlatten(OnnxNode& node) {
  const Shape rows(node[0].shape().dims().first(OnnxAxis(node, 1)));
  return Reshape(node[0], {rows.num_elements(), -1});
}

NDArray OnnxUnsqueeze(OnnxNode& node) {
  NDArray x = node[0];
  auto axes = node[1].ToVector<int>();
  const int rank = x.shape().rank() + static_cast<int>(axes.size());
  for (int& axis : axes) axis = (axis + rank) % rank;
  std::ranges::sort(axes);
  for (const int axis : axes) x = Unsqueeze(x, axis);
  return x;
}

// Unlike BroadcastTo, it keeps a size where it is asked for one.
NDArray OnnxExpand(OnnxNode& node) {
  OnnxInts dims = OnnxIntsOf(node[1]);
  std::replace(dims.end() - node[0].shape().rank(), dims.end(), 1, -1);
  return BroadcastTo(node[0], Shape(dims));
}

NDArray OnnxSlice(OnnxNode& node) {
  NDArray x = node[0];
  const OnnxInts begins = OnnxIntsOf(node[1]);
  const OnnxInts ends = OnnxIntsOf(node[2]);
  const auto axes = node.HasInput(3) ? node[3].ToVector<int>() : OnnxAllAxes(x);
  const OnnxInts steps = node.HasInput(4) ? OnnxIntsOf(node[4]) : OnnxInts(begins.size(), 1);
  for (size_t i = 0; i < begins.size(); ++i) {
    // Position p is position -1 - p of the flipped axis.
    x = steps[i] > 0
            ? StridedSlice(x, axes[i], {begins[i], ends[i], steps[i]})
            : StridedSlice(Flip(x, axes[i]), axes[i], {-1 - begins[i], -1 - ends[i], -steps[i]});
  }
  return x;
}

NDArray OnnxSplit(OnnxNode& node) {
  const int axis = OnnxAxis(node, 0);
  const int64_t count = node.Get("num_outputs", static_cast<int64_t>(node.output_count));
  const std::vector<NDArray> parts =
      node.HasInput(1) ? Split(node[0], OnnxIntsOf(node[1]), axis)
                       : Split(node[0], (node[0].shape()[axis] + count - 1) / count, axis);
  node.later_outputs.assign(parts.begin() + 1, parts.end());
  return parts.front();
}

NDArray OnnxPad(OnnxNode& node) {
  const std::map<std::string, PadMode> modes = {{"constant", PadMode::kConstant},
                                                {"reflect", PadMode::kReflect},
                                                {"edge", PadMode::kReplicate},
                                                {"wrap", PadMode::kCircular}};
  const int rank = node[0].shape().rank();
  const OnnxInts pads = OnnxIntsOf(node[1]);
  const auto axes = node.HasInput(3) ? node[3].ToVector<int>() : OnnxAllAxes(node[0]);
  OnnxInts amounts(2 * node[0].shape().dims().size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t from_end = (rank - 1 - axes[i]) % rank;
    amounts[2 * from_end] = pads[i];
    amounts[2 * from_end + 1] = pads[axes.size() + i];
  }
  return Pad(node[0], amounts,
             {.mode = modes.at(node.Get<std::string>("mode", "constant")),
              .value = node.HasInput(2) ? OnnxNumberOf(node[2]) : 0});
}

NDArray OnnxCenterCropPad(OnnxNode& node) {
  NDArray x = node[0];
  const OnnxInts sizes = OnnxIntsOf(node[1]);
  const auto axes = node.Get("axes", OnnxAllAxes(x));
  for (size_t i = 0; i < axes.size(); ++i) {
    x = Transpose(x, axes[i], -1);
    const int64_t more = sizes[i] - x.shape().dims().back();
    x = Transpose(Pad(x, {more / 2, more - more / 2}), axes[i], -1);
  }
  return x;
}

NDArray OnnxTrilu(OnnxNode& node) {
  const int64_t diagonal = node.HasInput(1) ? OnnxIntsOf(node[1]).at(0) : 0;
  return node.Get("upper", 1) != 0 ? Triu(node[0], diagonal) : Tril(node[0], diagonal);
}

NDArray OnnxEyeLike(OnnxNode& node) {
  const std::map<int, DType> types = {
      {0, node[0].dtype()}, {1, DType::kFloat32}, {11, DType::kFloat64}};
  const int diagonal = node.Get("k", 0);
  const NDArray ones = Full(node[0].device(), node[0].shape(), 1, types.at(node.Get("dtype", 0)));
  return Tril(Triu(ones, diagonal), diagonal);
}

NDArray OnnxScatter(OnnxNode& node) {
  const auto reduction = node.Get<std::string>("reduction", "none");
  if (reduction != "none" && reduction != "add")
    throw OnnxInexpressible("scattering by a product or an extreme");
  return (reduction == "add" ? AddAlongAxis : PutAlongAxis)(node[0], node.Get("axis", 0), node[1],
                                                            node[2], {});
}

NDArray OnnxOneHot(OnnxNode& node) {
  const int64_t classes = std::llround(OnnxNumberOf(node[1]));
  const NDArray labels = Cast(node[0], DType::kInt64);
  const NDArray hot = OneHot(Where(labels < 0, labels + static_cast<double>(classes), labels),
                             classes, DType::kInt64);
  std::vector<int> axes = OnnxAllAxes(hot);
  const int axis = (node.Get("axis", -1) + hot.shape().rank()) % hot.shape().rank();
  std::rotate(axes.begin() + axis, axes.end() - 1, axes.end());
  return Gather(node[2], 0, Permute(hot, axes));
}

NDArray OnnxDepthToSpace(OnnxNode& node) {
  const int64_t block = node.Get("blocksize", 1);
  const Shape& s = node[0].shape();
  const NDArray blocks =
      node.Get<std::string>("mode", "DCR") == "DCR"
          ? Permute(Reshape(node[0], {s[0], block, block, -1, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : Permute(Reshape(node[0], {s[0], -1, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return Reshape(blocks, {s[0], -1, s[2] * block, s[3] * block});
}

NDArray OnnxSpaceToDepth(OnnxNode& node) {
  const int64_t block = node.Get("blocksize", 1);
  const Shape& s = node[0].shape();
  const NDArray blocks = Reshape(node[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
  return Reshape(Permute(blocks, {0, 3, 5, 1, 2, 4}), {s[0], -1, s[2] / block, s[3] / block});
}

NDArray OnnxShape(OnnxNode& node) {
  const int rank = node[0].shape().rank();
  return StridedSlice(FromVector(node[0].device(), OnnxDims(node[0]), {rank}), 0,
                      {.begin = node.Get("start", 0), .end = node.Get("end", rank)});
}

NDArray OnnxSizeOf(OnnxNode& node) {
  return FromVector<int64_t>(node[0].device(), {node[0].shape().num_elements()}, {});
}

NDArray OnnxRange(OnnxNode& node) {
  return Arange(node[0].device(), OnnxNumberOf(node[0]), OnnxNumberOf(node[1]),
                OnnxNumberOf(node[2]), node[0].dtype());
}

NDArray OnnxConstantOfShape(OnnxNode& node) {
  return Full(node[0].device(), Shape(OnnxIntsOf(node[0])), OnnxNumberOf(node[1]), node[1].dtype());
}

}  // namespace

OnnxMappings OnnxMovementMappings() {
  return {
      {"CenterCropPad", OnnxCenterCropPad},
      {"Concat", [](OnnxNode& n) { return Concat(n.inputs, n.Get("axis", 1)); }},
      {"Constant", [](OnnxNode& n) { return n[0].Clone(); }},
      {"ConstantOfShape", OnnxConstantOfShape},
      {"DepthToSpace", OnnxDepthToSpace},
      {"Expand", OnnxExpand},
      {"EyeLike", OnnxEyeLike},
      {"Flatten", OnnxFlatten},
      {"Gather", [](OnnxNode& n) { return Gather(n[0], n.Get("axis", 0), n[1]); }},
      {"GatherElements", [](OnnxNode& n) { return TakeAlongAxis(n[0], n.Get("axis", 0), n[1]); }},
      {"OneHot", OnnxOneHot},
      {"Pad", OnnxPad},
      {"Range", OnnxRange},
      {"Reshape", OnnxReshape},
      {"Scatter", OnnxScatter},
      {"ScatterElements", OnnxScatter},
      {"Shape", OnnxShape},
      {"Size", OnnxSizeOf},
      {"Slice", OnnxSlice},
      {"SpaceToDepth", OnnxSpaceToDepth},
      {"Split", OnnxSplit},
      {"Squeeze", [](OnnxNode& n) { return Squeeze(n[0], n[1].ToVector<int>()); }},
      {"Tile", [](OnnxNode& n) { return Repeat(n[0], OnnxIntsOf(n[1])); }},
      {"Transpose", OnnxTranspose},
      {"Trilu", OnnxTrilu},
      {"Unsqueeze", OnnxUnsqueeze},
  };
}

}  // namespace tally::testing
