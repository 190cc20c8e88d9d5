"""From the [model] table to the model that is trained, or that a stored run is loaded into."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from depthjax.architecture.shapes import Architecture, Shape
from depthjax.config.schema import Train
from depthjax.data.dataset import InputKind
from depthjax.data.preprocess import Scaling
from depthjax.nn.lowering import Lowering
from depthjax.nn.network import Network
from depthjax.training.model import Classifier, FromNNX, takes_rngs


def scaled(images: Array, scaling: Scaling) -> Array:
    """From stored examples to a network's inputs."""
    pixels = images.astype(jnp.float32)
    pixels = pixels * (1 / 255) if images.dtype == jnp.uint8 else pixels
    return (pixels - scaling.offset[None]) * scaling.factor[None]


def described_model(architecture: Architecture, lowering: Lowering, train: Train) -> Classifier:
    # A batch that keeps maps in the cache, and takes no more memory than training does.
    is_flat = all(len(placed.output) == 1 for placed in architecture.placed)
    is_small = is_flat and math.prod(architecture.input_shape) < 2**14
    return _described(
        architecture, lowering, 512 if is_small else train.batch_size, train.precision
    )


def own_model(module: nn.Module, shape: Shape, train: Train, kind: InputKind) -> Classifier:
    """Wrap a user's module. It gets token ids as integers of shape (batch, length)."""
    if kind != "tokens":
        return _model(module, shape, train.batch_size, train.precision)
    example = jax.ShapeDtypeStruct((train.batch_size, shape[-1]), jnp.int32)
    return Classifier(module, example, _token_ids, train.precision)


def _token_ids(stored: Array, scaling: Scaling) -> Array:
    return stored.reshape(len(stored), -1)


def own_module(function: Callable[..., Any], classes: int, args: Mapping[str, Any]) -> nn.Module:
    """The module that a user's function builds: with NNX if it takes `rngs`, else with Linen."""
    if takes_rngs(function):
        return FromNNX(lambda rngs: function(classes, rngs=rngs, **args))
    if not isinstance(module := function(classes, **args), nn.Module):
        raise TypeError(
            f"it gave {type(module).__name__}, not a Linen module; for NNX, it has to take `rngs`"
        )
    return module


@functools.lru_cache(maxsize=64)
def _described(
    architecture: Architecture, lowering: Lowering, batch: int, precision: str
) -> Classifier:
    return _model(Network(architecture, lowering), architecture.input_shape, batch, precision)


def _model(module: nn.Module, shape: Shape, batch: int, precision: str) -> Classifier:
    return Classifier(module, jax.ShapeDtypeStruct((batch, *shape), jnp.float32), scaled, precision)
