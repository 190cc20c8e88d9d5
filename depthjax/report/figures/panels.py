"""Splitting runs into panels and series, so that a value has one name and colour in all figures."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from depthjax.analysis.intervals import LEAST_UNITS, Estimate
from depthjax.report.figures import style
from depthjax.report.result_tables import methods_first, with_diverged
from depthjax.results.design import CASE, WEIGHT
from depthjax.results.table import Results

MOST_DETAILED = 4  # series; with more, their single runs and their bands would hide each other
_MOST_PANELS = 16
_DATA_SETS = {"test_set": "tested on", "source": "trained on", "data.source": "trained on"}


class Series(NamedTuple):
    """The runs that make one line in one panel."""

    axes: Axes
    rows: pd.DataFrame
    style: dict[str, Any]
    offset: float  # from −0.5 to 0.5, to keep the bars of different series apart


def distinguishing(rows: pd.DataFrame, keys: Sequence[str], given: Sequence[str] = ()) -> list[str]:
    """Return those of `keys` that tell rows apart beyond what `given` and the earlier keys do."""
    text = rows[list(dict.fromkeys([*given, *keys]))].map(repr).assign(constant="")
    kept = ["constant", *given]
    for key in keys:
        if key not in kept and text.duplicated([*kept, key]).sum() < text.duplicated(kept).sum():
            kept.append(key)
    return kept[1 + len(given) :]


def series_keys(
    results: Results, rows: pd.DataFrame, *axis: str, first: Sequence[str] = ()
) -> list[str]:
    """Return the keys that tell the lines of a figure apart, given the keys on its x axis."""
    design, varied = results.design, results.manifest.varied
    # Cases without names are split into their keys if one of those is on the axis.
    is_split = CASE not in varied and set(axis) & set(design.in_cases)
    keys = sorted(varied if is_split else design.factors, key=methods_first)
    return distinguishing(rows, [*first, *keys, "test_set"], axis)


def split(results: Results, rows: pd.DataFrame, keys: Sequence[str]) -> dict[str, pd.DataFrame]:
    """Return the rows of each combination of `keys` under its title, in the sweep's order."""
    titles = [
        ", ".join(_title(results, k, v) for k, v in zip(keys, values, strict=True) if pd.notna(v))
        for values in rows[list(keys)].itertuples(index=False)
    ]
    return dict(list(rows.assign(title=titles if keys else "").groupby("title", sort=False)))


def _title(results: Results, key: str, value: Any) -> str:
    if key in _DATA_SETS:
        return f"{_DATA_SETS[key]} {results.design.value_name('data.source', value)}"
    return value if key in (CASE, "line") else results.design.setting(key, value)


def series_styles(results: Results, rows: pd.DataFrame, key: str | None) -> dict[str, dict]:
    """Return the style of each series by its title, from its place among all values of `key`."""
    if key is None:
        return {"": style.series_style(0)}
    columns = ("source", "test_set") if key in _DATA_SETS else (key,)
    values = (
        v for c in columns for runs in (results.runs, results.trials) for v in runs.get(c, ())
    )
    titles = dict.fromkeys(_title(results, key, v) if pd.notna(v) else "" for v in values)
    titles |= (present := split(results, rows, [key]))
    return {t: style.series_style(at, len(titles)) for at, t in enumerate(titles) if t in present}


def legend_handles(styles: dict[str, dict]) -> dict[str, Line2D]:
    return {name or "not set": Line2D([], [], **one) for name, one in styles.items() if any(styles)}


def lay_out(
    results: Results,
    rows: pd.DataFrame,
    keys: list[str],
    x: str,
    y: str,
    *,
    overlay: bool = True,
    share: bool = True,
) -> tuple[style.Figure, list[Series], dict[str, Line2D]]:
    """Return an empty figure, the series to draw in it, and their legend.

    The first key gives the series, and the others the panels, which `share` one y scale. Without
    `overlay`, each series gets its own panel and scale, as do data sets whose errors differ more
    than fourfold.
    """
    errors = rows.groupby("test_set").error.mean()
    are_unlike = errors.max() > 4 * errors.min()
    if are_unlike and distinguishing(rows, ["source"], [key for key in keys if key != CASE]):
        keys = [*distinguishing(rows, keys, ["source"]), "source"]
    first = [key for key in keys if overlay and not (are_unlike and key in _DATA_SETS)][:1]
    styles = series_styles(results, rows, first[0] if first else None)
    panels = split(results, rows, [key for key in keys if key not in first])
    share, width = share and overlay and not are_unlike, results.manifest.report.width
    figure, grid = style.panel_grid(list(panels)[:_MOST_PANELS], x, y, share=share, width=width)
    if len(grid) < len(panels):
        figure.suptitle(f"The first {len(grid)} of {len(panels)} panels", fontsize="medium")
    series = []
    for axes, panel in zip(grid, panels.values(), strict=False):
        parts = split(results, panel, first)
        for at, (name, part) in enumerate(parts.items()):
            series.append(Series(axes, part, styles[name], (at + 0.5) / len(parts) - 0.5))
    return figure, series, legend_handles(styles)


def key_axis(results: Results, key: str) -> tuple[str, str]:
    """Return the label of a config key's axis, and the word that stands for it in file names."""
    manifest, leaf = results.manifest, key.split(".", 1)[-1]
    is_unique = [k.split(".", 1)[-1] for k in {*manifest.varied, *manifest.tuned}].count(leaf) == 1
    usual = "penalty weight λ" if key == WEIGHT else results.design.key_name(key).replace("_", " ")
    return manifest.report.names.get(key, usual), re.sub(r"\W+", "_", leaf if is_unique else key)


def is_numeric(values: pd.Series) -> bool:
    """Return whether a column holds at least two different numbers, and nothing else but gaps."""
    known = values.dropna().tolist()
    return all(type(value) in (int, float) for value in known) and len(set(known)) > 1


def set_x_axis(figure: style.Figure, values: pd.Series, *, is_log: bool | None) -> None:
    """Give all panels one x axis, by default logarithmic if the values span a factor of ten."""
    levels = sorted(values.dropna().astype(float).unique())
    is_log = levels[-1] >= 10 * levels[0] if is_log is None else is_log
    for axes in figure.axes:
        axes.update_datalim([(levels[0], 0), (levels[-1], 0)], updatey=False)
        axes.margins(x=0.09)
        if levels[0] > 0 and is_log:
            style.log_scale(axes, "x", () if values.name == "beta" else levels)
        elif len(levels) <= min(10, axes.xaxis.get_tick_space() + 2):
            axes.set_xticks(levels, [f"{level:,g}" for level in levels])


def interval_note(marks: str, estimates: Sequence[Estimate]) -> str:
    """Say what the bars or bands are. A mean of too few seeds has none: it would be too wide."""
    rough = [found.is_rough for found in estimates]
    units = "folds" if any(found.is_folded for found in estimates) else "seeds"
    if all(rough):
        return f"Too few {units} for intervals."
    condition = f", given {LEAST_UNITS} or more {units}" if any(rough) else ""
    return f"{marks} are 95% intervals of the mean{condition}."


def divergence_note(results: Results, rows: pd.DataFrame) -> str:
    """Count the diverged runs of each cell in `rows`, as a sentence to append to a note."""
    runs = results.runs[results.runs.is_own & results.runs.cell.isin(rows.cell)]
    names = [
        with_diverged(results.design.cell_name(cell), statuses.value_counts().to_dict())
        for cell, statuses in runs.groupby("cell").status
        if (statuses == "diverged").any()
    ]
    return f" Only the surviving runs are shown for {'; '.join(names)}." if names else ""


def gap_label(results: Results) -> str:
    return f"{results.error_name.split()[-2]} error − training error (points)"
