"""Convolution as a discrete Fourier transform, written wholly in real matrix products.

A real map needs only half of the frequencies down its height. Each complex product takes three
real ones, by Gauss's rule, whose sums and differences are folded into the transforms:

    (a + ib)(c + id) = (k₁ − k₃) + i(k₁ + k₂),   k₁ = (a + b)c,  k₂ = a(d − c),  k₃ = b(c + d)
"""

import numpy as np
from jaxtyping import Array

from depthjax.nn.separable import Maps, along_height, along_width, many_products

# Each row gives one of the three planes from a real and an imaginary part.
_MAP_PLANES = np.array([[1, 1], [1, 0], [0, 1]])
_KERNEL_PLANES = np.array([[1, 0], [-1, 1], [1, 1]])
_OUTPUT_PLANES = np.array([[1, 1], [0, 1], [-1, 0]])


def spectral(x: Maps, kernel: Array, padding: int) -> Maps:
    """Cross-correlate `x` with `kernel` at stride 1."""
    (height, width, batch, _), size, features = x.shape, len(kernel), kernel.shape[-1]
    # Wrapping round, one margin of zeros serves as the padding on both sides.
    high, wide = height + padding, width + padding

    def forward(array: Array, rows: np.ndarray, columns: np.ndarray, planes: np.ndarray) -> Array:
        half = along_height(_down(high, rows), array)
        half = half.reshape(-1, 2 * len(columns), *array.shape[2:])
        return along_width(_across(wide, columns, planes), half).reshape(-1, *array.shape[2:])

    taps = padding - np.arange(size)
    maps = forward(x, np.arange(height), np.arange(width), _MAP_PLANES)
    product = many_products(maps, forward(kernel, taps, taps, _KERNEL_PLANES))

    rows, columns = (np.arange(n + 2 * padding - size + 1) for n in (height, width))
    frequencies = np.arange(high // 2 + 1)
    mirrored = np.where((frequencies == 0) | (2 * frequencies == high), 1, 2)
    up = _down(high, rows).T * np.repeat(mirrored, 2) / (high * wide)
    half = along_width(
        _across(wide, columns, _OUTPUT_PLANES).T, product.reshape(len(frequencies), 3 * wide, -1)
    )
    return along_height(up, half.reshape(-1, len(columns), batch, features))


def _waves(period: int, count: int, positions: np.ndarray) -> np.ndarray:
    return np.exp(-2j * np.pi * np.outer(np.arange(count), positions) / period)


def _down(period: int, positions: np.ndarray) -> np.ndarray:
    """From real values at `positions` to (frequency, real or imaginary)."""
    waves = _waves(period, period // 2 + 1, positions)
    return np.stack([waves.real, waves.imag], axis=1).reshape(-1, len(positions))


def _across(period: int, positions: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """From (real or imaginary, position) to (frequency, plane)."""
    waves = _waves(period, period, positions)
    parts = np.stack([np.hstack([waves.real, -waves.imag]), np.hstack([waves.imag, waves.real])], 1)
    return (planes @ parts).reshape(3 * period, -1)
