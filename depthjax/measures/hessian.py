"""Measures of the Hessian of the mean cross-entropy, taken in evaluation mode."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float
from scipy.sparse.linalg import LinearOperator, eigsh

from depthjax import compilation, losses
from depthjax.measures import batching
from depthjax.measures.batching import Examples, StaticModule, Variables, batches, checked_module

_RESIDUAL = 0.02  # relative to the eigenvalue, whose own error is about the square of this


@batching.full_precision()
def hessian_eigenvalue(
    module: nn.Module, variables: Variables, inputs: Examples, labels: Examples, *, seed: int = 0
) -> Float[Array, ""]:
    """The Hessian's largest eigenvalue, even where a negative one is larger in size.

    It uses SciPy's Lanczos method, which needs fewer passes over the data than the power method.
    A pass costs about three gradients, so give a sample if there are many examples. `jax.grad`
    works, but `jax.jit` does not, since the number of passes depends on the values.

    Args:
        module: The network.
        variables: Its variables.
        inputs: The examples.
        labels: Their class indices.
        seed: The seed of the starting vector.

    Returns:
        The eigenvalue, or NaN if the loss is not finite.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.zeros((1, 2))}}}
        >>> found = hessian_eigenvalue(net, variables, jnp.ones((4, 1, 1, 1)), jnp.zeros(4, int))
        >>> round(float(found), 3)
        0.5
    """
    net = checked_module(module, inputs, labels)

    def times(vector: np.ndarray, variables: Variables) -> Array:
        parts = (_product(net, variables, vector, *batch) for batch in batches(inputs, labels))
        return functools.reduce(jnp.add, parts)

    fixed, count = jax.lax.stop_gradient(variables), _parameter_count(variables)
    vector = np.random.default_rng(seed).standard_normal(count, np.float32)
    product = np.asarray(times(vector, fixed))
    # ARPACK cannot take a matrix that has one row, is all zeros or is not finite.
    if count > 1 and product.any() and np.isfinite(product).all():
        hessian = LinearOperator((count, count), lambda v: np.array(times(v, fixed)), dtype="f4")
        options = {"v0": vector, "ncv": min(count, 10), "tol": _RESIDUAL, "maxiter": 50}
        vector = eigsh(hessian, k=1, which="LA", **options)[1][:, 0]
    # At an eigenvector, the Rayleigh quotient has the eigenvalue's value and its gradient.
    return times(vector, variables) @ vector / (vector @ vector)


@batching.full_precision()
def hessian_trace(
    module: nn.Module,
    variables: Variables,
    inputs: Examples,
    labels: Examples,
    *,
    probes: int = 32,
    seed: int = 0,
) -> Float[Array, ""]:
    """Hutchinson's unbiased estimate of the Hessian's trace: the mean of zᵀHz over random signs z.

    Each batch of 128 examples gets its own z, which lowers the variance at no extra cost.

    Args:
        module: The network.
        variables: Its variables. The result is differentiable in them.
        inputs: The examples.
        labels: Their class indices.
        probes: The least number of sign vectors, rounded up to whole passes over the data. The
            relative error is at most about sqrt(2/probes).
        seed: The seed of the signs.

    Returns:
        The estimate.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.zeros((1, 2))}}}
        >>> examples = jnp.ones((4, 1, 1, 1)), jnp.zeros(4, int)
        >>> round(float(hessian_trace(net, variables, *examples, probes=1000)), 1)
        0.5
    """
    net, random = checked_module(module, inputs, labels), np.random.default_rng(seed)
    if probes < 1:
        raise ValueError(f"probes must be at least 1, not {probes}.")
    passes, total = int(np.ceil(probes / np.ceil(len(labels) / batching.BATCH))), jnp.zeros(())
    for batch in batches(inputs, labels):
        for _ in range(passes):
            is_positive = random.integers(2, size=_parameter_count(variables), dtype=bool)
            signs = np.where(is_positive, np.float32(1), np.float32(-1))
            total += _product(net, variables, signs, *batch) @ signs
    return total / passes


def _parameter_count(variables: Variables) -> int:
    return sum(array.size for array in jax.tree.leaves(variables["params"]))


@functools.partial(compilation.jit, static_argnums=0)
def _product(
    net: StaticModule,
    variables: Variables,
    vector: Array,
    inputs: Array,
    labels: Array,
    weights: Array,
) -> Array:
    """Return one batch's contribution to the Hessian-vector product."""
    flat, unravel = ravel_pytree(variables["params"])

    def loss(params: Variables) -> Array:
        logits = net.logits({**variables, "params": params}, inputs)
        return losses.cross_entropy(logits, labels) @ weights

    # Forward mode is applied to the gradient, so modules with a `custom_vjp` work too.
    tangent = unravel(vector.astype(flat.dtype))
    return ravel_pytree(jax.jvp(jax.grad(loss), (variables["params"],), (tangent,))[1])[0]
