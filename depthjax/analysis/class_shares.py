"""Tell a change of the class shares from a change of the inputs, by a classifier's logits.

If only the shares change, the target's logits are a mixture of the validation logits of each class.
The best mixture is the one with the least energy distance to the target. Whatever distance remains
is due to the inputs.
"""

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import euclidean_distances

from depthjax.analysis.calibration import log_odds

_MAX_EXAMPLES = 3000  # of each set, since the distance takes every pair of them


def explain_by_class_shares(
    validation: np.ndarray, labels: np.ndarray, target: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the target's class shares, and how clearly its inputs have changed, from 0 to 1.

    The second number reaches 1 when the best shares leave half of the distance between the two
    sets unexplained. If the sets differ by no more than chance, the shares are the validation's.
    """
    shares = np.bincount(labels, minlength=target.shape[1]) / len(labels)
    classes, random = np.flatnonzero(shares), np.random.default_rng(0)
    per_class = max(_MAX_EXAMPLES // len(classes), 3)
    rows = np.concatenate(
        [random.permutation(np.flatnonzero(labels == label))[:per_class] for label in classes]
    )
    validation, target = validation[rows], target[random.permutation(len(target))[:_MAX_EXAMPLES]]
    is_in_class = (labels[rows, None] == classes).astype(float)
    centred = [logits - logits.mean(1, keepdims=True) for logits in (validation, target)]
    in_logits = _EnergyDistance(centred[0], centred[1], is_in_class)
    # Among many logits a loss of confidence hardly shows, so it is measured by itself too.
    odds = [log_odds(logits)[:, None] for logits in (validation, target)]
    in_confidence = _EnergyDistance(odds[0], odds[1], is_in_class)

    old = shares[classes]
    new = in_logits.best_shares(old)
    # This is the scale of the distance between two samples of one distribution. The distance rarely
    # exceeds twice that in one dimension, and varies less in more dimensions.
    noise = 1 / len(target) + new**2 @ (1 / in_logits.counts)
    if in_logits(old) > 2 * noise / np.sqrt(len(shares) - 1):
        shares[classes] = new
    unexplained = max(in_logits(new) - noise / 2, in_confidence(new) - 2 * noise)
    if unexplained <= 0:
        return shares, 0.0
    total = max(in_logits(old), unexplained)
    return shares, float(min(2 * np.sqrt(unexplained / total), 1))  # energy is a squared distance


class _EnergyDistance:
    """The energy distance from the target to a mixture of classes, as a function of its shares.

    It is in units of the mean distance between two validation examples.
    """

    def __init__(self, validation: np.ndarray, target: np.ndarray, is_in_class: np.ndarray) -> None:
        counts, distances = is_in_class.sum(0), euclidean_distances(validation)
        self.counts, self.unit = counts, max(distances.mean(), 1e-6)
        pairs = np.maximum(np.outer(counts, counts) - np.diag(counts), 1)
        self.between_classes = is_in_class.T @ distances @ is_in_class / pairs
        self.to_classes = euclidean_distances(target, validation).mean(0) @ is_in_class / counts
        self.within_target = euclidean_distances(target).mean(0).sum() / max(len(target) - 1, 1)

    def __call__(self, shares: np.ndarray) -> float:
        within_mixture = shares @ self.between_classes @ shares
        return (2 * self.to_classes @ shares - within_mixture - self.within_target) / self.unit

    def best_shares(self, start: np.ndarray) -> np.ndarray:
        """Return the shares with the least distance.

        Counting each example's distance to itself makes the problem convex, and keeps a class with
        few examples from winning by luck.
        """
        between = self.between_classes - np.diag(self.between_classes.diagonal() / self.counts)

        def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
            shares = weights / weights.sum()
            slopes = 2 * (self.to_classes - between @ shares) / self.unit
            value = slopes @ shares + shares @ between @ shares / self.unit
            return value, (slopes - slopes @ shares) / weights.sum()

        weights = minimize(objective, start, jac=True, bounds=[(1e-9, None)] * len(start)).x
        return weights / weights.sum()
