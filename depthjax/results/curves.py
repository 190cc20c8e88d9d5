"""What each key of a sweep over size is worth in data, as rows of the report."""

from typing import Any

import pandas as pd

from depthjax.analysis.curves import fit_curves
from depthjax.results.design import Design, short
from depthjax.results.table import Results, ended

_SIZE_KEYS = ("data.size", "data.beta", "size", "factor.train_size")  # the last two are imported


def curve_rows(results: Results, baseline: str | None, look: int) -> list[dict[str, Any]]:
    """Compare the learning curves of each other key's values, on the runs' own test sets."""
    design, rows = results.design, ended(results.runs[results.runs.is_own])
    size = next((key for key in _SIZE_KEYS if key in results.manifest.varied), None)
    if size is None or len(rows[["seed", "fold"]].drop_duplicates()) < 2:
        return []
    given = pd.to_numeric(rows[size], errors="coerce") if results.manifest.imported else None
    # With folds, the training sizes of one cell differ by a few examples.
    sizes = rows.groupby("cell").train_size.transform("mean").round() if given is None else given
    is_folded = bool(rows.fold.min() >= 0)
    runs = rows[["cell", "test_set", "error"]].assign(
        size=sizes, unit=rows.fold if is_folded else rows.seed
    )[sizes > 0]
    # If cases set the size, they stand for it, and only the swept keys are left to compare.
    keys = [key for key in design.factors if key != size] if size in design.swept else design.swept
    levels = design.first_levels() | ({} if baseline is None else design.levels_named(baseline))
    found = []
    for key in keys:
        table, names = _by_value(design, runs, key, [other for other in keys if other != key])
        if not _has_curves(table):
            continue
        is_baseline = [design.factors[key][cell] == levels[key] for cell in table.cell]
        first = table.value.iloc[is_baseline.index(True) if any(is_baseline) else 0]
        fit = fit_curves(table, first, is_folded=is_folded, look=look)
        factors, errors = fit.factors.rename(names), fit.errors.rename(columns=names)
        found.append(
            {
                "key": key,
                "against": names[first],
                "factors": factors.rename_axis("value").reset_index().to_dict("records"),
                "exponent": fit.exponent and fit.exponent._asdict(),
                "best": [
                    {"size": at, "best": names[best], "as_good": [names[v] for v in rivals]}
                    for at, best, rivals in fit.best.itertuples()
                ],
                "sizes": errors.index.tolist(),
                "errors": errors.to_dict("list"),
                "left_out": fit.left_out,
                "sentences": fit.sentences(short(key), names.__getitem__),
            }
        )
    return found


def _by_value(
    design: Design, runs: pd.DataFrame, key: str, others: list[str]
) -> tuple[pd.DataFrame, dict[Any, str]]:
    """Add each run's value of `key` and its stratum, and return the names of the values too.

    A key that only some values of `key` have, as a penalty has a weight, becomes part of the value.
    """
    values = design.factors[key]

    def is_tied(other: str) -> bool:
        unset = {values[cell] for cell, v in design.factors[other].items() if v is None}
        return bool(unset) and all(
            design.factors[other][cell] is None for cell in values if values[cell] in unset
        )

    tied = [other for other in others if other in design.conditional and is_tied(other)]
    cells = [
        c for c in runs.cell.unique() if values[c] is not None or key not in design.conditional
    ]

    def name(cell: int) -> str:
        keys = [key, *(other for other in tied if design.factors[other][cell] is not None)]
        return ", ".join(design.level(each, cell) for each in keys)

    are_numbers = not tied and all(type(values[cell]) in (int, float) for cell in cells)
    labels = {cell: values[cell] if are_numbers else name(cell) for cell in cells}
    rest = {c: repr([design.factors[k][c] for k in others if k not in tied]) for c in cells}
    runs = runs[runs.cell.isin(cells)]
    strata = [f"{rest[row.cell]} on {row.test_set}" for row in runs.itertuples()]
    table = runs.assign(value=runs.cell.map(labels), stratum=strata)
    return table, {labels[cell]: name(cell) for cell in cells}


def _has_curves(table: pd.DataFrame) -> bool:
    """Return whether some stratum has several values and sizes, and each point is one cell."""
    counts = table.groupby("stratum")[["value", "size"]].nunique()
    cells = table.groupby(["stratum", "value", "size"]).cell.nunique()
    return bool(counts.gt(1).all(axis=1).any() and cells.eq(1).all())
