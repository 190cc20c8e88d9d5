"""Each complexity measure against the gap, with a mark for each run."""

import itertools
import math
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from depthjax.report import complexity
from depthjax.report.complexity import MeasureColumn
from depthjax.report.figures import series, style
from depthjax.report.figures.views import View, gap_label
from depthjax.report.results import Results
from depthjax.report.tables import Rows, number

_TERMS = ("log10_vc_index", "log10_rademacher", "log10_betti", "log10_spectral")
_MOST_PANELS = 24


def views(results: Results, columns: list[MeasureColumn], ranked: Rows) -> Iterator[View]:
    """The bounds' terms, and then the other measures in the order of `ranked`."""
    rows = results.runs[results.runs.is_own & results.runs.gap.notna()]
    table = complexity.values(columns, list(rows.run_id)).set_axis(rows.index)
    titles = {column.name: column.title for column in columns}
    if terms := [name for name in _TERMS if name in table and table[name].nunique() > 1]:
        panels = [
            (titles[name] + f", on {source}" * (len(part) < len(rows)), table[name][part.index])
            for (source, part), name in itertools.product(rows.groupby("source", sort=False), terms)
        ]
        figure = _figure(results, rows, panels, "log₁₀ of the term", by_source=False)
        caption = "A term that predicted the gap would rise with it."
        yield View("bounds", "The bounds' terms beside the measured gap", figure, caption)
    panels = [
        (_title(row), table[row["name"]])
        for row in ranked
        if row["name"] not in terms and table[row["name"]].nunique() > 1
    ]
    for count, start in enumerate(range(0, len(panels), _MOST_PANELS), 1):
        figure = _figure(results, rows, panels[start : start + _MOST_PANELS], "", by_source=True)
        name, title = "measures" + f"_{count}" * (count > 1), "Measures beside the gap"
        yield View(name, title, figure, "The best first. One that predicted the gap would rise.")


def _title(row: dict) -> str:
    title = f"log₁₀ {row['measure']}" if row["name"].startswith("log10_") else row["measure"]
    score = f" (Ψ\N{NO-BREAK SPACE}{number(row['granulated'], 2)})"
    return title + score * (not math.isnan(row["granulated"]))


def _figure(
    results: Results,
    rows: pd.DataFrame,
    panels: list[tuple[str, pd.Series]],
    label: str,
    *,
    by_source: bool,
) -> Figure:
    """The marks' look goes by the key that moves the gap most, which explains their clusters."""
    splitter, keys = series.Splitter(results), list(results.design.factors)
    keys = [
        k for k in keys if k in rows and series.separating(rows, [k], ["source"] * (not by_source))
    ]
    keys = sorted(keys, key=lambda k: -rows.gap.groupby(rows[k].map(repr)).transform("mean").var())
    figure, grid = style.panels(
        [title for title, _ in panels], label, gap_label(results), width=splitter.width
    )
    looks, parts = splitter.looks(rows, next(iter(keys), None)), splitter.split(rows, keys[:1])
    for axes, (_, values) in zip(grid, panels, strict=True):
        for name, part in parts.items():
            axes.plot(values.reindex(part.index), 100 * part.gap, ls="", alpha=0.6, **looks[name])
        if not str(values.name).startswith("log10_") and 0 < 30 * values.min() < values.max():
            style.logarithmic(axes, "x", _ticks(values))
        else:
            axes.locator_params("x", nbins=3)
    style.legend(figure, "A mark for each run.", series.handles(looks))
    return figure


def _ticks(values: pd.Series) -> list[float]:
    """At most three powers of ten, since a panel is narrow."""
    low, high = math.ceil(math.log10(values.min())), math.floor(math.log10(values.max()))
    return [10.0**power for power in range(low, high + 1, math.ceil((high - low + 1) / 3))]
