"""write_exports.py FOLDER writes NAME.pt2 for each model, and PyTorch's answers in NAME.answers."""

import sys
import warnings
from pathlib import Path

import torch
from exports import EXPORTS
from safetensors.torch import save_file
from torch.export import Dim

warnings.simplefilter("ignore")
torch.set_num_threads(1)
folder = Path(sys.argv[1])
for name, (make, inputs_for) in EXPORTS.items():
    torch.manual_seed(0)
    model = make().train("training" in name)
    if "half" in name:
        model.to(torch.bfloat16)
    example = inputs_for(4)
    dynamic = torch.export.ShapesCollection()
    for x in example:
        dynamic[x] = [
            Dim.AUTO if axis == 0 or "decoder" in name else Dim.STATIC for axis in range(x.dim())
        ]
    program = torch.export.export(model, example, dynamic_shapes=dynamic)
    torch.export.save(
        program.run_decompositions() if "decomposed" in name else program, folder / f"{name}.pt2"
    )

    model.float()
    inputs = inputs_for(3)
    answers = {f"input {i}": x for i, x in enumerate(inputs)}
    for stage in ["evaluation", "training"]:
        model.train(stage == "training" and "training" in name and "dropout" not in name)
        outputs = model(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        answers |= {f"{stage} {i}": y for i, y in enumerate(outputs)}
    for i, y in enumerate(outputs):
        if y.requires_grad:
            answers[f"head {i}"] = torch.randn(y.shape)
    sum(
        (y * answers[f"head {i}"]).sum() for i, y in enumerate(outputs) if y.requires_grad
    ).backward()
    answers |= {f"gradient {key}": p.grad for key, p in model.named_parameters()}
    answers |= {f"state {key}": value for key, value in model.state_dict().items()}
    save_file(
        {
            key: x.detach().clone(memory_format=torch.contiguous_format)
            for key, x in answers.items()
        },
        folder / f"{name}.answers",
    )
