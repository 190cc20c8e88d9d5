"""Local contrast normalisation and local response normalisation."""

from typing import Literal

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from depthjax.architecture.layers import LCN, LRN
from depthjax.nn.convolution import Maps
from depthjax.nn.pooling import apply_separably

_VARIANCE_FLOOR = 1e-8


def local_contrast_norm(
    x: Float[ArrayLike, "*batch height width channels"],
    window: int,
    *,
    std: float | None = None,
    form: Literal["root", "printed"] = "root",
) -> Float[Array, "*batch height width channels"]:
    """Subtract the local mean, then divide by the local deviation where that is above average.

        v = x − Σ w·x      σ = sqrt(max(Σ w·v², 1e-8))      y = v / max(σ, spatial mean of σ)

    The Gaussian w covers `window`×`window` positions and all channels, has deviation `std`
    (by default window/4), and sums to 1 over the taps inside the map. `form="printed"` leaves
    out the square root, as Kabkab and others do; doubling the input then halves the output.

    Args:
        x: Maps with their channels last, and any leading axes.
        window: The Gaussian's side, which is odd.
        std: Its standard deviation.
        form: With the square root, or without.

    Returns:
        An array like `x`, in at least float32.

    Examples:
        >>> float(abs(local_contrast_norm(jnp.full((4, 4, 3), 255.0), 3)).max())
        0.0
    """
    x = jnp.asarray(x)
    if x.ndim < 3:
        raise ValueError(f"x has shape {x.shape}, but needs (..., height, width, channels).")
    return contrast_norm(x.reshape(-1, *x.shape[-3:]), LCN(window, std, form)).reshape(x.shape)


def contrast_norm(x: Maps, layer: LCN) -> Maps:
    """Compute `local_contrast_norm` of a batch, in at least float32."""
    x = x if x.dtype == jnp.float64 else x.astype(jnp.float32)
    down, across = (_gaussian(side, layer) for side in x.shape[1:3])

    def local_mean(values: Maps) -> Maps:
        return apply_separably(down, across, values.mean(-1, keepdims=True))

    # A shift changes nothing in exact arithmetic, but keeps rounding out of a flat map.
    x = x - lax.stop_gradient(x[:, :1, :1, :1])
    centred = x - local_mean(x)
    spread = jnp.maximum(local_mean(centred**2), _VARIANCE_FLOOR)
    if layer.form == "root":
        spread = jnp.sqrt(spread)
    return centred * (1 / jnp.maximum(spread, spread.mean((1, 2), keepdims=True)))


def response_norm(x: Maps, layer: LRN) -> Maps:
    """Return x·(1 + α·mean of x² over a zero-padded window)^−β, within each channel."""
    down, across = ((_offsets(side) <= layer.size // 2) / layer.size for side in x.shape[1:3])
    scale = 1 + layer.alpha * apply_separably(down, across, x * x)
    if layer.beta == 0.75:  # Caffe's value; two roots cost far less than a power
        return x / jnp.sqrt(scale * jnp.sqrt(scale))
    return x * scale**-layer.beta


def _offsets(side: int) -> np.ndarray:
    return np.abs(np.arange(side)[:, None] - np.arange(side))


def _gaussian(side: int, layer: LCN) -> np.ndarray:
    offsets, std = _offsets(side), layer.std or layer.window / 4
    weights = np.exp(-0.5 * (offsets / std) ** 2) * (offsets <= layer.window // 2)
    return weights / weights.sum(1, keepdims=True)
