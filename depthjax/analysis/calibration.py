"""Temperature scaling, calibration error, and the confidence below which errors are expected."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax

from depthjax.analysis.correctness import is_wrong

_BINS = 15
_MAX_TEMPERATURE = 100.0  # its inverse is the minimum
_TIE_TOLERANCE = 1e-4  # equal inputs can get slightly different logits on another machine


class Threshold(NamedTuple):
    """A score below which examples count as errors. Of those equal to it, `tied_share` count."""

    score: float
    tied_share: float

    @staticmethod
    def fit(scores: np.ndarray, errors: int) -> "Threshold":
        """Return the threshold that counts exactly `errors` of these examples."""
        score = float(np.append(np.sort(scores), np.inf)[errors])
        below, tied = _count_below_and_tied(scores, score)
        return Threshold(score, (errors - below) / max(tied, 1))

    def error(self, scores: np.ndarray) -> float:
        """Return the share of these examples that count as errors."""
        below, tied = _count_below_and_tied(scores, self.score)
        return (below + self.tied_share * tied) / len(scores)


def _count_below_and_tied(scores: np.ndarray, threshold: float) -> tuple[int, int]:
    is_tied = np.isclose(scores, threshold, _TIE_TOLERANCE, _TIE_TOLERANCE)
    return int(np.sum((scores < threshold) & ~is_tied)), int(is_tied.sum())


class Calibration(NamedTuple):
    """A temperature and a confidence threshold that were fitted to validation examples."""

    temperature: float
    threshold: float  # in log odds
    tied_share: float
    calibration_error: float

    def estimated_error(self, logits: np.ndarray) -> float:
        """Return the share of examples below the threshold (ATC, by Garg and others 2022)."""
        return Threshold(self.threshold, self.tied_share).error(log_odds(logits, self.temperature))

    def error_unless_tied(self, logits: np.ndarray) -> float | None:
        """Return that share without `tied_share`, or None if ties could move it by over 1%."""
        below, tied = _count_below_and_tied(log_odds(logits, self.temperature), self.threshold)
        return below / len(logits) if tied <= max(1, 0.01 * len(logits)) else None


def calibrate(logits: np.ndarray, labels: np.ndarray) -> Calibration:
    """Fit a temperature (Guo and others 2017), and then a threshold, to labelled examples.

    If no example is wrong, the best temperature would be 0, so it stays 1.

    Examples:
        >>> round(calibrate(np.array([[2.0, 0.0]] * 4), np.array([0, 0, 0, 1])).temperature, 4)
        1.8205
    """
    wrong, finite = is_wrong(logits, labels), np.isfinite(logits).all(1)
    temperature = _fit_temperature(logits[finite], labels[finite]) if wrong[finite].any() else 1.0
    threshold = Threshold.fit(log_odds(logits, temperature), wrong.sum())
    confidences = probabilities(logits, temperature).max(1)
    return Calibration(temperature, *threshold, calibration_error(confidences, ~wrong))


def _fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    logits, rows = logits.astype(float), np.arange(len(labels))

    def cross_entropy(log_temperature: float) -> float:
        return -log_softmax(logits / np.exp(log_temperature), axis=1)[rows, labels].mean()

    limit = np.log(_MAX_TEMPERATURE)
    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-limit, limit)).x))


def probabilities(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Return each class's probability. An example with a logit that is not finite gets NaN."""
    finite = np.isfinite(logits).all(1, keepdims=True)
    return softmax(np.where(finite, logits, np.nan).astype(float) / temperature, axis=1)


def log_odds(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Return the log odds of the likeliest class, or −∞ if a logit is not finite.

    They rank examples as confidence does, but do not round to a tie near a probability of 1.
    """
    finite = np.isfinite(logits).all(1)
    ranked = np.sort(np.where(finite[:, None], logits, 0).astype(float), axis=1) / temperature
    return np.where(finite, ranked[:, -1] - logsumexp(ranked[:, :-1], axis=1), -np.inf)


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """Return the mean distance between confidence and accuracy over 15 equal bins (ECE).

    An example whose confidence is NaN counts as fully confident.

    Examples:
        >>> round(calibration_error(np.full(4, 0.880797), np.array([1, 1, 1, 0])), 6)
        0.130797
    """
    confidences = np.nan_to_num(confidences.astype(float), nan=1.0)
    bins = np.clip(np.ceil(confidences * _BINS).astype(int) - 1, 0, _BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))
