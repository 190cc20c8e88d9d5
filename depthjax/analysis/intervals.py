"""Confidence intervals that count both the runs and the examples that they were tested on.

docs/intervals.md explains the method.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from depthjax.analysis.sampling import Sample, SamplingError, sampling_error

Limits = tuple[float, float]
ERROR, DIFFERENCE, POSITIVE, ANY = (0.0, 1.0), (-1.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)
LEAST_UNITS = 3  # with two seeds or folds, an interval is 13 standard errors to each side
FIXED_MODELS = (
    "A method with one seed is taken as one fixed model. Its interval counts the test examples, "
    "but not what another seed would change."
)


class Observed(NamedTuple):
    """The results of one method's runs.

    Attributes:
        values: Each run's value.
        units: Each run's seed, or its fold. The seeds of one fold count as one unit.
        is_folded: Whether the units are folds.
        wrong: The mistakes, as runs by examples. For cross-validation it is a single row, with
            each example's mean over the runs that held it out.
        sample: The test set that `wrong` is of.
        is_fixed: Whether this is one given model, rather than a draw from a method's seeds.
        diverged: How many more runs diverged, and so have no value.
    """

    values: np.ndarray
    units: np.ndarray
    is_folded: bool = False
    wrong: np.ndarray | None = None
    sample: Sample = Sample()
    is_fixed: bool = False
    diverged: int = 0


class Estimate(NamedTuple):
    """A mean, with its sources of uncertainty.

    Attributes:
        between: The standard error between runs. It is NaN for one seed, and 0 for fixed models.
        units: The number of seeds or folds.
        limits: The range in which the quantity can lie.
        shared: The sampling error of each test set that all runs share.
        held_out: That of the examples that folds take turns to hold out. `between` includes it,
            but can miss it by chance, so the larger of the two counts.
        slack: How far the mean would fall and rise if diverged runs counted as always wrong.
    """

    mean: float
    between: float
    units: int
    limits: Limits
    is_folded: bool = False
    is_fixed: bool = False
    shared: tuple[SamplingError, ...] = ()
    held_out: tuple[SamplingError, ...] = ()
    slack: tuple[float, float] = (0.0, 0.0)

    @property
    def is_rough(self) -> bool:
        """Whether there are too few seeds or folds for a useful interval."""
        return self.units < LEAST_UNITS and not self.is_fixed

    def interval(self, comparisons: int = 1, *, level: float = 0.95, look: int = 1) -> Limits:
        """Return the confidence interval. The arguments are those of `tail_of`."""
        down, up = np.hypot(*self.margins(tail_of(comparisons, level, look))) + self.slack
        low, high = np.clip([self.mean - down, self.mean + up], *self.limits)
        return float(low), float(high)

    def margins(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the runs, and how far the test sets, extend the interval down and up.

        Each gets its own quantile. Pooling their degrees of freedom, as Satterthwaite does, could
        give a narrower interval than a few runs support by themselves.
        """
        of_runs = 0.0 if self.is_fixed else -stdtrit(self.units - 1, tail) * self.between
        return np.maximum(of_runs, _total(self.held_out, tail)), _total(self.shared, tail)

    def runs_only(self) -> "Estimate":
        """Return the estimate that takes the test sets as fixed."""
        return self._replace(shared=(), is_fixed=False)

    def with_seeds(self, count: int) -> "Estimate":
        """Return what `count` seeds would give, if the mean and the scatter stayed the same."""
        return self._replace(between=self.between * math.sqrt(self.units / count), units=count)


def tail_of(comparisons: int = 1, level: float = 0.95, look: int = 1) -> float:
    """Return the probability with which an interval may miss on each side.

    Args:
        comparisons: How many intervals must hold together, by Bonferroni's rule.
        level: The confidence at the first look.
        look: 1 the first time that a comparison is made, and one more each time that it is made
            again with more seeds. All later looks together risk a fifth as much as the first.
    """
    share = 1 if look == 1 else 1 / (5 * look * (look - 1))
    return share * (1 - level) / (2 * comparisons)


def observe(
    wrong: np.ndarray,
    groups: np.ndarray | None = None,
    classes: np.ndarray | None = None,
    name: Hashable = None,
) -> Observed:
    """Return the errors of runs whose mistakes are `wrong`, an array of seeds by examples.

    A single row is one fixed model. The other arguments are those of `Sample`.
    """
    wrong, sample = np.atleast_2d(wrong), Sample(name, groups, classes)
    errors = wrong @ sample.weights(wrong.shape[1])
    return Observed(errors, np.arange(len(wrong)), False, wrong, sample, len(wrong) == 1)


def fold_inflation(folds: Any) -> Any:
    """Return the factor on the variance of folds, which share training data (Nadeau and Bengio)."""
    return 1 + folds / (folds - 1)


def estimate(observed: Observed, limits: Limits) -> Estimate:
    """Estimate the mean of the runs' values."""
    return combine([(1.0, observed)], limits)


def combine(terms: Sequence[tuple[float, Observed]], limits: Limits) -> Estimate:
    """Estimate a weighted sum of means, such as a difference or a mean of differences.

    What a seed or a test example adds is summed over the terms before it is squared, so whatever
    they have in common cancels or adds up as it really does. The degrees of freedom are those of
    the term with the fewest seeds.
    """
    if not terms or not all(len(part.values) for _, part in terms):
        return Estimate(math.nan, math.nan, 0, limits)
    mean = float(sum(weight * part.values.mean() for weight, part in terms))
    is_folded = any(part.is_folded for _, part in terms)
    counts = [len(np.unique(part.units)) for _, part in terms if not part.is_fixed]
    if (units := min(counts, default=1)) < 2 and counts:
        return Estimate(mean, math.nan, units, limits, is_folded)

    inflation = math.sqrt(fold_inflation(units)) if is_folded else 1.0
    between = inflation * math.hypot(*_by_unit([(w, part, part.values) for w, part in terms]))
    by_sample = defaultdict(list)
    for weight, part in terms:
        if part.wrong is not None:
            by_sample[part.sample.name].append((weight, part, part.wrong))
    shared, held_out = [], []
    for tested in by_sample.values():
        _, first, first_wrong = tested[0]
        tables = [(weight, wrong) for weight, _, wrong in tested]
        if first.is_folded and len(first_wrong) == 1:
            error = sampling_error(first.sample, tables, [])
            held_out.append(error._replace(deviation=inflation * error.deviation))
        else:
            shared.append(sampling_error(first.sample, tables, _by_unit(tested)))
    return Estimate(mean, between, units, limits, is_folded, not counts, (*shared,), (*held_out,))


def _by_unit(terms: Sequence[tuple[float, Observed, np.ndarray]]) -> list[Any]:
    """Return each seed's or fold's deviation, scaled so that their squares sum to a variance."""
    sums: dict[Hashable, Any] = defaultdict(float)
    for weight, part, values in terms:
        if not part.is_fixed:
            units = part.units
            if len(distinct := np.unique(units)) < len(units):
                values = np.array([values[units == unit].mean(axis=0) for unit in distinct])
                units = distinct
            scale = weight / math.sqrt(len(units) * (len(units) - 1))
            for unit, row in zip(units.tolist(), values - values.mean(axis=0), strict=True):
                sums[part.is_folded, unit] += scale * row
    return list(sums.values())


def _total(errors: Sequence[SamplingError], tail: float) -> np.ndarray:
    """Combine the margins of independent test sets, as the root of their sum of squares."""
    return np.sqrt(sum((error.margins(tail) ** 2 for error in errors), np.zeros(2)))
