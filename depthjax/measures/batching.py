"""Calling a module on batches of one fixed shape, so that a sweep's runs share compilations."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array

Variables = Mapping[str, Any]
Examples = Array | np.ndarray

BATCH = 128


@dataclass(frozen=True, eq=False)
class StaticModule:
    """A module and the shape of one input, wrapped to be a static argument of `jax.jit`.

    A bare module cannot serve as one if it has a list among its fields, since it has no hash.
    """

    module: nn.Module
    input_shape: tuple[int, ...]

    def __hash__(self) -> int:
        return hash((type(self.module), self.input_shape))

    def __eq__(self, other: Any) -> bool:
        try:
            return (self.module, self.input_shape) == (other.module, other.input_shape)
        except ValueError:  # a field is an array
            return False

    def logits(self, variables: Variables, inputs: Array) -> Any:
        return self.module.apply(variables, inputs, train=False)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Multiply matrices in float32 on every device, unless the caller has set a precision."""
    chosen = jax.config.values["jax_default_matmul_precision"]
    with jax.default_matmul_precision(chosen or "float32"):
        yield


def checked_module(module: nn.Module, inputs: Examples, labels: Examples) -> StaticModule:
    """Check that there is one label for each input, and wrap the module for those inputs."""
    if not len(inputs) or labels.shape != (len(inputs),):
        raise ValueError(
            f"inputs has shape {inputs.shape} and labels {labels.shape}. Pass at least one "
            "example, and one class index for each."
        )
    return StaticModule(module, inputs.shape[1:])


def batches(
    inputs: Examples, labels: Examples, size: int = BATCH
) -> Iterator[tuple[Examples, Examples, np.ndarray]]:
    """Yield inputs, labels and each example's weight in the mean. Padding has a weight of 0."""
    for start in range(0, len(inputs), size):
        rows = start + np.arange(size)
        weights = ((rows < len(inputs)) / len(inputs)).astype(float)
        yield inputs[rows % len(inputs)], labels[rows % len(inputs)], weights
