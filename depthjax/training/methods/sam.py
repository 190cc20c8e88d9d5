"""Sharpness-aware minimisation (Foret and others, 2021).

Each step follows the gradient at w + ρ·g/‖g‖, where g is the gradient at the weights w and ρ is
`train.sam`. Both gradients are of the whole objective, with the same batch and random draws.
"""

import functools
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Array

from depthjax.training.methods import Method
from depthjax.training.model import Variables
from depthjax.training.step import Batch, Forward, Objective, TrainStep


class SharpnessAware(Method):
    def prepare(self, prior: Any) -> Any:
        """Pass on the radius."""
        return np.float32(self.train.sam)

    def objective(self, plain: TrainStep) -> TrainStep:
        return replace(plain, objective=functools.partial(_sharpness_aware, plain.objective))


METHOD = SharpnessAware


def _sharpness_aware(
    plain: Objective, forward: Forward, variables: Variables, batch: Batch, values: Any
) -> tuple[Array, tuple[Array, Variables]]:
    """Return the loss, logits and statistics at w, with the gradient at the perturbed weights."""

    def at(params: Any) -> tuple[Array, tuple[Array, Variables]]:
        return plain(forward, variables | {"params": params}, batch, values)

    params = variables["params"]
    (loss, outputs), gradient = jax.value_and_grad(at, has_aux=True)(stop_gradient(params))
    norm = optax.tree.norm(gradient)
    ascent = optax.tree.scale(jnp.where(norm > 0, values.method / norm, 0), gradient)
    perturbed_loss, _ = at(optax.apply_updates(params, ascent))
    return loss + (perturbed_loss - stop_gradient(perturbed_loss)), outputs
