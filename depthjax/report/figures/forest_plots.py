"""Forest plots: a row for each method, with its error or its difference and an interval."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from depthjax.report import result_tables
from depthjax.report.figures import style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.results.table import Results

_MOST_ROWS = 60
_ZERO = "Left of the line, the error is lower."


class _Mark(NamedTuple):
    panel: str
    label: str
    test_set: str
    value: float
    interval: tuple[float, float]
    is_hollow: bool = False
    runs: Any = ()


def draw_differences(
    differences: pd.DataFrame, baseline: str, *, metric: str = "error", level: float = 0.95
) -> Figure:
    """Draw the differences of `depthjax.compare`, which has a row for each method."""
    title = f"against {baseline}"
    marks = [
        _Mark(title, str(name), "", row.difference, (row.low, row.high), row.verdict == "undecided")
        for name, row in differences.iterrows()
    ]
    label = f"difference in {metric.replace('_', ' ')} (points)"
    with style.applied():
        return _draw(marks, label, f"Bars are {100 * level:g}% intervals. {_ZERO}", None, [])


def figures(results: Results, answer: dict[str, Any]) -> Iterator[NamedFigure]:
    """Draw each kind of difference, and then the errors."""
    width, sets = results.manifest.report.width, [cell["test_set"] for cell in answer["cells"]]
    for name, rows in result_tables.differences(answer).items():
        marks = [_difference_mark(row) for row in rows]
        if len({(mark.panel, mark.label) for mark in marks}) <= _MOST_ROWS or not answer["effects"]:
            label = f"difference in {results.error_name} (points)"
            figure = _draw(marks, label, f"Bars are 95% intervals. {_ZERO}", width, sets)
            title = result_tables.differences_table(name, rows).title
            yield NamedFigure("differences" if name == "comparisons" else name, title, figure)
    marks = [
        _Mark(
            "",
            result_tables.with_diverged(cell["cell"], cell["statuses"]),
            cell["test_set"],
            cell["mean"],
            (np.nan, np.nan) if cell["too_few_seeds"] else cell["interval"],
            runs=rows.error if len(rows) > 1 else (),
        )
        for cell, rows in zip(answer["cells"], results.groups.values(), strict=True)
    ]
    if results.runs.error.count() and results.runs.cell.nunique() <= _MOST_ROWS:
        note = "Ticks are runs. " if any(len(mark.runs) for mark in marks) else ""
        has_bars = not all(np.isnan(mark.interval[0]) for mark in marks)
        note += (
            "Bars are 95% intervals of the mean." if has_bars else "Too few seeds for intervals."
        )
        figure = _draw(marks, f"{results.error_name} (%)", note, width, sets)
        yield NamedFigure("errors", "Errors", figure)


def _difference_mark(row: dict[str, Any]) -> _Mark:
    """Place a difference in the panel of its baseline, named by what sets the baseline apart."""
    parts = [part for part in row["against"].split(", ") if part not in row["label"].split(", ")]
    place = f"against {', '.join(parts)}", row["label"], row["test_set"]
    return _Mark(*place, row["difference"], row["interval"], row["verdict"] == "undecided")


def _draw(
    marks: list[_Mark], label: str, note: str, width: float | None, order: list[str]
) -> Figure:
    """Stack the panels, each on its own scale. A test set's place in `order` gives its colour."""
    width, sets = width or 6, list(dict.fromkeys(mark.test_set for mark in marks))
    order = list(dict.fromkeys([*order, *sets]))
    styles = {name: style.series_style(order.index(name), len(order)) for name in sets}
    panels: dict[str, dict[str, list[_Mark]]] = {}
    for mark in marks:
        name = style.wrap(mark.label, 0.45 * width)
        panels.setdefault(mark.panel, {}).setdefault(name, []).append(mark)
    lines = max(name.count("\n") + 1 for rows in panels.values() for name in rows)
    heights = [
        0.15 + len(rows) * (0.07 + 0.14 * max(lines, 0.7 * len(sets))) for rows in panels.values()
    ]
    figure = Figure(figsize=(width, 0.3 + sum(heights) + 0.55 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, rows) in zip(grid, panels.items(), strict=True):
        for row, some in enumerate(rows.values()):
            for at, mark in enumerate(some):
                y, options = row + 0.7 * ((at + 0.5) / len(some) - 0.5), styles[mark.test_set]
                colour, runs = options["color"], 100 * np.array(mark.runs)
                axes.plot(runs, [y] * len(runs), "|", color=colour, alpha=0.5, markersize=7)
                axes.plot(100 * np.array(mark.interval), [y, y], color=colour)
                face = "white" if mark.is_hollow else colour
                axes.plot(100 * mark.value, y, **options, markerfacecolor=face, markersize=5)
        if title:  # it names the baseline of a panel of differences
            axes.axvline(0, color="black", linewidth=0.9, zorder=1)
        axes.set_yticks(range(len(rows)), list(rows))
        axes.set(title=style.wrap(title, width / 2), ylim=(len(rows) - 0.4, -0.6))
        axes.tick_params("y", length=0)
        axes.spines["left"].set_visible(False)
    grid[-1].set_xlabel(style.wrap(label, width / 2))
    handles = {f"on {name}": Line2D([], [], **options) for name, options in styles.items()}
    note += " A hollow mark is undecided." if any(mark.is_hollow for mark in marks) else ""
    style.legend(figure, note, handles if len(order) > 1 else {})
    return figure
