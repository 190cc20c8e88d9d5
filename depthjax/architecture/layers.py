"""The descriptions of layers, which are frozen and hashable, and hold no arrays.

A new kind needs a class here, a place in `Layer`, and its arithmetic in `depthjax.nn.network`.
"""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, get_args

from depthjax.architecture.base import BaseLayer, Shape, Traits, by

# A number is the standard deviation of a normal; "xavier" is Caffe's, uniform in ±sqrt(3/fan_in).
Init = Literal["lecun", "he", "xavier"] | float
ActivationName = Literal["relu", "tanh", "sigmoid", "arctan"]


@dataclass(frozen=True)
class Weighted(BaseLayer):
    """A layer with a kernel. The multipliers scale the rate and decay of Caffe's update rule."""

    features: int
    bias: bool = field(default=True, kw_only=True)
    init: Init = field(default="lecun", kw_only=True)
    lr_mult: float = field(default=1.0, kw_only=True)
    decay_mult: float = field(default=1.0, kw_only=True)
    bias_lr_mult: float = field(default=1.0, kw_only=True)
    bias_decay_mult: float = field(default=1.0, kw_only=True)

    def __post_init__(self) -> None:
        self._at_least(features=1, lr_mult=0, decay_mult=0, bias_lr_mult=0, bias_decay_mult=0)
        if not isinstance(self.init, str):
            self._at_least(init=0)

    def _with_fan_in(self, *fan_in: int) -> dict[str, Shape]:
        kernel = {"kernel": (*fan_in, self.features)}
        return kernel | {"bias": (self.features,)} if self.bias else kernel


@dataclass(frozen=True)
class Dense(Weighted):
    """A fully connected layer. It flattens whatever comes in."""

    types: ClassVar = {"dense": {}}
    traits = Traits(("kernels",))

    def output(self, shape: Shape) -> Shape:
        return (self.features,)

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        return self._with_fan_in(math.prod(shape))


@dataclass(frozen=True)
class Conv(Weighted):
    """A convolution with square filters and zero padding."""

    size: int
    stride: int = 1
    padding: int = 0

    types: ClassVar = {"conv": {}}
    traits = Traits(("kernels",))
    stem = "conv"
    needs_maps = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._at_least(size=1, stride=1, padding=0)

    @property
    def step(self) -> int:
        return self.stride

    def output(self, shape: Shape) -> Shape:
        if min(shape[:2]) + 2 * self.padding < self.size:
            raise ValueError(f"its {self.size}×{self.size} filter is larger than the map")
        sides = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in shape[:2])
        return (*sides, self.features)

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        return self._with_fan_in(self.size, self.size, shape[-1])


@dataclass(frozen=True)
class FilterBank(Conv):
    """Kabkab's gain·tanh(convolution), with a trainable gain for each map."""

    bias: bool = field(default=False, kw_only=True)

    types: ClassVar = {"filter_bank": {}}
    traits = Traits(("kernels", "tanh", "gains"))

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        return super().parameters(shape) | {"gain": (self.features,)}


@dataclass(frozen=True)
class Activation(BaseLayer):
    """A function applied to each unit."""

    name: ActivationName = "relu"

    types: ClassVar = {name: {"name": name} for name in get_args(ActivationName)}

    @property
    def traits(self) -> Traits:
        return Traits(("ReLU" if self.name == "relu" else self.name,))

    @property
    def stem(self) -> str:
        return self.name


@dataclass(frozen=True)
class Pool(BaseLayer):
    """Pooling. The stride defaults to the size.

    The last window may overhang, as in Caffe. With `overhang=False` it is dropped, as in PyTorch.
    """

    mode: Literal["max", "average"]
    size: int
    stride: int | None = None
    padding: int = 0
    overhang: bool = field(default=True, kw_only=True)

    types: ClassVar = {"max_pool": {"mode": "max"}, "avg_pool": {"mode": "average"}}
    needs_maps = True

    def __post_init__(self) -> None:
        self._at_least(size=1, padding=0)
        if self.stride is not None:
            self._at_least(stride=1)
        if self.padding >= self.size:
            raise ValueError(f"padding must be less than size ({self.size}), not {self.padding}")

    @property
    def traits(self) -> Traits:
        return Traits(("max pooling" if self.mode == "max" else "average pooling",), self.size**2)

    @property
    def step(self) -> int:
        return self.stride or self.size

    def side(self, side: int) -> int:
        """Return the output's side. As in Caffe, no window lies wholly off the map."""
        reach = side + 2 * self.padding - self.size + (self.step - 1 if self.overhang else 0)
        if reach < 0:
            raise ValueError(f"{self.size}×{self.size} pooling leaves nothing")
        return min(reach, side + self.padding - 1) // self.step + 1

    def output(self, shape: Shape) -> Shape:
        return (*map(self.side, shape[:2]), shape[2])


@dataclass(frozen=True)
class GlobalPool(BaseLayer):
    """The mean of each map."""

    types: ClassVar = {"global_pool": {}}
    traits = Traits(("average pooling",), pool_cells=1)  # each unit is read once
    needs_maps = True

    def output(self, shape: Shape) -> Shape:
        return shape[2:]


@dataclass(frozen=True)
class LCN(BaseLayer):
    """Local contrast normalisation; see `depthjax.nn.local_contrast_norm`."""

    window: int
    std: float | None = None
    form: Literal["root", "printed"] = "root"

    types: ClassVar = {"lcn": {}}
    needs_maps = True

    def __post_init__(self) -> None:
        if self.window < 1 or self.window % 2 == 0:
            raise ValueError(f"window must be odd and positive, not {self.window}")
        if self.std is not None and not self.std > 0:
            raise ValueError(f"std must be positive, not {self.std}")
        if self.form not in ("root", "printed"):
            raise ValueError(f"form must be 'root' or 'printed', not {self.form!r}")

    @property
    def traits(self) -> Traits:
        is_root = self.form == "root"
        return Traits(("LCN" if is_root else "printed LCN",), window_cells=self.window**2)


@dataclass(frozen=True)
class LRN(BaseLayer):
    """Caffe's local response normalisation within each channel."""

    size: int = 3
    alpha: float = 5e-5
    beta: float = 0.75

    types: ClassVar = {"lrn": {}}
    traits = Traits(("LRN",))
    needs_maps = True

    def __post_init__(self) -> None:
        self._at_least(size=1, alpha=0, beta=0)
        if self.size % 2 == 0:
            raise ValueError(f"size must be odd, not {self.size}")


@dataclass(frozen=True)
class BatchNorm(BaseLayer):
    """Batch normalisation of each channel, with a trainable `scale` and `bias`.

    The running `mean` and `var` are in the collection `batch_stats`. `momentum` is the weight of
    the old average, as in Flax. The running variance is unbiased, as in PyTorch.
    The output is multiplied by the constant `multiplier`, which can scale a residual branch.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    multiplier: float = field(default=1.0, kw_only=True)

    types: ClassVar = {"batch_norm": {}}
    traits = Traits(("batch norm",))

    def __post_init__(self) -> None:
        if not 0 <= self.momentum < 1:
            raise ValueError(f"momentum must be in [0, 1), not {self.momentum}")
        for name in ("epsilon", "multiplier"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        return {"scale": shape[-1:], "bias": shape[-1:]}


def fold_batch_norm(
    kernel: Any, bias: Any, scale: Any, shift: Any, mean: Any, var: Any, epsilon: float
) -> tuple[Any, Any]:
    """Return the kernel and bias of the one layer that equals a linear layer and its batch norm.

    The arrays are NumPy's or JAX's, with the features last. `shift` is the batch norm's own bias.
    """
    factor = scale / (var + epsilon) ** 0.5
    return kernel * factor.reshape(*[1] * (kernel.ndim - 1), -1), shift + factor * (bias - mean)


@dataclass(frozen=True)
class Dropout(BaseLayer):
    """Drops each unit with probability `rate` while training."""

    rate: float = 0.5

    types: ClassVar = {"dropout": {}}
    traits = Traits(("dropout",))

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"rate must be in [0, 1), not {self.rate}")


@dataclass(frozen=True)
class Residual(BaseLayer):
    """A residual block, which adds its input to the output of `layers`.

    Where the layers change the shape, `shortcut` says how the input is made to fit. "pad" is He's
    option A: it keeps every stride-th pixel, and adds zero channels, half on each side.
    "projection" is a strided 1×1 convolution drawn from `init`, with batch norm if `layers` has it.
    """

    layers: "tuple[Layer, ...]"
    shortcut: Literal["pad", "projection"] = "pad"
    init: Init = field(default="lecun", kw_only=True)

    types: ClassVar = {"residual": {}}
    traits = Traits(("shortcuts",))

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        if not self.layers:
            raise ValueError("layers must hold at least one layer")
        if self.shortcut not in ("pad", "projection"):
            raise ValueError(f"shortcut must be 'pad' or 'projection', not {self.shortcut!r}")

    @property
    def step(self) -> int:
        return math.prod(layer.step for layer in self.layers)

    def shortcut_layers(self, shape: Shape, result: Shape) -> "tuple[Layer, ...]":
        """Return the projection from the block's input `shape` to the shape `result`, if any."""
        if shape == result:
            return ()
        if tuple(-(-side // self.step) for side in shape[:-1]) != result[:-1]:
            raise ValueError(
                f"its layers give {by(result)}, which no shortcut can match: pad each convolution "
                "by half its size, and flatten the maps outside the block"
            )
        if self.shortcut == "pad":
            if result[-1] < shape[-1]:
                raise ValueError(f'its layers give {by(result)}, so it needs a "projection"')
            return ()
        norms = [layer for layer in self.layers if isinstance(layer, BatchNorm)]
        if len(shape) == 1:
            return (Dense(result[-1], bias=False, init=self.init), *norms[-1:])
        return (Conv(result[-1], 1, self.step, bias=False, init=self.init), *norms[-1:])


Leaf = Dense | Conv | FilterBank | Activation | Pool | GlobalPool | LCN | LRN | BatchNorm | Dropout
Layer = Leaf | Residual
