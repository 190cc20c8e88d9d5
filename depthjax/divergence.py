"""Wang, Kulkarni and Verdú's nearest-neighbour estimate of the KL divergence."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from depthjax import compilation

__all__ = ["knn_kl"]

_TILE = 1024  # the largest side of the block of distances that is in memory at once
_AT_ONCE = 2**19  # the number of coordinates that are subtracted in one step
_GROUP = 10  # the number of columns in a group; see `_merge`
_SPARE = 2  # extra candidates, since rounding in the search may swap close neighbours
_FEW_DIMENSIONS = 4  # up to here, subtracting is as fast as a matrix product


def knn_kl(x: ArrayLike, y: ArrayLike, k: int | Sequence[int] = 1) -> Float[Array, "*k"]:
    """KL(P‖Q) in nats, from m points `x` of P and p points `y` of Q, in n dimensions.

        (n/m)·Σᵢ ln(ν_k(i)/ρ_k(i)) + ln(p/(m − 1))

    ν_k(i) is the distance from xᵢ to its k-th neighbour in `y`, and ρ_k(i) that to its k-th other
    neighbour in `x`. The first axis counts the points, and the others are flattened.

    Args:
        x: The points of P, along the first axis.
        y: The points of Q, of the same shape each.
        k: Which neighbour to use, or a sequence of them.

    Returns:
        One value, or one for each k in a tuple, all from one search. It may be negative. Where
        duplicates make a distance zero it is NaN. In many dimensions the bias is severe, so only
        compare estimates that share their sample sizes and dimension.

    Examples:
        >>> round(float(knn_kl(jnp.array([0.0, 4.0]), jnp.array([1.0, 3.0]))), 4)
        -0.6931
    """
    x, y = jnp.asarray(x), jnp.asarray(y)
    if not x.ndim or not y.ndim or x.shape[1:] != y.shape[1:] or 0 in x.shape:
        raise ValueError(f"x and y need points of one shape, but are {x.shape} and {y.shape}.")
    most = min(len(x) - 1, len(y))
    try:
        ks = tuple(map(operator.index, k if np.ndim(k) else [k]))  # type: ignore[arg-type]
    except TypeError:
        raise ValueError(f"k must be an integer or a tuple of them, not {k!r}.") from None
    if not ks or not 1 <= min(ks) <= max(ks) <= most:
        raise ValueError(f"k is {k}, but {len(x)} and {len(y)} points allow 1 to {most}.")
    estimates = _estimate(x, y, ks)
    return estimates if np.ndim(k) else estimates[0]


@functools.partial(compilation.jit, static_argnums=2)
def _estimate(x: Array, y: Array, ks: tuple[int, ...]) -> Array:
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    count, chosen = max(ks) + _SPARE, np.array(ks) - 1
    within, across = (
        _squared_distances(x, other, _neighbours(x, other, min(count, most), same))[:, chosen]
        for other, most, same in ((x, len(x) - 1, True), (y, len(y), False))
    )
    estimates = x.shape[1] / 2 * jnp.log(across / within).mean(0) + math.log(len(y) / (len(x) - 1))
    is_sound = jnp.isfinite(estimates) & jnp.isfinite(x).all() & jnp.isfinite(y).all()
    return estimates * jnp.where(is_sound, 1.0, jnp.nan)


def _as_float(points: Array) -> Array:
    return points if points.dtype == jnp.float64 else points.astype(jnp.float32)


def _squared_distances(x: Array, y: Array, neighbours: Int[Array, "m count"]) -> Array:
    """Return the sorted squared distances to the neighbours, computed again by subtraction.

    The search uses ‖x‖² + ‖y‖² − 2x·y, which is fast but loses too many digits for the estimate.
    """

    @jax.checkpoint
    def from_one(pair: tuple[Array, Array]) -> Array:
        return jnp.sum((_as_float(y[pair[1]]) - _as_float(pair[0])[None]) ** 2, axis=1)

    rows = max(1, _AT_ONCE // (neighbours.shape[1] * x.shape[1]))
    return jnp.sort(lax.map(from_one, (x, neighbours), batch_size=min(rows, len(x))), axis=1)


class _Best(NamedTuple):
    """Each point's nearest neighbours so far. Closeness is minus the squared distance."""

    closeness: Array
    indices: Array


def _neighbours(x: Array, y: Array, count: int, same: bool) -> Int[Array, "m count"]:
    """Return the indices of the `count` nearest points in `y` to each point of `x`.

    If `same`, `y` is `x`: a point is not its own neighbour, and only the upper tiles are computed.
    """
    x, y = lax.stop_gradient((x, y))
    centre = _as_float(y[:: math.ceil(len(y) / _TILE)]).mean(0, keepdims=True)
    x_norms, y_norms = (_squared_norms(points, centre) for points in (x, y))
    is_direct = x.shape[1] <= _FEW_DIMENSIONS
    (high, tiles_down), (wide, tiles_across) = (_tiling(len(points)) for points in (x, y))

    def visit(i: Array, j: Array, best: _Best) -> _Best:
        (top, rows, a), (left, columns, b) = _tile(x, i, high), _tile(y, j, wide)
        if is_direct:
            closeness = -sum((a[:, d, None] - b[None, :, d]) ** 2 for d in range(a.shape[1]))
        else:
            # On a CPU the product is slower when XLA fuses the operations around it.
            a, b = lax.optimization_barrier((a - centre, b - centre))
            products = lax.optimization_barrier(jnp.matmul(a, b.T, precision="highest"))
            closeness = 2 * products - x_norms[rows, None] - y_norms[None, columns]
        is_new = (rows[:, None] >= i * high) & (columns[None] >= j * wide)
        if not same:
            return _merge(best, top, left, jnp.where(is_new, closeness, -jnp.inf))
        closeness = jnp.where(is_new & (rows[:, None] < columns[None]), closeness, -jnp.inf)
        return _merge(_merge(best, top, left, closeness), left, top, closeness.T)

    def sweep(i: Array, best: _Best) -> _Best:
        return lax.fori_loop(i if same else 0, tiles_across, functools.partial(visit, i), best)

    dtype, shape = jnp.result_type(_as_float(x[0]), centre), (len(x), count)
    nothing = _Best(jnp.full(shape, -jnp.inf, dtype), jnp.zeros(shape, jnp.int32))
    best = lax.fori_loop(0, tiles_down, sweep, nothing)
    if is_direct:
        return best.indices
    # In a tight cluster far from the centre, rounding errors are as large as the distances.
    rounding = 4 * jnp.finfo(dtype).eps * x_norms
    return _search_again(x, y, best.indices, -best.closeness[:, -1] < 1e3 * rounding, same)


def _squared_norms(points: Array, centre: Array) -> Array:
    rows = min(len(points), max(1, _AT_ONCE // points.shape[1]))
    return lax.map(
        lambda point: jnp.sum((_as_float(point) - centre[0]) ** 2), points, batch_size=rows
    )


def _tiling(length: int) -> tuple[int, int]:
    tiles = math.ceil(length / _TILE)
    return math.ceil(length / tiles), tiles


def _tile(points: Array, number: Array, size: int) -> tuple[Array, Array, Array]:
    """Return a tile's first index, indices and points. The last tile overlaps the one before."""
    start = jnp.minimum(number * size, len(points) - size).astype(jnp.int32)
    indices = start + jnp.arange(size, dtype=jnp.int32)
    return start, indices, _as_float(lax.dynamic_slice_in_dim(points, start, size))


def _merge(best: _Best, top: Array, left: Array, closeness: Array) -> _Best:
    """Merge a tile's distances into the nearest neighbours so far.

    `top_k` is slow on wide rows. So it first picks groups of columns by their nearest member, and
    then picks among the members of those groups.
    """
    (rows, width), count = closeness.shape, best.indices.shape[1]
    old = _Best(*(lax.dynamic_slice_in_dim(array, top, rows) for array in best))
    padded = jnp.pad(closeness, ((0, 0), (0, -width % _GROUP)), constant_values=-jnp.inf)
    groups = padded.reshape(rows, _GROUP, -1)
    nearest = functools.reduce(jnp.maximum, jnp.unstack(groups, axis=1))
    chosen = lax.top_k(jnp.concatenate([old.closeness, nearest], axis=1), count)[1][:, None] - count
    members = jnp.where(chosen < 0, -jnp.inf, jnp.take_along_axis(groups, chosen, 2, mode="clip"))
    columns = left + chosen + groups.shape[2] * jnp.arange(_GROUP, dtype=jnp.int32)[None, :, None]
    closeness, indices = (
        jnp.concatenate([earlier, later.reshape(rows, -1)], axis=1)
        for earlier, later in zip(old, (members, columns), strict=True)
    )
    kept, places = lax.top_k(closeness, count)
    new = kept, jnp.take_along_axis(indices, places, axis=1, mode="clip")
    return _Best(
        *(lax.dynamic_update_slice_in_dim(*pair, top, 0) for pair in zip(best, new, strict=True))
    )


def _search_again(x: Array, y: Array, indices: Array, doubtful: Array, same: bool) -> Array:
    """Search again by exact subtraction for the points marked `doubtful`."""
    (queue,) = jnp.nonzero(doubtful, size=len(x))

    def redo(position: Array, indices: Array) -> Array:
        row = queue[position]
        closeness = -((_as_float(y) - _as_float(x[row])[None]) ** 2).sum(1)
        closeness = closeness.at[row].set(-jnp.inf) if same else closeness
        return indices.at[row].set(lax.top_k(closeness, indices.shape[1])[1])

    return lax.fori_loop(0, doubtful.sum(), redo, indices)
