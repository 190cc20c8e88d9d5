"""Helpers of the formulas: broadcasting arguments, checking domains and adding logarithms."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from depthjax.architecture.base import Ingredient
from depthjax.architecture.shapes import Architecture

PerLayer = ArrayLike | Sequence[ArrayLike]


class NotApplicable(ValueError):
    """A network does not meet a bound's assumptions. The message says which."""


def floats(*values: PerLayer) -> list[Array]:
    """Convert the values to floats, and broadcast them to one shape."""
    arrays = [jnp.asarray(value, float) for value in values]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [jnp.broadcast_to(array, shape) for array in arrays]


def layered(per_layer: Sequence[PerLayer], *values: ArrayLike) -> list[Array]:
    """Broadcast as `floats` does, but keep the last axis of the `per_layer` arguments."""
    layers, rest = floats(*per_layer), floats(*values)
    if not layers[0].ndim or not layers[0].shape[-1]:
        raise ValueError(f"Give one value for each layer, not an array of shape {layers[0].shape}.")
    batch = np.broadcast_shapes(layers[0].shape[:-1], *(value.shape for value in rest))
    layers = [jnp.broadcast_to(array, (*batch, array.shape[-1])) for array in layers]
    return layers + [jnp.broadcast_to(value, batch) for value in rest]


def within(value: Array, *conditions: Array) -> Array:
    """Return `value` where every condition holds. Elsewhere it and its gradient are NaN."""
    return value * jnp.where(functools.reduce(jnp.logical_and, conditions), 1.0, jnp.nan)


def is_fraction(x: Array) -> Array:
    return (x >= 0) & (x <= 1)


def is_level(x: Array) -> Array:
    """Return whether x is in (0, 1], the range of ε and γ."""
    return (x > 0) & (x <= 1)


def is_risk(delta: Array) -> Array:
    return (delta > 0) & (delta < 1)


def log_plus(log_x: Array, y: Array) -> Array:
    """Return log(x + y). Unlike `logaddexp(log_x, log(y))`, its gradient is right at y = 0."""
    top = lax.stop_gradient(jnp.maximum(log_x, jnp.log(y)))
    top = jnp.where(jnp.isfinite(top), top, 0)
    shrink = jnp.exp(jnp.minimum(-top, np.log(jnp.finfo(top.dtype).max) - 1))
    return top + jnp.log(jnp.exp(log_x - top) + y * shrink)


def root(x: Array) -> Array:
    """Return the square root, with a gradient of 0 at 0 so that other gradients stay finite."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def require_only(architecture: Architecture, *covered: Ingredient) -> None:
    """Raise NotApplicable if the network has a kind of layer that is not linear or `covered`."""
    if others := architecture.ingredients - {"kernels", "average pooling", "dropout", *covered}:
        raise NotApplicable(f"it does not cover {' or '.join(sorted(others))}")
