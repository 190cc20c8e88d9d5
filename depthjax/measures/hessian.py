"""The curvature of the mean cross-entropy, in evaluation mode, in all the parameters as stored."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from depthjax import compilation, losses
from depthjax.measures.calling import BATCH, Examples, Static, Variables, batches, on_examples

_MOST_STEPS = 100
_RESIDUAL = 0.02  # relative; the eigenvalue's error goes as its square


def hessian_eigenvalue(
    module: nn.Module, variables: Variables, inputs: Examples, labels: Examples, *, seed: int = 0
) -> Float[Array, ""]:
    """The Hessian's largest eigenvalue, even where a negative one is larger in size.

    It uses Lanczos's iteration, which needs far fewer passes over the data than the power method.
    Each costs about three gradients, so pass a sample if there are many examples. `jax.grad`
    works, but `jax.jit` does not, since the number of passes depends on the values.

    Args:
        module: The network.
        variables: Its variables.
        inputs: The examples.
        labels: Their class indices.
        seed: For the first vector.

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
    net = on_examples(module, inputs, labels)

    def times(vector: np.ndarray, variables: Variables) -> Array:
        parts = (_product(net, variables, vector, *batch) for batch in batches(inputs, labels))
        return functools.reduce(jnp.add, parts)

    fixed, basis = jax.lax.stop_gradient(variables), []
    vector = np.random.default_rng(seed).standard_normal(_count(variables), np.float32)
    lengths, diagonal = [np.linalg.norm(vector)], []
    for _ in range(_MOST_STEPS):
        basis.append(vector / lengths[-1])
        vector = np.array(times(basis[-1], fixed))
        if not np.isfinite(vector).all():
            return jnp.asarray(jnp.nan)
        diagonal.append(vector @ basis[-1])
        for earlier in reversed(basis):
            vector -= (vector @ earlier) * earlier
        values, mixes = np.linalg.eigh(np.diag(diagonal) + np.diag(lengths[1:], -1))
        lengths.append(np.linalg.norm(vector))
        scale = max(abs(values[-1]), 1e-3 * abs(values[0]))
        if lengths[-1] * abs(mixes[-1, -1]) <= _RESIDUAL * scale:
            break
    # At an eigenvector, the quotient has the eigenvalue's gradient too.
    top = mixes[:, -1] @ np.array(basis)
    return times(top, variables) @ top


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

    Each batch of 128 gets a z of its own, which costs the same as sharing one and scatters less.

    Args:
        module: The network.
        variables: Its variables. The result is differentiable in them.
        inputs: The examples.
        labels: Their class indices.
        probes: The least number of z, rounded up to whole passes over the data. The relative error
            is at most about sqrt(2/probes), and less the more directions are curved.
        seed: For the signs.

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
    net, random = on_examples(module, inputs, labels), np.random.default_rng(seed)
    if probes < 1:
        raise ValueError(f"probes must be at least 1, not {probes}.")
    passes, total = int(np.ceil(probes / np.ceil(len(labels) / BATCH))), jnp.zeros(())
    for batch in batches(inputs, labels):
        for _ in range(passes):
            signs = (
                2 * random.integers(2, size=_count(variables), dtype=bool).astype(np.float32) - 1
            )
            total += _product(net, variables, signs, *batch) @ signs
    return total / passes


def _count(variables: Variables) -> int:
    return sum(array.size for array in jax.tree.leaves(variables["params"]))


@functools.partial(compilation.jit, static_argnums=0)
def _product(
    net: Static, variables: Variables, vector: Array, inputs: Array, labels: Array, shares: Array
) -> Array:
    """One batch's share of H·vector."""
    flat, unravel = ravel_pytree(variables["params"])

    def loss(params: Variables) -> Array:
        logits = net.logits({**variables, "params": params}, inputs)
        return losses.cross_entropy(logits, labels) @ shares

    # Forward mode comes second: by then a custom gradient, such as max pooling's, is plain code.
    tangent = unravel(vector.astype(flat.dtype))
    return ravel_pytree(jax.jvp(jax.grad(loss), (variables["params"],), (tangent,))[1])[0]
