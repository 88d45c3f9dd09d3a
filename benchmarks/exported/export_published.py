"""export_published.py FOLDER exports four models from the hub, each with PyTorch's answers.

It needs torch, transformers, timm and safetensors.
"""

import sys
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import save_file
from torch.export import Dim


def export(path: Path, model: Any, inputs: dict[str, Any]) -> None:
    model.eval()
    dynamic = {
        name: {0: Dim.AUTO} if x.is_floating_point() else {0: Dim.AUTO, 1: Dim.AUTO}
        for name, x in inputs.items()
    }
    torch.export.save(torch.export.export(model, (), inputs, dynamic_shapes=dynamic), path)
    y = model(**inputs)
    y = y if torch.is_tensor(y) else y[0]
    head = torch.randn(y.shape)
    y.backward(head)
    answers = {**inputs, "y": y, "head": head}
    answers |= {f"grad/{key}": p.grad for key, p in model.named_parameters() if p.grad is not None}
    save_file(
        {k: x.detach().contiguous() for k, x in answers.items()}, path.with_suffix(".answers")
    )


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    words, other_words = (torch.randint(1000, 20000, (2, 24)) for _ in range(2))
    mask = (torch.arange(24) < torch.tensor([[24], [17]])).long()
    export(
        folder / "resnet18.pt2",
        timm.create_model("resnet18.a1_in1k", pretrained=True),
        {"x": torch.randn(2, 3, 224, 224)},
    )
    export(
        folder / "distilgpt2.pt2",
        transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False),
        {"input_ids": words},
    )
    export(
        folder / "minilm.pt2",
        transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
        {"input_ids": words, "attention_mask": mask},
    )
    export(
        folder / "t5.pt2",
        transformers.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small", use_cache=False),
        {"input_ids": words, "attention_mask": mask, "decoder_input_ids": other_words},
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
