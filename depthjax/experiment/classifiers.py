"""Turn the [model] table into the classifier that is trained, or that a run is loaded into."""

import contextlib
import functools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from depthjax.architecture.shapes import Architecture
from depthjax.architecture.transformer import Transformer
from depthjax.config.schema import Settings, Train
from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.errors import InputError
from depthjax.nn.lowering import Lowering
from depthjax.nn.network import Network
from depthjax.nn.transformer import VisionTransformer
from depthjax.store import weights
from depthjax.store.records import Record
from depthjax.training import adapters
from depthjax.training.methods import method_for
from depthjax.training.model import Classifier, Variables

_NAMES_FOR_CLASSES = ("classes", "num_classes", "n_classes")
_shared = functools.lru_cache(maxsize=64)(Classifier)  # so that equal networks compile once


def scaled(images: Array, scaling: Scaling) -> Array:
    """Turn stored examples into a network's inputs."""
    pixels = images.astype(jnp.float32)
    pixels = pixels * (1 / 255) if images.dtype == jnp.uint8 else pixels
    return (pixels - scaling.offset[None]) * scaling.factor[None]


def described_model(
    architecture: Architecture | Transformer, lowering: Lowering, train: Train
) -> Classifier:
    """Return the classifier for a preset or listed layers."""
    if isinstance(architecture, Transformer):
        batch = jax.ShapeDtypeStruct((train.batch_size, *architecture.input_shape), jnp.float32)
        return _shared(VisionTransformer(architecture), batch, scaled, train.precision)
    # Only small dense networks are evaluated in larger batches than they are trained in.
    is_flat = all(len(placed.output) == 1 for placed in architecture.placed)
    is_small = is_flat and math.prod(architecture.input_shape) < 2**14
    shape = 512 if is_small else train.batch_size, *architecture.input_shape
    batch = jax.ShapeDtypeStruct(shape, jnp.float32)
    return _shared(Network(architecture, lowering), batch, scaled, train.precision)


def wrapped(module: Any, spec: InputSpec, train: Train) -> Classifier:
    """Return the classifier for a user's module. It gets token ids with shape (batch, length)."""
    if spec.kind == "tokens":
        batch, prepare = jax.ShapeDtypeStruct((train.batch_size, spec.shape[-1]), "int32"), _tokens
    else:
        batch, prepare = jax.ShapeDtypeStruct((train.batch_size, *spec.shape), "float32"), scaled
    return Classifier(adapters.as_linen(module), batch, prepare, train.precision)


def _tokens(images: Array, scaling: Scaling) -> Array:
    return images.reshape(len(images), -1)


def own_model(
    function: Any, settings: Settings, spec: InputSpec, classes: int, *, classes_first: bool = False
) -> Classifier:
    """Return the classifier that a user's function builds: with NNX if it takes `rngs`, else Linen.

    The number of classes goes to an argument that is named for it, or else to the first one. A
    model that has the right number of logits without it, as in Flax's tutorials, does not get it.
    With `classes_first`, which a record may ask for, it always goes to the first argument.
    """
    args, train = settings.model.args or {}, method_for(settings).train
    if isinstance(function, nn.Module):
        return wrapped(function, spec, train)

    def built(*first: int, **named: int) -> Classifier:
        make = functools.partial(function, *first, **named, **args)
        if adapters.takes_rngs(function):
            return wrapped(make, spec, train)
        if not isinstance(module := make(), nn.Module):
            raise InputError(f"it gives {module!r:.60}, not a Linen module. NNX needs `rngs`.")
        return wrapped(module, spec, train)

    if classes_first:
        return built(classes)
    parameters = adapters.parameters_of(function)
    free = [name for name in parameters if name not in (*args, "rngs", "parent", "name")]
    if named := [name for name in free if name in _NAMES_FOR_CLASSES]:
        return built(**{named[0]: classes})
    first = next(iter(parameters.values()), None)
    if not first or first.name not in free or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
        return built()
    if first.default is not first.empty:  # it may be a width or a rate
        with contextlib.suppress(Exception):
            if (model := built()).classes == classes:
                return model
    return built(classes)


def stored_variables(model: Classifier, record: Record, arrays: Any) -> tuple[Variables, Scaling]:
    """Return a run's variables and scaling. A user's module gets its own types and names back."""
    return weights.from_arrays(arrays, None if record.layers else model.shapes)
