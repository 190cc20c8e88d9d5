"""Which figures a sweep gets, going by what it varied."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from depthjax.report import charts, style, transfer
from depthjax.report.outcome import Outcome, short

_FIRST = ("model.depth", "loss.penalty", "case")  # these make the best series
_SIZES = ("data.size", "data.beta")
_AXES = {"model.depth": "depth", "loss.weight": "penalty weight λ"}
_TERMS = ("VC index per example", "Rademacher, proved", "Betti", "spectral over margin")
_DOTS = "Dots are runs; bars are 95% intervals of the mean."
_MOST_CELLS = 40


class View(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class Views:
    def __init__(self, outcome: Outcome, measures: pd.DataFrame) -> None:
        self.outcome, self.measures = outcome, measures
        self.rows = outcome.runs[outcome.runs.error.notna()]
        self.own = self.rows[self.rows.is_own]
        self.keys = sorted(outcome.varied, key=lambda key: (*_FIRST, key).index(key))
        self.error = "error", f"{outcome.error_name} (%)"
        self.gap = (
            "gap",
            f"{outcome.error_name} − training error (points)".replace("balanced test", "test"),
        )

    def __iter__(self) -> Iterator[View]:
        yield from self._tuning()
        if len(self.rows):
            yield from self._errors()
            yield from self._trends()
            yield from self._sizes()
            if self.rows.test_set.nunique() > 1 and not self.rows.is_own.all():
                figure, caption = transfer.matrix(self.outcome, self.rows)
                yield View("transfer", "Trained on one set, tested on another", caption, figure)
            yield from self._margins()
            yield from self._bounds()
            yield from self._learning()

    def _others(self, rows: pd.DataFrame, *given: str, first: tuple[str, ...] = ()) -> list[str]:
        keys = [key for key in (*first, *self.keys, "test_set") if key not in given]
        return charts.separating(rows, keys, given)

    def _errors(self) -> Iterator[View]:
        cells = list(self.rows.cell.unique())
        if len(cells) > _MOST_CELLS:
            return
        figure = Figure(
            figsize=(
                7,
                1.2 + 0.12 * len(cells) + 0.14 * self.rows.groupby(["cell", "test_set"]).ngroups,
            ),
            layout="constrained",
        )
        axes, sets = figure.subplots(), list(self.rows.test_set.unique())
        for (cell, test_set), part in self.rows.groupby(["cell", "test_set"], sort=False):
            present = list(self.rows.test_set[self.rows.cell == cell].unique())
            at = cells.index(cell) + 0.7 * ((present.index(test_set) + 0.5) / len(present) - 0.5)
            look, found = style.look(sets.index(test_set)), self.outcome.estimate(part, "error")
            axes.plot(100 * part.error, [at] * len(part), "|", color=look["color"], alpha=0.6, ms=8)
            half = 100 * (found.interval()[1] - found.mean)
            axes.errorbar(
                100 * found.mean, at, xerr=half, capsize=2, label=f"tested on {test_set}", **look
            )
        axes.set_yticks(range(len(cells)), [self.outcome.cell_name(cell) for cell in cells])
        axes.set(xlabel=self.error[1], ylim=(len(cells) - 0.5, -0.5))
        style.legend(figure)
        yield View("errors", "Error of each cell", _DOTS.replace("Dots", "Ticks"), figure)

    def _trends(self) -> Iterator[View]:
        for key in self.outcome.varied:
            if key not in _SIZES and _is_scale(self.own[key]):
                label = _AXES.get(key, short(key))
                keys = self._others(self.own, key, first=("loss.penalty",) * (key == "loss.weight"))
                figure = charts.trend(self.outcome, self.own, keys, (key, label), self.error)
                dashed = " A dashed line has no such setting." * bool(self.own[key].isna().any())
                yield View(
                    f"error_by_{_slug(key)}", f"Error against {label}", _DOTS + dashed, figure
                )

    def _tuning(self) -> Iterator[View]:
        trials, tuned = (
            self.outcome.trials[self.outcome.trials.is_own],
            self.outcome.manifest["tuned"],
        )
        measured = {
            "validation": (
                ("validation_error", "validation error (%)"),
                "The choice was made on these.",
            ),
            "test": (self.error, "These were measured after the choice, and played no part in it."),
        }
        for key in tuned:
            for kind, (y, caption) in measured.items():
                if _is_scale((rows := trials[trials[y[0]].notna()])[key]):
                    label, others = _AXES.get(key, short(key)), [*self.keys, *tuned]
                    keys = charts.separating(rows, others, [key])
                    figure = charts.trend(self.outcome, rows, keys, (key, label), y)
                    title = f"Tuning trials: {kind} error against {label}"
                    yield View(
                        f"tuning_{kind}_by_{_slug(key)}", title, f"{_DOTS} {caption}", figure
                    )

    def _sizes(self) -> Iterator[View]:
        given = [key for key in _SIZES if key in self.keys]
        if not given or self.own.groupby("cell").train_size.mean().nunique() < 2:
            return
        size, beta = ("train_size", "training examples"), ("beta", "β = examples / depth⁴")
        foreign = self.rows[~self.rows.is_own]
        views: list[tuple] = [("gap_by_size", "Gap against size", self.own, size, ())]
        if self.own.source.nunique() > 1:
            views.append(
                ("gap_by_source", "Gap against size, by data set", self.own, size, ("source",))
            )
        if len(foreign):
            views.append(
                ("gap_across", "Gap on each test set", self.rows, size, ("source", "test_set"))
            )
        if self.own.depth.nunique() > 1:
            views.append(("gap_by_beta", "Gap against β", self.own, beta, ()))
            if len(foreign):
                views.append(
                    ("gap_across_by_size", "Gap on other sets against size", foreign, size, ())
                )
                views.append(
                    ("gap_across_by_beta", "Gap on other sets against β", foreign, beta, ())
                )
        for name, title, rows, x, first in views:
            keys = self._others(rows, *given, first=first)
            yield View(name, title, _DOTS, charts.trend(self.outcome, rows, keys, x, self.gap))

    def _margins(self) -> Iterator[View]:
        gammas = np.linspace(0, 0.99, 100)

        def curve(run_id: str) -> tuple[np.ndarray, np.ndarray]:
            margins = np.sort(self._array(run_id, "softmax_margins"))
            return gammas, 100 * np.searchsorted(margins, gammas, "right") / len(margins)

        labels = "softmax margin γ", "training margin error (%)"
        figure = charts.bundles(self.own, self._others(self.own), curve, *labels)
        caption = "The share of training examples whose margin is at most γ. Thin lines are runs."
        yield View("margins", "Margin error against γ", caption, figure)

    def _learning(self) -> Iterator[View]:
        def curve(run_id: str) -> tuple[np.ndarray, np.ndarray]:
            table = self._array(run_id, "curve")
            stretches = np.array_split(table, min(len(table), 60) or 1)
            rows = [(some[-1, 0], some[:, 1].mean()) for some in stretches if len(some)]
            steps, losses = np.array(rows).reshape(-1, 2).T
            return steps, losses

        figure = charts.bundles(self.own, self._others(self.own), curve, "step", "training loss")
        lows, highs = np.transpose([axes.dataLim.intervaly for axes in figure.axes])
        if 0 < 10 * lows.min() < highs.max():
            for axes in figure.axes:
                style.logarithmic(axes, "y")
        caption = "The mean loss of the batches, with any penalty. Thin lines are runs."
        yield View("learning", "Learning curves", caption, figure)

    def _bounds(self) -> Iterator[View]:
        terms = [
            name for name in _TERMS if name in self.measures and self.measures[name].nunique() > 1
        ]
        if not terms:
            return
        sources = self.own.source.unique()
        pairs = list(itertools.product(sources, terms))
        titles = [f"{term}, on {source}" if len(sources) > 1 else term for source, term in pairs]
        figure, grid = charts.first_panels(titles, "log₁₀ of the term", self.gap[1])
        series = charts.split(self.own, self._others(self.own, "source")[:1])
        for axes, (source, term) in zip(grid, pairs, strict=False):
            for index, (name, rows) in enumerate(series.items()):
                part = rows[rows.source == source]
                logs = self.measures[term].reindex(part.index) / math.log(10)
                axes.plot(
                    logs,
                    100 * part.gap,
                    linestyle="",
                    alpha=0.7,
                    label=name or None,
                    **style.look(index),
                )
            axes.locator_params("x", nbins=4)
        style.legend(figure)
        caption = "A mark for each run. A term that predicted the gap would rise with it."
        yield View("bounds", "The bounds' terms beside the measured gap", caption, figure)

    def _array(self, run_id: str, name: str) -> np.ndarray:
        return self.outcome.folder.arrays(self.outcome.record({"run_id": run_id}) or {})[name]


def _is_scale(values: pd.Series) -> bool:
    """Whether a column holds at least two numbers, and nothing else but gaps."""
    known = values.dropna()
    return all(type(value) in (int, float) for value in known) and known.nunique() > 1


def _slug(key: str) -> str:
    return re.sub(r"\W+", "_", short(key))
