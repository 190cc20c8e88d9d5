"""Convolution, in five forms that take the same kernel and give the same values.

XLA's own is right for accelerators. On a CPU it is over ten times slower inside a loop than
outside, so there the convolution is rewritten as matrix products. The form follows from shapes
alone, never from timing, so that results repeat.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from depthjax.architecture.base import conv_size
from depthjax.nn.separable import Lowering, Maps, framed, settled
from depthjax.nn.spectral import spectral
from depthjax.nn.winograd import winograd

Kernel = Float[Array, "size size channels features"]


def convolve(x: Maps, kernel: Kernel, stride: int, padding: int, lowering: Lowering) -> Maps:
    """Cross-correlate `x` with `kernel`, as `lax.conv` does."""
    if lowering == "native":
        layout = ("HWNC", "HWIO", "HWNC")
        pads = [(padding, padding)] * 2
        return lax.conv_general_dilated(x, kernel, (stride, stride), pads, dimension_numbers=layout)
    x = settled(x)
    is_common = (len(kernel), padding) == (3, 1) and stride <= 2
    if is_common and min(*x.shape[:2], x.shape[3]) >= 8 and _suits_a_transform(x):
        return winograd(x, kernel, stride)
    if stride > 1:
        x, kernel, padding = *_fold_stride(x, kernel, stride, padding), 0
    if x.shape[3] < 8:
        return thin_patches(x, kernel, padding)
    if len(kernel) >= 4 and _suits_a_transform(x):  # the DFT saves more for a larger filter
        return spectral(x, kernel, padding)
    return patches(x, kernel, padding)


def _suits_a_transform(x: Maps) -> bool:
    """It costs more with the map's side, needs a batch over which to spread the kernel's own
    transform, and loses too much in bfloat16."""
    return max(x.shape[:2]) <= 64 and x.shape[2] >= 16 and x.dtype.itemsize >= 4


def patches(x: Maps, kernel: Kernel, padding: int) -> Maps:
    """Lay each window out along the channels, then multiply once."""
    size, features = len(kernel), kernel.shape[-1]
    windows = _windows(
        _windows(framed(x, [(padding, padding)] * 2, 0), size, 1, onto=3), size, 0, onto=3
    )
    flat = windows.reshape(-1, windows.shape[-1]) @ kernel.reshape(-1, features)
    return flat.reshape(*windows.shape[:3], features)


def thin_patches(x: Maps, kernel: Kernel, padding: int) -> Maps:
    """`patches` for few channels: it copies whole rows, where that would copy a few values."""
    size, features = len(kernel), kernel.shape[-1]
    rows = framed(x, [(padding, padding)] * 2, 0).transpose(0, 3, 1, 2)
    windows = _windows(_windows(rows, size, 2, onto=1), size, 0, onto=1)
    height, taps, width, batch = windows.shape
    # One product per output row: a single one would stride through memory and miss the cache.
    kernels = jnp.broadcast_to(kernel.reshape(taps, features), (height, taps, features))
    flat = jnp.einsum(
        "htn,htf->hnf", windows.reshape(height, taps, -1), lax.optimization_barrier(kernels)
    )
    return flat.reshape(height, width, batch, features)


def _windows(x: Array, size: int, axis: int, onto: int) -> Array:
    """The `size` shifts of `x` along one axis, joined along another."""
    x = lax.optimization_barrier(x)  # fused with its producer, every copy would recompute x
    length = x.shape[axis] - size + 1
    shifts = [lax.slice_in_dim(x, start, start + length, axis=axis) for start in range(size)]
    return jnp.concatenate(shifts, onto)


def _fold_stride(x: Maps, kernel: Kernel, stride: int, padding: int) -> tuple[Maps, Kernel]:
    """The same convolution at stride 1, with each stride×stride block moved into the channels."""
    size, _, channels, features = kernel.shape
    taps = -(-size // stride)
    high, wide = (conv_size(n, size, stride, padding) + taps - 1 for n in x.shape[:2])
    edges = [
        (padding, blocks * stride - n - padding)
        for blocks, n in zip((high, wide), x.shape, strict=False)
    ]
    x = framed(x, edges, 0)
    x = x.reshape(high, stride, wide, stride, -1, channels).transpose(0, 2, 4, 1, 3, 5)
    extra = (0, taps * stride - size)
    kernel = jnp.pad(kernel, (extra, extra, (0, 0), (0, 0)))
    kernel = kernel.reshape(taps, stride, taps, stride, -1).transpose(0, 2, 1, 3, 4)
    return x.reshape(*x.shape[:3], -1), kernel.reshape(taps, taps, -1, features)
