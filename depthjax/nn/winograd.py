"""Convolution by a 3×3 kernel with padding 1, in Winograd's form and wholly in matrix products.

Along each axis, a tile of four inputs and its margin d gives the outputs A·(G·kernel ⊙ B·d). That
takes 6 products for 12 at stride 1, and 5 for 6 at stride 2. The rest is a change of basis.
"""

from typing import NamedTuple

import numpy as np
from jax import lax
from jaxtyping import Array

from depthjax.nn.separable import Maps, along_height, along_width, separably


class _Rule(NamedTuple):
    a: np.ndarray
    g: np.ndarray
    b: np.ndarray


def _values(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values, at points that keep rounding small."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


_RULES = {
    1: _Rule(_values(4).T, _values(3), np.linalg.inv(_values(6)).T),
    2: _Rule(
        np.array([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]]),
        np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 0], [0, 0, 1]]),
        np.eye(5) - np.outer([1, 0, 0, 0, 1], [0, 0, 1, 0, 0]),
    ),
}


def winograd(x: Maps, kernel: Array, stride: int) -> Maps:
    """Cross-correlate `x` with `kernel`."""
    rule, down, (across, back) = _RULES[stride], _down(len(x), stride), _across(x.shape[1], stride)
    g, rows = rule.g, len(down) // len(rule.g)
    # Tiles are (row of tiles, basis down, basis across) by (column of tiles, batch) by channels.
    tiles = separably(down, across, x).reshape(len(down) * len(g), -1, x.shape[-1])
    kernels = along_height(np.tile(np.kron(g, g), (rows, 1)), kernel.reshape(-1, *kernel.shape[2:]))
    products = lax.batch_matmul(tiles, lax.optimization_barrier(kernels))
    y = along_width(rule.a, products.reshape(rows, len(g), -1))  # down each row of tiles
    y = along_width(back, y.reshape(-1, len(across), x.shape[2], kernel.shape[-1]))
    return y[: -(-len(x) // stride)]


def _down(side: int, stride: int) -> np.ndarray:
    """B for all the tiles of a column, tile by tile. So A needs only one tile's rows."""
    return _banded(_RULES[stride].b, np.arange(-1, side - 1, 4), side).reshape(-1, side)


def _across(side: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """B and A for all the tiles of a row, basis by basis. So those tiles share a product."""
    rule, tiles, outputs = _RULES[stride], np.arange(-(-side // 4)), -(-side // stride)
    b, a = _banded(rule.b, 4 * tiles - 1, side), _banded(rule.a.T, len(rule.a) * tiles, outputs)
    return b.swapaxes(0, 1).reshape(-1, side), a.swapaxes(0, 1).reshape(-1, outputs).T


def _banded(matrix: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """`matrix` with its columns moved to each start. Whatever is off the map is left out."""
    places = starts[:, None, None] + np.arange(matrix.shape[1])[:, None]
    return matrix @ (places == np.arange(length))
