"""Small constant matrices applied along the height and width of maps."""

from collections.abc import Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from depthjax import compilation

Maps = Float[Array, "height width batch channels"]

# "native" is XLA's own convolution and pooling; "matmul" is the form tuned for CPUs.
Lowering = Literal["native", "matmul"]


def along_height(matrix: np.ndarray, x: Array) -> Array:
    """Contract `matrix` with the first axis of `x`."""
    flat = jnp.matmul(matrix.astype(x.dtype), x.reshape(len(x), -1), precision="highest")
    return flat.reshape(len(matrix), *x.shape[1:])


def along_width(matrix: np.ndarray, x: Array) -> Array:
    """Contract `matrix` with the second axis of `x`."""
    # A product batched over rows; an einsum would transpose all of x twice.
    stacked = jnp.broadcast_to(matrix.astype(x.dtype), (len(x), *matrix.shape))
    flat = lax.batch_matmul(stacked, x.reshape(*x.shape[:2], -1), precision="highest")
    return flat.reshape(len(x), len(matrix), *x.shape[2:])


@jax.custom_jvp
def many_products(left: Array, right: Array) -> Array:
    """A batch of small products, whose gradient a CPU is several times faster to take."""
    return lax.batch_matmul(left, right)


@many_products.defjvp
def _(factors: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    # XLA's fast products cannot transpose their left factor, so that is done once, apart.
    turned = lax.optimization_barrier(factors[0].swapaxes(1, 2))
    by_right = jnp.einsum("tcn,tcf->tnf", turned, changes[1])
    return lax.batch_matmul(*factors), lax.batch_matmul(changes[0], factors[1]) + by_right


def separably(down: np.ndarray, across: np.ndarray, x: Array) -> Array:
    """Apply one matrix along the height of `x` and another along its width."""
    return along_width(across, along_height(down, x))


@compilation.jit  # or each eager call would compile its branches anew
def settled(x: Array) -> Array:
    """`x`, which a CPU computes once and in long rows.

    XLA would compute it again in each consumer, in loops that it cannot vectorise. It drops
    barriers before it fuses, but does not fuse into a branch, and this one copies nothing.
    """
    if jax.default_backend() != "cpu":
        return x
    never = lax.optimization_barrier(False)
    return lax.cond(never, jnp.zeros_like, lambda rows: rows, as_rows(x)).reshape(x.shape)


def as_rows(x: Array) -> Array:
    """Maps as (positions, batch × channels). Flat inputs stay as they are."""
    return x.reshape(-1, x.shape[2] * x.shape[3]) if x.ndim == 4 else x


def framed(x: Maps, edges: Sequence[tuple[int, int]], fill: float) -> Maps:
    """`x` with cells added before and after its height and width. A negative end is cut off."""
    height, width = (side + min(0, end) for side, (_, end) in zip(x.shape, edges, strict=False))
    widths = [(start, max(0, end)) for start, end in edges]
    return jnp.pad(x[:height, :width], [*widths, (0, 0), (0, 0)], constant_values=fill)
