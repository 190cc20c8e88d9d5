"""Upper confidence limits on a binomial proportion, and Pick-to-Learn's bound."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

from depthjax import compilation
from depthjax.bounds.domain import floats, is_fraction, is_risk, within


def binary_kl(q: ArrayLike, p: ArrayLike) -> Array:
    """kl(q‖p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p)), with 0·ln 0 = 0.

    Args:
        q: The observed rate, in [0, 1].
        p: The rate that it is compared with, in [0, 1].

    Returns:
        The divergence, in nats.

    Examples:
        >>> found = binary_kl(0.1, 0.2)
        >>> print(f"{found:.3g}")
        0.0367
    """
    q, p = floats(q, p)
    return within(_term(q, p, q - p) + _term(1 - q, 1 - p, p - q), is_fraction(q), is_fraction(p))


@compilation.jit
def _checked_inverse(q: Array, c: Array) -> Array:
    return within(_inverse(q, c), is_fraction(q), c >= 0)


def kl_inverse(q: ArrayLike, c: ArrayLike) -> Array:
    """The largest p with kl(q‖p) ≤ c, rounded up. Its gradients are those of the implicit function.

    Args:
        q: The observed rate, in [0, 1].
        c: The limit on the divergence.

    Returns:
        A rate in [q, 1].

    Examples:
        >>> round(float(kl_inverse(0.1, 0.05)), 4)
        0.2201
    """
    return _checked_inverse(*floats(q, c))


def clopper_pearson(errors: ArrayLike, size: ArrayLike, *, delta: ArrayLike) -> Array:
    """An upper bound on a fixed classifier's true error, which holds with probability 1 − δ.

    The examples must be independent, and must not have been used to train or choose the classifier.

    Args:
        errors: The number of examples that it got wrong.
        size: The number of examples that it was tested on.
        delta: The probability δ that the bound fails.

    Returns:
        The upper limit, rounded up. It has no gradient.

    Examples:
        >>> round(float(clopper_pearson(0, 100, delta=0.05)), 4)
        0.0295
    """
    return _limit(*lax.stop_gradient(floats(errors, size, delta)), picked=False)


def pick_to_learn(k: ArrayLike, n: ArrayLike, delta: ArrayLike) -> Array:
    """An upper bound on a Pick-to-Learn classifier's true error, with probability 1 − δ.

    It is the ε in [k/n, 1] with (δ/n)·Σ C(m, k)/C(n, k)·(1 − ε)^(m − n) = 1, for m from k to
    n − 1. Training again on any subset that holds the picked examples must give the same result.

    Args:
        k: The number of examples picked, plus the number of errors on the others.
        n: The number of independent examples that they were picked from.
        delta: The probability that the bound fails.

    Returns:
        The bound, rounded up. It is NaN unless k is a whole number from 0 to n.

    Examples:
        >>> round(float(pick_to_learn(1500, 60000, 0.035)), 5)
        0.02731
    """
    return _limit(*lax.stop_gradient(floats(k, n, delta)), picked=True)


@functools.partial(compilation.jit, static_argnames="picked")
def _limit(k: Array, n: Array, delta: Array, *, picked: bool) -> Array:
    """Solve P[X ≤ k] = δ for p, where X is binomial(n, p).

    With `picked`, it solves δ·P[X ≤ k] + np·P[X = k] = δ instead. It sums the tail itself, since
    `betainc` and differences of `lgamma` would lose most of float32's digits.
    """
    is_valid = (k >= 0) & (k <= n) & (n >= 1) & (k % 1 == 0) & is_risk(delta)
    k, rounding = jnp.where(is_valid, k, 0), jnp.finfo(k.dtype).eps
    log_peak = _stirling(n) - _stirling(k) - _stirling(n - k)

    def is_above(p: Array) -> Array:
        tail = _tail_over_mass(k, n, p)
        log_mass = log_peak - n * binary_kl(k / n, p)
        log_risk = log_mass + jnp.log(n * p + delta * tail if picked else tail)
        return log_risk + 64 * rounding < jnp.log(delta)

    limit = _bisect(is_above, k / n if picked else jnp.zeros_like(k)) * (1 + 4 * rounding)
    return within(jnp.where(k < n, jnp.minimum(limit, 1), 1), is_valid)


def _tail_over_mass(k: Array, n: Array, p: Array) -> Array:
    """Return P[X ≤ k]/P[X = k], summed down from k until the terms are lost in rounding."""

    def add(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, term, total = state
        term *= jnp.maximum(count, 0) * (1 - p) / ((n - count + 1) * p)
        return count - 1, term, total + term

    def matters(state: tuple[Array, Array, Array]) -> Array:
        return (state[1] > state[2] * jnp.finfo(p.dtype).eps / 4).any()

    return lax.while_loop(matters, add, (k, jnp.ones_like(p), jnp.ones_like(p)))[2]


def _stirling(x: Array) -> Array:
    """Return ln x! − x·ln x + x, the remainder of Stirling's formula."""
    series = jnp.polyval(jnp.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12]), x**-2) / x
    direct = lax.lgamma(x + 1) - x * jnp.log(jnp.maximum(x, 1)) + x
    return jnp.where(x < 16, direct, jnp.log(2 * jnp.pi * x) / 2 + series)


def _term(a: Array, b: Array, difference: Array) -> Array:
    """Return a·ln(a/b), without cancellation when a is near b."""
    is_near, is_zero = jnp.abs(difference) < b / 2, a == 0
    near = jnp.log1p(jnp.where(is_near, difference, 0) / jnp.where(is_near, b, 1))
    far = jnp.log(jnp.where(is_zero, 1, a)) - jnp.log(jnp.where(is_zero, 1, b))
    return a * jnp.where(is_near, near, far)


@jax.custom_jvp
def _inverse(q: Array, c: Array) -> Array:
    return jnp.where(c == 0, q, _bisect(lambda p: binary_kl(q, p) > c, q))


@_inverse.defjvp
def _inverse_jvp(values: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (q, c), p = values, _inverse(*values)

    def positive(x: Array) -> Array:  # an infinite slope times a zero tangent is NaN
        return jnp.maximum(x, jnp.finfo(x.dtype).tiny)

    def logit(x: Array) -> Array:
        return jnp.log(positive(x)) - jnp.log(positive(1 - x))

    by_c = p * (1 - p) / positive(p - q)
    by_q = jnp.where(c == 0, 1, by_c * (logit(p) - logit(q)))
    return p, by_q * tangents[0] + by_c * tangents[1]


def _bisect(is_above: Callable[[Array], Array], low: Array) -> Array:
    """Find the point in [low, 1] at which `is_above` becomes true, rounded up."""

    def halve(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        above = is_above(middle := (ends[0] + ends[1]) / 2)
        return jnp.where(above, ends[0], middle), jnp.where(above, middle, ends[1])

    return lax.fori_loop(0, 80, halve, (low, jnp.ones_like(low)))[1]
