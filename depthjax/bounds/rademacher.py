"""Sun's Rademacher average, R = E sup |(2/m)·Σ ξᵢ·f(xᵢ)|, of one logit of a network."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from depthjax import compilation
from depthjax.architecture.shapes import Architecture, Placed
from depthjax.bounds.affine import Affine, affine_layers
from depthjax.bounds.domain import (
    NotApplicable,
    PerLayer,
    floats,
    layered,
    log_plus,
    require_only,
    within,
)
from depthjax.bounds.links import COVERED, Link, links_after


def log_rademacher(
    limits: PerLayer,
    *,
    peak: ArrayLike,
    inputs: ArrayLike,
    size: ArrayLike,
    bias_limits: PerLayer = 0.0,
    pools: PerLayer = 1.0,
    lipschitz: PerLayer = 1.0,
    at_zero: PerLayer = 0.0,
) -> Array:
    """The bound that Sun's proof gives, with biases and with activations that are not 0 at 0.

    Args:
        limits: For each of the L weight layers, the largest ℓ₁ norm of a unit's incoming weights.
        peak: The largest input, in absolute value.
        inputs: The number of inputs.
        size: The number of training examples, m.
        bias_limits: For each weight layer, the largest absolute bias.
        pools: For each of the L − 1 hidden layers, the cells in its max pool.
        lipschitz: For each hidden layer, its activation's Lipschitz constant.
        at_zero: For each hidden layer, its activation's value at 0.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> found = log_rademacher([2.0, 3.0], peak=1.0, inputs=64, size=10**4)
        >>> print(f"{jnp.exp(found):.3g}")
        0.748
    """
    limits, biases, peak, inputs, size = layered([limits, bias_limits], peak, inputs, size)
    hidden = (*limits.shape[:-1], limits.shape[-1] - 1)
    pools, lipschitz, at_zero = (
        jnp.broadcast_to(value, hidden) for value in floats(pools, lipschitz, at_zero)
    )

    def through(log_r: Array, layer: list[Array]) -> tuple[Array, None]:
        limit, bias, gain, offset = layer
        return log_plus(jnp.log(limit) + log_plus(jnp.log(gain) + log_r, offset), bias), None

    # Every term has the factor 2/√m, so it is applied last.
    spread = jnp.log(limits[..., 0]) + jnp.log(peak * jnp.sqrt(2 * jnp.log(2 * inputs)))
    later = limits[..., 1:], biases[..., 1:], 2 * pools * lipschitz, jnp.abs(at_zero)
    first = log_plus(spread, biases[..., 0])
    log_r, _ = lax.scan(through, first, [jnp.moveaxis(values, -1, 0) for values in later])
    return within(
        log_r + jnp.log(2 / jnp.sqrt(size)),
        ((limits >= 0) & (biases >= 0)).all(-1) & ((pools >= 1) & (lipschitz >= 0)).all(-1),
        (peak >= 0) & (inputs >= 1) & (size >= 1),
    )


def log_printed_rademacher(
    limit: ArrayLike,
    depth: ArrayLike,
    *,
    peak: ArrayLike,
    inputs: ArrayLike,
    size: ArrayLike,
    pool: ArrayLike = 1.0,
    lipschitz: ArrayLike = 1.0,
    constant: ArrayLike = 1.0,
) -> Array:
    """c·M·sqrt(ln d / m)·(pλA)^L, as printed. It is an index: c hides a factor of 2^(L − 1).

    Args:
        limit: A, the largest ℓ₁ norm of any unit's incoming weights.
        depth: The number of weight layers, L.
        peak: M, the largest input in absolute value.
        inputs: The number of inputs, d.
        size: The number of training examples, m.
        pool: p, the cells in a pool.
        lipschitz: λ, the activation's Lipschitz constant.
        constant: c, which the paper does not give.

    Returns:
        The logarithm of the index.

    Examples:
        >>> found = log_printed_rademacher(3.0, 2, peak=1.0, inputs=64, size=10**4)
        >>> print(f"{jnp.exp(found):.3g}")
        0.184
    """
    limit, depth, peak, inputs, size, pool, lipschitz, constant = floats(
        limit, depth, peak, inputs, size, pool, lipschitz, constant
    )
    log_r = jnp.log(constant * peak) + jnp.log(jnp.log(inputs) / size) / 2
    return within(
        log_r + depth * jnp.log(pool * lipschitz * limit),
        (limit >= 0) & (depth >= 1) & (pool >= 1) & (lipschitz >= 0) & (constant > 0),
        (peak >= 0) & (inputs > 1) & (size >= 1),
    )


def log_network_rademacher(
    architecture: Architecture,
    params: Mapping[str, Any],
    *,
    peak: ArrayLike,
    size: ArrayLike,
    batch_stats: Mapping[str, Any] | None = None,
) -> Array:
    """`log_rademacher` at the norms of a `Network`'s own parameters, and differentiable in them.

    A network with batch norm needs its `batch_stats`. Raises `NotApplicable` for one that the
    bound does not cover.

    Args:
        architecture: The network's description.
        params: The collection `params` of the network's variables.
        peak: The largest input, in absolute value.
        size: The number of training examples, m.
        batch_stats: The collection `batch_stats`, if there is batch norm.

    Returns:
        The logarithm of the bound.

    Examples:
        >>> from depthjax.architecture import mlp
        >>> net = mlp((1, 1, 4), 2, depth=1, bias=False)
        >>> params = {"dense1": {"kernel": jnp.ones((4, 2))}}
        >>> found = log_network_rademacher(net, params, peak=1.0, size=10**4)
        >>> print(f"{jnp.exp(found):.3g}")
        0.163
    """
    if "batch norm" in architecture.ingredients and not batch_stats:
        raise NotApplicable("it needs the statistics of batch norm")

    def limits(affine: Affine) -> tuple[Any, Any, Any]:
        kernel, bias = affine.arrays({"params": params, "batch_stats": batch_stats})
        gain = params[affine.placed.name].get("gain", np.ones(1))
        return _unit_limit(kernel), abs(bias).max(), abs(gain).max()

    return _log_recursion(architecture, limits, peak, size)


def log_class_rademacher(architecture: Architecture, limit: float, peak: float, size: int) -> Array:
    """Bound R over all weights with ℓ₁ norms and biases within `limit`, and gains of 1."""
    return _log_recursion(architecture, lambda a: (limit, limit * a.has_bias, 1.0), peak, size)


def _log_recursion(
    architecture: Architecture,
    limits: Callable[[Affine], tuple[Any, Any, Any]],
    peak: ArrayLike,
    size: ArrayLike,
) -> Array:
    """Apply `log_rademacher` layer by layer. The averages of a block's two branches add."""
    after, layers = links_after(architecture), affine_layers(architecture)
    peak, size = floats(peak, size)

    def linked(name: str, log_r: Array, gain: Any = 1.0) -> Array:
        if not (link := after.get(name)):
            return log_r
        slope, offset = floats(2 * link.pool * link.lipschitz * gain, abs(link.at_zero))
        return log_plus(jnp.log(slope) + log_r, offset)

    def step(placed: Placed, log_r: Array) -> Array:
        if placed.name not in layers:
            return log_r
        limit, bias, gain = floats(*limits(layers[placed.name]))
        return linked(placed.name, log_plus(jnp.log(limit) + log_r, bias), gain)

    def join(placed: Placed, body: Array, shortcut: Array) -> Array:
        return linked(placed.name, jnp.logaddexp(body, shortcut))

    spread = math.sqrt(2 * math.log(2 * math.prod(architecture.input_shape)))
    log_r = architecture.walk(jnp.log(peak * spread), step, join)
    return within(log_r + jnp.log(2 / jnp.sqrt(size)), peak >= 0, size >= 1)


def log_network_printed(architecture: Architecture, limit: float, peak: float, size: int) -> Array:
    """`log_printed_rademacher` with the network's largest pool and steepest activation."""
    between, inputs = links(architecture) or [Link()], math.prod(architecture.input_shape)
    if inputs < 2:
        raise NotApplicable("the printed form needs two inputs")
    pool, slope = max(link.pool for link in between), max(link.lipschitz for link in between)
    depth = len(architecture.weighted)
    return log_printed_rademacher(
        limit, depth, peak=peak, inputs=inputs, size=size, pool=pool, lipschitz=slope
    )


def unit_limits(architecture: Architecture, params: Mapping[str, Any]) -> list[Any]:
    """Return, for each weight layer, the largest ℓ₁ norm of a unit's incoming weights."""
    return [_unit_limit(params[placed.name]["kernel"]) for placed in architecture.weighted]


def _unit_limit(kernel: Any) -> Any:
    return abs(kernel).reshape(-1, kernel.shape[-1]).sum(0).max()


def links(architecture: Architecture) -> list[Link]:
    """Return the links of a network without shortcuts or batch norm, or raise NotApplicable."""
    require_only(architecture, *COVERED)
    return list(links_after(architecture).values())


def estimate_rademacher(
    key: PRNGKeyArray,
    inputs: Float[ArrayLike, "examples features"],
    hidden: Sequence[int],
    limit: ArrayLike,
    *,
    activation: Callable[[Array], Array] = jax.nn.relu,
    draws: int = 64,
    steps: int = 100,
) -> Float[Array, ""]:
    """A Monte Carlo lower estimate of R, for bias-free dense networks of these `hidden` widths.

    For each draw of the signs, gradient ascent seeks the network within the ℓ₁ `limit` that
    agrees with them best.

    Args:
        key: The random key for the signs and the starting weights.
        inputs: The examples, one in each row.
        hidden: The units of each hidden layer.
        limit: The largest ℓ₁ norm of a unit's incoming weights.
        activation: The activation of the hidden units.
        draws: How many draws of the signs are averaged.
        steps: The number of ascent steps for each draw.

    Returns:
        The estimate of R itself, not its logarithm.

    Examples:
        >>> found = estimate_rademacher(jax.random.key(0), jnp.eye(4), [], 1.0, draws=4)
        >>> print(f"{found:.1f}")
        0.5
    """
    x, (limit,) = jnp.asarray(inputs, float), floats(limit)
    if x.ndim != 2:
        raise ValueError(f"inputs has shape {x.shape}, but needs (examples, features).")
    shapes = list(itertools.pairwise([x.shape[1], *hidden, 1]))

    def agreement(logits: list[Array], signs: Array) -> Array:
        y = x
        for depth, free in enumerate(logits):  # each unit mixes the corners of its ℓ₁ ball
            plus, minus = jnp.split(jax.nn.softmax(free, axis=0), 2)
            y = (activation(y) if depth else y) @ (limit * (plus - minus))
        return jnp.abs(2 * jnp.mean(signs * y[:, 0]))

    def supremum(key: PRNGKeyArray) -> Array:
        sign_key, *keys = jax.random.split(key, len(shapes) + 1)
        signs = jax.random.rademacher(sign_key, (len(x),), x.dtype)

        def ascend(_: int, logits: list[Array]) -> list[Array]:
            slopes = lax.stop_gradient(jax.grad(agreement)(logits, signs))
            return [
                free + 0.3 * slope / (abs(slope).max(0, keepdims=True) + 1e-30)
                for free, slope in zip(logits, slopes, strict=True)
            ]

        start = [jax.random.normal(k, (2 * n, m)) for k, (n, m) in zip(keys, shapes, strict=True)]
        return agreement(lax.fori_loop(0, steps, ascend, start), signs)

    suprema = compilation.jit(jax.vmap(supremum))(jax.random.split(key, draws))
    return within(suprema.mean(), limit >= 0)
