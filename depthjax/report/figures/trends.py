"""Figures of the error or the gap against a number, such as the depth or the training size."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from depthjax.analysis.intervals import Estimate
from depthjax.report.figures import panels, style
from depthjax.report.figures.panels import distinguishing, series_keys
from depthjax.report.figures.style import NamedFigure
from depthjax.results.design import CASE
from depthjax.results.table import Results

_SIZE_KEYS = ("data.size", "data.beta")
_SIZES = re.compile(r"(size|beta|units|parameters)$", re.IGNORECASE)


class _Axis(NamedTuple):
    column: str
    label: str
    keys: tuple[str, ...] = ()  # the config keys that set it, if the column is not one itself


class _Plot(NamedTuple):
    name: str
    title: str
    rows: pd.DataFrame
    x: _Axis
    y: _Axis
    keys: list[str]  # of the series and panels


def figures(results: Results) -> Iterator[NamedFigure]:
    """Draw a figure for each number that was varied."""
    rows = results.runs[results.runs.error.notna()]
    error = _Axis("error", f"{results.error_name} (%)")
    for plot in [*_by_key(results, rows, error), *_by_size(results, rows, error)]:
        if figure := _draw(results, plot):
            yield NamedFigure(plot.name, plot.title, figure)


def _by_key(results: Results, rows: pd.DataFrame, error: _Axis) -> Iterator[_Plot]:
    own, varied = rows[rows.is_own], results.manifest.varied
    training = _Axis("train_error", "training error (%)")
    means = own.groupby("cell").train_error.mean()
    # Named cases differ in more than one key, so none of their keys makes an axis.
    for key in results.design.swept if CASE in varied else varied:
        if key not in _SIZE_KEYS and not key.endswith(".version") and panels.is_numeric(own[key]):
            label, name = panels.key_axis(results, key)
            x, keys = _Axis(key, label), series_keys(results, own, key)
            yield _Plot(f"error_by_{name}", f"Error against {x.label}", own, x, error, keys)
            if means.max() - means.min() > 0.01:
                title = f"Training error against {x.label}"
                yield _Plot(f"training_error_by_{name}", title, own, x, training, keys)


def _by_size(results: Results, rows: pd.DataFrame, error: _Axis) -> Iterator[_Plot]:
    own, other = rows[rows.is_own], rows[~rows.is_own]
    given = tuple(key for key in _SIZE_KEYS if key in results.manifest.varied)
    if not given or own.groupby("cell").train_size.mean().nunique() < 2:
        return
    size = _Axis("train_size", "training examples", given)
    beta = _Axis("beta", "β = examples / depth⁴", given)
    gap = _Axis("gap", panels.gap_label(results))

    def plot(name: str, title: str, rows: pd.DataFrame, x: _Axis, y: _Axis, *first: str) -> _Plot:
        return _Plot(name, title, rows, x, y, series_keys(results, rows, *given, first=first))

    yield plot("error_by_size", "Error against size", own, size, error)
    yield plot("gap_by_size", "Gap against size", own, size, gap)
    if own.source.nunique() > 1:
        yield plot("gap_by_source", "Gap against size, by data set", own, size, gap, "source")
    if len(other):
        yield plot("gap_across", "Gap on each test set", rows, size, gap, "source", "test_set")
    if own.depth.nunique() > 1:
        yield plot("gap_by_beta", "Gap against β", own, beta, gap)
        if len(other):
            yield plot("gap_across_by_beta", "Gap on other sets against β", other, beta, gap)


def _draw(results: Results, plot: _Plot) -> style.Figure | None:
    """Draw the plot, or return None if its lines would join different data sets."""
    rows, x, y = plot.rows, plot.x, plot.y
    placed = rows[rows[x.column].notna()]
    keys, tied = _fixed_and_tied(results, placed, plot.keys, x.keys or [x.column])
    if "data.source" in tied:
        return None
    figure, every, handles = panels.lay_out(results, rows, keys, x.label, y.label)
    has_repeats = rows.duplicated(["cell", "test_set"]).any()
    show_runs, estimates = bool(has_repeats) and len(handles) <= panels.MOST_DETAILED, []
    for series in every:
        has_x = series.rows[x.column].notna()
        if not has_x.all():
            level = 100 * series.rows[y.column][~has_x].mean()
            series.axes.axhline(level, linestyle="--", color=series.style["color"])
        if has_x.any():
            series = series._replace(rows=series.rows[has_x])
            estimates += _draw_series(results, series, x.column, y.column, show_runs=show_runs)
    is_size = _SIZES.search(x.column)
    panels.set_x_axis(figure, placed[x.column], is_log=True if is_size else None)
    if (rows.status == "not_converged").any():
        handles["did not converge"] = Line2D([], [], color="black", marker="x", linestyle="")
    note = ("Ticks are runs. " if show_runs else "") + panels.interval_note("Bars", estimates)
    if len(placed) < len(rows):
        note += f" A dashed line has no {x.label}."
    if tied:
        note += f" Also changing along a line: {', '.join(map(results.design.key_name, tied))}."
    style.legend(figure, note + panels.divergence_note(results, rows), handles)
    return figure


def _fixed_and_tied(
    results: Results, rows: pd.DataFrame, keys: Sequence[str], axis: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Return the keys that a line holds fixed, and those that only change along with the axis."""
    manifest, fixed, tied = results.manifest, list(keys), list[str]()
    for key in manifest.varied:
        if key not in (CASE, *axis, *manifest.tuned) and distinguishing(rows, [key], fixed):
            (fixed if distinguishing(rows, axis, [*fixed, key]) else tied).append(key)
    return fixed, tied


def _draw_series(
    results: Results, series: panels.Series, x: str, y: str, *, show_runs: bool
) -> list[Estimate]:
    axes, rows = series.axes, series.rows
    # With folds, the training sizes of one cell differ by a few examples.
    by = rows.groupby("cell")[x].transform("mean") if x in ("train_size", "beta") else rows[x]
    places, parts = zip(*rows.groupby(by.astype(float)), strict=True)
    found = [results.estimate(part, y) for part in parts]
    means = 100 * np.array([one.mean for one in found])
    ends = 100 * np.array([(np.nan, np.nan) if one.is_rough else one.interval() for one in found]).T

    moved = axes.transData + ScaledTranslation(series.offset / 6, 0, axes.figure.dpi_scale_trans)
    options: dict[str, Any] = series.style | {"transform": moved}
    axes.errorbar(places, means, np.abs(ends - means), capsize=1.5, elinewidth=0.9, **options)
    dots, stalled = rows if show_runs else rows[:0], rows[rows.status == "not_converged"]
    axes.plot(dots[x], 100 * dots[y], "_", color=options["color"], alpha=0.5, transform=moved)
    axes.plot(stalled[x], 100 * stalled[y], "x", color="black", transform=moved)
    # Matplotlib leaves moved artists out of the axis limits.
    shown = [*means, *ends.flat, *100 * dots[y], *100 * stalled[y]]
    axes.update_datalim([(places[0], value) for value in shown])
    axes.autoscale_view()
    return found
