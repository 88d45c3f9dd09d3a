"""PyTorch's side of fitted_step: torch_step.py NET [--checkpoints], with the same lines of JSON."""

import json
import math
import resource
import sys
import time
from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

Layer = Callable[[Tensor], Tensor]
CHECKPOINTS = "--checkpoints" in sys.argv
modules = nn.ModuleList()


def owned(module: nn.Module) -> nn.Module:
    modules.append(module)
    return module


def stacked(layers: list[Layer], each: int = 1) -> Layer:
    """Runs the layers in turn, with a checkpoint for `each` of them if that was asked for."""

    def run_some(x: Tensor, first: int) -> Tensor:
        for layer in layers[first : first + each]:
            x = layer(x)
        return x

    def run(x: Tensor) -> Tensor:
        for first in range(0, len(layers), each):
            if CHECKPOINTS:
                x = checkpoint(run_some, x, first, use_reentrant=False)
            else:
                x = run_some(x, first)
        return x

    return run


def transformer() -> tuple[Layer, Tensor, int]:
    words, head = owned(nn.Embedding(256, 256)), owned(nn.Linear(256, 256))
    body = stacked(
        [owned(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)) for _ in range(8)]
    )
    return lambda x: head(body(words(x))), torch.randint(256, (8, 256)), 256


def decoder() -> tuple[Layer, Tensor, int]:
    words, positions = owned(nn.Embedding(50257, 768)), owned(nn.Embedding(1024, 768))
    nn.init.normal_(words.weight, std=0.02)
    mask = nn.Transformer.generate_square_subsequent_mask(256)

    def layer() -> Layer:
        inner = owned(
            nn.TransformerEncoderLayer(
                768, 12, 3072, activation="gelu", batch_first=True, norm_first=True
            )
        )
        return lambda x: inner(x, mask, is_causal=True)

    body, norm = stacked([layer() for _ in range(6)]), owned(nn.LayerNorm(768))

    def run(x: Tensor) -> Tensor:
        return functional.linear(norm(body(words(x) + positions.weight[:256])), words.weight)

    return run, torch.randint(50257, (8, 256)), 50257


def convolutional() -> tuple[Layer, Tensor, int]:
    def layer(inputs: int) -> nn.Module:
        parts = nn.Conv2d(inputs, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(inplace=True)
        return owned(nn.Sequential(*parts).to(memory_format=torch.channels_last))

    body = stacked([layer(32 if index else 3) for index in range(20)], math.isqrt(20))
    head = owned(nn.Linear(32, 10))
    images = torch.randn(64, 3, 32, 32).to(memory_format=torch.channels_last)
    return lambda x: head(body(x).mean((2, 3))), images, 10


def recurrent() -> tuple[Layer, Tensor, int]:
    words, lstm = owned(nn.Embedding(256, 128)), owned(nn.LSTM(128, 256))
    head = owned(nn.Linear(256, 256))

    def run(x: Tensor) -> Tensor:
        if not CHECKPOINTS:
            return head(lstm(words(x))[0])
        state, pieces = None, []
        for piece in words(x).chunk(10):
            output, state = checkpoint(lstm, piece, state, use_reentrant=False)
            pieces.append(head(output))
        return torch.cat(pieces)

    return run, torch.randint(256, (1000, 32)), 256


def dense() -> tuple[Layer, Tensor, int]:
    def layer() -> nn.Module:
        return owned(nn.Sequential(nn.Linear(256, 256), nn.ReLU(inplace=True), nn.Dropout(0.1)))

    body, head = stacked([layer() for _ in range(64)], math.isqrt(64)), owned(nn.Linear(256, 10))
    return lambda x: head(body(x)), torch.randn(2048, 256), 10


def main() -> None:
    torch.set_num_threads(2)
    torch.set_flush_denormal(True)
    nets = {net.__name__: net for net in (transformer, decoder, convolutional, recurrent, dense)}
    net, x, classes = nets[sys.argv[1]]()
    labels = torch.randint(classes, (len(x) if x.is_floating_point() else x.numel(),))
    optimizer = torch.optim.AdamW(modules.parameters(), fused=True)

    def step() -> None:
        functional.cross_entropy(net(x).reshape(-1, classes), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    # Between steps, the weights and their two moments are all that is held.
    step()
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    peak = max(accumulate(event.nbytes() for event in events))
    peak += x.nbytes + labels.nbytes + 3 * sum(weight.nbytes for weight in modules.parameters())

    for _ in sys.stdin:
        start = time.perf_counter()
        step()
        seconds = time.perf_counter() - start
        resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps({"seconds": seconds, "peak": peak, "resident": resident}), flush=True)


if __name__ == "__main__":
    main()
