"""Sun's limit on the ℓ₁ norm of each unit's incoming weights."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array


def limit_units(params: Any, limit: float | None) -> Any:
    """The nearest weights at which no unit of any `kernel` exceeds `limit`."""

    def project(path: Any, weights: Array) -> Array:
        names = [entry.key for entry in path if hasattr(entry, "key")]  # also through Flax's boxes
        if limit is None or names[-1] != "kernel":
            return weights
        return _onto_ball(weights.reshape(-1, weights.shape[-1]), limit).reshape(weights.shape)

    return jax.tree.map_with_path(project, params)


def _onto_ball(columns: Array, radius: float) -> Array:
    """Michelot's projection of each column: a few passes, where sorting would be slow."""
    sizes = jnp.abs(columns)

    def threshold(below: Array) -> Array:
        kept = sizes > below[None]
        return jnp.maximum(below, (sizes.sum(0, where=kept) - radius) / kept.sum(0).clip(1))

    zero = jnp.zeros_like(sizes[0])
    _, cut = lax.while_loop(
        lambda pair: (pair[1] > pair[0]).any(),
        lambda pair: (pair[1], threshold(pair[1])),
        (zero, threshold(zero)),
    )
    return jnp.sign(columns) * jnp.maximum(sizes - cut[None], 0)
