"""A whole network's description, which gives each layer its name and its shapes."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from depthjax.architecture.base import Ingredient, Shape, by
from depthjax.architecture.layers import Dense, Layer, Residual, Weighted

MOST_LAYERS = 50_000

T = TypeVar("T")


@dataclass(frozen=True)
class Placed:
    """A layer in its network. Shapes are (height, width, channels), or (features,).

    A residual block has the layers of its `body`, and those of a projection as its `shortcut`.
    """

    name: str
    layer: Layer
    input: Shape
    output: Shape
    body: tuple["Placed", ...] = ()
    shortcut: tuple["Placed", ...] = ()

    @property
    def parameters(self) -> dict[str, Shape]:
        """The shape of each trainable array. Kernels have Flax's layout, outputs last."""
        return self.layer.parameters(self.input)

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(shape) for shape in self.parameters.values())


@dataclass(frozen=True)
class Architecture:
    """A sequence of layers for (height, width, channels) inputs. The last must be `Dense`.

    A network that does not fit its input raises `ValueError`, naming the layer.

    Examples:
        >>> from depthjax.architecture import Activation, Conv
        >>> net = Architecture((Conv(8, size=3), Activation(), Dense(10)), (8, 8, 1))
        >>> [(placed.name, placed.output) for placed in net.placed]
        [('conv1', (6, 6, 8)), ('relu1', (6, 6, 8)), ('dense1', (10,))]
    """

    layers: tuple[Layer, ...]
    input_shape: Shape

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "input_shape", tuple(self.input_shape))
        if len(self.input_shape) != 3:
            raise ValueError(f"input_shape is (height, width, channels), not {self.input_shape}")
        if not self.layers or not isinstance(self.layers[-1], Dense):
            raise ValueError("the last layer must be Dense, with one feature per class")
        _ = self.tree  # raises if a layer does not fit

    @cached_property
    def tree(self) -> tuple[Placed, ...]:
        """`layers`, each with its shapes and its name, under which its weights are stored."""
        seen: Counter[str] = Counter()

        def place(layers: Iterable[Layer], shape: Shape, above: str) -> Iterator[Placed]:
            for number, layer in enumerate(layers, start=1):
                seen[layer.stem] += 1
                if seen.total() > MOST_LAYERS:
                    raise ValueError(f"a network may have at most {MOST_LAYERS:,} layers")
                name, position = f"{layer.stem}{seen[layer.stem]}", f"{above}{number}"
                block = layer if isinstance(layer, Residual) else None
                body = tuple(place(block.layers, shape, f"{position}.")) if block else ()
                try:
                    if layer.needs_maps and len(shape) != 3:
                        raise ValueError("it needs maps, so it cannot follow a flat layer")
                    output = body[-1].output if body else layer.output(shape)
                    beside = block.shortcut_layers(shape, output) if block else ()
                except ValueError as error:
                    raise ValueError(
                        f"the network does not fit {by(self.input_shape)} inputs: layer {position} "
                        f"({name}) receives {by(shape)}, and {error}"
                    ) from None
                yield Placed(name, layer, shape, output, body, tuple(place(beside, shape, above)))
                shape = output

        return tuple(place(self.layers, self.input_shape, ""))

    def walk(
        self,
        x: T,
        step: Callable[[Placed, T], T],
        join: Callable[[Placed, T, T], T],
        fork: Callable[[T], T] = lambda x: x,
    ) -> T:
        """Carry any value, such as a batch or a bound on its norm, from the input to the output.

        `step(placed, x)` takes it through a plain layer. At a residual block, `fork(x)` goes
        through the body, then through the shortcut, and `join(placed, body, shortcut)` adds them.
        """

        def along(path: tuple[Placed, ...], x: T) -> T:
            for placed in path:
                if placed.body:
                    x = fork(x)
                    x = join(placed, along(placed.body, x), along(placed.shortcut, x))
                else:
                    x = step(placed, x)
            return x

        return along(self.tree, x)

    @cached_property
    def placed(self) -> tuple[Placed, ...]:
        """Every layer in the order of `walk`, so a residual block follows those that it holds."""
        found: list[Placed] = []

        def note(placed: Placed, *_: None) -> None:
            found.append(placed)

        self.walk(None, note, note)
        return tuple(found)

    @property
    def weighted(self) -> tuple[Placed, ...]:
        """The layers that have a kernel."""
        return tuple(placed for placed in self.placed if isinstance(placed.layer, Weighted))

    @property
    def on_branches(self) -> list[str]:
        """The names of the layers on residual branches."""
        return [inner.name for placed in self.placed for inner in placed.body]

    @property
    def ingredients(self) -> set[Ingredient]:
        return {name for placed in self.placed for name in placed.layer.traits.ingredients}

    @property
    def classes(self) -> int:
        return self.placed[-1].output[0]
