"""The ways to compute a network's layers. They take the same weights, and differ in rounding."""

from typing import Literal

import jax

from depthjax.nn import kernels

# "kernels" is the C++ in nn/kernels, "matmul" is the JAX code that suits a CPU best, and "native"
# is XLA's own convolution and pooling.
Lowering = Literal["kernels", "matmul", "native"]


def default_lowering() -> Lowering:
    """Return the fastest lowering for JAX's default backend."""
    return "kernels" if jax.default_backend() == "cpu" else "native"


def lowering_used(program: object, requested: Lowering | None) -> Lowering:
    """Return the lowering that computes a traced program on this machine."""
    if "depthjax_" not in str(program):  # the prefix of the kernels' primitives
        return "matmul" if requested == "matmul" else "native"
    if jax.default_backend() != "cpu":
        return "native"
    return "kernels" if kernels.target() else "matmul"
