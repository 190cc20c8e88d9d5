"""Convolution in plain JAX, for wherever the CPU kernels do not run."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from depthjax.nn.lowering import Lowering

Maps = Float[Array, "batch height width channels"]
Kernel = Float[Array, "height width channels features"]

LAYOUT = ("NHWC", "HWIO", "NHWC")


class Convolution(NamedTuple):
    """How a kernel moves. Each field has an item for the height and one for the width."""

    strides: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]  # before and after
    precision: Any = None  # as in `lax`


def convolve(x: Maps, kernel: Kernel, how: Convolution, lowering: Lowering) -> Maps:
    """Cross-correlate `x` with `kernel`."""
    if lowering == "native":
        return lax.conv_general_dilated(
            x, kernel, how.strides, how.padding, dimension_numbers=LAYOUT, precision=how.precision
        )
    # Inside a loop on a CPU, the gradients of XLA's convolution are over ten times slower than
    # outside. So each window is laid out along the channels, for one matrix product.
    x = jnp.pad(x, [(0, 0), *how.padding, (0, 0)])
    for axis in (2, 1):
        x = lax.optimization_barrier(x)  # or XLA would compute x anew for every copy
        x = jnp.concatenate(window_cells(x, axis, kernel.shape[axis - 1], how.strides[axis - 1]), 3)
    flat = x.reshape(-1, x.shape[3]) @ kernel.reshape(-1, kernel.shape[3])
    return flat.reshape(*x.shape[:3], kernel.shape[3])


def window_cells(x: Array, axis: int, size: int, stride: int) -> list[Array]:
    """Return, for each cell of a window that slides along `axis`, its value in every window."""
    reach = x.shape[axis] - size + 1
    return [lax.slice_in_dim(x, cell, cell + reach, stride, axis) for cell in range(size)]
