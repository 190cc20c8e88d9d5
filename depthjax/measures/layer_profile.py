"""What each layer of a network has achieved: a probe's error, class separation and the margin."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from depthjax import compilation, losses
from depthjax.measures.batching import Examples, StaticModule, Variables, batches, full_precision
from depthjax.measures.taps import tapped_logits

# A layer's output is recognised by the length of its first axis, so that is an unusual number.
_BATCH = 127


class LayerOutputs(NamedTuple):
    """One layer on a set of examples.

    Attributes:
        features: The pooled output for each example.
        margin: The median geometric margin, over the total standard deviation of the output.
    """

    features: np.ndarray
    margin: float


def layer_outputs(
    net: StaticModule,
    variables: Variables,
    inputs: Examples,
    labels: Examples,
    only: tuple[str, ...],
) -> dict[str, LayerOutputs]:
    """Return each layer's outputs by its name, in the network's order. See `tapped_logits`."""
    parts, shares = [], []
    with full_precision():
        for x, y, weights in batches(inputs, labels, _BATCH):
            shares.append(weights.sum())
            within = (weights / weights.sum()).astype(np.float32)
            parts.append(jax.device_get(_of_batch(net, only, variables, x, y, within)))
    found = {}
    for key in sorted(parts[0]):
        features, margins, means, variances = zip(*(part[key] for part in parts), strict=True)
        between = np.square(means - np.average(means, 0, shares)).sum(1)
        deviation = np.sqrt(np.average(variances + between, 0, shares))
        median = np.quantile(np.concatenate(margins)[: len(labels)], 0.5, method="lower")
        margin = float(median / deviation) if deviation else np.nan
        found[key[1]] = LayerOutputs(np.concatenate(features)[: len(labels)], margin)
    return found


@functools.partial(compilation.jit, static_argnums=(0, 1))
def _of_batch(
    net: StaticModule,
    only: tuple[str, ...],
    variables: Variables,
    inputs: Array,
    labels: Array,
    weights: Array,
) -> dict[tuple[int, str], tuple[Array, ...]]:
    """Return each layer's features, geometric margins, mean and total variance, by its position."""

    def margins(nudges: dict) -> tuple[Array, tuple[Array, dict]]:
        outputs: dict[tuple[int, str], Array] = {}

        def tap(name: str, output: Array) -> Array:
            outputs[key := (len(outputs), name)] = output
            return output + nudges.get(key, 0)

        each = losses.margin(tapped_logits(net.module, variables, inputs, tap, only), labels)
        return each.sum(), (each, outputs)

    # The gradient in a zero that is added to an output is the gradient in that output.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(margins, {})[1][1])
    gradients, (each, outputs) = jax.grad(margins, has_aux=True)(zeros)
    found: dict[tuple[int, str], tuple[Array, ...]] = {}
    for key, output in outputs.items():
        flat, slopes = (x.reshape(len(x), -1).astype(jnp.float32) for x in (output, gradients[key]))
        geometric = jnp.where(each == 0, 0, each / jnp.linalg.norm(slopes, axis=1))
        mean = weights @ flat
        variance = weights @ jnp.square(flat - mean[None]).sum(1)
        found[key] = pooled(output.astype(jnp.float32)), geometric, mean, variance
    return found


def pooled(outputs: Array) -> Array:
    """Reduce each example's output to a vector.

    Maps are averaged within each quadrant. A sequence gives its first token, which is the class
    token if it has one, and the mean of its tokens.
    """
    if outputs.ndim == 3:
        return jnp.hstack([outputs[:, 0], outputs.mean(1)])
    if outputs.ndim == 4:
        rows = jnp.array_split(outputs, min(2, outputs.shape[1]), 1)
        cells = (cell for row in rows for cell in jnp.array_split(row, min(2, row.shape[2]), 2))
        return jnp.hstack([cell.mean((1, 2)) for cell in cells])
    return outputs.mean(range(1, outputs.ndim - 1)).reshape(len(outputs), -1)


def fit_probe(features: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Fit logistic regression on standardised features, and return its function to classes."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
        return probe.fit(features, labels).predict


def separation(features: np.ndarray, labels: np.ndarray) -> float:
    """Return tr(Σ_within Σ_between⁺) of He and Su (2023). It is small if classes are far apart.

    Examples:
        >>> round(separation(np.array([[-3.0], [-1], [1], [3]]), np.array([0, 0, 1, 1])), 9)
        0.25
    """
    features = features.astype(float)
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.stack([features[classes == index].mean(0) for index in range(len(counts))])
    # Σ_between is BᵀB for this B, so its pseudo-inverse is B⁺(B⁺)ᵀ, which needs no large matrix.
    between = np.sqrt(counts / len(labels))[:, None] * (means - features.mean(0))
    if not between.any():
        return np.nan
    whitened = (features - means[classes]) @ np.linalg.pinv(between, rtol=1e-6)
    return float(np.square(whitened).sum(1).mean())
