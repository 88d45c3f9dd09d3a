"""Times a model in ONNX Runtime, with all its optimizations and with bound threads."""

import os

import onnxruntime
from safetensors.numpy import load_file
from turns import parse_options, take_turns, time_answers


def main() -> None:
    options = parse_options(__doc__, ["resnet18", "minilm", "minilm.fused"])
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    cores = sorted(os.sched_getaffinity(0))
    if 1 < options.threads <= len(cores):
        # The caller is the first thread, and ONNX Runtime counts cores from one.
        others = ";".join(str(core + 1) for core in cores[1 : options.threads])
        settings.add_session_config_entry("session.intra_op_thread_affinities", others)
        os.sched_setaffinity(0, cores[:1])
    path = options.folder / f"{options.task}.onnx"
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])

    inputs = load_file((options.folder / options.task).with_suffix(".inputs"))
    expected = inputs.pop("y")
    take_turns(
        lambda: time_answers(lambda: session.run(None, inputs)[0], expected, options.seconds)
    )


if __name__ == "__main__":
    main()
