"""The uncertainty that comes from testing on a sample of examples, which more seeds do not shrink.

docs/intervals.md explains the method.
"""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit


class Sample(NamedTuple):
    """A test set.

    Attributes:
        name: Equal names mean the same examples in the same order. Others are independent.
        groups: Each example's group, if examples of one group are not independent.
        classes: Each example's class, if every class weighs the same, as in the balanced error.
    """

    name: Hashable = None
    groups: np.ndarray | None = None
    classes: np.ndarray | None = None

    def weights(self, size: int) -> np.ndarray:
        """Return each example's share of the error."""
        classes = _numbered(self.classes, np.zeros(size, int))
        counts = np.bincount(classes)
        return 1 / (len(counts) * counts[classes])


class SamplingError(NamedTuple):
    """How far an error, or a difference of errors, might move on another such test set.

    Attributes:
        deviation: The standard error.
        skew: The third moment over the variance. It is 1/n for rare errors among n examples.
        freedom: The degrees of freedom of `deviation`.
        counts: The number of independent examples or groups in the rarest class, in the two
            rarest, and so on.
        room: How far the mean would fall (first row) or rise (second row) if all the examples of
            those classes took the most extreme value.
        apart: The size of a difference on the same examples. For an error it is infinite.
    """

    deviation: float
    skew: float
    freedom: float
    counts: np.ndarray
    room: np.ndarray
    apart: float

    def margins(self, tail: float) -> np.ndarray:
        """Return how far the interval extends down and up, missing by `tail` on each side."""
        usual = -stdtrit(self.freedom, tail) * self.deviation
        # Hall's correction lengthens the side to which the examples are skewed. The other side is
        # shortened by half as much, but never so as to decide what McNemar's test does not.
        shift = np.array([-1, 1]) * self.skew * (2 * ndtri(tail) ** 2 + 1) / 6
        shift = np.maximum(np.maximum(shift, shift / 2), min(usual - self.apart, 0))
        # A kind of example this common could be absent from the sample by chance.
        unseen = 1 - tail ** (1 / self.counts)
        return np.maximum(usual + shift, (unseen * self.room).max(axis=1))


def sampling_error(
    sample: Sample, terms: list[tuple[float, np.ndarray]], noise: list[np.ndarray]
) -> SamplingError:
    """Return the sampling error of a weighted sum of errors on one test set.

    Args:
        sample: The test set.
        terms: Each weight, with its runs' mistakes as an array of runs by examples.
        noise: For each seed, what it adds to each example's mean by chance. The variance between
            the seeds already counts this, so it is taken out here.
    """
    mean = np.sum([weight * wrong.mean(axis=0) for weight, wrong in terms], axis=0)
    size, weights = len(mean), sample.weights(len(mean))
    classes = _numbered(sample.classes, np.zeros(size, int))
    groups = _numbered(sample.groups, np.arange(size))
    class_sizes = np.bincount(classes)

    # A large group pulls its class's mean towards itself, and so its residual is scaled up. A
    # class with only one group has no residual of its own, and is set against the overall mean.
    pair = _numbered(groups * len(class_sizes) + classes, groups)
    pair_sizes = np.bincount(pair)[pair]
    is_alone = pair_sizes == class_sizes[classes]
    rest = np.where(is_alone, 1, 1 - pair_sizes / class_sizes[classes])
    scale = weights / (np.sqrt(rest) if sample.groups is None else rest)  # unbiased, or jackknife

    def by_class(row: np.ndarray) -> np.ndarray:
        return np.bincount(classes, row) / class_sizes

    def residuals(row: np.ndarray) -> np.ndarray:
        centre = np.where(is_alone, weights @ row, by_class(row)[classes])
        return np.bincount(groups, scale * (row - centre))

    found = residuals(mean)
    variance = found @ found
    of_seeds = sum(each @ each for each in map(residuals, noise))

    least = sum(min(weight, 0) for weight, _ in terms)
    most = sum(max(weight, 0) for weight, _ in terms)
    room = np.array([by_class(mean) - least, most - by_class(mean)]) / len(class_sizes)
    is_paired = least < 0 < most
    if is_paired and sample.groups is not None:
        room *= _concentration([row for _, wrong in terms for row in wrong], groups, weights)
    shares = np.bincount(groups, weights)
    counts = class_sizes**2 / np.bincount(classes, pair_sizes)  # Kish's effective number of groups
    rarest_first = np.argsort(counts)
    return SamplingError(
        deviation=math.sqrt(max(variance - of_seeds, 0)),
        skew=found**2 @ found / variance if variance else 0.0,
        freedom=float(1 / (shares @ shares) - 1) if len(shares) > 1 else math.nan,
        counts=counts[rarest_first].cumsum(),
        room=room[:, rarest_first].cumsum(axis=1),
        apart=abs(weights @ mean) if is_paired else math.inf,
    )


def _concentration(runs: list[np.ndarray], groups: np.ndarray, weights: np.ndarray) -> float:
    """Return the error rate of the group in which a typical mistake lies.

    One more group, wholly wrong, is counted in, so that a few mistakes cannot make it small.
    """
    errors = np.array([np.bincount(groups, weights * wrong) for wrong in runs])
    rates = errors / np.bincount(groups, weights)
    added = len(runs) / errors.shape[1]
    return float((np.sum(errors * rates) + added) / (errors.sum() + added))


def _numbered(names: np.ndarray | None, default: np.ndarray) -> np.ndarray:
    """Number the distinct names from 0, or return `default` if there are no names."""
    return default if names is None else np.unique(names, return_inverse=True)[1]
