"""Export a trained model with its preprocessing, so that it runs with JAX alone."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import export
from jaxtyping import Array

from depthjax.data.preprocess import Scaling
from depthjax.training.model import Classifier, Variables


def exported(
    model: Classifier,
    variables: Variables,
    scaling: Scaling,
    example: jax.ShapeDtypeStruct,
    equalize: bool,
) -> export.Exported:
    """Return the function from a batch of any size, of examples like `example`, to its logits."""

    variables = jax.tree.map(jnp.asarray, variables)

    # It is mapped over single examples, since `len(x)` in a module fails on a batch of any size.
    def logits(stored: Array) -> Array:
        one = _equalized(stored) if equalize else stored
        return model.logits(variables, scaling, one[None])[0]

    batch = jax.ShapeDtypeStruct((*export.symbolic_shape("batch"), *example.shape), example.dtype)
    jitted: Any = jax.jit(jax.vmap(logits))  # noqa: TID251 (an export holds no compiler options)
    return export.export(jitted, platforms=("cpu", "cuda", "tpu"))(batch)


def _equalized(image: Array) -> Array:
    """Do what `preprocess.equalize` does, in integers so that it rounds in the same way."""
    if image.dtype != jnp.uint8:
        image = jnp.rint(image * 255).astype(jnp.uint8)
    below = jnp.bincount(image.ravel(), length=256).cumsum()
    darkest = below[image.min()]
    span = image.size - darkest
    level, rest = jnp.divmod((below - darkest) * 255, jnp.maximum(span, 1))
    level += 2 * rest + level % 2 > span  # a half goes to the even level
    return jnp.where(span > 0, level[image].astype(jnp.uint8), image)
