"""Ranking complexity measures by how well they predict the gap, and listing missing values."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from depthjax.analysis.rankings import granulated_kendall, robust_sign_error
from depthjax.report.result_tables import Rows, number, table_of
from depthjax.report.text_table import TextTable
from depthjax.results.design import short
from depthjax.results.table import Results
from depthjax.store.readings import Reading

_ENOUGH = 0.9  # of the runs; a measure of fewer faces an easier test, and is listed last


class MeasureColumn(NamedTuple):
    """One measure, with its value or the reason for having none, for each finished run."""

    name: str
    title: str
    readings: Mapping[str, Reading]


def values(columns: Sequence[MeasureColumn], run_ids: list[str]) -> pd.DataFrame:
    found = {c.name: [c.readings[run_id].value for run_id in run_ids] for c in columns}
    return pd.DataFrame(found, pd.Index(run_ids, name="run_id"), dtype=float)


def rank_measures(results: Results, columns: Sequence[MeasureColumn]) -> dict[str, Rows]:
    """Return the ranking, best first, and the runs that each measure lacks, grouped by reason."""
    rows = results.runs[results.runs.is_own & results.runs.gap.notna()]
    table, ranked, missing = values(columns, list(rows.run_id)), [], []
    for column in columns:
        names, measure = {"measure": column.title, "name": column.name}, table[column.name]
        if (some := rows[measure.notna().to_numpy()]).cell.nunique() > 1:
            found = _agreement(results, some, measure.dropna().to_numpy())
            counts = {"runs": len(some), "of": len(rows), "constant": measure.nunique() == 1}
            ranked.append(names | found | counts)
        lacking: dict[str, list[str]] = {}
        for run_id, reading in column.readings.items():
            if reading.reason is not None:
                lacking.setdefault(reading.reason, []).append(run_id)
        of = {"of": len(column.readings)}
        missing += [names | {"reason": why, "run_ids": ids} | of for why, ids in lacking.items()]
    return {"complexity": sorted(ranked, key=_best_first), "missing_measures": missing}


def _agreement(results: Results, rows: pd.DataFrame, measure: np.ndarray) -> dict[str, Any]:
    factors, gap = results.design.factors, rows.gap.to_numpy()
    settings = [[by_cell[cell] for by_cell in factors.values()] for cell in rows.cell]
    found = granulated_kendall(settings, measure, gap, list(zip(rows.seed, rows.fold, strict=True)))
    test_sizes = [
        results.records[row.run_id].validation_size if row.test_key is None else row.tested.size
        for row in rows.itertuples()
    ]
    error, pairs = robust_sign_error(settings, measure, gap, np.array(test_sizes))
    by_factor = dict(zip(factors, found.by_factor, strict=True))
    return found._asdict() | {"by_factor": by_factor, "sign_error": error, "environments": pairs}


def _best_first(row: dict[str, Any]) -> tuple:
    score = row["tau"] if math.isnan(row["granulated"]) else row["granulated"]
    return row["runs"] < _ENOUGH * row["of"], -round(score, 9), -row["tau"]


def ranking_table(ranked: Rows) -> TextTable:
    """Tabulate the ranking, without the measures that have the same value in every run."""
    ranked = [row for row in ranked if not row.get("constant")]
    keys = list(ranked[0]["by_factor"]) if ranked else []
    is_unique = len(set(map(short, keys))) == len(keys)
    headings = {key: f"ψ {short(key) if is_unique else key}" for key in keys if len(keys) > 1}
    is_partial = any(row["runs"] < row["of"] for row in ranked)
    rows = [
        {
            "Measure": row["measure"],
            "Ψ": number(row["granulated"], 2),
            "95% interval": " to ".join(number(x, 2) for x in row["interval"] if not math.isnan(x)),
            **{heading: number(row["by_factor"][key], 2) for key, heading in headings.items()},
            "τ": number(row["tau"], 2),
            "Sign error": number(row["sign_error"], 2),
            "Runs": f"{row['runs']} of {row['of']}" if is_partial else "",
        }
        for row in ranked
    ]
    caption = (
        "Kendall's agreement with the measured gap, from −1 to 1. ψ compares runs that differ in "
        "one key alone, Ψ is the mean of those, and τ compares all runs."
    )
    if pairs := max((row["environments"] for row in ranked), default=0):
        caption += (
            " The robust sign error is the share of runs put in the wrong order, in the worst of "
            f"the {pairs:,} pairs of cells whose gaps clearly differ."
        )
    return table_of("complexity", "Which measure predicts the gap?", caption, rows)


def missing_table(missing: Rows) -> TextTable:
    """Tabulate the missing values. Measures that lack the same runs for one reason share a row."""
    titles: dict[tuple, list[str]] = {}
    for row in missing:
        titles.setdefault((row["reason"], row["of"], *row["run_ids"]), []).append(row["measure"])
    rows = [
        {"Measure": "; ".join(some), "Missing for": f"{len(run_ids)} of {of}", "Reason": reason}
        for (reason, of, *run_ids), some in titles.items()
    ]
    caption = "A measure is ranked on the runs that have it."
    return table_of("missing_measures", "Missing measures", caption, rows)
