"""Pooling with Caffe's geometry, in plain JAX."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax

from depthjax.architecture.layers import Pool
from depthjax.nn.convolution import Maps, window_cells
from depthjax.nn.lowering import Lowering


def max_pool(x: Maps, layer: Pool, lowering: Lowering) -> Maps:
    """Take each window's maximum. Of tied maxima, the first in reading order gets the gradient."""
    edges = [(0, 0, 0), *(_edges(side, layer) for side in x.shape[1:3]), (0, 0, 0)]
    x = lax.pad(x, np.array(-np.inf, x.dtype), edges)
    if lowering == "native":
        window, strides = (1, layer.size, layer.size, 1), (1, layer.step, layer.step, 1)
        return lax.reduce_window(x, -np.inf, lax.max, window, strides, "VALID")
    for axis in (2, 1):  # the gradient of XLA's own pooling scatters, which a CPU does slowly
        x = functools.reduce(_first_maximum, window_cells(x, axis, layer.size, layer.step))
    return x


def average_pool(x: Maps, layer: Pool) -> Maps:
    """Take each window's mean. Padding counts towards its size, but overhang does not."""
    return apply_separably(_averages(x.shape[1], layer), _averages(x.shape[2], layer), x)


def apply_separably(down: np.ndarray, across: np.ndarray, x: Maps) -> Maps:
    """Apply one constant matrix along the height of `x`, and another along its width."""
    for matrix, product in ((down, "ih,nhwc->niwc"), (across, "jw,nhwc->nhjc")):
        x = jnp.einsum(product, matrix.astype(x.dtype), x, precision="highest")
    return x


def _first_maximum(best: Maps, value: Maps) -> Maps:
    return jnp.where((value > best) | jnp.isnan(value), value, best)


def _edges(side: int, layer: Pool) -> tuple[int, int, int]:
    """Return how far the windows reach before and after the map, in the form of `lax.pad`."""
    reach = (layer.side(side) - 1) * layer.step + layer.size
    return layer.padding, reach - side - layer.padding, 0


def _averages(side: int, layer: Pool) -> np.ndarray:
    start = np.arange(layer.side(side))[:, None] * layer.step - layer.padding
    stop = np.minimum(start + layer.size, side + layer.padding)
    return ((start <= np.arange(side)) & (np.arange(side) < stop)) / (stop - start)
