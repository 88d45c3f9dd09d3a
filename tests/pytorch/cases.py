"""PyTorch's side of the cases in cases.cc."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn


@dataclass
class Case:
    module: nn.Module
    # Takes the module and the inputs, where the module's own call differs from Tally's.
    call: Callable[..., Any] = field(default=lambda module, *inputs: module(*inputs))


def future_of(x: Tensor) -> Tensor:
    return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)


def attention(heads: int) -> nn.Module:
    return nn.MultiheadAttention(12, heads, batch_first=True)


def transformer(heads: int, **options: Any) -> nn.Module:
    return nn.TransformerEncoderLayer(12, heads, 20, dropout=0, batch_first=True, **options)


def all_cases() -> dict[str, Case]:
    return {
        "dense": Case(nn.Linear(7, 5)),
        "dense_without_bias": Case(nn.Linear(7, 5, bias=False)),
        "clipped_mlp": Case(nn.Sequential(nn.Linear(7, 9), nn.Tanh(), nn.Linear(9, 4))),
        "relu": Case(nn.ReLU()),
        "tanh": Case(nn.Tanh()),
        "sigmoid": Case(nn.Sigmoid()),
        "gelu": Case(nn.GELU()),
        "gelu_tanh": Case(nn.GELU("tanh")),
        "leaky_relu": Case(nn.LeakyReLU()),
        "softmax": Case(nn.Softmax(1)),
        "log_softmax": Case(nn.LogSoftmax(-1)),
        "conv1d": Case(nn.Conv1d(4, 5, 3)),
        "conv1d_with_options": Case(
            nn.Conv1d(4, 6, 3, stride=2, padding=3, bias=False, dilation=2, groups=2)
        ),
        "conv2d": Case(nn.Conv2d(4, 5, 3, padding=1)),
        "conv2d_with_options": Case(
            nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 3), groups=2)
        ),
        "conv2d_depthwise": Case(nn.Conv2d(4, 4, 3, bias=False, groups=4)),
        "conv_transpose1d": Case(nn.ConvTranspose1d(4, 5, 3, stride=2)),
        "conv_transpose2d": Case(nn.ConvTranspose2d(4, 5, 2, stride=2)),
        "conv_transpose2d_with_options": Case(
            nn.ConvTranspose2d(
                4, 6, (3, 2), (2, 1), (1, 2), (1, 0), groups=2, bias=False, dilation=(1, 3)
            )
        ),
        "max_pool1d": Case(nn.MaxPool1d(3, stride=2, padding=1)),
        "max_pool2d": Case(nn.MaxPool2d(2)),
        "max_pool2d_with_options": Case(nn.MaxPool2d((3, 2), stride=(2, 1), padding=1)),
        "max_pool2d_dilated": Case(nn.MaxPool2d(2, dilation=2, ceil_mode=True)),
        "avg_pool2d_rounded_up": Case(nn.AvgPool2d(3, stride=2, padding=1, ceil_mode=True)),
        "avg_pool1d": Case(nn.AvgPool1d(2)),
        "avg_pool2d": Case(nn.AvgPool2d(3, stride=2, padding=1)),
        "avg_pool2d_without_padding": Case(
            nn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False)
        ),
        "adaptive_avg_pool1d": Case(nn.AdaptiveAvgPool1d(4)),
        "adaptive_avg_pool2d": Case(nn.AdaptiveAvgPool2d((4, 3))),
        "adaptive_max_pool1d": Case(nn.AdaptiveMaxPool1d(4)),
        "adaptive_max_pool2d": Case(nn.AdaptiveMaxPool2d((4, 3))),
        "global_avg_pool": Case(nn.AdaptiveAvgPool2d(1)),
        "global_max_pool": Case(nn.AdaptiveMaxPool2d(1)),
        "upsample": Case(nn.Upsample(scale_factor=(2, 3))),
        "bilinear_upsample": Case(nn.Upsample(scale_factor=(2, 3), mode="bilinear")),
        "aligned_upsample": Case(nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)),
        "cnn": Case(
            nn.Sequential(
                nn.Conv2d(4, 6, 3),
                nn.BatchNorm2d(6),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
                nn.Linear(54, 3),
            )
        ),
        "batch_norm_of_rows": Case(nn.BatchNorm1d(5)),
        "batch_norm_of_lines": Case(nn.BatchNorm1d(5, eps=1e-2, momentum=0.3)),
        "batch_norm_of_images": Case(nn.BatchNorm2d(5)),
        "group_norm": Case(nn.GroupNorm(2, 6, eps=1e-2)),
        "rms_norm": Case(nn.RMSNorm(9)),
        "rms_norm_of_two_axes": Case(nn.RMSNorm([3, 9], eps=1e-2)),
        "layer_norm": Case(nn.LayerNorm(9)),
        "layer_norm_of_two_axes": Case(nn.LayerNorm([3, 9], eps=1e-2)),
        "embedding": Case(nn.Embedding(7, 5)),
        "embedding_with_padding": Case(nn.Embedding(3, 5, padding_idx=1)),
        "lstm": Case(nn.LSTM(4, 6)),
        "deep_lstm_with_state": Case(
            nn.LSTM(4, 6, 2, bidirectional=True), lambda module, x, *state: module(x, state)
        ),
        "gru": Case(nn.GRU(4, 6)),
        "deep_gru_with_state": Case(nn.GRU(4, 6, 2, bidirectional=True)),
        "self_attention": Case(attention(3), lambda module, x: module(x, x, x)[0]),
        "masked_attention": Case(
            attention(3),
            lambda module, x, padding: module(x, x, x, padding, attn_mask=future_of(x))[0],
        ),
        "cross_attention": Case(attention(2), lambda module, *inputs: module(*inputs)[0]),
        "transformer": Case(transformer(3)),
        "masked_transformer": Case(
            transformer(2, activation="gelu", norm_first=True),
            lambda module, x, padding: module(x, future_of(x), padding),
        ),
        "cross_entropy": Case(nn.CrossEntropyLoss()),
        "weighted_cross_entropy": Case(
            nn.Identity(),
            lambda _, logits, labels: nn.functional.cross_entropy(
                logits, labels, torch.tensor([0.5, 1, 2, 3]), ignore_index=1
            ),
        ),
        "unreduced_cross_entropy": Case(nn.CrossEntropyLoss(reduction="none")),
        "smoothed_cross_entropy": Case(
            nn.Identity(),
            lambda _, logits, labels: nn.functional.cross_entropy(
                logits, labels, torch.tensor([0.5, 1, 2, 3]), ignore_index=1, label_smoothing=0.2
            ),
        ),
        "binary_cross_entropy": Case(nn.BCEWithLogitsLoss()),
        "mean_squared_error": Case(nn.MSELoss()),
        "l1": Case(nn.L1Loss()),
        "huber": Case(nn.HuberLoss(delta=0.7)),
    }
