"""Which complexity measure predicts the gap: the ranking of stored values, and what is missing."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from depthjax.analysis.rankings import granulated_kendall, robust_sign_error
from depthjax.report.design import short
from depthjax.report.results import Results
from depthjax.report.tables import Rows, number
from depthjax.report.tabular import Tabular
from depthjax.store.readings import Reading

_ENOUGH = 0.9  # of the runs; a measure of fewer faces an easier test, and is listed last


class MeasureColumn(NamedTuple):
    """One measure, with a reading for each finished run."""

    name: str
    title: str
    readings: Mapping[str, Reading]


def values(columns: list[MeasureColumn], run_ids: list[str]) -> pd.DataFrame:
    found = {c.name: [c.readings[run_id].value for run_id in run_ids] for c in columns}
    return pd.DataFrame(found, pd.Index(run_ids, name="run_id"), dtype=float)


def judged(results: Results, columns: list[MeasureColumn]) -> dict[str, Rows]:
    """The ranking, best first, and each measure's missing runs by their reason."""
    rows = results.runs[results.runs.is_own & results.runs.gap.notna()]
    table, ranked, missing = values(columns, list(rows.run_id)), [], []
    for column in columns:
        names, measure = {"measure": column.title, "name": column.name}, table[column.name]
        if (some := rows[measure.notna().to_numpy()]).cell.nunique() > 1:
            found = _agreement(results, some, measure.dropna().to_numpy())
            ranked.append(names | found | {"runs": len(some), "of": len(rows)})
        lacking: dict[str, list[str]] = {}
        for run_id, reading in column.readings.items():
            if reading.reason is not None:
                lacking.setdefault(reading.reason, []).append(run_id)
        of = {"of": len(column.readings)}
        missing += [names | {"reason": why, "run_ids": ids} | of for why, ids in lacking.items()]
    return {"complexity": sorted(ranked, key=_place), "missing_measures": missing}


def _agreement(results: Results, rows: pd.DataFrame, measure: np.ndarray) -> dict[str, Any]:
    factors, gap = results.design.factors, rows.gap.to_numpy()
    settings = [[by_cell[cell] for by_cell in factors.values()] for cell in rows.cell]
    found = granulated_kendall(settings, measure, gap, list(zip(rows.seed, rows.fold, strict=True)))
    tested = [
        results.records[row.run_id].validation_size if row.test_key is None else row.tested.size
        for row in rows.itertuples()
    ]
    error, environments = robust_sign_error(settings, measure, gap, np.array(tested))
    by_factor = dict(zip(factors, found.by_factor, strict=True))
    return found._asdict() | {
        "by_factor": by_factor,
        "sign_error": error,
        "environments": environments,
    }


def _place(row: dict[str, Any]) -> tuple:
    score = row["tau"] if math.isnan(row["granulated"]) else row["granulated"]
    return row["runs"] < _ENOUGH * row["of"], -round(score, 9), -row["tau"]


def ranking_table(ranked: Rows) -> Tabular:
    factors = list(ranked[0]["by_factor"]) if ranked else []
    is_partial = any(row["runs"] < row["of"] for row in ranked)
    environments = max((row["environments"] for row in ranked), default=0)
    rows = [
        [
            row["measure"],
            number(row["granulated"], 2),
            " to ".join(number(end, 2) for end in row["interval"] if not math.isnan(end)) or "–",
            *(number(value, 2) for value in (*row["by_factor"].values(), row["tau"])),
            *[number(row["sign_error"], 2)] * bool(environments),
            *[f"{row['runs']} of {row['of']}"] * is_partial,
        ]
        for row in ranked
    ]
    is_clear = len(set(map(short, factors))) == len(factors)
    header = [
        "Measure",
        "Ψ",
        "95% interval",
        *(f"ψ {short(f) if is_clear else f}" for f in factors),
    ]
    header += ["τ", *["Sign error"] * bool(environments), *["Runs"] * is_partial]
    caption = (
        "Kendall's agreement with the measured gap, from −1 to 1. ψ compares runs that differ in "
        "one key alone, Ψ is the mean of those, and τ compares all runs. "
    )
    caption += (
        "The robust sign error is the share of runs put in the wrong order, in the worst of the "
        f"{environments:,} pairs of cells whose gaps clearly differ."
        if environments
        else "There is no robust sign error: it takes four seeds, and gaps that clearly differ."
    )
    return Tabular("complexity", "Which measure predicts the gap?", caption, header, rows)


def missing_table(missing: Rows) -> Tabular:
    """Measures that lack the same runs for the same reason share a row."""
    titles: dict[tuple, list[str]] = {}
    for row in missing:
        titles.setdefault((row["reason"], row["of"], *row["run_ids"]), []).append(row["measure"])
    rows = [
        ["; ".join(some), f"{len(run_ids)} of {of}", reason]
        for (reason, of, *run_ids), some in titles.items()
    ]
    caption = "A measure is ranked on the runs that have it."
    header = ["Measure", "Missing for", "Reason"]
    return Tabular("missing_measures", "Missing measures", caption, header, rows)
