"""Runs the samples of PyTorch's own operator tests, for op_info_test.cc.

Usage: write_op_info_samples.py FOLDER

Writes the calls in samples.json and their arrays in samples.safetensors, and prints how many
samples it left out, and why.
"""

import json
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from op_info_calls import FLOATING_CALLS, NUMERIC_CALLS, Call, Inexpressible
from safetensors.torch import save_file
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db


def arrays_of(op: Any, sample: Any, call: Call) -> dict[str, Tensor]:
    """The inputs, the outputs, and the gradients of the outputs' products with random probes."""
    inputs = {key: value for key, value in call.items() if isinstance(value, Tensor)}
    if op.name == "sort":  # Unless it is stable, the order of ties depends on the processor.
        result = op(sample.input, stable=True, dim=call["axis"], descending=call["descending"])
    else:
        result = op(sample.input, *sample.args, **sample.kwargs)
    outputs = [result] if isinstance(result, Tensor) else result
    arrays = inputs | {f"output {i}": output for i, output in enumerate(outputs)}
    trained = {key: x for key, x in inputs.items() if x.requires_grad}
    probed = {i: y for i, y in enumerate(outputs) if trained and y.requires_grad}
    if probed:
        probes = {f"probe {i}": torch.randn_like(y) for i, y in probed.items()}
        gradients = torch.autograd.grad([*probed.values()], [*trained.values()], [*probes.values()])
        arrays |= probes | {f"gradient of {k}": g for k, g in zip(trained, gradients, strict=True)}
    return arrays


def main() -> None:
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")  # Some samples are there to provoke them.
    ops = {op.full_name: op for op in op_db}
    samples: dict[str, Call] = {}
    arrays = {}
    left_out: Counter[str] = Counter()
    for name, restate in (FLOATING_CALLS | NUMERIC_CALLS).items():
        op = ops[name]
        count = len(samples)
        for dtype in [torch.float32, torch.float64] + [torch.int64] * (name in NUMERIC_CALLS):
            trained = dtype.is_floating_point and op.supports_autograd
            for i, sample in enumerate(op.sample_inputs("cpu", dtype, requires_grad=trained)):
                try:
                    call = restate(sample.input, *sample.args, **sample.kwargs)
                except Inexpressible as lack:
                    left_out[str(lack)] += 1
                    continue
                title = f"{name} {dtype} {i}"
                own = arrays_of(op, sample, call)
                for key, x in own.items():
                    arrays[f"{title}/{key}"] = x.detach().clone(
                        memory_format=torch.contiguous_format
                    )
                options = {key: value for key, value in call.items() if key not in own}
                samples[title] = options | {"arrays": list(own)}
        if len(samples) == count:
            sys.exit(f"no sample of {name} is left")
    save_file(arrays, folder / "samples.safetensors")
    (folder / "samples.json").write_text(json.dumps(samples))
    for kind, count in sorted(left_out.items()):
        print(f"Left out {count} for {kind}")


if __name__ == "__main__":
    main()
