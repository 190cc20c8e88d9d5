"""Agreement on the line for each shifted test set of a table of results."""

from typing import Any

import numpy as np
import pandas as pd

from depthjax.analysis.agreement import agreement_line
from depthjax.results.table import Results

_LEAST_CELLS, _MOST_CELLS = 4, 60  # to fit the line on; the seeds of one cell are too alike


def agreement_rows(results: Results) -> list[dict[str, Any]]:
    """Estimate each cell's error on each other test set, and say how far the estimates miss.

    The line is fitted on the first run of each cell. `unshifted_miss` is how far the error on the
    cell's own test set is from that on the other.
    """
    runs, design, rows = results.runs[results.runs.test_error.notna()], results.design, []
    runs = runs.loc[[tested.predictions is not None for tested in runs.tested]]
    runs = runs.assign(examples=runs.test_key.map(results.mistakes.names))
    pairs = runs[~runs.is_own].merge(runs[runs.is_own], on="run_id", suffixes=("", "_own"))
    pairs = pairs[pairs.fold == pairs.fold.min()]
    for _, part in pairs.groupby(["examples_own", "examples"], sort=False):
        if len(firsts := part.drop_duplicates("cell")) < _LEAST_CELLS:
            continue
        firsts = firsts.iloc[:: 1 + (len(firsts) - 1) // _MOST_CELLS]
        if not (line := agreement_line(_classes(firsts.tested_own), _classes(firsts.tested))):
            continue
        cells = part.groupby("cell")[["test_error_own", "test_error"]].mean()
        own, errors = cells.to_numpy().T
        estimates, names = line.target_error(own), map(design.cell_name, cells.index)
        rows.append(
            {
                "test_set": design.value_name("data.source", part.test_set.iloc[0]),
                "against": design.value_name("data.source", part.test_set_own.iloc[0]),
                "models": len(firsts),
                **line._asdict(),
                "mean_miss": np.mean(abs(estimates - errors)),
                "unshifted_miss": np.mean(abs(own - errors)),
                "cells": [
                    {"cell": name, "estimate": estimate, "error": error}
                    for name, estimate, error in zip(names, estimates, errors, strict=True)
                ],
            }
        )
    return rows


def _classes(tests: pd.Series) -> np.ndarray:
    return np.array([tested.predicted_classes() for tested in tests])
