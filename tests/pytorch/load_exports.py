"""load_exports.py FOLDER loads each NAME.saved into its model, and prints the names."""

import sys
from pathlib import Path

from exports import EXPORTS
from safetensors.torch import load_file

for name, (make, _) in EXPORTS.items():
    make().load_state_dict(load_file(Path(sys.argv[1]) / f"{name}.saved"), strict=True)
    print(name)
