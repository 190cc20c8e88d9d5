"""The ways to compute a network's layers. They take the same weights, and differ in rounding."""

import functools
from collections.abc import Hashable
from typing import Literal

import jax

from depthjax.nn import kernels

# "kernels" is the C++ in nn/kernels, "matmul" is the JAX code that suits a CPU best, and "native"
# is XLA's own convolution and pooling.
Lowering = Literal["kernels", "matmul", "native"]


def default_lowering() -> Lowering:
    """Return the fastest lowering for JAX's default backend."""
    return "kernels" if jax.default_backend() == "cpu" else "native"


def available_lowerings() -> tuple[Lowering, ...]:
    """Return the lowerings that work on this machine, fastest first. It may compile the kernels."""
    if jax.default_backend() != "cpu":
        return "native", "matmul"
    return ("kernels", "matmul", "native") if kernels.target() else ("matmul", "native")


def lowering_used(module: object, jaxpr: Hashable) -> Lowering:
    """Return the lowering that computes a Flax module on this machine, given its traced call.

    It is "native" for a module with no layer for the kernels, such as a small perceptron.
    """
    if _calls_kernels(jaxpr):
        return available_lowerings()[0]
    return "matmul" if getattr(module, "lowering", None) == "matmul" else "native"


@functools.lru_cache(maxsize=64)
def _calls_kernels(jaxpr: Hashable) -> bool:
    return "depthjax_" in str(jaxpr)  # the prefix of the kernels' primitives
