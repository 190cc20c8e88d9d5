"""The base class of the layer descriptions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

Shape = tuple[int, ...]

# The kinds of operation in a network. Each bound lists the ones that its proof covers, so a new
# ingredient is refused by every bound until it is added there.
Ingredient = Literal[
    "kernels",
    "gains",
    "ReLU",
    "tanh",
    "sigmoid",
    "arctan",
    "max pooling",
    "average pooling",
    "LCN",
    "printed LCN",
    "LRN",
    "dropout",
    "batch norm",
    "shortcuts",
]


@dataclass(frozen=True)
class Traits:
    """What the counts and bounds need to know about a layer, apart from its shapes."""

    ingredients: tuple[Ingredient, ...]
    pool_cells: int = 0  # the cells of a pooling window, which is Kabkab's p²
    window_cells: int = 0  # the cells of a contrast norm's window, which is g²


class BaseLayer(ABC):
    """A layer's description. By default, a layer keeps its input's shape and has no weights."""

    # Maps each `type` by which a config can name this layer to the fields that the name implies.
    types: ClassVar[Mapping[str, Mapping[str, str]]]
    needs_maps: ClassVar[bool] = False

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @property
    def stem(self) -> str:
        """The layer's name without its number, such as "conv" for `conv1`."""
        return type(self).__name__.lower()

    @property
    def step(self) -> int:
        """The stride: how many input pixels lie between neighbouring outputs."""
        return 1

    def output(self, shape: Shape) -> Shape:
        return shape

    def parameters(self, shape: Shape) -> dict[str, Shape]:
        """Return each trainable array's shape. Kernels have Flax's layout, outputs last."""
        return {}

    def _at_least(self, **least: float) -> None:
        for name, limit in least.items():
            if not getattr(self, name) >= limit:
                raise ValueError(f"{name} must be at least {limit}, not {getattr(self, name)}")


def by(shape: Shape) -> str:
    """Format a shape as in "32×32×3"."""
    return "×".join(map(str, shape))
