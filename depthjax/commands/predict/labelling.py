"""Measure the error with labels: a source's own, and those that the user gives a random sample."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from depthjax import host
from depthjax.analysis.correctness import is_wrong
from depthjax.data.assemble import some
from depthjax.data.dataset import Split
from depthjax.data.readers.table_files import is_table, read_table
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import GAPS
from depthjax.errors import InputError
from depthjax.experiment.trained import Trained
from depthjax.store import files, tables


def mistakes(
    trained: Trained, logits: np.ndarray, labels: np.ndarray, notes: list[str]
) -> tuple[np.ndarray, int]:
    """Return each example's error as 0 or 1, and how many are of a class that the run lacks.

    `labels` holds class names. The error of an example without a label is NaN.
    """
    names, codes = np.unique(labels, return_inverse=True)
    indices = np.array(trained.labels_of(names.tolist()))[codes]
    is_gap = np.array([name.casefold() in GAPS for name in names])[codes]
    has_label = (labels != "") & ((indices >= 0) | ~is_gap)  # a class may be called "none"
    errors, is_new = is_wrong(logits, indices), has_label & (indices < 0)
    new = some([repr(name) for name in np.unique(labels[is_new]).tolist()])
    if is_new.any() and (is_new == has_label).all():
        notes.append(f"The run knows none of the classes {new}, so they were not taken as labels.")
        return np.full(len(labels), np.nan), 0
    if is_new.any():
        notes.append(
            f"The run does not know the classes {new}. Their {is_new.sum():,} examples count as "
            f"errors; on the rest the error is {errors[indices >= 0].mean():.1%}."
        )
    return np.where(has_label, errors, np.nan), int(is_new.sum())


class Sample:
    """Examples drawn at random, which the user labels on sheets beside the file `out`.

    A larger sample starts with the smaller one. A sheet's name has a digest of the examples, so its
    labels are never applied to other ones.
    """

    def __init__(self, examples: Split, size: int, out: Path) -> None:
        self.rows = np.random.RandomState(0).permutation(len(examples))[:size]
        self._names = np.asarray(examples.names)[self.rows]
        self._digest = hashlib.sha256(np.ascontiguousarray(examples.images).data).hexdigest()[:8]
        self._sheet = out.with_name(f"{out.stem}-sample-{len(self.rows)}-{self._digest}.csv")

    def labels(self) -> np.ndarray:
        """Return the label that the sheets give each example of the sample. Newer ones win."""
        found: dict[int, str] = {}
        # Names that begin with "." or "~" are the lock files of spreadsheet programs.
        sheets = filter(is_table, self._sheet.parent.glob(f"[!.~]*-sample-*-{self._digest}*"))
        for path in sorted(sheets, key=lambda path: path.stat().st_mtime):
            found |= _read_sheet(path)
        return np.array([found.get(draw + 1, "") for draw in range(len(self.rows))])

    def summary(self, errors: np.ndarray) -> dict[str, Any]:
        """Return the sample's error with its 95% interval, and write a sheet if labels are missing.

        The interval is Clopper and Pearson's. Examples that were skipped may be the hard ones, so
        they count as right for its lower end and as wrong for its upper end.
        """
        size, wrong, missing = len(errors), int(np.nansum(errors)), np.flatnonzero(np.isnan(errors))
        if len(missing) and not self._sheet.exists():
            sheet = {"draw": missing + 1, "example": self._names[missing], "label": ""}
            files.write(self._sheet, tables.to_csv(pd.DataFrame(sheet)))
        labelled = size - len(missing)
        return {
            "size": size,
            "labelled": labelled,
            "error": wrong / labelled if labelled else None,
            "low": binomtest(wrong, size).proportion_ci().low,
            "high": binomtest(wrong + len(missing), size).proportion_ci().high,
            "sheet": str(self._sheet) if len(missing) else None,
        }


def _read_sheet(path: Path) -> dict[int, str]:
    """Return the labels that have been filled in, by the number of their draw."""
    table = read_table(path, ReadingOptions(limit=host.memory()))
    draws, labels = (table.text(table.require(name, "--sample")) for name in ("draw", "label"))
    draws = pd.to_numeric(draws[labels != ""].astype(str), errors="coerce")
    if draws.hasnans or not draws.is_unique:
        raise InputError(f"{path}: each label needs its own number in the column 'draw'.")
    return dict(zip(draws, labels[labels != ""].str.removeprefix("'"), strict=True))
