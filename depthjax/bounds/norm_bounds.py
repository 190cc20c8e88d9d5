"""Margin bounds from the norms of a chain of matrices, which `network_norms` computes."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.bounds.domain import (
    PerLayer,
    floats,
    is_fraction,
    is_risk,
    layered,
    log_plus,
    within,
)


def log_golowich_frobenius(norms: PerLayer, *, data_norm: ArrayLike, size: ArrayLike) -> Array:
    """Golowich, Rakhlin and Shamir's Rademacher bound, (sqrt(2L·ln 2) + 1)·‖X‖_F·∏‖A‖_F / m.

    This average is normalised by 1/m, where Sun's has 2/m.

    Args:
        norms: Each layer's Frobenius norm.
        data_norm: The Frobenius norm ‖X‖_F of all the training inputs.
        size: The number of training examples, m.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> found = log_golowich_frobenius([2.0, 3.0], data_norm=100.0, size=10**4)
        >>> print(f"{jnp.exp(found):.3g}")
        0.16
    """
    norms, data_norm, size = layered([norms], data_norm, size)
    unit = (math.sqrt(2 * norms.shape[-1] * math.log(2)) + 1) * data_norm / size
    return within(jnp.log(unit) + jnp.log(norms).sum(-1), data_norm >= 0, size >= 1)


def log_golowich_l1(
    limits: PerLayer, *, column_norm: ArrayLike, inputs: ArrayLike, size: ArrayLike
) -> Array:
    """Golowich, Rakhlin and Shamir's Rademacher bound from the layers' ℓ₁ norms.

    Args:
        limits: Each layer's largest ℓ₁ norm of a unit's incoming weights.
        column_norm: The largest Euclidean norm of one input over all the examples.
        inputs: The number of inputs.
        size: The number of training examples, m.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> found = log_golowich_l1([2.0, 3.0], column_norm=100.0, inputs=64, size=10**4)
        >>> print(f"{jnp.exp(found):.3g}")
        0.321
    """
    limits, column_norm, inputs, size = layered([limits], column_norm, inputs, size)
    unit = 2 * jnp.sqrt(limits.shape[-1] + 1 + jnp.log(inputs)) * column_norm / size
    return within(jnp.log(unit) + jnp.log(limits).sum(-1), column_norm >= 0, inputs >= 1, size >= 1)


def log_posthoc_margin_bound(
    margin_error: ArrayLike,
    log_unit: ArrayLike,
    log_product: ArrayLike,
    *,
    classes: ArrayLike,
    gamma: ArrayLike,
    size: ArrayLike,
    delta: ArrayLike,
) -> Array:
    """A bound on the error that holds even if the norms and γ > 0 are chosen after training.

    `log_unit` is either of Golowich's bounds with every norm at 1, and `log_product` sums the
    logarithms of the real norms.

    Args:
        margin_error: The share of training examples whose margin is at most γ.
        log_unit: The logarithm of the Rademacher bound for norms of 1.
        log_product: The logarithm of the product of the layers' norms.
        classes: The number of classes, K.
        gamma: The margin γ.
        size: The number of training examples, m.
        delta: The probability δ that the bound fails.

    Returns:
        The logarithm of the bound on the true error. At 0 or more it is vacuous.

    Examples:
        >>> given = dict(classes=2, gamma=1.0, size=10**6, delta=0.05)
        >>> found = log_posthoc_margin_bound(0.02, -6.0, 1.0, **given)
        >>> print(f"{jnp.exp(found):.3g}")
        0.104
    """
    error, log_unit, log_product, classes, gamma, size, delta = floats(
        margin_error, log_unit, log_product, classes, gamma, size, delta
    )
    shell = jnp.maximum(1, jnp.ceil((log_product - jnp.log(gamma)) / math.log(2)))
    slack = 3 * jnp.sqrt(jnp.log(2 * shell * (shell + 1) / delta) / (2 * size))
    bound = log_plus(jnp.log(4 * classes) + shell * math.log(2) + log_unit, error + slack)
    return within(bound, is_fraction(error), classes >= 2, gamma > 0, size >= 1, is_risk(delta))


def log_spectral_complexity(spectral: PerLayer, distances: PerLayer) -> Array:
    """Bartlett, Foster and Telgarsky's ∏s·(Σ (b/s)^⅔)^(3/2).

    s is each layer's spectral norm, and b sums the Euclidean norms of its rows' distances from a
    reference that does not depend on the data.

    Args:
        spectral: Each layer's spectral norm, s.
        distances: Each layer's summed distances of its rows from the reference, b.

    Returns:
        The logarithm of the complexity.

    Examples:
        >>> found = log_spectral_complexity([2.0, 3.0], [1.0, 1.0])
        >>> print(f"{jnp.exp(found):.3g}")
        7.02
    """
    spectral, distances = layered([spectral, distances])
    log_s = jnp.log(spectral)
    spread = jax.nn.logsumexp(2 / 3 * (jnp.log(distances) - log_s), axis=-1)
    return within(log_s.sum(-1) + 1.5 * spread, ((spectral > 0) & (distances >= 0)).all(-1))


def log_spectral_bound(
    margin_error: ArrayLike,
    spectral: PerLayer,
    distances: PerLayer,
    *,
    data_norm: ArrayLike,
    width: ArrayLike,
    gamma: ArrayLike,
    size: ArrayLike,
    delta: ArrayLike,
) -> Array:
    """Bartlett, Foster and Telgarsky's bound on the error, for all weights and all γ > 0 at once.

    Args:
        margin_error: The share of training examples whose margin is at most γ.
        spectral: Each layer's spectral norm, s.
        distances: Each layer's summed distances of its rows from the reference, b.
        data_norm: The Frobenius norm ‖X‖_F of all the training inputs.
        width: The number of units in the widest layer, the input included.
        gamma: The margin γ.
        size: The number of training examples, m.
        delta: The probability δ that the bound fails.

    Returns:
        The logarithm of the bound on the true error. At 0 or more it is vacuous.

    Examples:
        >>> given = dict(data_norm=1e3, width=64, gamma=1.0, size=10**6, delta=0.05)
        >>> found = log_spectral_bound(0.02, [2.0, 3.0], [1.0, 1.0], **given)
        >>> print(f"{jnp.exp(found):.0f}")
        169
    """
    spectral, distances, error, data_norm, width, gamma, size, delta = layered(
        [spectral, distances], margin_error, data_norm, width, gamma, size, delta
    )
    depth = spectral.shape[-1]
    kappa = 72 * jnp.sqrt(20 * jnp.log(2 * width**2))
    log_term = jnp.log(kappa * jnp.log(size) * (1 + data_norm) / (gamma * size))
    log_term += log_spectral_complexity(spectral + 1 / depth, distances + 1 / depth)
    union = (
        jnp.log(6 / delta)
        + jnp.log(2 + size * gamma)
        + jnp.log(2 + size / gamma)
        + 2 * jnp.log(2 + data_norm)
        + 2 * (jnp.log(2 + depth * spectral) + jnp.log(2 + depth * distances)).sum(-1)
    )
    return within(
        log_plus(log_term, error + 8 / size + 3 * jnp.sqrt(union / (2 * size))),
        ((spectral >= 0) & (distances >= 0)).all(-1) & (data_norm >= 0) & (width >= 1),
        is_fraction(error) & (gamma > 0) & (size >= 2) & is_risk(delta),
    )
