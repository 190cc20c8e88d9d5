"""Estimate a classifier's error on unlabelled examples, whose distribution may have shifted."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import softmax

from depthjax.analysis.calibration import calibrate, probabilities
from depthjax.analysis.class_shares import explain_by_class_shares
from depthjax.analysis.correctness import is_wrong
from depthjax.errors import InputError

METHODS = (
    "reweighted_validation",
    "optimal_transport",
    "thresholded_confidence",
    "scaled_disagreement",
)
_MIN_DISAGREEMENT = 0.1  # times the error; seeds that disagree less make the same mistakes
_SMOOTHING = (0.03, 0.003)  # the weights of the entropy that smooths the transport problem


class ErrorEstimate(NamedTuple):
    """An estimate of the error, which is not a bound.

    Attributes:
        error: The default estimate, which combines the methods.
        spread: The largest estimate in `by_method` minus the smallest.
        by_method: The estimates `thresholded_confidence`, `reweighted_validation` and
            `optimal_transport`, and `scaled_disagreement` if there are seeds that disagree.
        input_shift: 0 if a change of the class shares explains the target's logits, and up to 1 if
            it does not. `reweighted_validation` has the weight 1 − `input_shift` in `error`.
    """

    error: float
    spread: float
    by_method: dict[str, float]
    input_shift: float


def estimate_error(
    validation_logits: ArrayLike, validation_labels: ArrayLike, target_logits: ArrayLike
) -> ErrorEstimate:
    """Estimate a classifier's error on target examples that have no labels.

    If the target differs from the validation set only in its class shares, the estimate is the
    validation error reweighted to those shares. If the inputs have changed, it is the mean of
    optimal transport and scaled disagreement. With one seed, thresholded confidence takes the place
    of disagreement. The logits show which kind of change has happened.

    Args:
        validation_logits: Logits or probabilities on labelled examples that were not trained on,
            of shape (examples, classes) or (seeds, examples, classes). The estimate is for the
            first seed, and the others help to estimate it.
        validation_labels: The class index of each validation example.
        target_logits: The outputs of the same seeds on the target's examples.

    Returns:
        `.error`, each method's estimate in `.by_method`, and their `.spread`, all as fractions.

    Raises:
        InputError: If the arrays do not fit together.

    Examples:
        >>> random = np.random.default_rng(0)
        >>> labels = random.integers(3, size=1000)
        >>> def logits(signal):
        ...     return signal * np.eye(3)[labels] + random.normal(size=(1000, 3))
        >>> validation, target = logits(3.0), logits(2.0)
        >>> round(estimate_error(validation, labels, target).error, 1)
        0.1
    """
    validation, labels, target = _checked(validation_logits, validation_labels, target_logits)
    # An example whose logits are not finite is certainly an error, so it is counted apart.
    is_usable, is_finite = (np.isfinite(logits[0]).all(1) for logits in (validation, target))
    if not (is_usable.any() and is_finite.any()):
        return ErrorEstimate(1.0, 0.0, {}, 1.0)
    validation, labels, target = validation[:, is_usable], labels[is_usable], target[:, is_finite]
    by_method, input_shift = _estimates(validation, labels, target)
    by_method = {
        name: float(np.clip(1 - is_finite.mean() * (1 - value), 0, 1))
        for name, value in by_method.items()
    }
    # Optimal transport assumes that the class shares stay, so it never stands alone.
    partner = by_method.get("scaled_disagreement", by_method["thresholded_confidence"])
    error = (1 - input_shift) * by_method["reweighted_validation"]
    error += input_shift * (by_method["optimal_transport"] + partner) / 2
    spread = max(by_method.values()) - min(by_method.values())
    return ErrorEstimate(float(error), spread, by_method, input_shift)


def _estimates(
    validation: np.ndarray, labels: np.ndarray, target: np.ndarray
) -> tuple[dict[str, float], float]:
    """Return each method's estimate, and the weight of those that assume new inputs."""
    calibration, wrong = calibrate(validation[0], labels), is_wrong(validation[0], labels)
    classes = target.shape[2]
    counts, errors = np.bincount(labels, None, classes), np.bincount(labels, wrong, classes)
    target_shares, input_shift = explain_by_class_shares(validation[0], labels, target[0])
    cost_before, cost_after = (
        transport_cost(probabilities(logits[0], calibration.temperature), counts / len(labels))
        for logits in (validation, target)
    )
    by_method = {
        "thresholded_confidence": calibration.estimated_error(target[0]),
        "reweighted_validation": target_shares @ (errors / np.maximum(counts, 1)),
        "optimal_transport": wrong.mean() + cost_after - cost_before,
    }
    finite_seeds = np.isfinite(validation).all((1, 2)) & np.isfinite(target).all((1, 2))
    before, after = (logits[finite_seeds].argmax(2) for logits in (validation, target))
    if (scaled := scaled_disagreement(wrong.mean(), before, after, classes)) is not None:
        by_method["scaled_disagreement"] = scaled
    return by_method, input_shift


def transport_cost(class_probabilities: np.ndarray, shares: np.ndarray) -> float:
    """Return the least mean of 1 − p(class) over assignments of classes in these shares.

    This is the COT of Lu and others (2023). It is solved in the dual, which has one price for each
    class, so a step takes time and memory in proportion to examples × classes.
    """
    gains, shares = class_probabilities[:, shares > 0], shares[shares > 0]

    def smoothed_dual(prices: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        profits = gains - prices
        assigned = softmax(profits / smoothing, axis=1)
        soft_maximum = profits.max(1) - smoothing * np.log(assigned.max(1))
        return soft_maximum.mean() + prices @ shares, shares - assigned.mean(0)

    prices = np.zeros(len(shares))
    for smoothing in _SMOOTHING:
        prices = minimize(smoothed_dual, prices, smoothing, "L-BFGS-B", jac=True, tol=1e-6).x
    return float(1 - (gains - prices).max(1).mean() - prices @ shares)


def disagreement(predictions: np.ndarray) -> float:
    """Return the share of examples on which two seeds differ, averaged over all pairs of seeds."""
    return float(np.mean([np.mean(a != b) for a, b in itertools.combinations(predictions, 2)]))


def scaled_disagreement(
    error: float, labelled: np.ndarray, target: np.ndarray, classes: int
) -> float | None:
    """Scale the error on labelled examples by how much more the seeds disagree on the target.

    `labelled` and `target` have a row of predicted classes for each seed. The result is None with
    one seed, and where the seeds share their mistakes, as seeds that predict one class do.
    """
    if len(target) < 2 or (before := disagreement(labelled)) < _MIN_DISAGREEMENT * error:
        return None
    one_example = 1 / labelled.shape[1]  # keeps the ratio near 1 when both counts are near 0
    ratio = (error + one_example) / (before + one_example)
    estimate = error + ratio * (disagreement(target) - before)
    return float(np.clip(estimate, 0, max(error, 1 - 1 / classes)))


def _checked(
    validation_logits: ArrayLike, validation_labels: ArrayLike, target_logits: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return logits of shape (seeds, examples, classes), with integer labels."""
    try:
        validation = np.array(validation_logits, float, ndmin=3)
        target = np.array(target_logits, float, ndmin=3)
        labels = np.asarray(validation_labels, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The logits and labels must be arrays of numbers: {error}") from None
    seeds, examples, classes = validation.shape[:3]
    is_alike = validation.ndim == target.ndim == 3 and target.shape[::2] == (seeds, classes)
    if not (is_alike and classes > 1 and validation.size and target.size):
        raise InputError(
            f"The logits have the shapes {np.shape(validation_logits)} and "
            f"{np.shape(target_logits)}. Both must be (examples, classes) or (seeds, examples, "
            "classes), with the same seeds, the same two or more classes, and some examples."
        )
    if labels.shape != (examples,) or not np.isin(labels, range(classes)).all():
        raise InputError(
            f"validation_labels must hold a class index from 0 to {classes - 1} for each of the "
            f"{examples:,} examples in validation_logits. Its shape is {labels.shape}."
        )
    both = np.concatenate([validation, target], axis=1)
    if not ((both < 0).any() or (abs(both.sum(2) - 1) > 0.02).any()):  # they are probabilities
        both = np.log(both, out=np.full_like(both, -np.inf), where=both != 0)
    # A probability of 0 counts as half of the smallest positive one.
    both[np.isneginf(both)] = both.min(where=np.isfinite(both), initial=0) - np.log(2)
    return both[:, :examples], labels.astype(int), both[:, examples:]
