"""`depthjax.compare`: paired intervals for predictions from any framework."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depthjax.analysis.cautions import caution_for
from depthjax.analysis.comparisons import difference, judge
from depthjax.analysis.intervals import ERROR, FIXED_MODELS, Observed, estimate, observe
from depthjax.commands.compare.array_checks import per_example, predicted_classes
from depthjax.commands.compare.display import Displayed
from depthjax.errors import InputError, require, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

METRICS = ("error", "balanced_error")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """What `depthjax.compare` found. Errors and differences are fractions.

    Attributes:
        errors: A row for each method: its mean `error`, the interval `low` to `high`, and `seeds`.
            If any seed diverged, those are of the others, and `diverged` has the count.
        differences: A row for each method but the baseline: its error less the baseline's as
            `difference`, `low`, `high`, `verdict` and `advice`. These intervals hold together.
        notices: What a reader of the tables should know.
    """

    errors: pd.DataFrame
    differences: pd.DataFrame
    baseline: Any
    metric: str
    level: float
    notices: tuple[str, ...]

    def plot(self) -> "Figure":
        """Draw the differences and their intervals against a line at zero."""
        from depthjax.report.figures.forest_plots import draw_differences

        if self.differences.empty:
            raise InputError("There is only one method, and so no difference to draw.")
        differences, baseline = self.differences.rename(self._name), self._name(self.baseline)
        return draw_differences(differences, baseline, metric=self.metric, level=self.level)

    def to_latex(self) -> str:
        """Return a LaTeX table of the errors and differences. It needs booktabs and graphicx."""
        from depthjax.report.result_tables import methods_table

        tables = self.errors.rename(self._name), self.differences.rename(self._name)
        baseline = self._name(self.baseline)
        return methods_table(*tables, baseline, metric=self.metric, level=self.level).latex()

    def _parts(self) -> list[str | pd.DataFrame]:
        metric, intervals = self.metric.replace("_", " "), f"{100 * self.level:g}% intervals"
        errors = [f"Mean {metric}, with {intervals}:", _in_percent(self.errors)]
        title = f"Difference from {self.baseline}, with {intervals} that hold together:"
        differences = [title, _in_percent(self.differences)] if len(self.differences) else []
        return [*differences, *errors, *self.notices]

    def _name(self, method: Any) -> str:
        count = self.errors.diverged[method] if "diverged" in self.errors else 0
        return f"{method} ({count} diverged)" if count else str(method)


def compare(
    labels: ArrayLike,
    predictions: Mapping[Any, ArrayLike],
    baseline: Hashable = None,
    groups: ArrayLike | None = None,
    metric: str = "error",
    level: float = 0.95,
    *,
    look: int = 1,
) -> Comparison:
    """Compare methods on one test set, with intervals that count both seeds and examples.

    Args:
        labels: The true class of each example, as a number or a name.
        predictions: For each method, classes of shape (seeds, examples), or floats of shape
            (seeds, examples, classes), such as logits. One model may leave out the first axis.
            Methods may differ in their number of seeds. The examples are in the order of `labels`.
        baseline: The method to compare the others with; by default the first.
        groups: Each example's group, such as its patient, if those are not independent.
        metric: "error", or "balanced_error" for the mean of the classes' errors.
        level: The confidence of the intervals.
        look: 2 if you have added seeds after an undecided result, 3 the next time, and so on. The
            differences' intervals widen, so that looking again does not add false verdicts.

    Returns:
        `.errors` and `.differences` as DataFrames, with `.plot()` and `.to_latex()`.

    Raises:
        InputError: If the arrays do not fit together.

    Examples:
        >>> random = np.random.default_rng(0)
        >>> labels = random.integers(10, size=2000)
        >>> def five_seeds(error):
        ...     return np.where(random.random((5, 2000)) < error, (labels + 1) % 10, labels)
        >>> found = compare(labels, {"baseline": five_seeds(0.2), "mine": five_seeds(0.15)})
        >>> found.differences.verdict["mine"]
        'lower'
    """
    require(metric in METRICS, "metric", repr(metric), " or ".join(map(repr, METRICS)))
    check_confidence(level, look)
    if not (hasattr(predictions, "keys") and (methods := list(predictions.keys()))):
        raise InputError('Give the predictions by method, as in {"baseline": a, "mine": b}.')
    if (baseline := methods[0] if baseline is None else baseline) not in methods:
        hint = suggest(str(baseline), map(str, methods))
        raise InputError(f"The baseline {baseline!r} is not one of the methods. {hint}")
    labels = per_example(labels, "labels")
    classes, names = pd.factorize(labels)
    given = np.arange(len(labels)) if groups is None else per_example(groups, "groups", len(labels))
    shared = None if pd.Index(given).is_unique else pd.factorize(given)[0]

    observed: dict[Any, Observed] = {}
    notices, is_balanced = [], metric == "balanced_error"
    for method in methods:
        predicted = predicted_classes(predictions[method], labels, f"The method {method!r}")
        seeds = np.flatnonzero(~pd.isna(predicted).all(axis=1))
        wrong = predicted[seeds] != labels
        observed[method] = observe(wrong, shared, classes if is_balanced else None)._replace(
            units=seeds, is_fixed=len(predicted) == 1, diverged=len(predicted) - len(seeds)
        )
        if unknown := int((~pd.Series(predicted[seeds].ravel()).isin(names)).sum()):
            notices.append(
                f"{unknown:,} predictions of {method} are missing, tied or not among the labels. "
                "They count as wrong."
            )
        counts = [(np.bincount(classes).tolist(), classes[row]) for row in wrong]
        if counts and (caution := caution_for(counts, names, balanced=is_balanced)):
            notices.append(f"{method}: {caution}")
    differences = _differences(observed, baseline, level, look)
    if any(runs.is_fixed for runs in observed.values()):
        notices.append(FIXED_MODELS)
    if differences.advice.str.contains("seeds").any():
        notices.append(f"If you add seeds and compare again, pass look={look + 1}.")
    return Comparison(_errors(observed, level), differences, baseline, metric, level, (*notices,))


def check_confidence(level: float, look: int) -> None:
    """Refuse a confidence level or a count of looks that cannot be meant."""
    require(isinstance(level, float) and 0.5 <= level < 1, "level", level, "such as 0.95")
    require(isinstance(look, int | np.integer) and look > 0, "look", look, "a count from 1")


def _errors(observed: dict[Any, Observed], level: float) -> pd.DataFrame:
    rows = []
    for method, runs in observed.items():
        found = estimate(runs, ERROR)
        counts = len(runs.values), runs.diverged
        rows.append((method, found.mean, *found.interval(level=level), *counts))
    table = pd.DataFrame(rows, columns=["method", "error", "low", "high", "seeds", "diverged"])
    return table.set_index("method").drop(columns=[] if table.diverged.any() else "diverged")


def _differences(
    observed: dict[Any, Observed], baseline: Hashable, level: float, look: int
) -> pd.DataFrame:
    rows, others = [], [method for method in observed if method != baseline]
    for method in others:
        found = difference([(observed[method], observed[baseline])])
        interval = found.interval(len(others), level=level, look=look)
        verdict, advice, _ = judge(found, len(others), level=level, look=look)
        rows.append((method, found.mean, *interval, verdict, advice or ""))
    columns = ["method", "difference", "low", "high", "verdict", "advice"]
    return pd.DataFrame(rows, columns=columns).set_index("method")


def _in_percent(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda x: f"{x:.2%}" if isinstance(x, float) else x, na_action="ignore")
