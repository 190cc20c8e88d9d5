"""A config's runs as a table to analyse, whether or not they have all finished."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis.intervals import DIFFERENCE, ERROR, Estimate, Observed, estimate
from depthjax.report import cautions
from depthjax.report.design import CASE, Design
from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader
from depthjax.store.records import Listing, Manifest, Record

_NUMBERS = ("train_size", "depth", "train_error", "validation_error", "error")
_NAMES = ("run_id", "cell", "seed", "fold", "pool", "source", "test_set", "test_key", "status")


class Results:
    """`runs` and `trials` have a row for each run and test set.

    Where the training classes were balanced, `error` and `gap` use the balanced test error. Where
    the runs have only been validated, as those of `advise`, they use the validation error.
    """

    def __init__(self, folder: RunFolder | RunReader, manifest: Manifest) -> None:
        self.reader, self.manifest, self.design = RunReader.of(folder), manifest, Design(manifest)
        self.records: dict[str, Record] = {
            listing.run_id: record
            for listing in [*manifest.runs, *manifest.trials]
            if (record := self.reader.record(listing.run_id))
        }
        trained = [listing for listing in manifest.runs if listing.run_id in self.records]
        self.is_validated = bool(trained) and all(
            self.records[listing.run_id].validation_size
            and not any(self.reader.test(listing.run_id, key) for key in listing.tests.values())
            for listing in trained
        )
        self.runs, self.trials = self._frame(manifest.runs), self._frame(manifest.trials)

    @property
    def unfinished(self) -> int:
        ended = self.runs[self.runs.is_own & (self.runs.status != "unfinished")]
        return self.manifest.planned - len(ended)

    @property
    def error_name(self) -> str:
        return self._metric(self.runs).replace("_", " ")

    @cached_property
    def groups(self) -> dict[tuple[int, str], pd.DataFrame]:
        """The rows of each cell and test set."""
        return dict(list(self.runs.groupby(["cell", "test_set"], sort=False)))

    def observed(self, rows: pd.DataFrame, column: str = "error") -> Observed:
        """The values of those of one cell's runs that have one."""
        values = rows[column].to_numpy(float)
        if (lacking := np.isnan(values)).any():
            rows, values = rows[~lacking], values[~lacking]
        folds = rows.fold.to_numpy(int)
        is_folded = bool(len(folds) and folds.min() >= 0)
        found = Observed(values, folds if is_folded else rows.seed.to_numpy(int), is_folded)
        keys = set(rows.test_key.tolist())
        if column not in ("error", "gap") or len(keys) != 1 or None in keys:
            return found
        return found._replace(examples=_examples(rows), test_set=rows["sample"].iloc[0])

    def estimate(self, rows: pd.DataFrame, column: str = "error") -> Estimate:
        return estimate(self.observed(rows, column), DIFFERENCE if column == "gap" else ERROR)

    def summary(self) -> list[dict[str, Any]]:
        """A row for each cell and test set."""
        found = []
        for (cell, test_set), rows in self.groups.items():
            error, gap = self.estimate(rows), self.estimate(rows, "gap")
            tuned = {key: rows[key].dropna().unique().tolist() for key in self.design.tuned[cell]}
            found.append(
                {
                    "cell": self.design.cell_name(cell),
                    "labels": self.design.labels[cell],
                    "tuned": {key: values for key, values in tuned.items() if values},
                    "test_set": self.design.value_name("data.source", test_set),
                    "metric": self._metric(rows),
                    "count": int(rows.error.count()),
                    "mean": error.mean,
                    "std": rows.error.std(),
                    "interval": error.interval(),
                    "too_few_seeds": bool(error.units) and error.is_rough,
                    "train_error": rows.train_error.mean(),
                    "gap": gap.mean,
                    "gap_interval": gap.interval(),
                    "statuses": dict(Counter(rows.status)),
                    "caution": self._caution(rows),
                }
            )
        return found

    def _metric(self, rows: pd.DataFrame) -> str:
        if len(rows) and rows.test_key.isna().all():
            return "validation_error"
        return "balanced_test_error" if rows.is_balanced.any() else "test_error"

    def _caution(self, rows: pd.DataFrame) -> dict[str, Any] | None:
        """About the cell's mean, or else about some of its runs."""
        rows = rows[rows.error.notna() & rows.tested.notna()]
        if not len(rows):
            return None
        classes, balanced = self.records[rows.run_id.iloc[0]].classes, rows.is_balanced.any()

        def about(*tests: Any) -> cautions.Caution | None:
            return cautions.about(*tests, classes=classes, balanced=balanced)

        flawed = list(rows.tested) if about(*rows.tested) else list(filter(about, rows.tested))
        caution = flawed and (about(*flawed) or about(flawed[0]))
        # It stands beside the mean error of all the cell's runs, so it is of all of them too.
        mean = float(np.mean([tested.balanced_error for tested in rows.tested]))
        return (
            caution._asdict() | {"balanced_error": mean, "runs": len(flawed)} if caution else None
        )

    def _frame(self, listings: list[Listing]) -> pd.DataFrame:
        keys = dict.fromkeys([*self.manifest.varied, *self.manifest.tuned, CASE])
        flags = ["is_own", "is_balanced"]
        frame = pd.DataFrame(
            [row for listing in listings for row in self._rows(listing)],
            columns=[*keys, *_NAMES, *_NUMBERS, *flags, "tested", "sample"],
            dtype=object,
        )
        frame = frame.astype(dict.fromkeys(_NUMBERS, float) | dict.fromkeys(flags, bool))
        return frame.assign(
            gap=frame.error - frame.train_error, beta=frame.train_size / frame.depth**4
        )

    def _rows(self, listing: Listing) -> Iterator[dict[str, Any]]:
        record = self.records.get(listing.run_id)
        row: dict[str, Any] = listing.labels | {
            "run_id": listing.run_id,
            "cell": listing.cell,
            "seed": listing.seed,
            "fold": -1 if listing.fold is None else listing.fold,
            "pool": listing.pool,
            "train_size": listing.train_size,
            "source": next(iter(listing.tests), "validation"),
            "status": "failed" if self.reader.failure(listing.run_id) else "unfinished",
            "is_own": True,
            "is_balanced": bool(record and record.settings.data.balance),
        }
        if CASE in self.design.factors:
            row[CASE] = self.design.bare_level(CASE, listing.cell)
        if record:
            row |= {"train_error": record.train_error, "depth": record.settings.model.depth}
            row |= {"validation_error": record.validation_error}
        if self.is_validated or not listing.tests:
            ended = {"status": record.status, "error": record.validation_error} if record else {}
            yield row | ended | {"test_set": "validation", "test_key": None, "sample": listing.pool}
            return
        for position, (name, key) in enumerate(listing.tests.items()):
            found = row | {"test_set": name, "test_key": key, "is_own": not position}
            if record and (tested := self.reader.test(listing.run_id, key)):
                # Unlike its key, `sample` is the same for a set's examples at any image size.
                found |= {"tested": tested, "sample": (name, *tested.class_sizes)}
                error = tested.balanced_error if row["is_balanced"] else tested.error
                found |= {"status": record.status, "error": error}
            yield found


def leading_cells(rows: pd.DataFrame) -> dict[str, int]:
    """For each training set, its first cell at its largest size."""
    sizes = rows.groupby(["source", "cell"], sort=False).train_size.mean()
    return {source: sizes[source].idxmax() for source in rows.source.unique()}


def _examples(rows: pd.DataFrame) -> np.ndarray:
    """Runs by test examples, such that each row's mean is that run's error."""
    tests = rows.tested.tolist()
    table = np.zeros((len(tests), tests[0].size))
    for row, tested, balanced in zip(table, tests, rows.is_balanced.tolist(), strict=True):
        row[tested.wrong] = 1
        if balanced:
            sizes = np.array(tested.class_sizes)
            row[tested.wrong] = len(row) / np.count_nonzero(sizes) / sizes[tested.wrong_classes]
    return table
