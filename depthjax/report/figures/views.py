"""Which figures a sweep gets, going by what it varied."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from depthjax.analysis.intervals import ERROR, POSITIVE
from depthjax.report.design import CASE, WEIGHT
from depthjax.report.figures import matrices, series, style
from depthjax.report.figures.charts import Charts, Quantity
from depthjax.report.figures.traces import Traces
from depthjax.report.results import Results

_FIRST = (CASE, "loss.penalty", "model.depth")  # these make the best series
_SIZES = ("data.size", "data.beta")
_MOST_CELLS = 40


class View(NamedTuple):
    name: str
    title: str
    figure: Figure
    caption: str = ""


class Views:
    def __init__(self, results: Results, traces: Traces) -> None:
        self.results, self.traces = results, traces
        self.design, self.charts = results.design, Charts(results)
        self.rows = results.runs[results.runs.error.notna()]
        self.own = self.rows[self.rows.is_own]
        self.keys = sorted(self.design.factors, key=lambda key: (*_FIRST, key).index(key))
        self.error = Quantity("error", f"{results.error_name} (%)")
        self.gap = Quantity("gap", gap_label(results))

    def __iter__(self) -> Iterator[View]:
        if len(self.own):
            yield from self._errors()
            yield from self._trends()
            yield from self._sizes()
        yield from self._tuning()
        if len(self.own):
            yield from self._matrices()
            yield from self._curves()

    def _others(self, rows: pd.DataFrame, *given: str, first: tuple[str, ...] = ()) -> list[str]:
        """The keys for series and panels. Unnamed cases come apart along their own keys."""
        keys = self.keys
        if CASE not in self.results.manifest.varied and set(given) & set(self.design.in_cases):
            keys = sorted(self.results.manifest.varied, key=lambda key: (*_FIRST, key).index(key))
        return series.separating(
            rows, [k for k in (*first, *keys, "test_set") if k not in given], given
        )

    def _axis(self, key: str) -> Quantity:
        is_plain = key == WEIGHT and key not in self.results.manifest.report.names
        return Quantity(key, "penalty weight λ" if is_plain else self.design.key_name(key))

    def _slug(self, key: str) -> str:
        leaf = key.partition(".")[2]
        keys = {*self.results.manifest.varied, *self.results.manifest.tuned}
        is_clear = sum(other.partition(".")[2] == leaf for other in keys) == 1
        return re.sub(r"\W+", "_", leaf if is_clear else key)

    def _errors(self) -> Iterator[View]:
        if self.rows.cell.nunique() <= _MOST_CELLS:
            key = (
                next(iter(self._others(self.rows)), None) if self.rows.is_own.all() else "test_set"
            )
            yield View(
                "errors", "Error of each cell", self.charts.cells(self.rows, key, self.error.label)
            )

    def _trends(self) -> Iterator[View]:
        """Named cases differ in more than one key, so none of theirs makes an axis."""
        varied = self.results.manifest.varied
        for key in self.design.swept if CASE in varied else varied:
            if key not in _SIZES and not key.endswith(".version") and _is_scale(self.own[key]):
                x, keys = self._axis(key), self._others(self.own, key)
                if figure := self.charts.trend(self.own, keys, x, self.error, training=True):
                    yield View(f"error_by_{self._slug(key)}", f"Error against {x.label}", figure)

    def _tuning(self) -> Iterator[View]:
        trials, tuned = self.results.trials[self.results.trials.is_own], self.results.manifest.tuned
        measured = {
            "validation": (
                Quantity("validation_error", "validation error (%)"),
                "The choice was made on these.",
            ),
            "test": (self.error, "These were measured after the choice, and played no part in it."),
        }
        for key, (kind, (y, caption)) in itertools.product(tuned, measured.items()):
            cells = [cell for cell, keys in self.design.tuned.items() if key in keys or not keys]
            rows = trials[trials[y.column].notna() & trials.cell.isin(cells)]
            if _is_scale(rows[key]):
                x, keys = self._axis(key), series.separating(rows, [*self.keys, *tuned], [key])
                title = f"Tuning trials: {kind} error against {x.label}"
                if figure := self.charts.trend(rows, keys, x, y, training=False):
                    yield View(f"tuning_{kind}_by_{self._slug(key)}", title, figure, caption)

    def _sizes(self) -> Iterator[View]:
        given = tuple(key for key in _SIZES if key in self.results.manifest.varied)
        if not given or self.own.groupby("cell").train_size.mean().nunique() < 2:
            return
        size = Quantity("train_size", "training examples", given)
        beta = Quantity("beta", "β = examples / depth⁴", given)
        keys, foreign = self._others(self.own, *given), self.rows[~self.rows.is_own]
        if figure := self.charts.trend(self.own, keys, size, self.error, training=True):
            yield View("error_by_size", "Error against size", figure)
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
            if figure := self.charts.trend(rows, keys, x, self.gap, training=False):
                yield View(name, title, figure)

    def _matrices(self) -> Iterator[View]:
        if not self.rows.is_own.all():
            title = "Trained on one set, tested on another"
            yield View("transfer", title, *matrices.transfer(self.results, self.rows))
        if found := matrices.by_class(self.results, self.rows):
            yield View("errors_by_class", "Errors by class", *found)
        if found := matrices.confusion(self.results, self.rows):
            yield View("confusion", "Confusion matrix", *found)

    def _curves(self) -> Iterator[View]:
        keys, traces = self._others(self.own), self.traces
        if traces.margins:
            labels = "softmax margin γ", "training margin error (%)"
            figure = self.charts.bundles(self.own, keys, {"": traces.margins.get}, labels, ERROR)
            caption = "The share of training examples whose margin is at most γ."
            yield View("margins", "Margin error against γ", figure, caption)
        if watched := traces.watched("error"):
            figure = self.charts.bundles(self.own, keys, watched, ("step", "error (%)"), ERROR)
            yield View("curves", "Error during training", _stretched(figure), "From curves.csv.")
        if watched := traces.watched("loss"):
            figure = self.charts.bundles(self.own, keys, watched, ("step", "loss"), POSITIVE)
            yield View(
                "curves_loss", "Loss during training", _stretched(figure), "From curves.csv."
            )
        if picking := traces.picking():
            labels = "round", "share of the training examples (%)"
            figure = self.charts.bundles(self.own, keys, picking, labels, ERROR)
            caption = "The bound at 95% confidence. Only the last round's can be a certificate."
            yield View("picking", "Pick-to-Learn, round by round", _stretched(figure), caption)
        if traces.losses:
            least = min(0, *(losses.min() for _, losses in traces.losses.values()))
            limits = (-math.inf, math.inf) if least < 0 else POSITIVE  # a user's loss may be
            labels = "step", "training loss"
            figure = self.charts.bundles(self.own, keys, {"": traces.losses.get}, labels, limits)
            caption = "The mean loss of the batches, with any penalty."
            yield View("learning", "Learning curves", _stretched(figure), caption)


def gap_label(results: Results) -> str:
    return f"{results.error_name.split()[-2]} error − training error (points)"


def _stretched(figure: Figure) -> Figure:
    """With a logarithmic y axis, if the values are positive and span a factor of ten."""
    values = np.concatenate(
        [line.get_ydata() for axes in figure.axes for line in axes.lines] or [[0]]
    )
    if 0 < 10 * values.min() < values.max():
        for axes in figure.axes:
            axes.set_ylim(0.7 * values.min(), 1.3 * values.max())  # a band may reach down to 0
            style.logarithmic(axes, "y")
    return figure


def _is_scale(values: pd.Series) -> bool:
    """Whether a column holds at least two numbers, and nothing else but gaps."""
    known = values.dropna()
    return all(type(value) in (int, float) for value in known) and known.nunique() > 1
