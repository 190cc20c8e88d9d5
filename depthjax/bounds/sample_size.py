"""Kabkab's Theorems 1 and 2: how many examples suffice, and how many are needed."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.bounds.domain import floats, is_level, is_risk, within


def log_sample_size(
    log_vc: ArrayLike, *, epsilon: ArrayLike, gamma: ArrayLike, delta: ArrayLike
) -> Array:
    """Theorem 1: m = (8/a)·max{ln(8/δ), 2V·ln(16/a)}, with a = γ²ε.

    With that many examples and probability 1 − δ, every network whose training error is at most
    (1 − γ)·ε has a true error of at most ε.

    Args:
        log_vc: The logarithm of an upper bound V on the VC dimension.
        epsilon: The true error ε to be reached, in (0, 1].
        gamma: The share γ of ε by which the training error is lower, in (0, 1].
        delta: The probability δ that the bound fails.

    Returns:
        The logarithm of m.

    Examples:
        >>> round(math.exp(log_sample_size(math.log(10), epsilon=0.1, gamma=0.5, delta=0.05)))
        41353
    """
    log_vc, epsilon, gamma, delta = floats(log_vc, epsilon, gamma, delta)
    log_m = log_theorem_one(log_vc, _log_a(epsilon, gamma), delta)
    return within(log_m, log_vc >= 0, is_level(epsilon), is_level(gamma), is_risk(delta))


def supported_epsilon(
    log_vc: ArrayLike, log_size: ArrayLike, *, gamma: ArrayLike, delta: ArrayLike
) -> Array:
    """The smallest error ε that Theorem 1 guarantees with this many examples.

    Args:
        log_vc: The logarithm of an upper bound V on the VC dimension.
        log_size: The logarithm of the number of examples, m.
        gamma: The share γ of ε by which the training error is lower, in (0, 1].
        delta: The probability δ that the bound fails.

    Returns:
        ε. At 1 or more it is vacuous.

    Examples:
        >>> found = supported_epsilon(math.log(10), math.log(41353), gamma=0.5, delta=0.05)
        >>> print(f"{found:.3g}")
        0.1
    """
    log_vc, log_m, gamma, delta = floats(log_vc, log_size, gamma, delta)
    for_delta = 8 * jnp.log(8 / delta) * jnp.exp(-log_m)
    for_vc = 16 * jnp.exp(-_lambert(log_m - log_vc))
    epsilon = jnp.maximum(for_delta, for_vc) / gamma**2
    return within(epsilon, log_vc >= 0, log_m >= 0, is_level(gamma), is_risk(delta))


def supported_depth(
    log_size: ArrayLike,
    log_largest_term: ArrayLike,
    *,
    epsilon: ArrayLike,
    gamma: ArrayLike,
    alpha: ArrayLike = 1.0,
) -> Array:
    """The d⁴ rule: ⌊(m/M′)^¼⌋, with M′ = α·M²·(16/a)·ln(16/a) and M the largest summand of q.

    Args:
        log_size: The logarithm of the number of examples, m.
        log_largest_term: The logarithm of M.
        epsilon: The true error ε to be reached, in (0, 1].
        gamma: The share γ of ε by which the training error is lower, in (0, 1].
        alpha: The constant α, which the paper never gives.

    Returns:
        The depth, a whole number that may be 0.

    Examples:
        >>> found = supported_depth(math.log(1e13), math.log(1000), epsilon=0.1, gamma=0.5)
        >>> print(f"{found:.3g}")
        7
    """
    log_m, log_term, epsilon, gamma, alpha = floats(
        log_size, log_largest_term, epsilon, gamma, alpha
    )
    log_ratio = math.log(16) - _log_a(epsilon, gamma)
    log_constant = jnp.log(alpha) + 2 * log_term + log_ratio + jnp.log(log_ratio)
    depth = jnp.floor(jnp.exp((log_m - log_constant) / 4))
    return within(depth, log_m >= 0, log_term >= 0, is_level(epsilon), is_level(gamma), alpha > 0)


def converse_error(log_vc_lower: ArrayLike, log_size: ArrayLike) -> Array:
    """Theorem 2, exactly: on some problem, every learner's expected error is at least this.

    It is (V − 1)·u·(1 − u)^m / 2 with u = 1/max(m + 1, V − 1), and needs a lower bound V ≥ 2.

    Args:
        log_vc_lower: The logarithm of a lower bound V ≥ 2 on the VC dimension.
        log_size: The logarithm of the number of examples, m.

    Returns:
        A lower bound on the expected error.

    Examples:
        >>> found = converse_error(math.log(100), math.log(1000))
        >>> print(f"{found:.3g}")
        0.0182
    """
    log_vc, log_m = floats(log_vc_lower, log_size)
    log_points = _log_less_one(log_vc)
    log_u = -jnp.maximum(jnp.logaddexp(log_m, 0), log_points)
    u = jnp.maximum(jnp.exp(log_u), 1e-12)  # only the ratio below needs u itself
    exponent = jnp.exp(log_m + log_u) * (jnp.log1p(-u) / u)
    return within(jnp.exp(log_points + log_u + exponent) / 2, _at_least_two(log_vc), log_m >= 0)


def log_printed_converse_size(log_vc_lower: ArrayLike, *, epsilon: ArrayLike) -> Array:
    """Theorem 2 as printed: (V − 1)/(2eε) examples are too few. It needs ε ≤ 1/(2e).

    Args:
        log_vc_lower: The logarithm of a lower bound V ≥ 2 on the VC dimension.
        epsilon: The true error ε to be reached, in (0, 1].

    Returns:
        The logarithm of that number of examples.

    Examples:
        >>> found = log_printed_converse_size(math.log(100), epsilon=0.1)
        >>> print(f"{jnp.exp(found):.3g}")
        182
    """
    log_vc, epsilon = floats(log_vc_lower, epsilon)
    log_m = _log_less_one(log_vc) - jnp.log(2 * math.e * epsilon)
    return within(log_m, _at_least_two(log_vc), is_level(2 * math.e * epsilon))


def log_theorem_one(log_vc: Array, log_a: Array, delta: Array) -> Array:
    """Return Theorem 1's log m for a = γ²ε, without checking the arguments."""
    for_delta = jnp.log(math.log(8) - jnp.log(delta))
    for_vc = math.log(2) + log_vc + jnp.log(math.log(16) - log_a)
    return math.log(8) - log_a + jnp.maximum(for_delta, for_vc)


def _log_a(epsilon: Array, gamma: Array) -> Array:
    return 2 * jnp.log(gamma) + jnp.log(epsilon)


def _log_less_one(log_x: Array) -> Array:
    return log_x + jnp.log(-jnp.expm1(-log_x))


def _at_least_two(log_x: Array) -> Array:
    return log_x >= math.log(2) - 1e-6


def _lambert(log_x: Array) -> Array:
    """Solve w·eʷ = x by Newton's method on log w, starting from the upper bound ln(1 + x)."""
    log_w = jnp.where(log_x < -10, log_x, jnp.log(jax.nn.softplus(jnp.maximum(log_x, -10))))
    for _ in range(6):
        log_w -= (jnp.exp(log_w) + log_w - log_x) / (jnp.exp(log_w) + 1)
    return jnp.exp(log_w)
