"""The norm bounds for a trained network, from its layers' norms as matrices, in float64.

A convolution counts as its unrolled operator, and a bias as a column that meets a constant input
of 1. Average pooling is left out, which can only raise a norm: neither its rows nor its columns
sum to more than 1. docs/theory.md derives the rest.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from depthjax import compilation
from depthjax.architecture.layers import Conv, Pool
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.bounds import norm_bounds
from depthjax.bounds.affine import Variables, affine_layers
from depthjax.bounds.domain import NotApplicable, require_only

_log_golowich_frobenius = compilation.jit(norm_bounds.log_golowich_frobenius)
_log_golowich_l1 = compilation.jit(norm_bounds.log_golowich_l1)
_log_posthoc_margin_bound = compilation.jit(norm_bounds.log_posthoc_margin_bound)
_log_spectral_complexity = compilation.jit(norm_bounds.log_spectral_complexity)
_log_spectral_bound = compilation.jit(norm_bounds.log_spectral_bound)


@dataclass(frozen=True)
class Norms:
    """Upper bounds on each affine layer's norms, and the width of the widest layer.

    `spectral` and `distances` include the Lipschitz constants of pools and shortcuts.
    """

    frobenius: list[float]
    l1: list[float]
    spectral: list[float]
    distances: list[float]
    width: int
    has_bias: bool


@dataclass(frozen=True)
class NormBound:
    """A norm bound for one trained network.

    Attributes:
        log_complexity: The logarithm of the term that the bound divides by γ.
        log_bound: The function `(margin_error, gamma=, delta=)`. It holds for all γ > 0 at once.
    """

    log_complexity: float
    log_bound: Callable[..., Array]


def golowich(
    norm: str,
    architecture: Architecture,
    variables: Variables,
    initial: Variables,
    inputs: Mapping[str, float],
    size: int,
) -> NormBound:
    """Golowich, Rakhlin and Shamir's bound, by the "frobenius" or the "l1" norm."""
    require_only(architecture, "ReLU", "batch norm")
    found = layer_norms(architecture, variables, initial, by_svd=False)
    ones, constant = np.ones(len(found.l1)), math.sqrt(size * found.has_bias)
    if norm == "frobenius":
        data_norm = math.hypot(inputs["frobenius"], constant)
        log_unit = _log_golowich_frobenius(ones, data_norm=data_norm, size=size)
    else:
        count = math.prod(architecture.input_shape) + found.has_bias
        column = np.maximum(inputs["column"], constant)
        log_unit = _log_golowich_l1(ones, column_norm=column, inputs=count, size=size)
    with np.errstate(divide="ignore"):
        log_product = float(np.log(getattr(found, norm)).sum())
    log_bound = functools.partial(
        _log_posthoc_margin_bound,
        log_unit=log_unit,
        log_product=log_product,
        classes=architecture.classes,
        size=size,
    )
    return NormBound(float(log_unit) + log_product, log_bound)


def bartlett_foster_telgarsky(
    architecture: Architecture,
    variables: Variables,
    initial: Variables,
    inputs: Mapping[str, float],
    size: int,
) -> NormBound:
    """The spectral bound, with distances from `initial`, which must not depend on the data."""
    require_only(architecture, "ReLU", "tanh", "arctan", "max pooling", "batch norm", "shortcuts")
    if size < 2:
        raise NotApplicable("it needs two examples")
    found = layer_norms(architecture, variables, initial)
    data_norm = math.hypot(inputs["frobenius"], math.sqrt(size * found.has_bias))
    given: dict[str, Any] = {"spectral": found.spectral, "distances": found.distances}
    with np.errstate(divide="ignore"):
        complexity = float(_log_spectral_complexity(**given) + np.log(data_norm / size))
    given |= {"data_norm": data_norm, "width": found.width, "size": size}
    return NormBound(complexity, functools.partial(_log_spectral_bound, **given))


# Each takes the architecture, its variables, its initial variables, the training inputs' norms
# ("frobenius" and "column") and their number. It may raise `NotApplicable`.
METHODS: dict[str, Callable[..., NormBound]] = {
    "golowich_frobenius": functools.partial(golowich, "frobenius"),
    "golowich_l1": functools.partial(golowich, "l1"),
    "bartlett_foster_telgarsky": bartlett_foster_telgarsky,
}


def layer_norms(
    architecture: Architecture, variables: Variables, initial: Variables, *, by_svd: bool = True
) -> Norms:
    """Return the norms of the network, rewritten as a chain of matrices without biases.

    Without `by_svd`, the Frobenius norm replaces the spectral norm, which is quicker and looser.
    """
    trees = jax.tree.map(lambda leaf: np.asarray(leaf, float), (variables, initial))
    layers, nesting, rows = affine_layers(architecture), _nesting(architecture), []
    biased = [index for index, affine in enumerate(layers.values()) if affine.has_bias]
    pairs = zip(layers.items(), _lipschitz(architecture), strict=True)
    for index, ((name, affine), lipschitz) in enumerate(pairs):
        (kernel, bias), (start, start_bias) = map(affine.arrays, trees)
        units, moved = _units(kernel, bias), _units(kernel - start, bias - start_bias)
        if not np.isfinite(moved).all():
            raise NotApplicable("its weights are not all finite")
        positions = math.prod(affine.placed.output[:-1])
        one = float(bool(biased) and index < biased[-1])  # the row that passes the constant on
        frobenius = math.sqrt(positions * np.square(units).sum() + one)
        largest = _spectral(affine.placed, kernel) if by_svd else frobenius
        blocks = [[largest, math.sqrt(positions * bias @ bias)], [0, one]]
        spectral = max(float(np.linalg.norm(blocks, 2)), 1.0 if nesting[name] else 0.0)
        l1 = max(np.abs(units).sum(0).max(), one)
        distance = positions * np.linalg.norm(moved, axis=0).sum()
        rows.append((frobenius, l1, lipschitz * spectral, lipschitz * distance))
    shapes = [architecture.input_shape, *(placed.output for placed in architecture.placed)]
    width = max(map(math.prod, shapes)) * (1 + max(nesting.values())) + bool(biased)
    frobenius, l1, spectral, distances = np.transpose(rows).tolist()
    return Norms(frobenius, l1, spectral, distances, width, bool(biased))


def _units(kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return a matrix with a column for each unit: its incoming weights, then its bias."""
    return np.vstack([kernel.reshape(-1, len(bias)), bias])


def _nesting(architecture: Architecture) -> dict[str, int]:
    """Return the number of residual blocks that enclose each layer."""
    found: dict[str, int] = {}
    architecture.walk(
        0,
        lambda placed, count: found.setdefault(placed.name, count),
        join=lambda _, count, __: count - 1,
        fork=lambda count: count + 1,
    )
    return found


def _lipschitz(architecture: Architecture) -> Iterator[float]:
    """Yield the Lipschitz constant of the pools and blocks before each affine layer."""
    layers, constant = affine_layers(architecture), 1.0
    for placed in architecture.placed:
        if placed.name in layers:
            yield constant
            constant = 1.0
        elif placed.body:
            constant *= 2  # √2 to copy the input, and √2 to add
        elif isinstance(layer := placed.layer, Pool) and layer.mode == "max":
            constant *= math.ceil(layer.size / layer.step)  # √(windows that cover one unit)


def _spectral(placed: Placed, kernel: np.ndarray) -> float:
    """Return the spectral norm by SVD. Power iteration would underestimate it."""
    if isinstance(placed.layer, Conv):
        # It is part of a circular convolution on the padded map, which a DFT makes block-diagonal.
        sides = [side + 2 * placed.layer.padding for side in placed.input[:2]]
        kernel = np.fft.rfft2(kernel, sides, axes=(0, 1))
    return float(np.linalg.svd(kernel, compute_uv=False).max())
