"""The PAC-Bayes-kl bound on a randomised classifier, and objectives that train towards it."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.bounds.binomial import kl_inverse
from depthjax.bounds.domain import floats, is_risk, within


def gaussian_kl(
    mean: ArrayLike, std: ArrayLike, prior_mean: ArrayLike, prior_std: ArrayLike
) -> Array:
    """KL(posterior‖prior) of diagonal Gaussians, summed over every element.

    Args:
        mean: The posterior's means.
        std: Its standard deviations.
        prior_mean: The prior's means.
        prior_std: Its standard deviations.

    Returns:
        One number, in nats.

    Examples:
        >>> found = gaussian_kl(jnp.ones(4), 1.0, 0.0, 1.0)
        >>> print(f"{found:.3g}")
        2
    """
    mean, std, prior_mean, prior_std = floats(mean, std, prior_mean, prior_std)
    # This form keeps rounding errors small over millions of terms when std is near prior_std.
    excess = (std - prior_std) * (std + prior_std) / prior_std**2
    is_near = jnp.abs(excess) < 0.5
    log_ratio = jnp.where(
        is_near, jnp.log1p(jnp.where(is_near, excess, 0)), 2 * jnp.log(std / prior_std)
    )
    terms = (excess - log_ratio + ((mean - prior_mean) / prior_std) ** 2) / 2
    return within(terms, std > 0, prior_std > 0).sum()


def pac_bayes_bound(
    sampled_error: ArrayLike,
    kl: ArrayLike,
    *,
    size: ArrayLike,
    draws: ArrayLike,
    delta: ArrayLike,
    delta_mc: ArrayLike,
    discarded: ArrayLike = 0,
) -> Array:
    """An upper bound on the randomised classifier's true error, with probability 1 − δ − δ_mc.

    Args:
        sampled_error: The mean error of `draws` independent pairs of one draw of the weights and
            one of the certification examples.
        kl: KL(posterior‖prior), for a prior that does not depend on those examples.
        size: How many certification examples there are, at least 8.
        draws: How many pairs were drawn.
        delta: The probability δ that PAC-Bayes's inequality fails.
        delta_mc: The probability that the sampled error is too far below the real one.
        discarded: The number of further examples, such as copies, that the pairs were drawn from
            but that are not independent. All errors are attributed to the other `size` examples.

    Returns:
        The bound on the true error.

    Examples:
        >>> found = pac_bayes_bound(0.01, 50, size=30000, draws=10**5, delta=0.025, delta_mc=0.01)
        >>> print(f"{found:.3g}")
        0.019
    """
    error, kl, size, draws, delta, delta_mc, discarded = floats(
        sampled_error, kl, size, draws, delta, delta_mc, discarded
    )
    empirical = kl_inverse(error, jnp.log(2 / delta_mc) / draws)
    empirical = jnp.minimum(empirical * (1 + discarded / size), 1)
    bound = kl_inverse(empirical, _complexity(kl, size, delta))
    return within(bound, draws >= 1, discarded >= 0, is_risk(delta_mc), delta + delta_mc < 1)


def pac_bayes_objective(
    loss: ArrayLike,
    kl: ArrayLike,
    *,
    size: ArrayLike,
    delta: ArrayLike,
    form: Literal["quad", "classic"] = "quad",
) -> Array:
    """A relaxation of the bound, for a loss in [0, 1]. `size` is the whole sample's, not a batch's.

    With b = (KL + ln(2√n/δ))/2n, "classic" is loss + √b, and "quad" is (√(loss + b) + √b)².

    Args:
        loss: The batch's mean loss, in [0, 1].
        kl: KL(posterior‖prior).
        size: The number of certification examples, n.
        delta: The probability δ that the bound fails.
        form: The relaxation to use.

    Returns:
        A number to minimise.

    Examples:
        >>> found = pac_bayes_objective(0.01, 50, size=30000, delta=0.025)
        >>> print(f"{found:.3g}")
        0.0186
    """
    if form not in ("quad", "classic"):
        raise ValueError(f"form must be 'quad' or 'classic', not {form!r}")
    loss, kl, size, delta = floats(loss, kl, size, delta)
    half = _complexity(kl, size, delta) / 2
    if form == "classic":
        return within(loss + jnp.sqrt(half), loss >= 0)
    return within((jnp.sqrt(loss + half) + jnp.sqrt(half)) ** 2, loss >= 0)


def _complexity(kl: Array, size: Array, delta: Array) -> Array:
    value = (kl + jnp.log(2 * jnp.sqrt(size) / delta)) / size
    return within(value, kl >= 0, size >= 8, is_risk(delta))
