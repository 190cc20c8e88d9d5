"""Margins, the margin-penalised losses of Sun and others (2016), and baselines to compare with.

As in optax: predictions come first, labels are integers, classes lie on the last axis, and
there is one value per example, in at least float32. A label outside `[0, classes)` gives NaN,
because values cannot raise under `jit`. Wrong shapes raise `ValueError`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

__all__ = [
    "adjusted_cross_entropy",
    "cross_entropy",
    "focal_cross_entropy",
    "geometric_margin",
    "geometric_margin_penalty",
    "margin",
    "margin_cross_entropy",
    "margin_error",
    "margin_penalty",
    "pairwise_margin_cross_entropy",
    "pairwise_margin_penalty",
    "squared_loss",
]

Scores = Float[ArrayLike, "*batch classes"]
Labels = Int[ArrayLike, "*batch"]
PerExample = Float[Array, "*batch"]


def margin(scores: Scores, labels: Labels) -> PerExample:
    """The true class's score minus the best other score: positive if and only if correct.

    Args:
        scores: Logits or probabilities, with the classes on the last axis.
        labels: An integer class index for each example.

    Returns:
        One value for each example.

    Examples:
        >>> margin(jnp.array([[2.0, 1.0, 0.0], [0.0, 3.0, 1.0]]), jnp.array([0, 2])).tolist()
        [1.0, -2.0]
    """
    scores, is_true = _checked(scores, labels)
    true = jnp.sum(scores, axis=-1, where=is_true)
    runner_up = jnp.max(scores, axis=-1, where=~is_true, initial=-jnp.inf)
    return jnp.where(is_true.any(-1) & ~jnp.isnan(scores).any(-1), true - runner_up, jnp.nan)


def margin_error(
    scores: Scores, labels: Labels, gamma: Float[ArrayLike, "*gammas"]
) -> Float[Array, "*gammas"]:
    """The fraction of examples whose margin is at most `gamma`; an array of gammas gives a curve.

    Ties count as errors. Any NaN score gives NaN, so a diverged network never looks perfect.

    Args:
        scores: Logits or probabilities, with the classes on the last axis.
        labels: An integer class index for each example.
        gamma: A margin, or an array of them.

    Returns:
        A fraction for each `gamma`.

    Examples:
        >>> margin_error(jnp.array([[2.0, 1.0], [0.0, 3.0]]), jnp.array([0, 1]), [0, 1, 3]).tolist()
        [0.0, 0.5, 1.0]
    """
    margins, gamma = margin(scores, labels).ravel(), jnp.asarray(gamma)
    below = jax.vmap(lambda one: one <= gamma)(margins)
    unknown = jnp.isnan(margins).any() | jnp.isnan(gamma)
    return jnp.where(unknown, jnp.nan, below.mean(0, dtype=margins.dtype))


def margin_penalty(logits: Scores, labels: Labels) -> PerExample:
    """P1 = (1 − softmax margin)², in [0, 4]. Tied runners-up share its gradient equally.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.

    Returns:
        One value for each example.

    Examples:
        >>> found = margin_penalty(jnp.array([2.0, 1.0, 0.0]), 0)
        >>> print(f"{found:.3g}")
        0.336
    """
    shortfalls, is_true = _shortfalls(logits, labels)
    return _nan_if_unlabelled(shortfalls.max(-1) ** 2, is_true)


def pairwise_margin_penalty(logits: Scores, labels: Labels) -> PerExample:
    """P2, the mean over wrong classes k of (1 − s_y + s_k)², for s = softmax(logits).

    P2 ≤ P1 ≤ (classes − 1)·P2. The paper calls P2 an upper bound on P1, which it is not.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.

    Returns:
        One value for each example.

    Examples:
        >>> found = pairwise_margin_penalty(jnp.array([2.0, 1.0, 0.0]), 0)
        >>> print(f"{found:.3g}")
        0.258
    """
    shortfalls, is_true = _shortfalls(logits, labels)
    return _nan_if_unlabelled((shortfalls**2).sum(-1) / (is_true.shape[-1] - 1), is_true)


def margin_cross_entropy(logits: Scores, labels: Labels, *, weight: ArrayLike) -> PerExample:
    """C1 = cross-entropy + `weight`·P1. The weight may be traced; a negative one gives NaN.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.
        weight: The penalty's weight λ: one number, or one for each example.

    Returns:
        One value for each example.

    Examples:
        >>> round(float(margin_cross_entropy(jnp.array([2.0, 1.0, 0.0]), 0, weight=1.0)), 4)
        0.7434
    """
    return cross_entropy(logits, labels) + weighted(margin_penalty(logits, labels), weight)


def pairwise_margin_cross_entropy(
    logits: Scores, labels: Labels, *, weight: ArrayLike
) -> PerExample:
    """C2 = cross-entropy + `weight`·P2. The weight may be traced; a negative one gives NaN.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.
        weight: The penalty's weight λ: one number, or one for each example.

    Returns:
        One value for each example.

    Examples:
        >>> logits = jnp.array([2.0, 1.0, 0.0])
        >>> round(float(pairwise_margin_cross_entropy(logits, 0, weight=1.0)), 4)
        0.6657
    """
    penalty = pairwise_margin_penalty(logits, labels)
    return cross_entropy(logits, labels) + weighted(penalty, weight)


def cross_entropy(logits: Scores, labels: Labels) -> PerExample:
    """The softmax cross-entropy, which the paper calls C.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.

    Returns:
        One value for each example.

    Examples:
        >>> found = cross_entropy(jnp.array([2.0, 1.0, 0.0]), 0)
        >>> print(f"{found:.3g}")
        0.408
    """
    logits, is_true = _checked(logits, labels)
    return _nan_if_unlabelled(-jnp.sum(jax.nn.log_softmax(logits), -1, where=is_true), is_true)


def focal_cross_entropy(logits: Scores, labels: Labels, *, gamma: ArrayLike = 2.0) -> PerExample:
    """The focal loss −(1 − s_y)^γ·ln s_y of Lin and others (2017), for s = softmax(logits).

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.
        gamma: How much less the easy examples count. 0 gives the cross-entropy, and a negative
            value gives NaN.

    Returns:
        One value for each example.

    Examples:
        >>> print(f"{focal_cross_entropy(jnp.array([2.0, 1.0, 0.0]), 0):.3g}")
        0.0457
    """
    logits, is_true = _checked(logits, labels)
    # Working with ln(1 − s_y) keeps the gradient finite at s_y = 1, also for γ < 1.
    log_probabilities = jnp.maximum(jax.nn.log_softmax(logits), -1e30)
    log_wrong = jax.nn.logsumexp(log_probabilities, -1, where=~is_true)
    focus = jnp.where(jnp.asarray(gamma) >= 0, jnp.exp(gamma * log_wrong), jnp.nan)
    return focus * cross_entropy(logits, labels)


def adjusted_cross_entropy(
    logits: Scores,
    labels: Labels,
    *,
    class_shares: Float[ArrayLike, " classes"],
    tau: ArrayLike = 1.0,
) -> PerExample:
    """The logit-adjusted loss of Menon and others (2021): the cross-entropy of z + τ·ln π.

    It is for training on long-tailed data. Predict with the plain logits z.

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.
        class_shares: Each class's share π of the training set. Counts give the same result.
        tau: The strength τ. 1 aims at the balanced error, and 0 gives the cross-entropy.

    Returns:
        One value for each example.

    Examples:
        >>> found = adjusted_cross_entropy(jnp.zeros(2), 1, class_shares=jnp.array([0.9, 0.1]))
        >>> print(f"{found:.3g}")
        2.3
    """
    logits, shares = _checked(logits, labels)[0], jnp.asarray(class_shares, float)
    if shares.shape != logits.shape[-1:]:
        raise ValueError(
            f"class_shares has shape {shares.shape}, but needs one number for each of the "
            f"{logits.shape[-1]} classes."
        )
    offsets = jax.scipy.special.xlogy(tau, shares)
    return cross_entropy(logits + jnp.broadcast_to(offsets, logits.shape), labels)


def squared_loss(logits: Scores, labels: Labels) -> PerExample:
    """The mean over classes of (logit − one-hot label)², as in Hui and Belkin (2021).

    Args:
        logits: Unnormalised scores, with the classes on the last axis.
        labels: An integer class index for each example.

    Returns:
        One value for each example.

    Examples:
        >>> float(squared_loss(jnp.array([2.0, 1.0, 0.0, 0.0]), 0))
        0.5
    """
    logits, is_true = _checked(logits, labels)
    return _nan_if_unlabelled(jnp.mean((logits - is_true) ** 2, -1), is_true)


def geometric_margin(
    function: Callable[[Array], Array], inputs: ArrayLike, labels: Labels
) -> PerExample:
    """The logit margin divided by the norm of its gradient (Elsayed and others 2018).

    For a linear model, it is the signed distance from the input to the boundary with the best other
    class. For any other model it is that distance to first order. Scaling the logits does not
    change it. It is infinite where the logits do not depend on the input.

    Args:
        function: Maps a batch of inputs to logits, treating each example by itself. For the margin
            at a hidden layer, pass the rest of the network and that layer's outputs.
        inputs: The batch, whose first axes are those of `labels`.
        labels: An integer class index for each example.

    Returns:
        One value for each example, in the units of the inputs.

    Examples:
        >>> weights = jnp.array([[3.0, 0.0], [4.0, 0.0]])
        >>> geometric_margin(lambda x: x @ weights, jnp.array([[1.0, 3.0]]), jnp.array([0]))
        Array([3.], dtype=float32)
    """
    return _ratio(*_margin_and_slope(*jax.vjp(function, _as_floats(inputs)), labels))


def geometric_margin_penalty(
    function: Callable[[Array], Array],
    inputs: ArrayLike,
    labels: Labels,
    *,
    distance: ArrayLike = 1.0,
) -> PerExample:
    """The penalty 1 − d/`distance` on the geometric margin d, clipped to [0, 2].

    As in Elsayed and others (2018), the gradient's norm counts as a constant when the penalty is
    differentiated, and an example that is far on the wrong side adds no gradient.

    Args:
        function: Maps a batch of inputs to logits, treating each example by itself.
        inputs: The batch, whose first axes are those of `labels`.
        labels: An integer class index for each example.
        distance: The margin above which there is no penalty, in the units of the inputs.

    Returns:
        One value for each example.

    Examples:
        >>> weights, inputs = jnp.array([[3.0, 0.0], [4.0, 0.0]]), jnp.array([[1.0, 3.0]])
        >>> geometric_margin_penalty(lambda x: x @ weights, inputs, jnp.array([0]), distance=4)
        Array([0.25], dtype=float32)
    """
    return geometric_penalty_from(*jax.vjp(function, _as_floats(inputs)), labels, distance)


def geometric_penalty_from(
    logits: Array, pullback: Callable, labels: Labels, distance: ArrayLike
) -> PerExample:
    """Compute `geometric_margin_penalty` from the result of `jax.vjp`, to share a forward pass."""
    margins, slopes = _margin_and_slope(logits, pullback, labels)
    return jnp.clip(1 - _ratio(margins, jax.lax.stop_gradient(slopes) * distance), 0, 2)


def _margin_and_slope(logits: Array, pullback: Callable, labels: Labels) -> tuple[Array, Array]:
    """Return each example's logit margin, and the norm of its gradient in that example's input."""
    scores, is_true = _checked(logits, labels)
    runner_up = jnp.argmax(jnp.where(is_true, -jnp.inf, scores), -1)
    direction = is_true - jax.nn.one_hot(runner_up, scores.shape[-1])
    (gradients,) = pullback(direction.astype(logits.dtype))
    squares = jnp.sum(gradients.reshape(*runner_up.shape, -1).astype(scores.dtype) ** 2, -1)
    slopes = jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))
    return margin(scores, labels), slopes


def _ratio(margins: Array, slopes: Array) -> Array:
    """Divide, with a finite gradient where a slope is 0. A margin of 0 then stays 0."""
    without_slope = jax.lax.stop_gradient(jnp.where(margins == 0, 0, margins * jnp.inf))
    return jnp.where(slopes == 0, without_slope, margins / jnp.where(slopes == 0, 1, slopes))


def _as_floats(inputs: ArrayLike) -> Array:
    inputs = jnp.asarray(inputs)
    return inputs if jnp.issubdtype(inputs.dtype, jnp.floating) else inputs.astype(float)


# The losses, and the penalties on logits, by their names in `loss.base` and `loss.penalty`.
BASES: dict[str, Callable[..., PerExample]] = {
    "focal": focal_cross_entropy,
    "adjusted": adjusted_cross_entropy,
    "squared": squared_loss,
}
PENALTIES = {"margin": margin_penalty, "pairwise": pairwise_margin_penalty}


def _shortfalls(logits: Scores, labels: Labels) -> tuple[Array, Array]:
    """Return 1 − s_y + s_k for each wrong class k and 0 for the true class, and its mask."""
    logits, is_true = _checked(logits, labels)
    wrong = jnp.where(is_true, 0, jax.nn.softmax(logits))
    # The wrong classes sum to 1 − s_y without the cancellation that a confident network causes.
    return jnp.where(is_true, 0, wrong.sum(-1, keepdims=True) + wrong), is_true


def weighted(penalty: PerExample, weight: ArrayLike) -> PerExample:
    """Multiply a penalty by its weight. A negative weight gives NaN."""
    weight = jnp.asarray(weight, penalty.dtype)
    if weight.shape not in ((), penalty.shape):
        raise ValueError(
            f"weight has shape {weight.shape}, but must be one number or one per example, "
            f"{penalty.shape}. Use jax.vmap for several weights."
        )
    return jnp.where(weight >= 0, weight * penalty, jnp.nan)


def _nan_if_unlabelled(values: PerExample, is_true: Array) -> PerExample:
    return jnp.where(is_true.any(-1), values, jnp.nan)


def _checked(
    scores: Scores, labels: Labels
) -> tuple[Float[Array, "*batch classes"], Bool[Array, "*batch classes"]]:
    """Check the shapes. Return the scores in at least float32, and a mask of the true classes."""
    scores, labels = jnp.asarray(scores), jnp.asarray(labels)
    if scores.ndim == 0 or scores.shape[-1] < 2:
        raise ValueError(
            f"The predictions have shape {scores.shape}, but their last axis must hold at least "
            "two classes. For a single logit z, pass jnp.stack([0 * z, z], axis=-1)."
        )
    if labels.shape != scores.shape[:-1]:
        raise ValueError(
            f"labels has shape {labels.shape}, but predictions of shape {scores.shape} need "
            f"{scores.shape[:-1]}. Pass one class index per example."
        )
    if not jnp.issubdtype(labels.dtype, jnp.integer):
        raise ValueError(f"labels must be integer class indices, not {labels.dtype}.")
    if scores.dtype != jnp.float64:
        scores = scores.astype(jnp.float32)
    return scores, jax.nn.one_hot(labels.astype(int), scores.shape[-1], dtype=bool)
