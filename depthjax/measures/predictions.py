"""Measures of what a network predicts."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from depthjax import compilation, losses
from depthjax.bounds.domain import NotApplicable
from depthjax.measures import batching
from depthjax.measures.batching import Examples, StaticModule, Variables, batches, checked_module


@batching.full_precision()
def margin(
    module: nn.Module, variables: Variables, inputs: Examples, labels: Examples
) -> Float[Array, ""]:
    """The size γ of the margin that nine tenths of the examples exceed.

    An example's margin is its true logit minus the largest other. The smallest margin is not
    used, since one outlier would decide it.

    Args:
        module: The network.
        variables: Its variables. The result is differentiable in them.
        inputs: The m training examples.
        labels: Their class indices.

    Returns:
        The absolute value of the ⌊m/10⌋-th smallest margin, or NaN if any margin is NaN.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.array([[1.0, 0.0]])}}}
        >>> inputs = jnp.arange(1.0, 31.0).reshape(30, 1, 1, 1)
        >>> float(margin(net, variables, inputs, jnp.zeros(30, int)))
        3.0
    """
    net = checked_module(module, inputs, labels)
    found = [batch_margins(net, variables, x, y) for x, y, _ in batches(inputs, labels)]
    return tenth_percentile(jnp.concatenate(found)[: len(labels)])


@batching.full_precision()
def geometric_margin(
    module: nn.Module, variables: Variables, inputs: Examples, labels: Examples
) -> Float[Array, ""]:
    """The median geometric margin at the input, divided by the inputs' total standard deviation.

    Unlike `margin`, it does not change when the logits or the inputs are scaled (Jiang and others
    2019). An example's geometric margin is that of `depthjax.losses.geometric_margin`.

    Args:
        module: The network.
        variables: Its variables. The result is differentiable in them.
        inputs: The training examples.
        labels: Their class indices.

    Returns:
        A number that is positive if most examples are classified correctly.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.array([[7.0, 0.0]])}}}
        >>> inputs = jnp.array([2.0, -2.0]).reshape(2, 1, 1, 1)
        >>> float(geometric_margin(net, variables, inputs, jnp.array([0, 1])))
        1.0
    """
    net = checked_module(module, inputs, labels)
    if not jnp.issubdtype(inputs.dtype, jnp.floating):
        raise NotApplicable("it needs inputs that are real numbers")
    found = [_geometric_margins(net, variables, x, y) for x, y, _ in batches(inputs, labels)]
    median = jnp.quantile(jnp.concatenate(found)[: len(labels)], 0.5, method="lower")
    return median / jnp.sqrt(inputs.var(0).sum())


@functools.partial(compilation.jit, static_argnums=0)
def _geometric_margins(net: StaticModule, variables: Variables, x: Array, labels: Array) -> Array:
    return losses.geometric_margin(functools.partial(net.logits, variables), x, labels)


def disagreement(predictions: Int[ArrayLike, "seeds examples"]) -> Float[Array, ""]:
    """The share of examples on which two seeds predict different classes, over all pairs of seeds.

    It needs no labels. On unseen examples its expectation is the test error, if the seeds'
    ensemble is calibrated (Jiang and others 2022). It is an estimate, not a bound.

    Args:
        predictions: A row of class indices for each of two or more seeds.

    Returns:
        A fraction.

    Examples:
        >>> round(float(disagreement([[0, 1, 2, 2, 1], [0, 1, 1, 2, 0]])), 2)
        0.4
    """
    rows = jnp.asarray(predictions)
    if rows.ndim != 2 or len(rows) < 2 or not rows.size:
        raise ValueError(
            f"predictions has shape {rows.shape}, but needs a row of classes for each of two or "
            "more seeds."
        )
    return jax.lax.map(lambda row: jnp.mean(rows != row[None]), rows).sum() / (len(rows) - 1)


@functools.partial(compilation.jit, static_argnums=0)
def batch_margins(net: StaticModule, variables: Variables, inputs: Array, labels: Array) -> Array:
    return losses.margin(net.logits(variables, inputs), labels)


@compilation.jit
def tenth_percentile(margins: Array) -> Array:
    """Return the absolute value of the ⌊m/10⌋-th smallest of m margins, or NaN if any is NaN."""
    ordered = jnp.sort(margins)  # NaN comes last
    rank = max(len(margins) // 10, 1)
    return jnp.where(jnp.isnan(ordered[-1]), jnp.nan, abs(ordered[rank - 1]))
