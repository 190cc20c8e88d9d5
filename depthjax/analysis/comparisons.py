"""Differences between methods: their estimate, their verdict, and what would decide them."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from depthjax.analysis.intervals import DIFFERENCE, Estimate, Observed, combine, tail_of

UNFINISHED_LOOKS = 2  # a comparison whose runs are still training is charged this many more looks
_SEED_COUNTS = (*range(3, 20), *range(20, 100, 5), *range(100, 1001, 50))  # that advice can name


class Judgement(NamedTuple):
    """A verdict. If it is undecided, `remedy` names the larger source of uncertainty."""

    verdict: Literal["lower", "higher", "undecided"]
    remedy: str | None = None
    seeds_needed: int | None = None


def mean_counting_diverged(errors: ArrayLike) -> float:
    """Return the mean error by which to rank a method. A diverged run, or NaN, counts as 1."""
    return float(np.nan_to_num(np.asarray(errors, float), nan=1.0).mean())


def difference(pairs: Sequence[tuple[Observed, Observed]]) -> Estimate:
    """Estimate the first error of each pair less the second, averaged over the pairs.

    The mean is of the runs that did not diverge. The interval also reaches to where it would be
    if one side's diverged runs had got every example wrong, so a side never wins on its survivors.
    """
    pairs = [pair for pair in pairs if any(len(side.values) for side in pair)]
    whole = [pair for pair in pairs if all(len(side.values) for side in pair)]
    # A pair with one seed has no scatter, and would leave the mean of all without an interval.
    whole = [pair for pair in whole if all(len(set(side.units)) > 1 for side in pair)] or whole
    terms = [(1 / len(whole), one) for one, _ in whole]
    terms += [(-1 / len(whole), other) for _, other in whole]
    up, down = (sum(_cost_of_diverging(pair[at]) / len(pairs) for pair in pairs) for at in (0, 1))
    return combine(terms, DIFFERENCE)._replace(slack=(down, up))


def judge(
    found: Estimate, comparisons: int = 1, *, level: float = 0.95, look: int = 1
) -> Judgement:
    """Return the verdict on a difference. The other arguments are those of its interval."""
    low, high = found.interval(comparisons, level=level, look=look)
    if high < 0 or low > 0:
        return Judgement("lower" if high < 0 else "higher")
    tail, side = tail_of(comparisons, level, look), int(found.mean < 0)  # the side facing zero
    of_runs, of_examples = (margins[side] for margins in found.margins(tail))
    if found.slack[side] > min(abs(found.mean), max(of_runs, of_examples)) or not found.units:
        return Judgement("undecided", "runs diverged")
    if math.isnan(found.between) or (found.is_folded and found.is_rough):
        return Judgement("undecided", "too few folds" if found.is_folded else "too few seeds")
    if math.isnan(of_runs + of_examples):
        return Judgement("undecided", "too few groups are known")
    if found.is_folded:
        more = "test examples" if of_examples > of_runs else "data"
        return Judgement("undecided", f"needs more {more}, not seeds")

    def decides(more: Estimate) -> bool:
        low, high = more.interval(comparisons, level=level, look=look + 1)
        return high < 0 or low > 0

    enough = _fewest_seeds(found, decides)
    if of_examples > of_runs:
        also = f", though about {enough} seeds may do" if enough else ""
        return Judgement("undecided", f"the test set is too small{also}", enough)
    if enough:
        return Judgement("undecided", f"needs about {enough} seeds", enough)
    if not of_runs:
        return Judgement("undecided", "no difference")
    even = _fewest_seeds(found, lambda more: more.margins(tail)[0][side] < of_examples)
    until = f", up to about {even}; then the test set is the limit" if even else ""
    return Judgement("undecided", f"more seeds help{until}")


def _cost_of_diverging(runs: Observed) -> float:
    """Return how much the mean error rises if the diverged runs count as always wrong."""
    survivors = runs.values.mean() if len(runs.values) else 0.0
    return float((1 - survivors) * runs.diverged / (runs.diverged + len(runs.values) or 1))


def _fewest_seeds(found: Estimate, suffices: Callable[[Estimate], bool]) -> int | None:
    """Return the least count of seeds whose projected estimate suffices, if there is one."""
    counts = [] if found.is_fixed else [count for count in _SEED_COUNTS if count > found.units]
    at = bisect.bisect(counts, False, key=lambda count: suffices(found.with_seeds(count)))
    return counts[at] if at < len(counts) else None
