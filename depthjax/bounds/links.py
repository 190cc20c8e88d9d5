"""The activations and pools between affine layers, as Sun's Rademacher bound sees them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from depthjax.architecture.base import Ingredient
from depthjax.architecture.layers import Activation, FilterBank, Pool
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.bounds.affine import affine_layers
from depthjax.bounds.domain import NotApplicable, require_only

COVERED: tuple[Ingredient, ...] = ("ReLU", "tanh", "sigmoid", "arctan", "gains", "max pooling")

_ACTIVATIONS: dict[str, tuple[Callable[[float], float], float]] = {  # with Lipschitz constants
    "relu": (lambda x: max(x, 0), 1.0),
    "tanh": (math.tanh, 1.0),
    "sigmoid": (lambda x: 1 / (1 + math.exp(-x)), 0.25),
    "arctan": (math.atan, 1.0),
}


@dataclass
class Link:
    """The layers after an affine layer or a residual sum, reduced to one activation and one pool.

    Attributes:
        pool: The number of cells that max pooling takes its maximum over.
        lipschitz: The activation's Lipschitz constant.
        at_zero: The activation's value at 0.
    """

    pool: int = 1
    lipschitz: float = 1.0
    at_zero: float = 0.0
    has_gain: bool = False
    activated: bool = False
    pooled_after_activation: bool = False


def links_after(architecture: Architecture) -> dict[str, Link]:
    """Return the link after each block and each affine layer but the last, keyed by its name."""
    require_only(architecture, *COVERED, "batch norm", "shortcuts")
    layers = affine_layers(architecture)
    found: dict[str, Link] = {}

    def begin(placed: Placed, *_: Link | None) -> Link:
        is_bank = isinstance(placed.layer, FilterBank)
        return found.setdefault(placed.name, Link(has_gain=is_bank, activated=is_bank))

    def step(placed: Placed, link: Link | None) -> Link | None:
        layer, misplaced = placed.layer, f"{placed.name} does not follow a weight layer directly"
        if placed.name in layers:
            return begin(placed)
        if isinstance(layer, Activation):
            # A gain passes through ReLU to the next layer's weights, but through nothing else.
            if not link or link.pooled_after_activation or (link.has_gain and layer.name != "relu"):
                raise NotApplicable(misplaced)
            function, slope = _ACTIVATIONS[layer.name]
            link.lipschitz *= slope
            link.at_zero, link.activated = function(link.at_zero), True
        elif layer.traits.pool_cells:
            cells = layer.size**2 if isinstance(layer, Pool) and layer.mode == "max" else 1
            if link:
                link.pool, link.pooled_after_activation = link.pool * cells, link.activated
            elif found and cells > 1:  # pooling the inputs only gives other inputs
                raise NotApplicable(misplaced)
        return link

    architecture.walk(None, step, begin, fork=lambda _: None)
    found.popitem()
    return found
