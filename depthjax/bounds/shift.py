"""Kabkab's Theorem 3. τ is twice the total variation between training and test distributions."""

from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from depthjax.bounds.domain import floats, is_fraction, is_level, is_risk, root, within
from depthjax.bounds.sample_size import log_theorem_one


def log_shift_sample_size(
    log_vc: ArrayLike,
    *,
    epsilon: ArrayLike,
    gamma: ArrayLike,
    delta: ArrayLike,
    tau: ArrayLike,
    form: Literal["sharp", "printed"] = "sharp",
) -> Array:
    """The sample size that guarantees an error of ε on a test distribution at distance τ.

    The printed form is Theorem 1 at (ε − τ, γ̄, δ/2) with γ̄ = (γε − τ)/(ε − τ). It needs
    τ < γε, where the paper says τ < ε. The sharp form has τ/2 for τ and δ for δ/2.

    Args:
        log_vc: The logarithm of an upper bound V on the VC dimension.
        epsilon: The true error ε to be reached, in (0, 1].
        gamma: The share γ of ε by which the training error is lower, in (0, 1].
        delta: The probability δ that the bound fails.
        tau: Twice the total variation between the two distributions.
        form: The statement of the theorem to use.

    Returns:
        The logarithm of the number of examples; NaN if τ is too large.

    Examples:
        >>> found = log_shift_sample_size(2.0, epsilon=0.1, gamma=0.5, delta=0.05, tau=0.02)
        >>> print(f"{jnp.exp(found):.2g}")
        4.5e+04
    """
    if form not in ("sharp", "printed"):
        raise ValueError(f"form must be 'sharp' or 'printed', not {form!r}")
    log_vc, epsilon, gamma, delta, tau = floats(log_vc, epsilon, gamma, delta, tau)
    loss, risk = (tau / 2, delta) if form == "sharp" else (tau, delta / 2)
    room = gamma * epsilon
    log_m = log_theorem_one(log_vc, 2 * jnp.log(room - loss) - jnp.log(epsilon - loss), risk)
    # The tolerance makes τ = γε give NaN, where rounding alone could give a finite size.
    has_room = (loss >= 0) & (loss < room * (1 - 4 * jnp.finfo(room.dtype).eps))
    return within(log_m, log_vc >= 0, is_level(epsilon), is_level(gamma), is_risk(delta), has_room)


def tau_upper(kl: ArrayLike) -> Array:
    """The lesser of Pinsker's and Bretagnolle–Huber's bounds. An estimated KL certifies nothing.

    Args:
        kl: The KL divergence between the two distributions, in nats.

    Returns:
        An upper bound on τ, in [0, 2].

    Examples:
        >>> found = tau_upper(0.02)
        >>> print(f"{found:.3g}")
        0.2
    """
    (kl,) = floats(kl)
    return within(2 * root(jnp.minimum(kl / 2, -jnp.expm1(-kl))), kl >= 0)


def tau_lower(source_error: ArrayLike, target_error: ArrayLike) -> Array:
    """2·(1 − e_S − e_T), from upper limits on a domain classifier's two error rates.

    Args:
        source_error: An upper limit on its error on the training distribution.
        target_error: An upper limit on its error on the test distribution.

    Returns:
        A lower bound on τ, in [0, 2].

    Examples:
        >>> found = tau_lower(0.2, 0.3)
        >>> print(f"{found:.3g}")
        1
    """
    source, target = floats(source_error, target_error)
    tau = jnp.maximum(0, 2 * (1 - source - target))
    return within(tau, is_fraction(source), is_fraction(target))
