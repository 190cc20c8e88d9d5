"""A stage: the consecutive steps of a network that the CPU kernels compute in one pass.

    input → affine map → + shortcut → ReLU → layer → max pooling → + bias → output → its moments

Every step is optional. Batch norm is split between two stages: one gives the mean and variance of
its output, and the next applies the affine map that follows from them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depthjax.architecture.base import Shape
from depthjax.architecture.layers import LRN, Pool
from depthjax.nn.convolution import Convolution, Kernel, Maps
from depthjax.nn.lowering import Lowering
from depthjax.nn.normalisation import response_norm
from depthjax.nn.pooling import average_pool, max_pool


@dataclass(frozen=True)
class Stage:
    """The steps that have no array of their own, and the results wanted beside the output."""

    has_relu: bool = False
    layer: Convolution | Pool | LRN | None = None  # a pool here averages
    max_pool: Pool | None = None
    keeps_activation: bool = False
    gives_moments: bool = False


class Operands(NamedTuple):
    """A stage's arrays, or None for absent ones. The affine map is (x − centre)·scale + offset."""

    input: Any
    centre: Any = None
    scale: Any = None
    offset: Any = None
    shortcut: Any = None
    kernel: Any = None
    bias: Any = None


class Results(NamedTuple):
    """What a stage gives, or None for what is not wanted."""

    output: Any
    activation: Any = None  # the layer's input
    mean: Any = None
    variance: Any = None
    winners: Any = None  # of the max pooling; only the kernels' own gradient reads them


def compute_in_jax(
    stage: Stage,
    operands: Operands,
    lowering: Lowering,
    convolve: Callable[[Maps, Kernel, Convolution, Lowering], Maps],
) -> Results:
    """Compute a stage in plain JAX. This is the definition that the kernels must agree with."""
    x, dtype = operands.input, operands.input.dtype
    if operands.scale is not None:
        affine = operands.centre, operands.scale, operands.offset
        centre, scale, offset = (per_channel(values, x) for values in affine)
        x = ((x - centre) * scale + offset).astype(dtype)
    if operands.shortcut is not None:
        x = x + operands.shortcut
    x = activation = jax.nn.relu(x) if stage.has_relu else x
    match stage.layer:
        case Convolution():
            x = convolve(x, operands.kernel.astype(dtype), stage.layer, lowering)
        case Pool():
            x = average_pool(x, stage.layer)
        case LRN():
            x = response_norm(x, stage.layer)
    if stage.max_pool:
        x = max_pool(x, stage.max_pool, lowering)
    if operands.bias is not None:
        x = x + per_channel(operands.bias, x).astype(dtype)
    results = Results(x, activation if stage.keeps_activation else None)
    if not stage.gives_moments:
        return results
    pixels = x.reshape(-1, x.shape[-1]).astype(jnp.promote_types(dtype, jnp.float32))
    return results._replace(mean=pixels.mean(0), variance=pixels.var(0))


def describe_call(stage: Stage, operands: Operands, *, is_backward: bool) -> dict[str, Any]:
    """Return the attributes that kernels/handler.cc reads. The operands need only have shapes."""
    layer = _geometry(stage.layer, operands.input.shape[1:], operands.kernel)
    pool = _geometry(stage.max_pool, layer[3:6], None) if stage.max_pool else ()
    has_sum = operands.scale is not None or operands.shortcut is not None
    return {
        "is_backward": is_backward,
        "images": np.int64(operands.input.shape[0]),
        "activates": stage.has_relu or has_sum,
        "has_relu": stage.has_relu,
        "kind": type(stage.layer).__name__,
        "layer": np.array(layer, np.int64),
        "alpha": np.float32(getattr(stage.layer, "alpha", 0)),
        "pool": np.array(pool, np.int64),
    }


def _geometry(layer: Convolution | Pool | LRN | None, shape: Shape, kernel: Any) -> Shape:
    """Return the input's shape, the output's, and each axis's window size, stride and padding."""
    match layer:
        case Convolution():
            axes = list(zip(shape, kernel.shape, layer.strides, layer.padding, strict=False))
            sides = ((side + sum(pads) - size) // stride + 1 for side, size, stride, pads in axes)
            slides = (n for _, size, stride, pads in axes for n in (size, stride, pads[0]))
            return *shape, *sides, kernel.shape[3], *slides
        case Pool():
            return *shape, *layer.output(shape), *(layer.size, layer.step, layer.padding) * 2
    size = layer.size if layer else 1
    return *shape, *shape, *(size, 1, size // 2) * 2


def per_channel(values: Array, like: Array) -> Array:
    """Add leading axes to one value for each channel, so that it broadcasts against `like`."""
    return jnp.expand_dims(values, tuple(range(like.ndim - 1)))
