"""Computes in PyTorch what differential_test.cc compares Tally with.

Usage: write_references.py FOLDER

FOLDER has cases.json, which gives each case's optimizer, and for each case NAME.inputs and Tally's
weights, NAME.tally. This adds PyTorch's own weights, NAME.torch, and the results, NAME.expected.
All but the first are safetensors.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from cases import Case, all_cases
from safetensors.torch import load_file, save_file
from torch import Tensor

STEPS = 10


def flattened(result: Any) -> list[Tensor]:
    if isinstance(result, tuple):
        return [array for part in result for array in flattened(part)]
    return [result]


def make_optimizer(name: str, parameters: list[Tensor]) -> torch.optim.Optimizer:
    if name == "adam":
        return torch.optim.Adam(parameters, lr=1e-2)
    if name == "adamw":
        return torch.optim.AdamW(parameters, lr=1e-2, weight_decay=0.1)
    if name == "rmsprop":
        return torch.optim.RMSprop(parameters, lr=1e-3)
    if name == "centered_rmsprop":
        return torch.optim.RMSprop(
            parameters, lr=1e-3, alpha=0.9, weight_decay=0.1, momentum=0.5, centered=True
        )
    return torch.optim.SGD(parameters, lr=1e-3, momentum=0.9, weight_decay=0.1)


def write_reference(stem: Path, case: Case, optimizer_name: str) -> None:
    module = case.module
    given = load_file(stem.with_suffix(".inputs"))
    inputs = [given[str(i)].clone() for i in range(len(given))]
    expected: dict[str, Tensor] = {}

    def keep(key: str, array: Tensor) -> None:
        expected[key] = array.detach().clone(memory_format=torch.contiguous_format)

    def forward() -> list[Tensor]:
        return flattened(case.call(module, *inputs))

    def backward() -> list[Tensor]:
        optimizer.zero_grad()
        outputs = forward()
        torch.autograd.backward(outputs, probes)
        return outputs

    # Ones and zeros, as norms and biases start, would hide a mix-up.
    own = {
        key: value + 0.2 * torch.rand_like(value) if value.is_floating_point() else value.clone()
        for key, value in module.state_dict().items()
    }
    save_file(own, stem.with_suffix(".torch"))

    module.eval()
    module.load_state_dict(load_file(stem.with_suffix(".tally")), strict=True)
    probes = []
    for i, output in enumerate(forward()):
        keep(f"with Tally's weights/output {i}", output)
        probes.append(torch.randn(output.shape))
        keep(f"probe {i}", probes[i])
    module.load_state_dict(own, strict=True)

    # Inputs are trained too, which gives layers without parameters something to do.
    trained = dict(module.named_parameters())
    for i, x in enumerate(inputs):
        if x.is_floating_point():
            trained[f"input {i}"] = x.requires_grad_()
    optimizer = make_optimizer(optimizer_name, list(trained.values()))

    for mode in ("evaluation", "training"):
        module.train(mode == "training")
        for i, output in enumerate(backward()):
            keep(f"{mode}/output {i}", output)
        for key, parameter in trained.items():
            keep(f"{mode}/gradient of {key}", parameter.grad)

    for _ in range(STEPS):
        backward()
        if optimizer_name == "clipped_sgd":
            torch.nn.utils.clip_grad_norm_(trained.values(), 2.0)
        optimizer.step()
    for key, value in (module.state_dict() | trained).items():
        if value.is_floating_point():
            keep(f"trained/{key}", value)
    save_file(expected, stem.with_suffix(".expected"))


def main() -> None:
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    optimizers = json.loads((folder / "cases.json").read_text())
    cases = all_cases()
    if unpaired := cases.keys() ^ optimizers.keys():
        sys.exit(f"these cases have only one side: {sorted(unpaired)}")
    for name, case in cases.items():
        write_reference(folder / name, case, optimizers[name])


if __name__ == "__main__":
    main()
