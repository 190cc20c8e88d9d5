"""The Linen module that an architecture describes."""

from collections.abc import Callable, Mapping
from typing import assert_never

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float

from depthjax.architecture import layers
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.nn import deferred
from depthjax.nn.convolution import Convolution
from depthjax.nn.deferred import Deferred
from depthjax.nn.lowering import Lowering, default_lowering
from depthjax.nn.normalisation import contrast_norm
from depthjax.nn.primitives import dense
from depthjax.nn.stage import Operands, per_channel

_SMOOTH_ACTIVATIONS = {"tanh": jnp.tanh, "sigmoid": jax.nn.sigmoid, "arctan": jnp.arctan}

Weights = Mapping[str, Array]


def apply_layer(placed: Placed, weights: Weights, x: Array, lowering: Lowering) -> Array:
    """Apply one layer, as at test time, to a batch of maps or of feature vectors."""
    return add_layer(placed, weights, Deferred(Operands(x), lowering)).array()


def add_layer(placed: Placed, weights: Weights, x: Deferred) -> Deferred:
    """Defer a layer if a stage has a step for it, and otherwise apply it.

    Batch norm's `weights` include a `mean` and a `var`. For a residual block, `x` is the shortcut,
    which is subsampled and padded to the shape of the block's output.
    """
    match layer := placed.layer:
        case layers.Conv():
            how = Convolution((layer.stride,) * 2, ((layer.padding,) * 2,) * 2)
            arrays = {"kernel": weights["kernel"], "bias": weights.get("bias")}
            x = x.then(deferred.LAYER, arrays, layer=how)
            if not isinstance(layer, layers.FilterBank):
                return x
            y = jnp.tanh(x.array())
            y = per_channel(weights["gain"], y).astype(y.dtype) * y
        case layers.BatchNorm():
            scale, offset = (layer.multiplier * weights[name] for name in ("scale", "bias"))
            scale *= jax.lax.rsqrt(weights["var"] + layer.epsilon)
            arrays = {"centre": weights["mean"], "scale": scale, "offset": offset}
            return x.then(deferred.AFFINE, arrays)
        case layers.Activation() if layer.name == "relu":
            return x.then(deferred.RELU, has_relu=True)
        case layers.Pool() if layer.mode == "max":
            return x.then(deferred.MAX_POOL, max_pool=layer)
        case layers.Pool() | layers.LRN():
            return x.then(deferred.LAYER, layer=layer)
        case layers.Dropout():
            return x
        case layers.Dense():
            y = x.array()
            y = dense(jax.lax.collapse(y, 1), weights["kernel"].astype(y.dtype), x.lowering)
            y = y + weights["bias"].astype(y.dtype)[None] if layer.bias else y
        case layers.Activation():
            y = _SMOOTH_ACTIVATIONS[layer.name](x.array())
        case layers.GlobalPool():
            y = x.array().mean((1, 2))
        case layers.LCN():
            y = x.array()
            y = contrast_norm(y, layer).astype(y.dtype)
        case layers.Residual():
            y = x.array()
            if y.shape[1:-1] != placed.output[:-1]:
                y = jax.lax.slice(y, (0, 0, 0, 0), y.shape, (1, layer.step, layer.step, 1))
            if extra := placed.output[-1] - y.shape[-1]:
                y = jnp.pad(y, [(0, 0)] * (y.ndim - 1) + [(extra // 2, extra - extra // 2)])
        case _:
            assert_never(layer)
    return x.restart(y)


def run_layers(
    architecture: Architecture,
    images: Array,
    lowering: Lowering | None,
    step: Callable[[Placed, Deferred], Deferred],
    after: Callable[[Placed, Deferred], Deferred] = lambda placed, x: x,
) -> Array:
    """Take images through an architecture, with `step` adding each layer but the residual sums.

    `after` gets the output of every layer and of every residual block, and may replace it.
    """

    def advance(placed: Placed, x: Deferred) -> Deferred:
        return after(placed, step(placed, x))

    def join(placed: Placed, body: Deferred, shortcut: Deferred) -> Deferred:
        added = add_layer(placed, {}, shortcut).array()
        return after(placed, body.then(deferred.SHORTCUT, {"shortcut": added}))

    if not jnp.issubdtype(images.dtype, jnp.floating):
        images = images.astype(jnp.float32)
    start = Deferred(Operands(jnp.asarray(images)), lowering or default_lowering())
    return architecture.walk(start, advance, join, Deferred.branch).array()


class Network(nn.Module):
    """Maps (batch, height, width, channels) inputs to logits.

    With `train=True`, dropout needs `rngs={"dropout": key}`, and batch norm needs
    `mutable=["batch_stats"]`. If given, `through` replaces `apply_layer` at layers with a kernel.

    Attributes:
        architecture: The layers. Weights are named after them: `conv1/kernel`, `dense2/bias`.
        lowering: "kernels" for depthjax's CPU kernels, "matmul" for matrix products in JAX,
            "native" for XLA's convolution and pooling, or None for the backend's fastest. All use
            the same weights, and work under every transformation of JAX.
    """

    architecture: Architecture
    lowering: Lowering | None = None

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "batch height width channels"],
        *,
        train: bool = False,
        through: Callable[[Placed, Weights, Array, Lowering], Array] | None = None,
    ) -> Float[Array, "batch classes"]:
        if images.shape[1:] != self.architecture.input_shape:
            raise ValueError(
                f"images has shape {images.shape}, but this network takes a batch of "
                f"{self.architecture.input_shape}."
            )

        def step(placed: Placed, x: Deferred) -> Deferred:
            if train and isinstance(placed.layer, layers.Dropout):
                dropout = nn.Dropout(placed.layer.rate, deterministic=False, name=placed.name)
                # A mask is drawn with the batch next to last. Another order would give each seed
                # other masks, and so change the results of stored configs.
                return x.restart(jnp.moveaxis(dropout(jnp.moveaxis(x.array(), 0, -2)), -2, 0))
            weights = _Variables(placed, name=placed.name)(x, train) if placed.parameters else {}
            if through and isinstance(placed.layer, layers.Weighted):
                return x.restart(through(placed, weights, x.array(), x.lowering))
            return add_layer(placed, weights, x)

        return run_layers(self.architecture, images, self.lowering, step)


class _Variables(nn.Module):
    """Declares one layer's arrays, and returns them with the moments that a batch norm uses."""

    placed: Placed

    @nn.compact
    def __call__(self, x: Deferred, train: bool) -> dict[str, Array]:
        layer = self.placed.layer
        weights = {
            name: self.param(name, _initializer(layer, name), shape, jnp.float32)
            for name, shape in self.placed.parameters.items()
        }
        if not isinstance(layer, layers.BatchNorm):
            return weights
        mean = self.variable("batch_stats", "mean", jnp.zeros, self.placed.input[-1:], jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, self.placed.input[-1:], jnp.float32)
        if not train or self.is_initializing():
            return weights | {"mean": mean.value, "var": var.value}
        batch = x.results(moments=True)
        count = batch.output.size // batch.mean.size
        unbiased = batch.variance * count / max(count - 1, 1)
        for running, new in ((mean, batch.mean), (var, unbiased)):
            change = jax.lax.stop_gradient(new).astype(running.value.dtype) - running.value
            running.value += (1 - layer.momentum) * change
        return weights | {"mean": batch.mean, "var": batch.variance}


def _initializer(layer: layers.Layer, name: str) -> initializers.Initializer:
    if not (isinstance(layer, layers.Weighted) and name == "kernel"):
        return initializers.zeros if name == "bias" else initializers.ones
    if not isinstance(layer.init, str):
        return initializers.normal(layer.init)
    return {
        "lecun": initializers.lecun_normal(),
        "he": initializers.he_normal(),
        "xavier": initializers.lecun_uniform(),
    }[layer.init]
