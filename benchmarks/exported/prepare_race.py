"""prepare_race.py FOLDER writes the models and the inputs that benchmarks/compare races.

Each task has a file of its inputs, in which `y` is PyTorch's answer. scripts/setup-models runs it.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime.transformers.optimizer import optimize_model
from safetensors.torch import save_file

LENGTH = 128
TUNING_BATCHES = (50, 4, LENGTH + 1)


def export_both_ways(path: Path, model: Any, inputs: dict[str, Any]) -> None:
    program = torch.export.export(model, (), inputs)
    torch.export.save(program, path.with_suffix(".pt2"))
    torch.onnx.export(program, f=path.with_suffix(".onnx"), external_data=False, verbose=False)
    save_file(inputs | {"y": model(**inputs)[0]}, path.with_suffix(".inputs"))


def fuse_minilm(path: Path, config: Any) -> None:
    """ONNX Runtime's tool fuses the attention of the published file, but not of a new export."""
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sizes = {"num_heads": config.num_attention_heads, "hidden_size": config.hidden_size}
    optimize_model(published, "bert", opt_level=0, **sizes).save_model_to_file(str(path))


def prepare_distilgpt2(folder: Path) -> None:
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    local = folder / "distilgpt2"
    snapshot_download("distilbert/distilgpt2", allow_patterns=files, local_dir=local)
    # The language reference that comes with Python is the text.
    tokenizer = transformers.AutoTokenizer.from_pretrained(local)
    text = tokenizer(" ".join("".join(topics.values()).split()), verbose=False).input_ids
    batches = torch.tensor(text[: torch.Size(TUNING_BATCHES).numel()]).view(TUNING_BATCHES)
    save_file({"batches": batches}, folder / "tuning.inputs")
    tokens = batches[0, :1]
    logits = transformers.AutoModelForCausalLM.from_pretrained(local)(tokens).logits
    save_file({"tokens": tokens, "y": logits[:, -1:].clone()}, folder / "token.inputs")


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    export_both_ways(folder / "resnet18", resnet, {"pixel_values": torch.randn(1, 3, 224, 224)})

    minilm = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    words = torch.randint(1000, 20000, (1, LENGTH))
    inputs = {
        "input_ids": words,
        "attention_mask": torch.ones_like(words),
        "token_type_ids": torch.zeros_like(words),
    }
    export_both_ways(folder / "minilm", minilm, inputs)
    fuse_minilm(folder / "minilm.fused.onnx", minilm.config)

    prepare_distilgpt2(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
