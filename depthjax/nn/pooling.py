"""Pooling with Caffe's geometry."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from depthjax.architecture.layers import Pool
from depthjax.nn.separable import Lowering, Maps, framed, separably, settled


def pool(x: Maps, layer: Pool, lowering: Lowering) -> Maps:
    """Apply `layer`. Of tied maxima, the first in reading order gets the gradient."""
    if layer.mode == "average":
        return separably(_averages(x.shape[0], layer), _averages(x.shape[1], layer), x)
    edges = [_edges(side, layer) for side in x.shape[:2]]
    x = framed(x, edges, -np.inf)
    if lowering == "native":
        window, strides = (layer.size, layer.size, 1, 1), (layer.step, layer.step, 1, 1)
        return lax.reduce_window(x, -np.inf, lax.max, window, strides, "VALID")
    return settled(_max_pool(settled(x), layer.size, layer.step))


def _edges(side: int, layer: Pool) -> tuple[int, int]:
    """How far the windows reach before and after the map."""
    out = layer.side(side)
    return layer.padding, (out - 1) * layer.step + layer.size - side - layer.padding


def _averages(side: int, layer: Pool) -> np.ndarray:
    """One axis of average pooling. Padding counts towards the divisor; overhang does not."""
    out = layer.side(side)
    start = np.arange(out)[:, None] * layer.step - layer.padding
    stop = np.minimum(start + layer.size, side + layer.padding)
    return ((start <= np.arange(side)) & (np.arange(side) < stop)) / (stop - start)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: Maps, size: int, stride: int) -> Maps:
    """Max pooling whose gradient is a dense select; XLA's own scatters, which a CPU does slowly."""
    return functools.reduce(jnp.maximum, _taps(x, size, stride))


def _taps(x: Maps, size: int, stride: int) -> list[Maps]:
    """For each cell of the window, in reading order, its value in every window."""
    high, wide = (side - size + 1 for side in x.shape[:2])
    return [
        lax.slice(x, (i, j, 0, 0), (i + high, j + wide, *x.shape[2:]), (stride, stride, 1, 1))
        for i, j in itertools.product(range(size), repeat=2)
    ]


def _forward(x: Maps, size: int, stride: int) -> tuple[Maps, Array]:
    taps = _taps(x, size, stride)
    largest = functools.reduce(jnp.maximum, taps)
    winner = jnp.zeros(largest.shape, np.min_scalar_type(-len(taps)))
    for cell, tap in reversed(list(enumerate(taps))):
        winner = jnp.where(tap == largest, cell, winner)
    return largest, settled(winner)


def _backward(size: int, stride: int, winner: Array, cotangent: Maps) -> tuple[Maps]:
    # Cut the input into stride×stride blocks. Each is overlapped by reach×reach windows.
    reach = -(-size // stride)
    high, wide = (side + reach - 1 for side in winner.shape[:2])
    edges = ((reach - 1, reach - 1), (reach - 1, reach - 1), (0, 0), (0, 0))
    height, width = ((side - 1) * stride + size for side in winner.shape[:2])
    winner, cotangent = jnp.pad(winner, edges), jnp.pad(cotangent, edges)
    blocks = jnp.zeros((high, stride, wide, stride, *winner.shape[2:]), cotangent.dtype)
    for i, j in itertools.product(range(reach), repeat=2):
        row, column = i * stride + np.arange(stride)[:, None], j * stride + np.arange(stride)
        cell = np.where((row < size) & (column < size), row * size + column, -1)
        cell = cell.astype(winner.dtype)[None, :, None, :, None, None]
        top, left = reach - 1 - i, reach - 1 - j
        windows = np.s_[top : top + high, None, left : left + wide, None]
        blocks += jnp.where(winner[windows] == cell, cotangent[windows], 0)
    maps = blocks.reshape(high * stride, wide * stride, *blocks.shape[4:])
    return (maps[:height, :width],)


_max_pool.defvjp(_forward, _backward)
