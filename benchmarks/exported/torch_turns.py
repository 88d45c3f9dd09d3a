"""Times distilgpt2 in PyTorch: a token after cached ones, or a step of fine-tuning."""

import argparse
import itertools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from turns import Report, parse_options, repeat, take_turns, time_answers

LEARNING_RATE = 5e-5


def generating(model: Any, options: argparse.Namespace) -> Callable[[], Report]:
    inputs = load_file(options.folder / "token.inputs")
    prompt, last = inputs["tokens"][:, :-1], inputs["tokens"][:, -1:]
    cache = transformers.DynamicCache(config=model.config)
    with torch.inference_mode():
        model(prompt, cache=cache, use_cache=True)

    def logits() -> Any:
        with torch.inference_mode():
            output = model(last, cache=cache, use_cache=True)
            cache.crop(-1)
            return output.logits

    return lambda: time_answers(logits, inputs["y"], options.seconds)


def tuning(model: Any, options: argparse.Namespace) -> Callable[[], Report]:
    batches = itertools.cycle(load_file(options.folder / "tuning.inputs")["batches"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE, fused=True)
    report: Report = {}

    def step() -> None:
        batch = next(batches)
        optimizer.zero_grad()
        logits = model(batch[:, :-1], use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        report["loss"] = loss.item()

    return lambda: repeat(step, 0, 1) | report


def main() -> None:
    tasks = {"token": generating, "tuning": tuning}
    options = parse_options(__doc__, list(tasks))
    torch.set_flush_denormal(True)
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    # It is in evaluation mode, and so has no dropout, like Tally's. Its GELU is by default made of
    # several operators, where one gives the same.
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.folder / "distilgpt2", activation_function="gelu_pytorch_tanh"
    )
    take_turns(tasks[options.task](model, options))


if __name__ == "__main__":
    main()
