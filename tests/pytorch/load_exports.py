"""load_exports.py FOLDER loads each NAME.saved and NAME.narrow into its model, and prints NAME."""

import sys
from pathlib import Path

import torch
from exports import EXPORTS
from safetensors.torch import load_file

for name, (make, _) in EXPORTS.items():
    make().load_state_dict(load_file(Path(sys.argv[1]) / f"{name}.saved"), strict=True)
    narrow = load_file(Path(sys.argv[1]) / f"{name}.narrow")
    torch.manual_seed(0)
    for key, parameter in make().named_parameters():
        assert narrow[key].dtype == torch.bfloat16, key
        assert torch.equal(narrow[key], parameter.bfloat16()), key
    print(name)
