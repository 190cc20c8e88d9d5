"""Measures of how much noise on the weights a network tolerates.

The noise has deviation σ, or sqrt(σ²w² + ε²) if magnitude-aware. The code of Dziugaite and others
(2020) passes the variances as deviations, so its σ differs from this one.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from depthjax import compilation
from depthjax.bounds.domain import NotApplicable
from depthjax.measures import batching
from depthjax.measures.batching import Examples, StaticModule, Variables, batches, checked_module
from depthjax.measures.folding import fold, kernels
from depthjax.measures.predictions import batch_margins

_EPSILON = 1e-3
_CHANGE, _TOLERANCE = 0.1, 0.01  # of the training accuracy
_MAX_SIGMA, _MAX_BISECTIONS, _DRAWS = 2.0, 15, 10


@batching.full_precision()
def tolerated_noise(
    module: nn.Module,
    variables: Variables,
    inputs: Examples,
    labels: Examples,
    *,
    magnitude_aware: bool = False,
    examples: int | None = 256,
    seed: int = 0,
) -> float:
    """The σ at which Gaussian noise on the folded parameters changes the accuracy by 0.1.

    It bisects [0, 2] at most 15 times, and stops when the mean change over 10 fresh draws is
    within 0.01 of 0.1. The search cannot be differentiated or put under `jax.jit`.

    Args:
        module: The network.
        variables: Its variables.
        inputs: The training examples.
        labels: Their class indices.
        magnitude_aware: Whether each parameter's noise is in proportion to it.
        examples: Each draw of the noise is evaluated on its own random sample of this size, so
            the cost does not grow with the data. None uses all the examples.
        seed: The seed of the noise and of the samples.

    Returns:
        σ, for `flatness` and `pac_bayes`.

    Raises:
        NotApplicable: If no σ in that range has that effect, as for a network that only guesses.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2, bias=False)], (1, 1, 1)))
        >>> variables = {"params": {"dense1": {"kernel": jnp.array([[1.0, 0.0]])}}}
        >>> 0.2 < tolerated_noise(net, variables, np.ones((9, 1, 1, 1)), np.zeros(9, int)) < 1.5
        True
    """
    net, random = checked_module(module, inputs, labels), np.random.default_rng(seed)
    inputs, labels = np.asarray(inputs), np.asarray(labels)

    def accuracy(variables: Variables, rows: np.ndarray) -> float:
        parts = batches(inputs[rows], labels[rows])
        found = [(batch_margins(net, variables, x, y), weights) for x, y, weights in parts]
        return sum((np.asarray(margins) > 0) @ weights for margins, weights in found)

    size = min(examples or len(labels), len(labels))
    samples = [random.choice(len(labels), size, replace=False) for _ in range(_DRAWS)]
    clean = np.array([accuracy(variables, rows) for rows in samples])

    def change_at(sigma: float) -> float:
        # Remaining draws count as 100% accurate, so a σ that is far too large stops early.
        noisy = np.ones(_DRAWS)
        for draw, each in enumerate(random.integers(2**31, size=_DRAWS).tolist()):
            perturbed = _perturbed(net, variables, sigma, magnitude_aware, each)
            noisy[draw] = accuracy(perturbed, samples[draw])
            if np.mean(clean - noisy) > _CHANGE + _TOLERANCE:
                break
        return abs(np.mean(clean - noisy))

    low, high = 0.0, _MAX_SIGMA
    for _ in range(_MAX_BISECTIONS):
        sigma = (low + high) / 2
        change = change_at(sigma)
        if abs(change - _CHANGE) < _TOLERANCE:
            return sigma
        low, high = (low, sigma) if change > _CHANGE else (sigma, high)
    if low == 0 or high == _MAX_SIGMA:
        raise NotApplicable(f"no σ up to {_MAX_SIGMA:g} changes its training accuracy by {_CHANGE}")
    return sigma


def flatness(sigma: ArrayLike) -> Array:
    """1/σ², which despite its customary name is larger for a sharper minimum.

    Args:
        sigma: From `tolerated_noise`, plain or magnitude-aware.

    Returns:
        The measure.

    Examples:
        >>> float(flatness(0.5))
        4.0
    """
    return 1 / jnp.asarray(sigma, float) ** 2


def pac_bayes(
    module: nn.Module,
    variables: Variables,
    initial: Variables,
    input_shape: Sequence[int],
    *,
    sigma: ArrayLike,
    size: ArrayLike,
    magnitude_aware: bool = False,
    from_origin: bool = False,
) -> Float[Array, ""]:
    """The complexity term of a PAC-Bayes bound, as a measure. It certifies nothing.

    With ω folded kernel weights w, u = w − w⁰ and ε = 0.001, it is ln(m/σ) + 10 plus

        ‖u‖²/4σ²     or     ¼·Σᵢ ln[(ε² + (σ² + 1)‖u‖²/ω) / (ε² + σ²(wᵢ − w⁰ᵢ)²)]

    Args:
        module: The network.
        variables: Its trained variables. The result is differentiable in them, and in `sigma`.
        initial: The variables that training started from.
        input_shape: The shape of one input, without the batch.
        sigma: From `tolerated_noise`, with the same `magnitude_aware`.
        size: The number m of training examples.
        magnitude_aware: Whether to use the second formula.
        from_origin: Whether u is w itself.

    Returns:
        The measure.

    Examples:
        >>> from depthjax.architecture import Architecture, Dense
        >>> from depthjax.nn import Network
        >>> net = Network(Architecture([Dense(2)], (1, 1, 3)))
        >>> initial = net.init(jax.random.key(0), jnp.ones((1, 1, 1, 3)))
        >>> moved = jax.tree.map(lambda array: array + 1, initial)
        >>> round(float(pac_bayes(net, moved, initial, (1, 1, 3), sigma=0.5, size=100)), 2)
        21.3
    """
    net = StaticModule(module, tuple(input_shape))
    return _pac_bayes(net, variables, initial, sigma, size, magnitude_aware, from_origin)


# The boolean options are traced, so that all the variants share one compilation.
@functools.partial(compilation.jit, static_argnums=0)
def _perturbed(
    net: StaticModule, variables: Variables, sigma: float, magnitude_aware: bool, seed: int
) -> Variables:
    weights, unfold = fold(net, variables)
    flat, unravel = ravel_pytree(weights)
    deviation = jnp.where(magnitude_aware, jnp.hypot(sigma * flat, _EPSILON), sigma)
    noise = jax.random.normal(jax.random.key(seed), flat.shape, flat.dtype)
    return unfold(unravel(flat + deviation * noise))


@functools.partial(compilation.jit, static_argnums=0)
def _pac_bayes(
    net: StaticModule,
    variables: Variables,
    initial: Variables,
    sigma: Array,
    size: Array,
    magnitude_aware: bool,
    from_origin: bool,
) -> Array:
    trained = kernels(net, variables)
    moved = trained - kernels(net, initial)
    length = jnp.sum(jnp.where(from_origin, trained, moved) ** 2)
    prior = _EPSILON**2 + (sigma**2 + 1) * length / len(trained)
    by_magnitude = jnp.log(prior / (_EPSILON**2 + (sigma * moved) ** 2)).sum()
    divergence = jnp.where(magnitude_aware, by_magnitude, length / sigma**2) / 4
    return divergence + jnp.log(size / sigma) + 10
