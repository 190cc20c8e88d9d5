"""How well a classifier's confidence matches its accuracy, and what it says of new examples."""

from typing import NamedTuple

import numpy as np

_BINS = 15
_HOTTEST = 100.0  # and its inverse is the coldest


class Calibrated(NamedTuple):
    """What a classifier's validation examples say of its confidence."""

    temperature: float
    threshold: float  # in log odds; as many validation examples lie below it as were wrong
    calibration_error: float

    def estimated_error(self, logits: np.ndarray) -> float:
        """The share of examples below the threshold: ATC (Garg and others 2022). It is no bound."""
        odds = log_odds(logits, self.temperature)
        return float(np.mean((odds < self.threshold) | np.isneginf(odds)))


def calibrate(logits: np.ndarray, labels: np.ndarray) -> Calibrated:
    """Fit a temperature (Guo and others 2017), and then the threshold, to labelled examples.

    Without an error among them the best temperature would be 0, so it stays 1.

    Examples:
        >>> round(calibrate(np.array([[2.0, 0.0]] * 4), np.array([0, 0, 0, 1])).temperature, 4)
        1.8205
    """
    right, finite = are_right(logits, labels), np.isfinite(logits).all(1)
    temperature = 1.0 if right[finite].all() else _temperature(logits[finite], labels[finite])
    threshold = np.append(np.sort(log_odds(logits, temperature)), np.inf)[np.sum(~right)]
    missed = calibration_error(confidences(logits, temperature), right)
    return Calibrated(temperature, float(threshold), missed)


def are_right(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A tie is an error, as is a logit that is not finite, or a label that no logit stands for."""
    is_true = labels[:, None] == np.arange(logits.shape[1])
    own, other = (logits.max(1, where=where, initial=-np.inf) for where in (is_true, ~is_true))
    return (own > other) & np.isfinite(logits).all(1)


def log_odds(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """Of the likeliest class, or −∞ if a logit is not finite. Probabilities near 1 would tie."""
    finite = np.isfinite(logits).all(1)
    ranked = np.sort(np.where(finite[:, None], logits, 0).astype(float), axis=1) / temperature
    return np.where(finite, ranked[:, -1] - np.logaddexp.reduce(ranked[:, :-1], axis=1), -np.inf)


def confidences(logits: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    """The probability of the likeliest class, or NaN if a logit is not finite."""
    odds = log_odds(logits, temperature)
    return np.where(np.isneginf(odds), np.nan, np.exp(-np.logaddexp(0, -odds)))


def _temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The cross-entropy is convex in 1/T, so the sign of its slope can be bisected."""
    centred = logits.astype(float) - logits.max(1, keepdims=True)
    own, low, high = centred[np.arange(len(labels)), labels].mean(), 1 / _HOTTEST, _HOTTEST
    for _ in range(24):
        weights = np.exp(centred / (middle := (low * high) ** 0.5))
        is_too_sure = np.mean((weights * centred).sum(1) / weights.sum(1)) > own
        low, high = (middle, high) if is_too_sure else (low, middle)
    return float(middle)


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """ECE: the mean distance between confidence and accuracy, over 15 equal bins (a, b].

    An example without a confidence counts as a fully confident one.

    Examples:
        >>> round(calibration_error(np.full(4, 0.880797), np.array([1, 1, 1, 0])), 6)
        0.130797
    """
    confidences = np.nan_to_num(confidences.astype(float), nan=1.0)
    bins = np.clip(np.ceil(confidences * _BINS).astype(int) - 1, 0, _BINS - 1)
    return float(np.abs(np.bincount(bins, right - confidences)).sum() / len(right))
