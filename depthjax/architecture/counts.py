"""Kabkab's parameter and operation counts, as exact integers."""

import math
from dataclasses import dataclass
from typing import Literal

from depthjax.architecture.layers import Conv, Dense
from depthjax.architecture.shapes import Architecture, Placed


@dataclass(frozen=True)
class ConvStage:
    """What the paper calls a layer: a convolution, with the pooling and LCN that follow it."""

    conv: Placed
    pooled: int  # the most positions at which a pool or an LCN works
    pool_cells: int = 0  # p²
    window_cells: int = 0  # g²


def stages(architecture: Architecture) -> list[ConvStage]:
    """Return the convolutional stages. Their number is the paper's depth d."""
    found: list[ConvStage] = []
    for placed in architecture.placed:
        traits, maps = placed.layer.traits, max(placed.output, placed.input, key=len)
        positions = math.prod(maps[:2])
        if isinstance(placed.layer, Conv):
            found.append(ConvStage(placed, positions))
        elif found and (traits.pool_cells or traits.window_cells):
            last = found[-1]
            earlier = last.pooled if last.pool_cells or last.window_cells else 0
            pooled = max(earlier, positions)
            cells = last.pool_cells + traits.pool_cells, last.window_cells + traits.window_cells
            found[-1] = ConvStage(last.conv, pooled, *cells)
    return found


def parameter_count(architecture: Architecture) -> int:
    """Return t, the number of trainable values.

    Args:
        architecture: The network's description.

    Returns:
        The exact count. It leaves out batch norm's running statistics.

    Examples:
        >>> from depthjax.architecture import lenet
        >>> parameter_count(lenet((28, 28, 1), 10))
        431080
    """
    return sum(placed.parameter_count for placed in architecture.placed)


def operation_count(
    architecture: Architecture, form: Literal["output", "printed"] = "output"
) -> int:
    """Return q = Σ k·o²·(c·n² + k·g² + p²), summed over the convolutional stages.

    A stage takes c maps of side n to k maps of side o, by filters of side f. Its pool has side p,
    and its LCN side g. The paper prints n − f + 1 for o, which ignores stride and padding.

    Args:
        architecture: The network's description.
        form: "output" for the true o, or "printed" for the paper's.

    Returns:
        The exact count; 0 for a network without convolutions.

    Examples:
        >>> from depthjax.architecture import lenet
        >>> operation_count(lenet((28, 28, 1), 10))
        18306560
    """
    return sum(operation_terms(architecture, form))


def operation_terms(architecture: Architecture, form: str = "output") -> list[int]:
    """Return each stage's term of q."""
    if form not in ("output", "printed"):
        raise ValueError(f"form must be 'output' or 'printed', not {form!r}")
    terms = []
    for stage in stages(architecture):
        conv = stage.conv
        size, *_, maps = conv.parameters["kernel"]
        sides = conv.output[:2] if form == "output" else [n - size + 1 for n in conv.input[:2]]
        if min(sides) < 1:
            raise ValueError(f"the printed q has no meaning: {conv.name}'s filter exceeds its map")
        per_unit = math.prod(conv.input) + maps * stage.window_cells + stage.pool_cells
        terms.append(maps * math.prod(sides) * per_unit)
    return terms


def exponential_count(architecture: Architecture) -> int:
    """Return E, the number of exponentials in a forward pass. Each tanh takes one."""
    return sum(math.prod(stage.conv.output) for stage in stages(architecture))


def step_count(architecture: Architecture) -> int:
    """Return T, a bound on the arithmetic steps and comparisons of a pass with the printed LCN."""
    head = sum(p.parameter_count for p in architecture.placed if isinstance(p.layer, Dense))
    total = 2 * head + 2
    for stage in stages(architecture):
        *fan_in, maps = stage.conv.parameters["kernel"]
        total += math.prod(stage.conv.output) * (2 * math.prod(fan_in) + 8)
        total += maps * stage.pooled * (stage.pool_cells + 4 * stage.window_cells + 8)
    return total
