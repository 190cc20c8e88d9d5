"""Margins and the margin-penalised losses of Sun, Chen, Wang, Liu and Liu (2016).

As in optax: predictions come first, labels are integers, classes lie on the last axis, and
there is one value per example, in at least float32. A label outside `[0, classes)` gives NaN,
because values cannot raise under `jit`. Wrong shapes raise `ValueError`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

__all__ = [
    "cross_entropy",
    "margin",
    "margin_cross_entropy",
    "margin_error",
    "margin_penalty",
    "pairwise_margin_cross_entropy",
    "pairwise_margin_penalty",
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


# The penalties, keyed by the values of the config key `loss.penalty`.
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
