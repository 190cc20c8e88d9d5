"""Charts of any sweep: rows split into panels and series, with each run and an interval shown."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from depthjax.report import style
from depthjax.report.outcome import Outcome, short
from depthjax.report.statistics import Estimate, estimate

MOST_PANELS = 16
_NAMES = {"test_set": "tested on", "source": "trained on", "data.source": "trained on"}

Curve = Callable[[str], tuple[np.ndarray, np.ndarray]]  # from a run's id to its x and y


def separating(rows: pd.DataFrame, keys: Sequence[str], given: Sequence[str] = ()) -> list[str]:
    """Those of `keys` that tell rows apart beyond what `given` and the earlier ones do."""
    text = rows[list(dict.fromkeys([*given, *keys]))].map(repr).assign(everything="")
    kept = ["everything", *given]
    for key in keys:
        if key not in kept and len(text[[*kept, key]].drop_duplicates()) > len(
            text[kept].drop_duplicates()
        ):
            kept.append(key)
    return kept[1 + len(given) :]


def split(rows: pd.DataFrame, keys: Sequence[str]) -> dict[str, pd.DataFrame]:
    """The rows under a title for each combination of `keys`, in the sweep's order."""

    def title(values: tuple[Any, ...]) -> str:
        pairs = [(key, value) for key, value in zip(keys, values, strict=True) if pd.notna(value)]
        return ", ".join(
            f"{_NAMES[key]} {value}" if key in _NAMES else f"{short(key)} = {value}"
            for key, value in pairs
        )

    titles = [title(values) for values in rows[list(keys)].itertuples(index=False)] if keys else ""
    return dict(list(rows.assign(title=titles).groupby("title", sort=False)))


def first_panels(
    titles: list[str], x: str, y: str, *, share: bool = True
) -> tuple[Figure, list[Axes]]:
    """As many panels as stay legible. The figure says so if that is not all of them."""
    figure, grid = style.panels(titles[:MOST_PANELS], x, y, share=share)
    if len(grid) < len(titles):
        figure.suptitle(f"The first {len(grid)} of {len(titles)} panels", fontsize=9)
    return figure, grid


def laid_out(
    rows: pd.DataFrame, keys: Sequence[str], x: str, y: str
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame, dict[str, Any]]]]:
    """The first key gives the series, and the others the panels.

    Data sets of very different difficulty would flatten each other's curves, so each gets its own
    panel and scale.
    """
    errors = rows.groupby("test_set").error.mean()
    unlike = errors.max() > 4 * errors.min()
    first = [key for key in keys[:1] if not (unlike and key in _NAMES)]
    series, panels = list(split(rows, first)), split(rows, keys[len(first) :])
    figure, grid = first_panels(list(panels), x, y, share=not unlike)
    return figure, (
        (axes, part, style.look(series.index(name)) | {"label": name or None})
        for axes, panel in zip(grid, panels.values(), strict=False)
        for name, part in split(panel, first).items()
    )


def trend(
    outcome: Outcome,
    rows: pd.DataFrame,
    keys: Sequence[str],
    x: tuple[str, str],
    y: tuple[str, str],
    scale: float = 100,
) -> Figure:
    """A column against another, each given with its label. Rows with no x become a dashed line."""
    figure, parts = laid_out(rows, keys, x[1], y[1])
    levels = sorted(rows[x[0]].dropna().astype(float).unique())
    for axes, part, look in parts:
        placed, loose = part[part[x[0]].notna()], part[part[x[0]].isna()]
        if len(loose):
            level = scale * loose[y[0]].mean()
            axes.axhline(level, linestyle="--", color=look["color"], label=look["label"])
        if len(placed):
            # With folds, one cell's sizes differ by a few examples.
            by = (
                placed.groupby("cell")[x[0]].transform("mean")
                if x[0] in ("train_size", "beta")
                else placed[x[0]]
            )
            points = [
                (at, outcome.estimate(group, y[0]))
                for at, group in placed.groupby(by.astype(float))
            ]
            at, means = np.array([(at, found.mean) for at, found in points]).T
            halves = np.array([found.interval()[1] - found.mean for _, found in points])
            aside = offset_copy(axes.transData, figure, x=3.5, units="points")  # clear of the bar
            dots = {"color": look["color"], "alpha": 0.5, "mew": 0, "transform": aside}
            axes.plot(placed[x[0]], scale * placed[y[0]], ".", **dots)
            axes.update_datalim(np.transpose([placed[x[0]], scale * placed[y[0]]]).astype(float))
            if len(short_of := placed[placed.status == "not_converged"]):
                marks = short_of[x[0]], scale * short_of[y[0]]
                axes.plot(*marks, "x", color="black", label="did not converge")
            axes.errorbar(at, scale * means, scale * halves, capsize=2, elinewidth=0.9, **look)
    for axes in figure.axes:
        if levels[0] > 0 and levels[-1] / levels[0] >= 10:
            style.logarithmic(axes, "x", levels if x[0] != "beta" else None)
        elif len(levels) <= 10 and x[0] != "beta":
            axes.set_xticks(levels, [f"{level:,g}" for level in levels])
    style.legend(figure)
    return figure


def bundles(rows: pd.DataFrame, keys: Sequence[str], curve: Curve, x: str, y: str) -> Figure:
    """A thin line for each run, and their mean with its band for as long as all of them last."""
    figure, parts = laid_out(rows, keys, x, y)
    for axes, part, look in parts:
        curves = [found for found in map(curve, part.run_id) if len(found[0])]
        for along, values in curves:
            axes.plot(along, values, color=look["color"], alpha=0.25, linewidth=0.6)
        if len(curves) == len(part):
            along = min((along for along, _ in curves), key=lambda along: along[-1])
            table = np.array([np.interp(along, *found) for found in curves])
            folds = part.fold.to_numpy(int) if part.fold.min() >= 0 else None
            band = Estimate(*np.transpose([estimate(column, folds) for column in table.T]))
            low, high = band.interval()
            axes.plot(along, band.mean, **look, markevery=0.2)
            axes.fill_between(
                along, np.maximum(low, table.min()), high, color=look["color"], alpha=0.15, lw=0
            )
    style.legend(figure)
    return figure
