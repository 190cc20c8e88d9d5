"""Which test examples each run got wrong, as the arrays that the intervals need."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis.sampling import Sample
from depthjax.store.records import Record, TestMetrics


class Mistakes:
    """The mistakes of the rows of a results table."""

    def __init__(self, rows: pd.DataFrame, records: Mapping[str, Record]) -> None:
        self._records = records
        # Unlike a test set's key, its name here is the same at any image size.
        self.names: dict[str, Hashable] = {}
        self._tests: dict[Hashable, list[TestMetrics]] = defaultdict(list)
        self._samples: dict[Hashable, Sample] = {}
        for key, part in rows[rows.tested.notna()].groupby("test_key"):
            first, fold = part.iloc[0], part.fold.iloc[0] if part.fold.nunique() == 1 else -1
            self.names[str(key)] = name = first.test_set, fold, *first.tested.class_sizes
            self._tests[name] += part.tested.tolist()

    def of(self, rows: pd.DataFrame) -> tuple[np.ndarray, Sample] | None:
        """Return `Observed.wrong` and its sample, or None if the rows fit no such array."""
        parts: dict[Hashable, list[tuple[np.ndarray, Sample]]] = defaultdict(list)
        for row in rows.sort_values("fold", kind="stable").itertuples():
            wrong, sample = self._tested(row) if pd.notna(row.test_key) else self._validated(row)
            parts[sample.name].append((wrong, sample))
        tables = [np.array([wrong for wrong, _ in part]) for part in parts.values()]
        samples = [part[0][1] for part in parts.values()]
        if len(samples) == 1:
            (wrong,), (sample,) = tables, samples
            if sample.groups is not None and not len(sample.groups):
                # Unknown groups count as one group, which gives no interval, not a narrow one.
                sample = sample._replace(groups=np.zeros(wrong.shape[1]))
            return wrong, sample
        if not samples or rows.fold.min() < 0:
            return None
        return _concatenated([table.mean(axis=0) for table in tables], samples)

    def _tested(self, row: Any) -> tuple[np.ndarray, Sample]:
        """Return a run's test mistakes. The groups come from any run that stored them."""
        wrong = np.zeros(row.tested.size, bool)
        wrong[row.tested.wrong] = True
        name = self.names[row.test_key], row.is_balanced
        if name not in self._samples:
            tests = self._tests[name[0]]
            fullest = max(tests, key=lambda tested: (bool(tested.groups), tested.groups == []))
            groups = None if fullest.groups is None else np.array(fullest.groups)
            classes = np.array(fullest.labels or _labels(tests)) if row.is_balanced else None
            self._samples[name] = Sample(name, groups, classes)
        return wrong, self._samples[name]

    def _validated(self, row: Any) -> tuple[np.ndarray, Sample]:
        """Return stand-in validation mistakes, since only their count is stored.

        A cell's runs are given the same mistakes, and different cells independent samples. That
        gives the widest interval.
        """
        wrong = np.arange(row.validation_size) < round(row.error * row.validation_size)
        groups = np.array([]) if self._records[row.run_id].grouped else None
        return wrong, Sample((row.cell, row.pool, row.fold), groups)


def _concatenated(means: list[np.ndarray], folds: list[Sample]) -> tuple[np.ndarray, Sample]:
    """Join the folds' test sets. The scatter between folds allows for any unknown groups."""
    groups, classes, start = [], [], 0
    for mean, fold in zip(means, folds, strict=True):
        known = fold.groups if fold.groups is not None and len(fold.groups) else None
        groups.append(start + (np.arange(len(mean)) if known is None else known))
        classes.append(np.zeros(len(mean)) if fold.classes is None else fold.classes)
        start += len(mean)
    name = tuple(fold.name for fold in folds)
    return np.concatenate(means)[None], Sample(
        name, np.concatenate(groups), np.concatenate(classes)
    )


def _labels(tests: list[TestMetrics]) -> np.ndarray:
    """Recover the examples' classes. Those that no run missed are interchangeable."""
    sizes, labels = np.array(tests[0].class_sizes), np.full(tests[0].size, -1)
    for tested in tests:
        labels[tested.wrong] = tested.wrong_classes
    left = np.maximum(sizes - np.bincount(labels[labels >= 0], minlength=len(sizes)), 0)
    labels[labels < 0] = np.repeat(np.arange(len(sizes)), left)[: np.sum(labels < 0)]
    return labels
