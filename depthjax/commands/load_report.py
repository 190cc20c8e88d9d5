"""`depthjax.load_report`: a run folder's tables as DataFrames, and its figures as objects."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from depthjax.commands.report import analyse, ranked_measures
from depthjax.report.headline import headline
from depthjax.report.result_tables import Rows, answer_tables
from depthjax.report.text_table import as_html, as_text
from depthjax.results.table import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ERRORS = ("test_set", "error", "low", "high", "std", "train_error", "gap", "runs", "diverged")
_DIFFERENCES = ("against", "test_set", "difference", "low", "high", "verdict", "advice")


class Report:
    """What `depthjax.load_report` returns. Errors are fractions, and intervals are at 95%.

    Attributes:
        errors: A row for each cell and test set: the `cell`'s name, its value of each varied key,
            its mean `error` with the interval `low` to `high`, `std`, `train_error` and `gap`.
            Those are of `runs` runs, and leave out the number that `diverged`.
        differences: A row for each `cell`, the baseline that it is compared `against`, and test
            set: `difference`, `low`, `high`, `verdict` and `advice`.
        effects: The same for each `value` of a `key`, averaged over the other keys.
        shifts: The same for each `cell` on another test set, against the set it was trained on.
        notices: What a reader of the tables should know.
    """

    def __init__(self, results: Results, answer: dict[str, Any]) -> None:
        self._results, self._answer = results, answer
        cells = [
            c | c["labels"] | {"error": c["mean"], "runs": c["count"]} for c in answer["cells"]
        ]
        self.errors = _frame(cells, "cell", *results.manifest.varied, *_ERRORS)
        self.differences = _frame(answer["comparisons"], "cell", *_DIFFERENCES)
        self.effects = _frame(answer["effects"], "key", "value", *_DIFFERENCES)
        self.shifts = _frame(answer["shifts"], "cell", *_DIFFERENCES)
        self.notices: list[str] = answer["notices"]

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """The Matplotlib figures, named as in the folder `figures`. They are drawn on first use."""
        from depthjax.report import page  # Matplotlib is slow to import

        measures = ranked_measures(self._results, self._answer, None)
        with page.user_style(self._results, self._answer):
            drawn = page.draw_figures(self._results, self._answer, measures)
        return {one.name: one.figure for one in drawn}

    def __repr__(self) -> str:
        return as_text([*headline(self._answer), *answer_tables(self._answer), *self.notices])

    def _repr_html_(self) -> str:
        return as_html([*headline(self._answer), *answer_tables(self._answer), *self.notices])


def load_report(
    folder: str | os.PathLike[str],
    *,
    baseline: str | None = None,
    everything: bool = False,
    trust_code: bool = False,
) -> Report:
    """Analyse a run folder as `depthjax report` does, but return the result and write nothing.

    Args:
        folder: A folder that `run` or `depthjax compare` wrote.
        baseline: The case, value or "KEY=VALUE" to compare with. By default it is the first value
            of each key.
        everything: Cover every run in the folder, and not only those of its latest config.
        trust_code: Allow code and styles that are stored in someone else's folder.

    Returns:
        The DataFrames `.errors`, `.differences`, `.effects` and `.shifts`, and `.figures`.

    Raises:
        InputError: If the folder is not a run folder, or has no such baseline.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100, "seeds": 3}
        >>> config["sweep"] = {"data.size": [20, 1000]}
        >>> results = depthjax.run(config, "runs/sizes", report=False)
        >>> report = depthjax.load_report("runs/sizes")
        >>> report.differences[["cell", "against", "verdict"]]
                  cell    against verdict
        0  size = 1000  size = 20   lower
        >>> report.figures["differences"].savefig("differences.pdf")
    """
    options: dict[str, Any] = {"baseline": baseline, "everything": everything}
    return Report(*analyse(folder, **options, trust_code=trust_code))


def _frame(rows: Rows, *columns: str) -> pd.DataFrame:
    rows = [
        row
        | dict(zip(("low", "high"), row["interval"], strict=True), advice=row.get("remedy") or "")
        for row in rows
    ]
    return pd.DataFrame(rows, columns=list(columns))
