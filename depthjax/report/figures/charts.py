"""Charts of any sweep, with each run and an interval shown.

A mean of too few seeds gets no bar or band, which would be wide enough to flatten the data.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation

from depthjax.analysis.intervals import LEAST_UNITS, Estimate, Limits, estimate
from depthjax.report.figures import series, style
from depthjax.report.figures.series import Splitter, Strand
from depthjax.report.results import Results

Trace = Callable[[str], tuple[np.ndarray, np.ndarray] | None]  # from a run's id to its x and y

_TRAINING: dict[str, Any] = {"linestyle": ":", "markerfacecolor": "none", "linewidth": 1}
_LINES: dict[str, Any] = {
    "train": ":",
    "validation": "--",
    "picks": ":",
    "errors on the rest": "--",
}
_MOST_THIN_LINES = 20


class Quantity(NamedTuple):
    column: str
    label: str
    keys: tuple[str, ...] = ()  # those that set it, if it is not a key itself


class Charts:
    def __init__(self, results: Results) -> None:
        self.results, self.splitter = results, Splitter(results)

    def cells(self, rows: pd.DataFrame, key: str | None, label: str) -> Figure:
        """A line for each cell, coloured by `key`."""
        cells, width = list(rows.cell.unique()), self.splitter.width or 7
        names = [style.wrapped(self.results.design.cell_name(cell), 0.45 * width) for cell in cells]
        groups, looks = (
            rows.groupby(["cell", "test_set"], sort=False),
            self.splitter.looks(rows, key),
        )
        lines = max(groups.ngroups, *(len(cells) * len(name.splitlines()) for name in names))
        figure = Figure(
            figsize=(width, 0.8 + 0.1 * len(cells) + 0.15 * lines), layout="constrained"
        )
        axes, estimates = figure.subplots(), []
        for (cell, test_set), part in groups:
            present = list(rows.test_set[rows.cell == cell].unique())
            at = cells.index(cell) + 0.7 * ((present.index(test_set) + 0.5) / len(present) - 0.5)
            look = looks[next(iter(self.splitter.split(part, [key] if key else [])))]
            estimates.append(found := self.results.estimate(part))
            axes.plot(100 * part.error, [at] * len(part), "|", color=look["color"], alpha=0.6, ms=8)
            axes.errorbar(100 * found.mean, at, xerr=_bars([found]), capsize=2, **look)
            if part.is_own.all():
                axes.plot(100 * part.train_error.mean(), at, **look, **_TRAINING)
        axes.set_yticks(range(len(cells)), names)
        axes.set(xlabel=style.wrapped(label, width / 2), ylim=(len(cells) - 0.5, -0.5))
        handles = series.handles(looks) if key == "test_set" else {}
        handles["training error"] = Line2D([], [], color="grey", marker="o", mfc="none", ls="")
        style.legend(figure, _note("Ticks are runs", "bars", estimates), handles)
        return figure

    def trend(
        self, rows: pd.DataFrame, keys: Sequence[str], x: Quantity, y: Quantity, *, training: bool
    ) -> Figure | None:
        """A column against another, or None if its lines would join different data sets.

        Rows with no x become a dashed line.
        """
        keys, tied = self.splitter.along(rows[rows[x.column].notna()], keys, x.keys or [x.column])
        if "data.source" in tied:
            return None
        figure, parts, handles = self.splitter.laid_out(rows, keys, x.label, y.label)
        levels, estimates = sorted(rows[x.column].dropna().astype(float).unique()), []
        for part in parts:
            loose = part.rows[x.column].isna()
            if loose.any():
                level = 100 * part.rows[y.column][loose].mean()
                part.axes.axhline(level, linestyle="--", color=part.look["color"])
            if not loose.all():
                placed = part._replace(rows=part.rows[~loose])
                estimates += self._points(placed, x.column, y.column, training=training)
        for axes in figure.axes:
            axes.update_datalim([(levels[0], 0), (levels[-1], 0)], updatey=False)
            axes.margins(x=0.09)
            if levels[0] > 0 and levels[-1] / levels[0] >= 10:
                style.logarithmic(axes, "x", levels if x.column != "beta" else None)
            elif len(levels) <= 10 and x.column != "beta":
                axes.set_xticks(levels, [f"{level:,g}" for level in levels])
        if training:
            handles["training error"] = Line2D([], [], color="grey", marker="o", **_TRAINING)
        if (rows.status == "not_converged").any():
            handles["did not converge"] = Line2D([], [], color="black", marker="x", linestyle="")
        dashed = f" A dashed line has no {x.label}." * bool(rows[x.column].isna().any())
        names = ", ".join(map(self.results.design.key_name, tied))
        also = f" Also changing along a line: {names}." * bool(tied)
        style.legend(figure, _note("Dots are runs", "bars", estimates) + dashed + also, handles)
        return figure

    def _points(self, part: Strand, x: str, y: str, *, training: bool) -> list[Estimate]:
        axes, rows, look, aside = part
        # With folds, one cell's sizes differ by a few examples.
        by = rows.groupby("cell")[x].transform("mean") if x in ("train_size", "beta") else rows[x]
        at, groups = zip(*rows.groupby(by.astype(float)), strict=True)
        found = [self.results.estimate(group, y) for group in groups]
        means, bars = 100 * np.array([one.mean for one in found]), _bars(found)

        def moved(points: float) -> dict[str, Any]:
            shift = ScaledTranslation((20 * aside + points) / 72, 0, axes.figure.dpi_scale_trans)
            return {"transform": axes.transData + shift}

        def draw(along: Any, values: Any, **options: Any) -> None:
            axes.plot(along, values, **options)
            axes.update_datalim(np.array([along, values], float).T)  # it skips what is moved

        dots = {"marker": ".", "linestyle": "", "color": look["color"], "alpha": 0.45, "mew": 0}
        draw(rows[x], 100 * rows[y], **dots, **moved(2.5))
        short_of = rows[rows.status == "not_converged"]
        axes.plot(short_of[x], 100 * short_of[y], "x", color="black", **moved(2.5))
        if training:
            errors = [100 * group.train_error.mean() for group in groups]
            draw(at, errors, **look, **_TRAINING, **moved(0))
        axes.errorbar(at, means, bars, capsize=1.5, elinewidth=0.9, **look, **moved(0))
        axes.update_datalim(np.transpose([at * 2, [*means - bars[0], *means + bars[1]]]))
        axes.autoscale_view()
        return found

    def bundles(
        self,
        rows: pd.DataFrame,
        keys: Sequence[str],
        traces: Mapping[str, Trace],
        labels: tuple[str, str],
        limits: Limits,
    ) -> Figure:
        """The runs' mean with its band, for as long as all of them last.

        Several traces differ in their dashes. A lone one also gets a thin line for each run.
        """
        figure, parts, handles = self.splitter.laid_out(rows, keys, *labels)
        scale, estimates = 100 if limits[1] == 1 else 1, []
        for name, trace in traces.items():
            dashes = _LINES.get(name, "-")
            if len(traces) > 1:
                handles[name] = Line2D([], [], color="grey", linestyle=dashes)
            for axes, part, look, _ in parts:
                curves = {i: c for i in part.run_id if (c := trace(i)) and len(c[0])}
                for along, values in list(curves.values())[: _MOST_THIN_LINES * (len(traces) == 1)]:
                    axes.plot(along, scale * values, color=look["color"], alpha=0.25, lw=0.6)
                if curves:
                    along = min((along for along, _ in curves.values()), key=lambda a: a[-1])
                    table = np.array([np.interp(along, *curve) for curve in curves.values()])
                    runs = self.results.observed(part[part.run_id.isin(curves)], "seed")
                    band = [estimate(runs._replace(values=column), limits) for column in table.T]
                    _band(axes, along, band, scale, look | {"linestyle": dashes})
                    estimates.append(band[0])
        lead = "Thin lines are runs" if len(traces) == 1 else "Lines are means"
        style.legend(figure, _note(lead, "bands", estimates), handles)
        return figure


def _band(axes: Axes, along: np.ndarray, band: list[Estimate], scale: int, look: dict) -> None:
    means = [scale * found.mean for found in band]
    axes.plot(along, means, **look, markevery=0.2 if len(along) > 1 else None)
    axes.locator_params("x", integer=bool(along[-1] > 1))
    if not band[0].is_rough:
        low, high = scale * np.array([found.interval() for found in band]).T
        axes.fill_between(along, low, high, color=look["color"], alpha=0.15, linewidth=0)


def _bars(estimates: Sequence[Estimate]) -> np.ndarray:
    """How far each reaches below and above its mean, in points."""
    ends = np.array([(np.nan, np.nan) if e.is_rough else e.interval() for e in estimates]).T
    return 100 * np.abs(ends - [[found.mean for found in estimates]])


def _note(lead: str, marks: str, estimates: Sequence[Estimate]) -> str:
    rough = [found.is_rough for found in estimates]
    units = "folds" if any(found.is_folded for found in estimates) else "seeds"
    if all(rough):
        return f"{lead}. Too few {units} for intervals."
    lacking = f", given {LEAST_UNITS} or more {units}" * any(rough)
    return f"{lead}; {marks} are 95% intervals of the mean{lacking}."
