"""The multiply-adds in one step of each workload, by the definitions of its layers."""


def _step(first: int, *later: int) -> int:
    """From the layers' forward work. Each has two gradients, but the data needs none."""
    return 2 * first + 3 * sum(later)


def _conv(side: int, inputs: int, outputs: int, kernel: int) -> int:
    return side * side * inputs * outputs * kernel * kernel


def _residual(side: int, inputs: int, outputs: int) -> int:
    shortcut = _conv(side, inputs, outputs, 1) if inputs != outputs else 0
    return _conv(side, inputs, outputs, 3) + _conv(side, outputs, outputs, 3) + shortcut


_LENET = _step(_conv(28, 1, 6, 5), _conv(10, 6, 16, 5), 400 * 120, 120 * 84, 84 * 10)
_RESNET8 = _step(
    _conv(32, 3, 16, 3), _residual(32, 16, 16), _residual(16, 16, 32), _residual(8, 32, 64), 64 * 10
)
# For one token: four projections, two dense layers, and two products over half of 64 keys.
_TRANSFORMER_LAYER = 4 * 128 * 128 + 2 * 128 * 512 + 2 * 32 * 128

# The usual batch, and the multiply-adds for each of its samples.
WORKLOADS = {
    "tiny_op": (1, 0),
    "gluon_mlp": (16, _step(10 * 128, 128 * 64, 64 * 32)),
    "mnist_mlp": (128, _step(784 * 256, 256 * 128, 128 * 10)),
    "wide_mlp": (256, _step(1024 * 1024, 1024 * 1024, 1024 * 10)),
    "lenet": (64, _LENET),
    "resnet8": (64, _RESNET8),
    "lstm": (32, 35 * _step(0, (128 + 256) * 4 * 256, 256 * 256)),
    "transformer": (16, 64 * _step(0, 2 * _TRANSFORMER_LAYER, 128 * 256)),
}


def multiply_adds(workload: str, batch: int) -> int:
    """At the usual widths. A batch of 0 is the usual one."""
    usual, each = WORKLOADS[workload]
    return (batch or usual) * each
