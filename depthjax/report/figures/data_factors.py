"""Learning curves beside the factor of data that each of them needs."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from depthjax.report.figures import style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.results.table import Results


def figures(results: Results, answer: dict[str, Any]) -> Iterator[NamedFigure]:
    """Draw a figure for each key that was varied together with the size."""
    for row in answer["curves"]:
        factors = pd.DataFrame(row["factors"]).set_index("value")
        errors = pd.DataFrame(row["errors"], row["sizes"])
        width, key = results.manifest.report.width, results.design.key_name(row["key"])
        figure = draw(factors, errors, row["against"], results.error_name, width=width)
        best = "; ".join(f"{each['best']} at {each['size']:,.0f}" for each in row["best"])
        caption = " ".join([*row["sentences"], f"The mean error is lowest for {best}."])
        name = "data_needed_by_" + re.sub(r"\W+", "_", row["key"])
        yield NamedFigure(name, f"The data needed, by {key}", figure, caption)


def draw(
    factors: pd.DataFrame,
    errors: pd.DataFrame,
    baseline: str,
    error_name: str,
    *,
    level: float = 0.95,
    width: float | None = None,
) -> Figure:
    """Draw the `factors` and `errors` of a `CurveFit`, whose values have been given names."""
    width, count = width or 7, len(factors)
    shape, height = (1, 2) if width > 5 else (2, 1), max(2.6, 0.6 + 0.28 * count)
    figure = Figure(figsize=(width, shape[0] * height), layout="constrained")
    left, right = figure.subplots(*shape)
    for at, (name, row) in enumerate(factors.iterrows()):
        options = style.series_style(at, count)
        left.plot(100 * errors.iloc[:, at].dropna(), **options, label=name)
        right.plot([row.low, row.high], [at, at], color=options["color"])
        right.plot(row.factor, at, **options, markersize=5)
        if row.reason:
            place = {"transform": right.get_yaxis_transform(), "ha": "center", "va": "center"}
            text = style.wrap(f"no factor: {row.reason}", 0.6 * width / shape[1], 0.8)
            right.text(0.5, at, text, **place, fontsize="small", backgroundcolor="white")
    left.set(xlabel="training examples", ylabel=f"mean {error_name} (%)")
    style.log_scale(left, "x", errors.index.tolist())

    reach = min(100, 1.15 * max(1.25, factors.high.max(), 1 / max(factors.low.min(), 0.01)))
    right.axvline(1, color="black", linewidth=0.9, zorder=1)
    right.set(xlim=(1 / reach, reach), ylim=(count - 0.4, -0.6))
    tick = max(ratio for ratio in (1.25, 2, 5, 10, 50) if ratio < reach)
    style.log_scale(right, "x", [1 / tick, 1, tick])
    right.set_yticks(range(count), [style.wrap(name, width / 5) for name in factors.index])
    right.set_xlabel(style.wrap(f"data needed, relative to {baseline}", width / shape[1] - 1))
    bars = f"Bars are {100 * level:g}% intervals, with the test set fixed."
    style.legend(figure, f"{bars} Left of the line, less data gives the same error.")
    return figure
