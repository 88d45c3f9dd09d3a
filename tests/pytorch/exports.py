"""Small models that use each of the ATen operators and features that ExportedModule supports."""

import math

import torch
import torch.nn.functional as F
from torch import nn


class Calls(nn.Module):
    """Returns what `function` makes of its inputs and a weight."""

    def __init__(self, function, *shape):
        super().__init__()
        self.function, self.weight = function, nn.Parameter(torch.randn(shape))

    def forward(self, *inputs):
        return tuple(self.function(self.weight, *inputs))


def elementwise(w, x):
    a, b = x * w, x + w
    p, whole = a.abs() + 0.5, (x * 4).long()
    for name in ["relu", "silu", "gelu", "elu", "selu", "softplus", "logsigmoid", "mish", "glu"]:
        yield getattr(F, name)(a * 3)
    yield from (F.relu6(a * 3), F.hardsigmoid(a * 3), F.hardswish(a * 3))
    yield from (a.tanh(), a.sigmoid(), a.exp(), a.expm1(), a.sin(), a.cos(), a.erf(), a.square())
    yield from (a.floor(), a.ceil(), a.round(), a.trunc(), a.sign(), -a)
    for name in ["log", "log1p", "log2", "log10", "sqrt", "rsqrt", "reciprocal"]:
        yield getattr(torch, name)(p)
    yield from (F.gelu(a, approximate="tanh"), F.leaky_relu(a, 0.2), F.hardtanh(a, -0.5, 0.7))
    yield from (F.prelu(a, w), a.relu().clamp(min=0), a.clamp(-0.3, 0.4), a.clamp_max(b))
    yield from (torch.add(a, b, alpha=2), a - b, 1 - a, a / p, 2 / p, p**b, 2**a, p**1.5, a % p)
    yield from (whole / 3, whole // 3, whole % 3, whole.fmod(3))
    yield torch.div(whole, 3, rounding_mode="trunc")
    yield from (whole * 0.5, whole + a, (a > 0) + (b > 0), (a > 0) * 2, torch.maximum(a, b))
    yield torch.minimum(a, b)
    yield from (a < b, a <= 0.1, whole >= a, whole == 1, whole != whole.int(), ~(a > 0))
    yield from ((a > 0) & (b > 0), (a > 0) | (b > 0), (a > 0) ^ (b > 0), torch.logical_not(whole))
    yield from (a.lerp(b, 0.3), a.addcmul(b, p, value=2), a.multiply(b).divide(p).subtract(b))
    hidden = a.masked_fill(b > 0, -math.inf)
    yield from (torch.where(a > 0, a, 2), hidden.exp(), hidden.isinf(), hidden.isfinite())
    yield from (x.log().isnan(), (hidden + x.log()).nan_to_num(1, 2, 3))


def movement(w, x, rows):
    a = x * w  # [batch, 4, 6].
    n = a.shape[0]
    yield from (a.flatten(1), a.unflatten(2, (2, -1)), a.transpose(0, 2).reshape(3, 2, -1))
    yield a[0].t()
    yield from (a.mT, a.movedim(0, -1), a.swapaxes(0, 1), a[:, :1].squeeze(1))
    yield a[:, None].expand(-1, 2, -1, -1)
    yield from (a[:, -1], a[..., 1::2], a[..., :-1].reshape(n * 2, -1), a.narrow(2, -3, 2))
    yield a[..., :4].view(n, 4, 2, 2)
    yield from (*a.split(4, 2), *a.split([1, 3], 1), *a.chunk(3, -1), *a.unbind(1))
    yield from (torch.cat([torch.tensor([]), a, x], 1), torch.stack([a, x], -1))
    yield from (a.repeat(2, 1, 1, 2), a.tile(2))
    yield from (a.repeat_interleave(2, 1), a.flip(0, 2), a.roll((1, -8), (1, 2)), a.roll(5))
    yield from (a.tril(1), a.triu())
    yield from (F.pad(a, (1, 2), value=3), F.pad(a, (2, 1), "reflect"), a.diff(dim=1, prepend=x))
    yield from (F.pixel_shuffle(a[..., None], 2), a.unfold(1, 2, 2))
    yield F.unfold(a[:, None], (2, 3), dilation=(2, 1), padding=(1, 2), stride=(1, 2))
    yield from (F.avg_pool2d(a, 3, 1, 1), F.max_pool2d(a, 3, 1, 1), F.adaptive_avg_pool1d(a[0], 2))
    yield from (a[:, rows], a[:, rows, -rows], a[rows % 2, :, rows], a.index_select(2, rows))
    yield F.one_hot(rows, 5)
    yield from torch.meshgrid(w, w[:2], indexing="ij")
    picks = torch.arange(3).expand(n, 4, 3)
    yield from (a.gather(2, picks), a.scatter(2, picks, -a[..., :3]), a.scatter(2, picks, 7))
    yield a.scatter_add(2, picks, a[..., 3:])
    yield from (torch.zeros(n, 2), a.new_ones([]), torch.full_like(a, 2), torch.eye(3))
    yield torch.linspace(0, 1, 4)
    yield from (torch.arange(1, n * 3, 2), torch.ones((n + 1) // 2 + n % 2))
    yield from (a * torch.tensor([2.0]), a.type_as(rows))


def reductions(w, x):
    a = x * w
    yield from (a.sum(), a.sum((0, 2), keepdim=True), a.mean(1), a.amax(-1), a.amin((1, 2)))
    yield (a > 1).sum(1)
    yield from ((a > 1).any(1), (a > -2).all(), a.var(1), a.std(2, correction=0), a.argmax())
    yield a.argmin(1, True)
    yield from (a.max(), *a.max(1), *a.min(2, True), a.min(x), a.cumsum(1), a.softmax(1))
    yield a.log_softmax(-1)
    yield from (a.logsumexp(2), F.normalize(a, dim=1), a.norm(1), (a * 0).norm(dim=1), *a.topk(2))
    yield from (*a.sort(1), a.argsort(), torch.linalg.norm(a, dim=1))
    yield from (a @ a.mT, torch.baddbmm(w[:4], a, a.mT, beta=0.5, alpha=2), torch.outer(w, w))
    yield a[0].mm(a[1].T)
    yield from (torch.einsum("bij,j->ib", a, w), torch.einsum("...ij,...kj,j->...ik", a, x, w))
    yield from (F.mse_loss(a, x), F.l1_loss(a, x))
    yield from (F.cosine_similarity(a, x), torch._weight_norm(a, w[None, None], 2))
    yield F.cross_entropy(a, (x[:, 0] > 0).long(), label_smoothing=0.1)
    yield F.nll_loss(a, x.argmax(1), x[0, :, 0].exp(), ignore_index=2)
    yield F.binary_cross_entropy_with_logits(a, x.sigmoid())
    yield F.binary_cross_entropy_with_logits(a, x.sigmoid(), reduction="none")
    yield from (F.mse_loss(a, x, reduction="none"), F.l1_loss(a, x, reduction="sum"))
    yield from (F.huber_loss(a, x, delta=0.5), F.smooth_l1_loss(a, x, beta=2))


def in_place(w, x):
    a = x * w
    row, columns = a[:, 1], a.transpose(1, 2)
    a[:, :, 2:4] *= 3
    row.add_(1).neg_()
    a[:, 0, 0] = 5
    a[x > 1] = 0
    copy = columns.contiguous()
    copy.zero_()
    b = a.clone()
    b[:, torch.tensor([3, 0])] = x[:, :2] * w
    with torch.no_grad():
        constant, clone = a * 2, a.clone()
    return a, row, columns, copy, b, constant * w, clone * w, *unrecorded(w, x)


def unrecorded(w, x):
    a, b, c = x * w, x * w, torch.zeros_like(x)
    row = a[:, 0]
    with torch.no_grad():
        a.clamp_(-0.5, 0.5)
        row.neg_()
    b.detach()[:, 1].mul_(2)
    torch.exp(x[:, 0], out=c[:, 2])
    return a * w, row * w, b * w, c


def exact(w, x):
    """Autocast must round none of these."""
    yield x[..., :1] @ w[None]
    yield x * (torch.linspace(1, 2, 6) @ torch.linspace(0, 1, 36).view(6, 6))
    with torch.autocast("cpu", enabled=False):
        product = x @ w
    yield product
    yield (x @ w).masked_fill(x[..., 0] < 9, torch.finfo(torch.float32).min)


class Remembers(nn.Module):
    """Overwrites buffers that the backward pass and another buffer still need."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(6, 6)
        self.register_buffer("last", torch.randn(6))
        self.register_buffer("older", torch.randn(6))

    def forward(self, x):
        y = self.linear(x) * self.last.clone() + self.older
        self.older.copy_(self.last)
        self.last.copy_(x.mean((0, 1)))
        return y


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([
            nn.Conv2d(4, 6, 3, 2, 1, groups=2).to(memory_format=torch.channels_last),
            nn.Conv2d(4, 2, (2, 3), padding="same", bias=False),
            nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
            nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 3, dilation=2)),
            nn.Sequential(nn.Flatten(2), nn.MaxPool1d(2), nn.AvgPool1d(3)),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d((3, 2)),
            nn.AdaptiveMaxPool2d(2),
            nn.Upsample(scale_factor=2),
            nn.Upsample((5, 9), mode="bilinear"),
            nn.Upsample((9, 4), mode="bicubic"),
            nn.BatchNorm2d(4, affine=False),
            nn.BatchNorm2d(4, track_running_stats=False),
            nn.GroupNorm(2, 4),
            nn.InstanceNorm2d(4),
            nn.LayerNorm((6, 6), bias=False),
            nn.RMSNorm(6),
        ])  # fmt: skip

    def forward(self, x):
        return tuple(layer(x) for layer in self.layers)


class Decoder(nn.Module):
    """Spelt as the transformers library does, with tied weights and each kind of buffer."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(11, 8, padding_idx=3), nn.Linear(8, 11, bias=False)
        self.head.weight = self.words.weight
        self.project, self.scale = nn.Linear(8, 16), nn.Parameter(torch.randn(8))
        self.encoder = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, batch_first=True)
        self.register_buffer("order", torch.randperm(8))
        self.register_buffer("rates", torch.rand(8), persistent=False)

    def forward(self, tokens, mask):
        n, length = tokens.shape
        places = torch.arange(length)
        x = self.words(tokens) + (places[:, None] * self.rates).sin().to(self.scale.dtype)
        x = self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        q, k, v = (
            part.view(n, length, -1, 2).transpose(1, 2)
            for part in self.project(x).split([8, 4, 4], -1)
        )
        k, v = (
            part[:, :, None].expand(n, 2, 2, length, 2).reshape(n, 4, length, 2) for part in (k, v)
        )
        seen = (places[:, None] >= places) & mask[:, None, None]
        x = F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).reshape(n, length, 8)
        x = 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * torch.pow(x, 3))))
        return self.head(self.encoder(x[..., self.order])), x


def trained():
    return nn.Sequential(
        nn.Conv2d(4, 3, 1),
        nn.BatchNorm2d(3),
        nn.ReLU(inplace=True),
        nn.GroupNorm(1, 3),
        nn.Flatten(),
        nn.Linear(108, 2),
    )


class DropPath(nn.Module):
    """Spelt as the transformers library does."""

    def forward(self, x):
        return x.div(0.7) * (0.7 + torch.rand(x.shape[0], 1, 1, 1)).floor_() if self.training else x


def dropped():
    return nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.5), nn.Dropout2d(0.5), DropPath())


def images(n):
    return (torch.randn(n, 4, 6, 6),)


def rows(n):
    return (torch.randn(n, 4, 6),)


def text(n):
    mask = torch.rand(n, n + 2) < 0.8
    mask[:, 0] = True
    return torch.randint(11, (n, n + 2)), mask


# For each, the model and a function that gives its inputs for a batch. Words in a name ask for
# "training" mode, weights of "half" precision, or a graph that is "decomposed" into core operators.
EXPORTS = {
    "elementwise": (lambda: Calls(elementwise, 6), lambda n: (torch.randn(n, 6),)),
    "movement": (lambda: Calls(movement, 6), lambda n: (*rows(n), torch.randint(4, (n + 2,)))),
    "reductions": (lambda: Calls(reductions, 6), rows),
    "in_place": (lambda: Calls(in_place, 6), rows),
    "exact": (lambda: Calls(exact, 6), rows),
    "remembers": (Remembers, rows),
    "images": (Images, images),
    "decoder": (Decoder, text),
    "decoder_half": (Decoder, text),
    "training": (trained, images),
    "training_decomposed": (trained, images),
    "training_dropout": (dropped, images),
}
