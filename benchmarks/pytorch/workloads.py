"""The workloads of tally_bench in PyTorch, with its fastest settings in true float32."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

CHAIN_LENGTH = 1000
BATCH_COUNT = 8

# Starts one step's work, and returns its loss without waiting.
Step = Callable[[], Tensor]


def tiny_op(_graphs: bool) -> Step:
    """The overhead of a call, so it is eager on both sides."""
    first, increment = torch.randn(16), torch.randn(16)

    def step() -> Tensor:
        total = first
        for _ in range(CHAIN_LENGTH):
            total = total + increment
        return total[0]

    return step


def gluon_mlp(graphs: bool) -> Step:
    hidden = nn.Linear(10, 128), nn.Tanh(), nn.Dropout(0.5), nn.Linear(128, 64), nn.Tanh()
    net = nn.Sequential(*hidden, nn.Linear(64, 32), nn.ReLU(inplace=True))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, fused=True)
    batches = [(torch.randn(16, 10), torch.rand(16, 32)) for _ in range(BATCH_COUNT)]
    return _training(net, functional.mse_loss, optimizer, batches, graphs)


def mnist_mlp(graphs: bool) -> Step:
    net = _classifier(784, 256, 128)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3, fused=True, capturable=graphs)
    return _training(net, functional.cross_entropy, optimizer, _labelled(128, 784), graphs)


def wide_mlp(graphs: bool) -> Step:
    net = _classifier(1024, 1024, 1024)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9, fused=True)
    return _training(net, functional.cross_entropy, optimizer, _labelled(256, 1024), graphs)


# Each prepares a step on the default device, as CUDA graphs if its argument is true.
WORKLOADS: dict[str, Callable[[bool], Step]] = {
    prepare.__name__: prepare for prepare in (tiny_op, gluon_mlp, mnist_mlp, wide_mlp)
}


def _classifier(*widths: int) -> nn.Module:
    net = nn.Sequential()
    for inputs, outputs in itertools.pairwise(widths):
        net.append(nn.Linear(inputs, outputs)).append(nn.ReLU(inplace=True))
    return net.append(nn.Linear(widths[-1], 10))


def _labelled(size: int, width: int) -> list[tuple[Tensor, Tensor]]:
    return [(torch.randn(size, width), torch.randint(10, (size,))) for _ in range(BATCH_COUNT)]


def _training(
    net: nn.Module,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
    batches: Sequence[tuple[Tensor, Tensor]],
    graphs: bool,
) -> Step:
    """Forward, loss, backward and update, on each batch in turn."""

    def train(x: Tensor, target: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(net(x), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    steps: list[Step] = [functools.partial(train, *batch) for batch in batches]
    # A graph for each batch spares PyTorch a copy of its input.
    turns = itertools.cycle([_as_graph(step) for step in steps] if graphs else steps)
    return lambda: next(turns)()


def _as_graph(step: Step) -> Step:
    # The optimizer's state and the libraries' handles must exist before the capture.
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = step()

    # A graph does not keep the net and the batch alive, so this holds `step`.
    def replay(_owner: Step) -> Tensor:
        graph.replay()
        return loss

    return functools.partial(replay, step)
