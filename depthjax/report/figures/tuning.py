"""Figures of the tuning candidates' scores against each tuned key, with the winners marked."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.lines import Line2D

from depthjax.report.figures import panels, style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.report.result_tables import methods_first
from depthjax.results.candidates import candidates
from depthjax.results.table import Results

_RING: dict = {"marker": "o", "markerfacecolor": "none", "linestyle": ""}


def figures(results: Results) -> Iterator[NamedFigure]:
    """Draw the validation scores, and then the test errors, against each tuned key."""
    tried, metric = candidates(results), results.manifest.metric.replace("_", " ")
    kinds = {
        "validation": ("score", f"validation {metric}", "These scores made the choice."),
        "test": ("error", results.error_name, "These errors played no part in the choice."),
    }
    for key in results.manifest.tuned:
        cells = [cell for cell, keys in results.design.tuned.items() if key in keys or not keys]
        rows, (x, name) = tried[tried.cell.isin(cells)], panels.key_axis(results, key)
        for kind, (column, y, caption) in kinds.items():
            if rows[key][rows[column].notna()].nunique() > 1:
                scale, unit = (1, "") if y.endswith("loss") else (100, " (%)")
                points = rows.assign(x=rows[key], y=scale * rows[column])
                figure, title = _draw(results, points, key, x, y + unit), f"Tuning: {y} against {x}"
                yield NamedFigure(f"tuning_{kind}_by_{name}", title, figure, caption)


def _draw(results: Results, rows: pd.DataFrame, key: str, x: str, y: str) -> Figure:
    lost, rows = rows.y.isna().sum(), rows[rows.y.notna()]
    keys = panels.distinguishing(rows, sorted(results.design.factors, key=methods_first))
    figure, every, handles = panels.lay_out(results, rows, keys, x, y, share=False)
    ranges = {trial.ranges[key] for trial in results.manifest.trials if key in trial.ranges}
    is_number = panels.is_numeric(rows.x)
    for axes, part, options, offset in every:
        colour, is_alone = options["color"], len(results.design.tuned[part.cell.min()]) == 1
        for level in part.y[part.x.isna()]:
            axes.axhline(level, linestyle="--", color=colour)
        part = part[part.x.notna()].astype({"x": float if is_number else str})
        axes.plot(part.x, part.y, linestyle="", alpha=0.75, **options)
        if is_number and (is_alone or not ranges):  # among drawn points, a line would only zigzag
            axes.plot(part.groupby("x").y.min(), color=colour, linewidth=1)
        axes.margins(y=0.12)
        size = 12 + 6 * offset  # so that rings around the same point do not hide each other
        axes.plot(part.x[part.won], part.y[part.won], color=colour, markersize=size, **_RING)
    if ranges:
        ends = [end for one in ranges for end in (one.low, one.high)]
        is_log = any(one.scale == "log" for one in ranges)
        panels.set_x_axis(figure, pd.Series([*rows.x, *ends]), is_log=is_log)
    elif is_number:
        panels.set_x_axis(figure, rows.x, is_log=None)
    style.log_y_if_wide(figure, factor=5)  # or a poor candidate squeezes the good ones
    note = "Each mark is a candidate's mean over its seeds."
    note += f" A dashed line has no {x}." if rows.x.isna().any() else ""
    note += f" Candidates that diverged or failed are left out ({lost})." if lost else ""
    winner = Line2D([], [], color="black", markersize=10, **_RING)
    style.legend(figure, note, handles | {"winner": winner})
    return figure
