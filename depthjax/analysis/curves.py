"""Compare learning curves: the data that each value of a key needs, and the best at each size."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from depthjax.analysis.comparisons import difference, mean_counting_diverged
from depthjax.analysis.curve_shifts import Points, Shift, fit_shift
from depthjax.analysis.extrapolation import OFFSET
from depthjax.analysis.intervals import Observed, fold_inflation

_POINT = ["stratum", "value", "size"]


class Exponent(NamedTuple):
    """The p in "the data needed grows as value^p". If there is none, `reason` says why."""

    value: float
    low: float
    high: float
    reason: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class CurveFit:
    """How the learning curves of a key's values compare.

    Attributes:
        factors: A row for each value: the data that it needs, as a multiple of the baseline's, as
            `factor`, `low` and `high`. Where those are NaN, `reason` says why.
        exponent: None unless all values are positive numbers.
        best: A row for each size: the `best` value, and as `as_good` those not clearly worse.
        errors: The mean errors, with a row for each size and a column for each value.
        left_out: How many points the fits leave out, for a diverged run or for having one seed.
    """

    factors: pd.DataFrame
    exponent: Exponent | None
    best: pd.DataFrame
    errors: pd.DataFrame
    baseline: Any
    left_out: int

    def sentences(self, key: str, name: Callable[[Any], str]) -> list[str]:
        """State the factors and the exponent. `name` gives the text for a value of `key`."""
        found, baseline = [], name(self.baseline)
        for value, row in self.factors.drop(index=[self.baseline]).iterrows():
            span = f"{row.factor:,.2f} ({row.low:,.2f} to {row.high:,.2f})"
            found.append(
                f"No factor of data relates {name(value)} to {baseline}: {row.reason}."
                if row.reason
                else f"{name(value)} needs {span} times the data of {baseline}."
            )
        if self.exponent and self.exponent.reason:
            found.append(f"No power of {key} gives the data needed: {self.exponent.reason}.")
        elif self.exponent:
            power = "{:z.2f} ({:z.2f} to {:z.2f})".format(*self.exponent).replace("-", "−")
            found.append(f"The data needed grows as {key}^{power}.")
        if self.left_out:
            found.append(f"Points left out for a diverged run or a single seed: {self.left_out}.")
        return found


def fit_curves(
    runs: pd.DataFrame, baseline: Hashable, *, is_folded: bool, level: float = 0.95, look: int = 1
) -> CurveFit:
    """Compare the curves of runs with the columns stratum, value, size, unit and error.

    Curves are compared only within a stratum, and all strata share the factors. A unit is a seed or
    a fold. The error of a diverged run is NaN. `level` and `look` are those of `tail_of`.
    """
    values = runs.value.unique().tolist()
    runs, first = runs.assign(value=pd.factorize(runs.value)[0]), values.index(baseline)
    points = runs.groupby(_POINT)
    has_diverged = points.error.transform("count") < points.error.transform("size")
    usable = runs[points.unit.transform("nunique").gt(1) & ~has_diverged]

    def factor(at: int) -> tuple[float, float, float, str]:
        found, reason = _shift(usable, {first: 0, at: 1}, is_folded)
        low, high = found.interval(len(values) - 1, level=level, look=look)
        with np.errstate(over="ignore"):
            return np.exp(found.mean), np.exp(low), np.exp(high), reason

    factors = [(1.0, 1.0, 1.0, "") if at == first else factor(at) for at in range(len(values))]
    exponent = None
    if all(isinstance(v, Real) and not isinstance(v, bool) and float(v) > 0 for v in values):
        found, reason = _shift(usable, dict(enumerate(np.log(values))), is_folded)
        exponent = Exponent(found.mean, *found.interval(level=level, look=look), reason)
    best = {}
    for size, part in runs.groupby("size"):
        leader, rivals = _best(part, is_folded, level, look)
        best[size] = values[leader], [values[at] for at in rivals]
    errors = points.error.mean().groupby(["size", "value"]).mean().unstack()
    return CurveFit(
        factors=pd.DataFrame(factors, values, ["factor", "low", "high", "reason"]),
        exponent=exponent,
        best=pd.DataFrame(list(best.values()), list(best), ["best", "as_good"]),
        errors=errors.set_axis(values, axis=1),
        baseline=baseline,
        left_out=points.ngroups - usable.groupby(_POINT).ngroups,
    )


def _shift(runs: pd.DataFrame, doses: dict[int, float], is_folded: bool) -> Shift:
    """Fit the curves of the values in `doses`, in the strata that have at least two of them."""
    runs = runs[runs.value.isin(doses)]
    runs = runs[runs.groupby(["stratum", "value"])["size"].transform("nunique") > 1]
    runs = runs[runs.groupby("stratum").value.transform("nunique") > 1]
    if runs.empty:
        return Shift(reason="each curve needs two sizes with two seeds or folds")
    errors = runs.pivot_table("error", _POINT, "unit")
    means, counts = errors.mean(axis=1).clip(lower=0) + OFFSET, errors.count(axis=1)
    inflation = fold_inflation(counts) if is_folded else 1
    scales = np.sqrt(inflation / (counts * (counts - 1))) / means
    deviations = errors.sub(errors.mean(axis=1), axis=0).mul(scales, axis=0).fillna(0)
    table = errors.index.to_frame(index=False)
    table["curve"] = table.groupby(["stratum", "value"]).ngroup()
    table = table.assign(log_size=np.log(table["size"]), log_error=np.log(means.to_numpy()))
    points = Points(table, deviations.to_numpy(), int(counts.min()))
    return fit_shift(points, table.value.map(doses).to_numpy(float))


def _best(runs: pd.DataFrame, is_folded: bool, level: float, look: int) -> tuple[Any, list[int]]:
    """Return the value with the lowest error at one size, and those that are not clearly worse."""
    observed: dict[Any, dict[Any, Observed]] = {}
    for (value, stratum), part in runs.groupby(["value", "stratum"]):
        ended = part.dropna(subset="error")
        found = Observed(ended.error.to_numpy(), ended.unit.to_numpy(), is_folded)
        observed.setdefault(value, {})[stratum] = found._replace(diverged=len(part) - len(ended))
    # A value is ranked against the mean of each stratum, since it may be absent from some.
    means = runs.groupby(["value", "stratum"]).error.agg(mean_counting_diverged)
    best = (means - means.groupby("stratum").transform("mean")).groupby("value").mean().idxmin()
    leader = observed.pop(best)

    def is_worse(rival: dict[Any, Observed]) -> bool:
        found = difference([(rival[s], leader[s]) for s in rival if s in leader])
        return found.interval(len(observed), level=level, look=look)[0] > 0

    return best, [value for value, rival in observed.items() if not is_worse(rival)]
