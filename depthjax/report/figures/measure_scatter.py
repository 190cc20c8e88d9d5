"""Scatter plots of each complexity measure against the gap, with a mark for each run."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from depthjax.report import complexity
from depthjax.report.complexity import MeasureColumn
from depthjax.report.figures import panels, style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.report.result_tables import Rows, number
from depthjax.results.table import Results

_BOUND_TERMS = ("log10_vc_index", "log10_rademacher", "log10_betti", "log10_spectral")
_MOST_PANELS = 24
_Plot = tuple[str, pd.Series]  # a title, and a measure's value for each run


def figures(
    results: Results, columns: Sequence[MeasureColumn], ranked: Rows
) -> Iterator[NamedFigure]:
    """Draw the bounds' terms, and then the other measures in the order of `ranked`."""
    rows = results.runs[results.runs.is_own & results.runs.gap.notna()]
    table = complexity.values(columns, list(rows.run_id)).set_axis(rows.index)
    titles = {column.name: column.title for column in columns if table[column.name].nunique() > 1}
    if terms := [name for name in _BOUND_TERMS if name in titles]:
        plots = []
        for source, part in rows.groupby("source", sort=False):
            where = f", on {source}" if len(part) < len(rows) else ""
            plots += [(titles[name] + where, table[name][part.index]) for name in terms]
        figure = _draw(results, rows, plots, "log₁₀ of the term", given=["source"])
        caption = "A term that predicted the gap would rise with it."
        yield NamedFigure("bounds", "The bounds' terms beside the measured gap", figure, caption)
    others = titles.keys() - terms
    plots = [(_title(row), table[row["name"]]) for row in ranked if row["name"] in others]
    for count, start in enumerate(range(0, len(plots), _MOST_PANELS), 1):
        figure = _draw(results, rows, plots[start : start + _MOST_PANELS], "", given=[])
        name = "measures" if count == 1 else f"measures_{count}"
        caption = "The best come first. A measure that predicted the gap would rise with it."
        yield NamedFigure(name, "Measures beside the gap", figure, caption)


def _title(row: dict) -> str:
    title = f"log₁₀ {row['measure']}" if row["name"].startswith("log10_") else row["measure"]
    score = f" (Ψ\N{NO-BREAK SPACE}{number(row['granulated'], 2)})"
    return title if math.isnan(row["granulated"]) else title + score


def _draw(
    results: Results, rows: pd.DataFrame, plots: list[_Plot], x: str, given: list[str]
) -> Figure:
    """Draw a panel for each plot. Colours follow the key that moves the gap most."""
    keys = [key for key in results.design.factors if panels.distinguishing(rows, [key], given)]
    keys.sort(key=lambda key: -rows.gap.groupby(rows[key].map(repr)).transform("mean").var())
    titles, width = [title for title, _ in plots], results.manifest.report.width
    figure, grid = style.panel_grid(titles, x, panels.gap_label(results), width=width)
    styles = panels.series_styles(results, rows, next(iter(keys), None))
    parts = panels.split(results, rows, keys[:1])
    for axes, (_, values) in zip(grid, plots, strict=True):
        for name, part in parts.items():
            axes.plot(values.reindex(part.index), 100 * part.gap, ls="", alpha=0.6, **styles[name])
        if not str(values.name).startswith("log10_") and 0 < 30 * values.min() < values.max():
            low, high = math.ceil(math.log10(values.min())), math.floor(math.log10(values.max()))
            powers = range(low, high + 1, math.ceil((high - low + 1) / 3))  # a panel is narrow
            style.log_scale(axes, "x", [10.0**power for power in powers])
        else:
            axes.locator_params("x", nbins=3)
    note = "Each mark is a run." + panels.divergence_note(results, rows)
    style.legend(figure, note, panels.legend_handles(styles))
    return figure
