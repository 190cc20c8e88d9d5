"""Sun's margin bound on the error of a class of networks that was fixed in advance."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from depthjax.bounds.domain import (
    floats,
    is_fraction,
    is_level,
    is_risk,
    layered,
    log_plus,
    root,
    within,
)


def log_margin_bound(
    margin_error: ArrayLike,
    log_rademacher: ArrayLike,
    *,
    classes: ArrayLike,
    gamma: ArrayLike,
    size: ArrayLike,
    delta: ArrayLike,
) -> Array:
    """err_γ + 8K(2K − 1)·R/γ + sqrt(ln log₂(2/γ) / m) + sqrt(ln(2/δ) / 2m).

    It needs 0 < γ ≤ 1, where the paper says γ > 0. If R bounds logits, γ is a margin of logits.

    Args:
        margin_error: The share of training examples whose margin is at most γ.
        log_rademacher: The logarithm of a bound R on the class's Rademacher average.
        classes: The number of classes, K.
        gamma: The margin γ.
        size: The number of training examples, m.
        delta: The probability δ that the bound fails.

    Returns:
        The logarithm of the bound on the true error. At 0 or more it is vacuous.

    Examples:
        >>> found = log_margin_bound(0.02, -9.0, classes=2, gamma=0.5, size=10**4, delta=0.05)
        >>> print(f"{jnp.exp(found):.3g}")
        0.0538
    """
    error, log_r, classes, gamma, size, delta = floats(
        margin_error, log_rademacher, classes, gamma, size, delta
    )
    slack = root(jnp.log1p(-jnp.log2(gamma)) / size) + jnp.sqrt(jnp.log(2 / delta) / (2 * size))
    bound = log_plus(log_r + jnp.log(8 * classes * (2 * classes - 1) / gamma), error + slack)
    return within(
        bound, is_fraction(error), classes >= 2, is_level(gamma), size >= 1, is_risk(delta)
    )


def log_best_margin_bound(
    margins: Float[ArrayLike, "*batch examples"],
    log_rademacher: ArrayLike,
    *,
    classes: ArrayLike,
    delta: ArrayLike,
) -> Float[Array, "*batch"]:
    """The infimum of `log_margin_bound` over γ, from every training example's margin.

    It is exact: the bound decreases between two margins, so it is least just below one, or at 1.

    Args:
        margins: Each training example's margin, on the last axis.
        log_rademacher: The logarithm of a bound R on the class's Rademacher average.
        classes: The number of classes, K.
        delta: The probability δ that the bound fails.

    Returns:
        The logarithm of the bound on the true error. At 0 or more it is vacuous.

    Examples:
        >>> found = log_best_margin_bound(jnp.linspace(0.4, 1, 1000), -9.0, classes=2, delta=0.05)
        >>> print(f"{jnp.exp(found):.3g}")
        0.0868
    """
    margins, log_r, classes, delta = layered([margins], log_rademacher, classes, delta)
    gammas, errors = candidate_gammas(margins)
    bounds = log_margin_bound(
        errors,
        log_r[..., None],
        classes=classes[..., None],
        gamma=jnp.where(gammas > 0, jnp.minimum(gammas, 1), 1),
        size=margins.shape[-1],
        delta=delta[..., None],
    )
    return within(jnp.where(gammas > 0, bounds, jnp.inf).min(-1), ~jnp.isnan(margins).any(-1))


def candidate_gammas(margins: Array | np.ndarray) -> tuple[Array, Array]:
    """Return the sorted margins and γ = 1, with an upper bound on the margin error below each."""
    gammas = jnp.concatenate([jnp.sort(margins), jnp.ones_like(margins[..., :1])], -1)
    return gammas, jnp.broadcast_to(jnp.linspace(0, 1, gammas.shape[-1]), gammas.shape)
