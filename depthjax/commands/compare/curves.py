"""`depthjax.compare_curves`: what a depth, a loss or any other choice is worth in data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from depthjax.analysis.curves import CurveFit, fit_curves
from depthjax.commands.compare import check_confidence
from depthjax.commands.compare.display import Displayed
from depthjax.errors import InputError, require, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CurveComparison(Displayed, CurveFit):
    """What `depthjax.compare_curves` found, with the attributes of `CurveFit`."""

    by: str
    value: str
    level: float

    def plot(self) -> "Figure":
        """Draw the learning curves, and the factors of data against a line at 1."""
        from depthjax.report.figures import data_factors, style

        tables = self.factors.rename(self._name), self.errors.rename(columns=self._name)
        baseline, error_name = self._name(self.baseline), self.value.replace("_", " ")
        with style.applied():
            return data_factors.draw(*tables, baseline, error_name, level=self.level)

    def _parts(self) -> list[str | pd.DataFrame]:
        sentences = self.sentences(self._key, self._name)
        return [*sentences, f"The best {self._key} at each size:", self.best]

    @property
    def _key(self) -> str:
        return self.by.rpartition(".")[2]

    def _name(self, value: Any) -> str:
        return value if isinstance(value, str) else f"{self._key} = {value}"


def compare_curves(
    results: pd.DataFrame,
    by: str,
    size: str = "data.size",
    value: str = "test_error",
    baseline: Hashable = None,
    *,
    within: str | Sequence[str] = (),
    level: float = 0.95,
    look: int = 1,
) -> CurveComparison:
    """Say how much data each value of a key needs to reach the same error as a baseline.

    The intervals count the seeds or folds, and take the test set as fixed. Curves that cross, or
    that level off at different errors, get no factor.

    Args:
        results: A row for each run, as from `depthjax.load_results`, with a column `seed` or
            `fold`. A run without an error counts as diverged.
        by: The column whose values are compared, such as "model.depth".
        size: The column with the number of training examples.
        value: The column with the error, as a fraction.
        baseline: The value of `by` that has the factor 1; by default the first or the least.
        within: Other columns that vary, such as "test_set". Curves are compared only where these
            are equal, and one factor is fitted to all those comparisons.
        level: The confidence of the intervals. Those of the factors hold together.
        look: As for `depthjax.compare`.

    Returns:
        `.factors` and `.best` as DataFrames, `.exponent`, and `.plot()`.

    Raises:
        InputError: If a column is missing or unusable, or if a run has several rows.

    Examples:
        >>> noise = np.random.default_rng(0).normal
        >>> runs = [
        ...     (depth, size, seed, 2 * (size / depth**0.5) ** -0.3 + noise(0, 0.002))
        ...     for depth in (2, 4, 8) for size in (500, 1000, 2000, 4000) for seed in range(5)
        ... ]
        >>> table = pd.DataFrame(runs, columns=["depth", "size", "seed", "error"])
        >>> fit = compare_curves(table, "depth", "size", "error")
        >>> round(fit.exponent.value, 1), fit.factors.factor.round(1).tolist()
        (0.5, [1.0, 1.4, 2.0])
    """
    check_confidence(level, look)
    require(isinstance(results, pd.DataFrame), "results", type(results).__name__, "a DataFrame")
    results, within = results.reset_index(), [within] if isinstance(within, str) else [*within]
    draws = [name for name in ("fold", "seed") if name in results and results[name].notna().all()]
    for name in (by, size, value, *within):
        if name not in results:
            hint = suggest(str(name), map(str, results))
            raise InputError(f"The results have no column {name!r}. {hint}")
    if not draws:
        raise InputError("The results need a column `seed` or `fold`, with a value in every row.")
    _refuse_repeats(results, [by, size, *draws, *within])

    runs = pd.DataFrame(
        {
            "stratum": results.groupby(within, dropna=False).ngroup() if within else 0,
            "value": results[by].astype(object).where(results[by].notna(), "not set"),
            "size": pd.to_numeric(results[size], errors="coerce"),
            "unit": pd.factorize(results[draws[0]])[0],
            "error": pd.to_numeric(results[value], errors="coerce").astype(float),
        }
    )
    for name, is_valid, rule in (
        (size, runs["size"].astype(float).between(0, np.inf, "neither"), "a positive number"),
        (value, runs.error.between(-1, 1) | results[value].isna(), "a fraction, such as 0.05"),
    ):
        require(is_valid.all(), f"A value of {name}", results[name].get(is_valid.argmin()), rule)
    for name, column in ((by, runs.value), (size, runs["size"])):
        require(column.nunique() > 1, f"The count of values of {name}", 1, "at least 2")
    if pd.api.types.is_numeric_dtype(results[by]) and results[by].notna().all():
        runs = runs.sort_values("value", kind="stable")
    values = runs.value.unique().tolist()
    if (baseline := values[0] if baseline is None else baseline) not in values:
        raise InputError(f"The baseline {baseline!r} is not a value of {by}. Those are {values}.")
    fit = fit_curves(runs, baseline, is_folded=draws[0] == "fold", level=level, look=look)
    return CurveComparison(**vars(fit), by=str(by), value=str(value), level=level)


def _refuse_repeats(results: pd.DataFrame, keys: list[str]) -> None:
    """Refuse rows that would be averaged although they differ in something else."""
    repeated = results[results.duplicated(keys, keep=False)]
    if len(repeated):
        counts = repeated.map(repr).groupby(keys, dropna=False).nunique().max()
        differing = [name for name in counts.index[counts > 1] if name != "index"]
        raise InputError(
            f"Several rows have the same {', '.join(map(str, keys))}. They differ in "
            f"{differing[:6]}. Select one value of each other setting, or name it in `within`."
        )
