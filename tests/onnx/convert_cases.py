"""Converts the node test cases of the installed onnx into what onnx_test.cc reads.

Usage: convert_cases.py FOLDER
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from safetensors.numpy import save_file

TALLY_TYPES = {
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.UINT8,
    TensorProto.BOOL,
}


def obstacle(graph: Any) -> str | None:
    if len(graph.node) != 1:
        return "a graph of several nodes"
    if any(v.type.tensor_type.elem_type not in TALLY_TYPES for v in [*graph.input, *graph.output]):
        return "a type that Tally lacks"
    if graph.node[0].domain:
        return "an operator outside the default domain"
    if any(attribute.type == AttributeProto.GRAPH for attribute in graph.node[0].attribute):
        return "control flow"
    return None


def convert(model: Any, data: Path, file: Path) -> dict[str, Any]:
    """Writes the arrays, and returns the entry for the index."""
    graph, node = model.graph, model.graph.node[0]
    tensors = {}
    for prefix, stem, values in (("in", "input", graph.input), ("out", "output", graph.output)):
        for i, value in enumerate(values):
            tensors[f"{prefix}.{value.name}"] = onnx.load_tensor(data / f"{stem}_{i}.pb")
    inputs = [name and f"in.{name}" for name in node.input]
    attributes = {}
    for attribute in node.attribute:
        if attribute.type == AttributeProto.TENSOR:
            inputs.append(f"attribute.{attribute.name}")
            tensors[inputs[-1]] = attribute.t
        else:
            attributes[attribute.name] = helper.get_attribute_value(attribute)
    save_file({key: numpy_helper.to_array(tensor) for key, tensor in tensors.items()}, file)
    return {
        "op": node.op_type,
        "opset": model.opset_import[0].version,
        "attributes": attributes,
        "inputs": inputs,
        "outputs": [name and f"out.{name}" for name in node.output],
    }


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    cases = {}
    left_out: Counter[str] = Counter()
    for source in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(source / "model.onnx")
        name = source.name.removeprefix("test_")
        if kind := obstacle(model.graph):
            left_out[kind] += 1
        else:
            cases[name] = convert(model, source / "test_data_set_0", folder / f"{name}.safetensors")
    index = {"rtol": 1e-3, "atol": 1e-5, "cases": cases, "left_out": left_out}
    (folder / "index.json").write_text(json.dumps(index, default=bytes.decode))


if __name__ == "__main__":
    main()
