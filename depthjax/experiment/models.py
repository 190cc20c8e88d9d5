"""Turn the [model] table into the classifier that is trained, or that a run is loaded into."""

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
from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.errors import InputError
from depthjax.nn.lowering import Lowering
from depthjax.nn.network import Network
from depthjax.store import weights
from depthjax.store.records import Record
from depthjax.training import adapters
from depthjax.training.model import Classifier, Variables

_NAMES_FOR_CLASSES = ("classes", "num_classes", "n_classes")


def scaled(images: Array, scaling: Scaling) -> Array:
    """Turn stored examples into a network's inputs."""
    pixels = images.astype(jnp.float32)
    pixels = pixels * (1 / 255) if images.dtype == jnp.uint8 else pixels
    return (pixels - scaling.offset[None]) * scaling.factor[None]


def described_model(architecture: Architecture, lowering: Lowering, train: Train) -> Classifier:
    """Return the classifier for a preset or listed layers."""
    # Only small dense networks are evaluated in larger batches than they are trained in.
    is_flat = all(len(placed.output) == 1 for placed in architecture.placed)
    is_small = is_flat and math.prod(architecture.input_shape) < 2**14
    return _described(
        architecture, lowering, 512 if is_small else train.batch_size, train.precision
    )


def own_model(module: nn.Module, spec: InputSpec, train: Train) -> Classifier:
    """Wrap a user's module. It gets token ids as integers of shape (batch, length)."""
    if spec.kind != "tokens":
        return _model(module, spec.shape, train.batch_size, train.precision)
    example = jax.ShapeDtypeStruct((train.batch_size, spec.shape[-1]), jnp.int32)
    return Classifier(module, example, _token_ids, train.precision)


def _token_ids(stored: Array, scaling: Scaling) -> Array:
    return stored.reshape(len(stored), -1)


def own_module(function: Callable[..., Any], classes: int, args: Mapping[str, Any]) -> nn.Module:
    """Return the module that a user's function builds: with NNX if it takes `rngs`, else Linen.

    The number of classes goes to an argument that is named for it, or else to the first one. A
    function without either, like the models of Flax's tutorials, does not get it.
    """
    if isinstance(function, nn.Module):
        return adapters.as_linen(function)
    parameters = adapters.parameters_of(function)
    free = [name for name in parameters if name not in (*args, "rngs", "parent", "name")]
    make, first = functools.partial(function, **args), next(iter(parameters.values()), None)
    if named := [name for name in free if name in _NAMES_FOR_CLASSES]:
        make = functools.partial(make, **{named[0]: classes})
    elif first and first.name in free and first.kind not in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        make = functools.partial(make, classes)
    if adapters.takes_rngs(function):
        return adapters.as_linen(make)
    if not isinstance(module := make(), nn.Module):
        raise InputError(
            f"it gives {type(module).__name__}, not a Linen module. For NNX, it has to take `rngs`."
        )
    return adapters.as_linen(module)


def stored_variables(model: Classifier, record: Record, arrays: Any) -> tuple[Variables, Scaling]:
    """Return a run's variables and scaling. A user's module gets its own types and names back."""
    return weights.from_arrays(arrays, None if record.layers else model.shapes)


@functools.lru_cache(maxsize=64)
def _described(
    architecture: Architecture, lowering: Lowering, batch: int, precision: str
) -> Classifier:
    return _model(Network(architecture, lowering), architecture.input_shape, batch, precision)


def _model(module: nn.Module, shape: Shape, batch: int, precision: str) -> Classifier:
    return Classifier(module, jax.ShapeDtypeStruct((batch, *shape), jnp.float32), scaled, precision)
