"""Restates calls of PyTorch's operators as the calls of Tally that op_info_test.cc makes.

Each function has the signature of PyTorch's, so an argument that it does not know is an error.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

# "function" names a call in op_info_test.cc, and the rest are its arguments.
Call = dict[str, Any]


class Inexpressible(Exception):
    """The sample needs what Tally lacks. The text names that."""


def call(function: str, **arguments: Any) -> Call:
    return {"function": function} | {k: v for k, v in arguments.items() if v is not None}


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Inexpressible(otherwise)


def require_axes(x: Tensor) -> None:
    require(x.dim() > 0, "an axis of a scalar")


def listed(value: int | Sequence[int]) -> list[int]:
    return [value] if isinstance(value, int) else list(value)


def unary(function: str) -> Callable[[Tensor], Call]:
    return lambda x: call(function, x=x)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Call:
    return call("Softplus", x=x, beta=beta, threshold=threshold)


def arange(
    begin: float, end: float | None = None, step: float = 1, dtype: Any = None, device: str = "cpu"
) -> Call:
    begin, end = (0, begin) if end is None else (begin, end)
    like = torch.tensor(begin + end + step, dtype=dtype)
    require(like.is_floating_point() or begin % 1 == step % 1 == 0, "integers in fractional steps")
    return call("Arange", begin=float(begin), end=float(end), step=float(step), like=like)


def linspace(first: float, last: float, count: int, dtype: Any = None, device: str = "cpu") -> Call:
    return call("Linspace", first=first, last=last, count=count, like=torch.zeros((), dtype=dtype))


def zeros_like(
    x: Tensor, dtype: Any = None, device: str = "cpu", requires_grad: bool = False
) -> Call:
    return call("ZerosLike", x=x.detach().to(dtype))


def spread(
    function: str,
    x: Tensor,
    dim: int | Sequence[int] | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Call:
    if isinstance(dim, bool):
        return spread(function, x, unbiased=dim)
    axes = listed(range(x.dim()) if dim is None else dim)
    correction = int(unbiased) if correction is None else correction
    return call(function, x=x, axes=axes, keep=keepdim, correction=correction)


def cumsum(x: Tensor, dim: int, dtype: Any = None) -> Call:
    require_axes(x)
    require(dtype is None or x.is_floating_point() or dtype == torch.int64, "a sum in a given type")
    return call("CumSum", x=x, axis=dim)


def sort(x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Call:
    require_axes(x)
    return call("Sort", x=x, axis=dim, descending=descending)


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Call:
    require_axes(x)
    return call("TopK", x=x, k=k, axis=dim, descending=largest)


def multinomial(x: Tensor, count: int, replacement: bool = False) -> Call:
    return call("Multinomial", x=x, count=count, replacement=replacement, random=True)


def along_axis(function: str, x: Tensor, dim: int, index: Tensor, source: Any = None) -> Call:
    require_axes(x)
    require(index.dim() == x.dim() and index.dtype != torch.uint8, "empty indices of any kind")
    if isinstance(source, int | float):
        source = torch.tensor(source).to(x.dtype)
    return call(function, x=x, axis=dim, indices=index, values=source)


def scatter(x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None) -> Call:
    require(reduce != "multiply", "scattering by a product")
    return along_axis("AddAlongAxis" if reduce else "PutAlongAxis", x, dim, index, source)


def pad(x: Tensor, amounts: Sequence[int], mode: str = "constant", value: float = 0) -> Call:
    return call("Pad", x=x, amounts=amounts, mode=mode, value=value)


def repeat_interleave(
    x: Tensor, repeats: int | Tensor, dim: int | None = None, output_size: int | None = None
) -> Call:
    require(isinstance(repeats, int), "a count of repeats for each slice")
    return call("RepeatInterleave", x=x, count=repeats, axis=dim)


def squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Call:
    if dim is None:
        return call("Squeeze", x=x)
    require_axes(x)
    return call("Squeeze", x=x, axes=listed(dim))


def split(x: Tensor, size: int | Sequence[int], dim: int = 0) -> Call:
    if isinstance(size, int):
        return call("Split", x=x, size=size, axis=dim)
    return call("Split", x=x, sizes=size, axis=dim)


def strided_slice(
    x: Tensor, dim: int, start: int = 0, end: int | None = None, step: int = 1
) -> Call:
    return call("StridedSlice", x=x, axis=dim, begin=start, end=end, step=step)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Call:
    return call(
        "ConvolveTransposed",
        x=x,
        weight=weight,
        bias=bias,
        stride=listed(stride),
        padding=listed(padding),
        output_padding=listed(output_padding),
        groups=groups,
        dilation=listed(dilation),
        unbatched=x.dim() < weight.dim(),
    )


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Call:
    require(eps >= 0, "a negative epsilon")
    weight = x.new_ones(x.shape[1]) if weight is None else weight
    bias = x.new_zeros(x.shape[1]) if bias is None else bias
    return call("GroupNorm", x=x, groups=groups, weight=weight, bias=bias, epsilon=eps)


def rms_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Call:
    require(eps is None or eps >= 0, "a negative epsilon")
    return call("RmsNorm", x=x, weight=x.new_ones(shape) if weight is None else weight, epsilon=eps)


def interpolate(
    x: Tensor,
    size: Any,
    scale_factor: float | None,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool = False,
) -> Call:
    require(x.dim() < 5, "resizing of volumes")
    if scale_factor is not None:
        require(
            recompute_scale_factor or bool(align_corners), "a scale other than the sizes' ratio"
        )
        size = [int(old * scale_factor) for old in x.shape[2:]]
    corners = bool(align_corners)
    return call("Resize", x=x, size=listed(size), nearest=mode == "nearest", corners=corners)


def adaptive_pool(function: str, axes: int, x: Tensor, size: Any, indices: bool = False) -> Call:
    require(not indices, "the positions of a pool's maxima")
    sizes = [size] * axes if isinstance(size, int) else size
    sizes = [new or old for new, old in zip(sizes, x.shape[-axes:], strict=True)]
    return call(function, x=x, size=sizes, unbatched=x.dim() == axes + 1)


def l1_loss(x: Tensor, target: Tensor, reduction: str = "mean") -> Call:
    require(reduction == "mean", "an L1 loss that is not a mean")
    return call("L1Loss", x=x, target=target)


def cross_entropy(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0,
) -> Call:
    require(not target.is_floating_point(), "probabilities in the place of labels")
    return call(
        "CrossEntropy",
        x=x,
        labels=target,
        weights=weight,
        ignored=ignore_index,
        reduction=reduction,
        smoothing=label_smoothing,
    )


def attention(
    x: Tensor,
    keys: Tensor,
    values: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Call:
    require(dropout_p == 0, "PyTorch's random numbers")
    return call("Attention", x=x, keys=keys, values=values, bias=attn_mask, causal=is_causal)


NN = "nn.functional."

# By the names of PyTorch's OpInfos. These are sampled in float32 and float64.
FLOATING_CALLS: dict[str, Callable[..., Call]] = {
    "sin": unary("Sin"),
    "cos": unary("Cos"),
    "erf": unary("Erf"),
    "log1p": unary("Log1p"),
    NN + "softplus": softplus,
    NN + "elu": lambda x, alpha=1: call("Elu", x=x, alpha=alpha),
    "var": partial(spread, "Variance"),
    "var.unbiased": partial(spread, "Variance"),
    "std": partial(spread, "Std"),
    "std.unbiased": partial(spread, "Std"),
    "topk": topk,  # Integers tie, and PyTorch leaves their order open.
    "multinomial": multinomial,
    NN + "conv_transpose1d": conv_transpose,
    NN + "conv_transpose2d": conv_transpose,
    NN + "group_norm": group_norm,
    NN + "rms_norm": rms_norm,
    NN + "interpolate.nearest": interpolate,
    NN + "interpolate.linear": interpolate,
    NN + "interpolate.bilinear": interpolate,
    NN + "adaptive_avg_pool1d": partial(adaptive_pool, "AdaptiveAveragePool", 1),
    NN + "adaptive_avg_pool2d": partial(adaptive_pool, "AdaptiveAveragePool", 2),
    NN + "adaptive_max_pool1d": partial(adaptive_pool, "AdaptiveMaxPool", 1),
    NN + "adaptive_max_pool2d": partial(adaptive_pool, "AdaptiveMaxPool", 2),
    NN + "l1_loss": l1_loss,
    NN + "cross_entropy": cross_entropy,
    NN + "scaled_dot_product_attention": attention,
}

# These are sampled in int64 too.
NUMERIC_CALLS: dict[str, Callable[..., Call]] = {
    "floor": unary("Floor"),
    "round": unary("Round"),
    "sign": unary("Sign"),
    "isnan": unary("IsNan"),
    "arange": arange,
    "linspace": linspace,
    "zeros_like": zeros_like,
    "cumsum": cumsum,
    "sort": sort,
    "gather": partial(along_axis, "TakeAlongAxis"),
    "scatter": scatter,
    "scatter_add": partial(along_axis, "AddAlongAxis"),
    NN + "pad.constant": pad,
    NN + "pad.reflect": pad,
    NN + "pad.replicate": pad,
    NN + "pad.replicate_negative": pad,
    NN + "pad.circular": pad,
    "flip": lambda x, dims: call("Flip", x=x, axes=dims),
    "repeat": lambda x, counts: call("Repeat", x=x, counts=counts),
    "repeat_interleave": repeat_interleave,
    "broadcast_to": lambda x, shape: call("BroadcastTo", x=x, shape=shape),
    "expand": lambda x, shape: call("BroadcastTo", x=x, shape=shape),
    "squeeze": squeeze,
    "squeeze.multiple": squeeze,
    "unsqueeze": lambda x, dim: call("Unsqueeze", x=x, axis=dim),
    "split": split,
    "split.list_args": split,
    "split_with_sizes": split,
    "slice": strided_slice,
    "tril": lambda x, diagonal=0: call("Tril", x=x, diagonal=diagonal),
    "triu": lambda x, diagonal=0: call("Triu", x=x, diagonal=diagonal),
}
