"""Means and their intervals, for runs that share data."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

Limits = tuple[float, float]
ERROR, DIFFERENCE, POSITIVE, ANY = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)
LEAST_UNITS = 3  # with two seeds or folds, an interval is 13 standard errors to each side
_MOST_SEEDS = 10_000


class Estimate(NamedTuple):
    """A mean with two standard errors. That between runs is NaN if there is only one run."""

    mean: float
    between: float
    units: int  # seeds, or folds
    limits: Limits  # where the quantity can be
    shared: float = 0.0  # from sampling the examples that all the runs are tested on
    is_folded: bool = False

    @property
    def is_rough(self) -> bool:
        return self.units < LEAST_UNITS

    def interval(self, comparisons: int = 1) -> tuple[float, float]:
        """95%, and by Bonferroni's rule for all of several comparisons at once."""
        half = self._half(self.units, comparisons)
        return np.clip(self.mean - half, *self.limits), np.clip(self.mean + half, *self.limits)

    def runs_only(self) -> "Estimate":
        """With the test set taken as fixed."""
        return self._replace(shared=0.0)

    def seeds_needed(self, comparisons: int = 1) -> float:
        """The fewest seeds whose interval would leave out 0, if mean and scatter stayed as now.

        It is infinite if the doubt about the test set is too large by itself, and NaN where
        there is no telling: with one seed, or with folds, which more seeds do not multiply.
        """
        if self.is_folded or self.units < 2:
            return math.nan
        counts = np.unique(np.geomspace(self.units, _MOST_SEEDS, 400).round())
        enough = counts[self._half(counts, comparisons) < abs(self.mean)]
        return float(enough[0]) if len(enough) else math.inf

    def _half(self, units: int | np.ndarray, comparisons: int) -> np.ndarray:
        """Each error gets its own quantile. Pooling their degrees of freedom, as Satterthwaite
        does, could give a narrower interval than a few runs support by themselves."""
        tail, between = 0.025 / comparisons, self.between * np.sqrt(self.units / np.fmax(units, 1))
        return np.hypot(between * stdtrit(units - 1, tail), self.shared * ndtri(tail))


class Observed(NamedTuple):
    """The values of one cell's runs.

    Attributes:
        units: Each run's seed, or its fold. Seeds within a fold count as one.
        examples: If the runs share a test set, what each example adds to each run's value, times
            the set's size. More seeds do not shrink the doubt that comes from that sample.
        test_set: Stands for those examples. Different sets are taken as independent.
    """

    values: np.ndarray
    units: np.ndarray
    is_folded: bool = False
    examples: np.ndarray | None = None
    test_set: Hashable = None


def estimate(observed: Observed, limits: Limits) -> Estimate:
    """The mean of the runs' values."""
    return combine([(1.0, observed)], limits)


def combine(terms: Sequence[tuple[float, Observed]], limits: Limits) -> Estimate:
    """A weighted sum of cells' means: a difference, or a mean of differences.

    What a seed or a test example adds is summed over the cells before it is squared, so whatever
    the cells have in common cancels or adds up as it really does. The degrees of freedom are
    those of the cell with the fewest seeds. Folds share training data, so their variance is
    raised as by Nadeau and Bengio.
    """
    units = min(len(np.unique(part.units)) for _, part in terms)
    mean = sum(weight * part.values.mean() for weight, part in terms) if units else np.nan
    is_folded = any(part.is_folded for _, part in terms)
    if units < 2:
        return Estimate(mean, np.nan, units, limits, is_folded=is_folded)
    by_unit: dict[Hashable, float] = {}
    for weight, part in terms:
        names, values = _unit_means(part, part.values)
        count = len(names)
        scale = weight * math.sqrt((1 / count + part.is_folded / (count - 1)) / (count - 1))
        for name, deviation in zip(names, scale * (values - values.mean()), strict=True):
            by_unit[name] = by_unit.get(name, 0.0) + deviation
    between = math.hypot(*by_unit.values())
    return Estimate(mean, between, units, limits, _shared_error(terms), is_folded)


def _unit_means(part: Observed, values: np.ndarray) -> tuple[list[Hashable], np.ndarray]:
    names = part.units
    if len(distinct := np.unique(names)) < len(names):
        names, values = distinct, np.array([values[names == name].mean(0) for name in distinct])
    return [(part.is_folded, name) for name in names.tolist()], values


def _shared_error(terms: Sequence[tuple[float, Observed]]) -> float:
    """The examples' share of the standard error, by a crossed analysis of runs by examples."""
    means: dict[Hashable, np.ndarray] = {}
    noise: dict[Hashable, dict[Hashable, np.ndarray]] = {}
    for weight, part in terms:
        if part.examples is not None and part.examples.shape[1] > 1:
            names, table = _unit_means(part, part.examples)
            means[part.test_set] = means.get(part.test_set, 0) + weight * table.mean(0)
            scale = weight / math.sqrt(len(names) * (len(names) - 1))
            rows = noise.setdefault(part.test_set, {})
            for name, row in zip(names, scale * (table - table.mean(0)), strict=True):
                rows[name] = rows.get(name, 0) + row
    if not means:
        return 0.0
    variance = sum(
        max(mean.var(ddof=1) - sum(row.var(ddof=1) for row in noise[name].values()), 0) / len(mean)
        for name, mean in means.items()
    )
    # No error among n examples still allows a rate of −ln(0.025)/n.
    least = math.log(0.025) / ndtri(0.025) / sum(map(len, means.values()))
    return max(math.sqrt(variance), least)
