"""How well a complexity measure orders runs as their generalization gaps do."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from depthjax.analysis.intervals import DIFFERENCE, Observed, estimate

Grid = Sequence[Sequence[object]]  # for each run, its value of each factor
_LEAST_PAIRS = 12  # effective pairs of seeds, for an environment to count


class Kendall(NamedTuple):
    """Kendall's τ over all runs, its ψ for each factor, and their mean Ψ with a 95% interval."""

    tau: float
    by_factor: list[float]
    granulated: float
    interval: tuple[float, float]


class _Pairs(NamedTuple):
    """The pairs of runs that differ in one factor alone, with their weights in its ψ."""

    one: np.ndarray
    other: np.ndarray
    factor: np.ndarray
    weight: np.ndarray


def granulated_kendall(
    settings: Grid,
    measure: np.ndarray,
    gap: np.ndarray,
    draws: Sequence[tuple[int, int]] | None = None,
) -> Kendall:
    """Return the rank agreement of Jiang and others, overall and where only one factor varies.

    `draws` has each run's seed and fold (or −1), and only runs that share both form a group. Ties
    count as 0. A factor that never varies alone gets NaN, and is left out of the mean.
    """
    count, factors = len(gap), len(settings[0])
    drawn = np.array(draws or [(0, -1)] * count)
    total = sum(np.sign(measure[:i] - measure[i]) @ np.sign(gap[:i] - gap[i]) for i in range(count))
    tau = float(total / math.comb(count, 2)) if count > 1 else math.nan
    pairs = _pairs(settings, drawn)
    if not len(pairs.one):
        return Kendall(tau, [math.nan] * factors, math.nan, (math.nan, math.nan))
    rises, widens = (np.sign(v[pairs.one] - v[pairs.other]) for v in (measure, gap))

    def by_factor(among: np.ndarray | bool) -> np.ndarray:
        weights = pairs.weight * among
        sums = (np.bincount(pairs.factor, w, factors) for w in (weights * rises * widens, weights))
        with np.errstate(invalid="ignore"):
            return np.divide(*sums)

    each = by_factor(True)
    granulated = float(np.nanmean(each))
    shares = pairs.weight * abs(rises) * widens / np.isfinite(each).sum()
    ends = [*_chance_interval(granulated, pairs, shares)]
    is_folded = bool(drawn[:, 1].min() >= 0)
    units = drawn[pairs.one, int(is_folded)]
    values = np.array([np.nanmean(by_factor(units == unit)) for unit in np.unique(units)])
    scatter = estimate(Observed(values, np.unique(units), is_folded), DIFFERENCE)
    if not scatter.is_rough:
        ends += scatter._replace(mean=granulated).interval()
    return Kendall(tau, each.tolist(), granulated, (float(min(ends)), float(max(ends))))


def _chance_interval(granulated: float, pairs: _Pairs, shares: np.ndarray) -> Iterator[float]:
    """Yield the ends of a Wilson interval for Ψ, with a continuity correction.

    A few seeds may agree by luck, so their scatter alone would give too narrow an interval. This
    one uses the variance that Ψ has for a random measure. There each pair's sign has variance 1,
    and two pairs that share a run have covariance 1/3.
    """
    by_run = np.bincount(np.r_[pairs.one, pairs.other], np.r_[shares, -shares])
    spread = ndtri(0.975) ** 2 * (shares @ shares + by_run @ by_run) / 3
    for side in (-1, 1):
        centre = np.clip(granulated + side * abs(shares).max(), -1, 1)
        yield (centre + side * math.sqrt(spread * (1 + spread - centre**2))) / (1 + spread)


def robust_sign_error(
    settings: Grid, measure: np.ndarray, gap: np.ndarray, tested: np.ndarray
) -> tuple[float, int]:
    """Return the robust sign error of Dziugaite and others, and the number of environments.

    An environment is two settings that differ in one factor. The error is the largest share of
    wrongly ordered pairs of runs in any environment, or NaN if none has enough pairs. A pair's
    weight is how surely test sets of the sizes `tested` tell its two gaps apart.
    """
    runs: dict[str, list[int]] = {}
    for at, row in enumerate(settings):
        runs.setdefault(repr(tuple(row)), []).append(at)
    cells, errors = [np.array(some) for some in runs.values()], []
    for _, group in _groups([settings[cell[0]] for cell in cells]):
        for one, other in itertools.combinations([cells[at] for at in group], 2):
            if len(one) * len(other) < _LEAST_PAIRS:
                continue
            rise, widening = (np.subtract.outer(v[one], v[other]) for v in (measure, gap))
            size = np.minimum.outer(tested[one], tested[other])
            sure = np.maximum(1 - 2 * np.exp(-size * widening**2 / 2), 0) ** 2
            weights = np.maximum(sure - 0.5, 0)
            if weights.any() and weights.sum() ** 2 / np.sum(weights**2) > _LEAST_PAIRS - 1e-9:
                errors.append(np.average(1 - np.sign(rise) * np.sign(widening), None, weights) / 2)
    return float(max(errors, default=math.nan)), len(errors)


def _pairs(settings: Grid, drawn: np.ndarray) -> _Pairs:
    """Pair the runs that share a seed and fold, and differ in one factor."""
    found = [
        (*pair, factor, 1 / math.comb(len(group), 2))
        for factor, group in _groups(settings, drawn.tolist())
        for pair in itertools.combinations(group, 2)
    ]
    *places, weight = np.reshape(found, (-1, 4)).T
    one, other, factor = (column.astype(int) for column in places)
    return _Pairs(one, other, factor, weight / np.bincount(factor, weight)[factor])


def _groups(
    settings: Grid, shared: Sequence[object] | None = None
) -> Iterator[tuple[int, list[int]]]:
    """Yield each factor with each group of rows that are equal in all the other factors."""
    texts = [tuple(map(repr, row)) for row in settings]
    for factor in range(len(settings[0])):
        groups: dict[tuple, list[int]] = {}
        for at, row in enumerate(texts):
            rest = row[:factor], row[factor + 1 :], shared and repr(shared[at])
            groups.setdefault(rest, []).append(at)
        yield from ((factor, group) for group in groups.values())
