"""A manifest's runs as a table to analyse, whether or not they have all finished."""

from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis.cautions import Caution, caution_for
from depthjax.analysis.comparisons import mean_counting_diverged
from depthjax.analysis.intervals import DIFFERENCE, ERROR, Estimate, Observed, estimate
from depthjax.results.design import CASE, Design
from depthjax.results.mistakes import Mistakes
from depthjax.store import tables
from depthjax.store.reader import RunReader
from depthjax.store.records import Manifest, TestMetrics


class Results:
    """The results of a config's runs, or of imported predictions.

    `runs` and `trials` are the tables of `store.tables.joined`, with `error` as the error to
    report. That is the balanced test error if the config aims at it, and the
    validation error where the runs have only been validated, as those of `advise` have. A cell is
    one combination of the varied settings, whose runs differ only in seed and fold.
    """

    def __init__(self, source: tables.Source, manifest: Manifest) -> None:
        self.reader, self.manifest, self.design = RunReader.of(source), manifest, Design(manifest)
        self.records = {i: record for i in manifest.run_ids if (record := self.reader.record(i))}
        runs = tables.joined(self.reader, manifest)
        trained = runs[runs.run_id.isin(self.records)]
        is_validated = (trained.validation_size.notna() & trained.tested.isna()).all()
        self.is_validated = bool(len(trained) and is_validated)
        self.runs = self._with_errors(runs)
        self.trials = self._with_errors(tables.joined(self.reader, manifest, "trials"))
        self.mistakes = Mistakes(pd.concat([self.runs, self.trials]), self.records)

    @property
    def unfinished(self) -> int:
        ended = self.runs[self.runs.is_own & (self.runs.status != "unfinished")]
        return self.manifest.planned - len(ended)

    @property
    def error_name(self) -> str:
        return _metric(self.runs).replace("_", " ")

    @cached_property
    def groups(self) -> dict[tuple[int, str], pd.DataFrame]:
        """The rows of each cell and test set."""
        return dict(list(self.runs.groupby(["cell", "test_set"], sort=False)))

    def observed(self, rows: pd.DataFrame, column: str = "error") -> Observed:
        """Return one cell's values of a column. Errors and gaps come with the runs' mistakes."""
        diverged, is_fixed = int((rows.status == "diverged").sum()), len(rows) == 1
        rows = rows[rows[column].notna()]
        is_folded = bool(len(rows) and rows.fold.min() >= 0)
        found = Observed(
            values=rows[column].to_numpy(float),
            units=(rows.fold if is_folded else rows.seed).to_numpy(int),
            is_folded=is_folded,
            is_fixed=is_fixed and self.manifest.imported is not None,
            diverged=diverged,
        )
        if column in ("error", "gap") and (mistakes := self.mistakes.of(rows)):
            return found._replace(wrong=mistakes[0], sample=mistakes[1])
        return found

    def estimate(self, rows: pd.DataFrame, column: str = "error") -> Estimate:
        return estimate(self.observed(rows, column), DIFFERENCE if column == "gap" else ERROR)

    def summary(self) -> list[dict[str, Any]]:
        """Return a row for each cell and test set. Means are of the runs that did not diverge."""
        found = []
        for (cell, test_set), rows in self.groups.items():
            error, gap = self.estimate(rows), self.estimate(rows, "gap")
            tuned = {key: rows[key].dropna().unique().tolist() for key in self.design.tuned[cell]}
            errors = ended(rows).error
            found.append(
                {
                    "cell": self.design.cell_name(cell),
                    "labels": self.design.labels[cell],
                    "tuned": {key: values for key, values in tuned.items() if values},
                    "test_set": self.design.value_name("data.source", test_set),
                    "metric": _metric(rows),
                    "count": int(errors.count()),
                    "diverged": int(errors.isna().sum()),
                    "mean": error.mean,
                    "ranking_error": mean_counting_diverged(errors) if len(errors) else np.nan,
                    "balanced_error": rows.balanced_test_error.mean(),
                    "std": errors.std(),
                    "interval": error.interval(),
                    "too_few_seeds": bool(error.units) and error.is_rough,
                    "train_error": rows.train_error.mean(),
                    "gap": gap.mean,
                    "gap_interval": gap.interval(),
                    "statuses": dict(Counter(rows.status)),
                    "caution": _caution(rows[rows.test_error.notna()]),
                }
            )
        return found

    def _with_errors(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the columns that the report derives. A run without folds gets the fold −1."""
        if self.is_validated:
            rows = rows[rows.is_own].assign(test_key=None)
            statuses = {run_id: record.status for run_id, record in self.records.items()}
            rows["status"] = rows.run_id.map(statuses).fillna(rows.status)
        is_tested = rows.test_key.notna()
        error = rows.test_error.mask(rows.is_balanced, rows.balanced_test_error)
        rows = rows.assign(
            error=error.where(is_tested, rows.validation_error),
            test_set=rows.test_set.where(is_tested, "validation"),
            source=rows.source.where(rows.source.notna(), "validation"),
            fold=rows.fold.astype(float).fillna(-1).astype(int),
            train_size=rows.train_size.astype(float),
        )
        if CASE in self.design.factors:
            rows[CASE] = [self.design.bare_level(CASE, cell) for cell in rows.cell]
        return rows.assign(gap=rows.error - rows.train_error, beta=rows.train_size / rows.depth**4)


def ended(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have an error or diverged, without the failed and the unfinished."""
    return rows[rows.error.notna() | (rows.status == "diverged")]


def leading_cells(rows: pd.DataFrame) -> dict[str, int]:
    """Return, for each training set, its first cell at its largest size."""
    sizes = rows.groupby(["source", "cell"], sort=False).train_size.mean().fillna(0)
    return {source: sizes[source].idxmax() for source in rows.source.unique()}


def _metric(rows: pd.DataFrame) -> str:
    if len(rows) and rows.test_key.isna().all():
        return "validation_error"
    return "balanced_test_error" if rows.is_balanced.any() else "test_error"


def _caution(rows: pd.DataFrame) -> dict[str, Any] | None:
    """Return the caution about a cell's mean error, or else about some of its runs."""
    if rows.empty:
        return None
    classes, balanced = rows.classes.iloc[0], rows.is_balanced.any()

    def about(*tests: TestMetrics) -> Caution | None:
        counts = [(tested.class_sizes, tested.wrong_classes) for tested in tests]
        return caution_for(counts, classes, balanced=balanced)

    flawed = list(rows.tested) if about(*rows.tested) else list(filter(about, rows.tested))
    if not flawed or not (caution := about(*flawed) or about(flawed[0])):
        return None
    # The balanced error is printed beside the cell's mean error, so both are of all its runs.
    balanced_error = float(rows.balanced_test_error.mean())
    return caution._asdict() | {"balanced_error": balanced_error, "runs": len(flawed)}
