"""Heatmaps: training sets against test sets, the errors of each class, and confusion matrices."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from rich.cells import cell_len

from depthjax.report.figures import panels, style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.results.table import Results, leading_cells

_MOST_CLASSES, _MOST_ROWS, _MOST_MATRICES = 20, 40, 6


def figures(results: Results) -> Iterator[NamedFigure]:
    """Draw the heatmaps that apply to the results."""
    rows = results.runs[results.runs.error.notna()]
    if not rows.is_own.all() and results.records:
        yield _transfer(results, rows)
    if len(rows := rows[rows.tested.notna()]):
        yield _errors_by_class(results, rows)
    if len(rows := rows.loc[[tested.predictions is not None for tested in rows.tested]]):
        yield _confusion(results, rows)


def _transfer(results: Results, rows: pd.DataFrame) -> NamedFigure:
    """Draw the train-by-test matrix of errors, with the stored KL divergences beside it."""
    cells, sets = leading_cells(rows), list(rows.test_set.unique())
    sets.sort(key=lambda name: [*cells, name].index(name))
    stored = list(filter(None, (folder.divergences() for folder in results.reader.folders)))
    alike = [found["pairs"] for found in stored if found["size"] == stored[0]["size"]]
    divergences = {pair: kl for pairs in alike for pair, kl in pairs.items()}
    tables, intervals = np.full((3, len(cells), len(sets)), np.nan), {}
    for i, cell in enumerate(cells.values()):
        for name, part in rows[rows.cell == cell].groupby("test_set"):
            found, j = results.estimate(part), sets.index(name)
            tables[0, i, j] = 100 * found.mean
            if not found.is_rough:
                intervals[i, j] = "\n{:.1f} to {:.1f}".format(*100 * np.array(found.interval()))
            if kl := divergences.get(f"{part.pool.iloc[0]}-{part.test_key.iloc[0]}"):
                tables[1:, i, j] = [np.array(kl[w], float).mean() for w in ("forward", "backward")]
    titles = [f"{results.error_name} (%)", "KL(train‖test), nats", "KL(test‖train), nats"]
    count = 1 if np.isnan(tables[1]).all() else 3
    full_width = 1 + count * (0.8 + 0.85 * len(sets))
    width = results.manifest.report.width or full_width
    shape = (1, count) if width > 0.75 * full_width else (count, 1)
    figure = Figure(figsize=(width, shape[0] * (1 + 0.55 * len(cells))), layout="constrained")
    grid = figure.subplots(*shape, sharey=True, squeeze=False)
    down, across = (
        [style.shorten(results.design.value_name("data.source", name)) for name in names]
        for names in (cells, sets)
    )
    for axes, title, table in zip(grid.flat, titles, tables, strict=False):
        _heatmap(axes, table, down, across, "{:,.1f}", intervals if axes is grid[0, 0] else {})
        axes.set(title=title, xlabel="tested on", ylabel="trained on" if axes in grid[:, 0] else "")
    note = "Mean errors, above their 95% intervals." if intervals else "Mean errors."
    style.legend(
        figure, note + panels.divergence_note(results, rows[rows.cell.isin(cells.values())])
    )
    caption = f"For {'; '.join(map(results.design.cell_name, cells.values()))}."
    if count > 1:
        caption += (
            f" KL is the nearest-neighbour estimate on {stored[0]['size']:,} images a side,"
            " averaged over k = 1 to 10. It is biased, so read it against a set's own test part."
        )
    return NamedFigure("transfer", "Trained on one set, tested on another", figure, caption)


def _errors_by_class(results: Results, rows: pd.DataFrame) -> NamedFigure:
    parts, note = _named_parts(results, rows, _MOST_ROWS)
    counts = [_class_counts(results, part) for part in parts.values()]
    rates = pd.DataFrame([100 * one.missed / one.examples for one in counts])
    rates = rates.dropna(axis=1, how="all")
    if rates.shape[1] > _MOST_CLASSES:
        note = f" The worst {_MOST_CLASSES} of {rates.shape[1]} classes.{note}"
    rates = rates.loc[:, rates.columns.isin(rates.mean().nlargest(_MOST_CLASSES).index)]
    width = results.manifest.report.width or min(9, 3.4 + 0.4 * rates.shape[1])
    down = [style.wrap(name, min(3, 0.4 * width)) for name in parts]
    lines = max(len(name.splitlines()) for name in down)
    figure = Figure(figsize=(width, 1.2 + len(down) * (0.1 + 0.14 * lines)), layout="constrained")
    axes, across = figure.add_subplot(xlabel="true class"), [*map(style.shorten, rates)]
    _heatmap(axes, rates.to_numpy(), down, across, "{:.0f}", inches=0.6 * width)
    style.legend(figure, f"Percent of each class that is missed, as a mean over runs.{note}")
    return NamedFigure("errors_by_class", "Errors by class", figure)


def _confusion(results: Results, rows: pd.DataFrame) -> NamedFigure:
    parts, note = _named_parts(results, rows, _MOST_MATRICES)
    counts = {title: _class_counts(results, parts[title]) for title in list(parts)[:_MOST_MATRICES]}
    if (classes := max(map(len, counts.values()))) > _MOST_CLASSES:
        note = f" The {_MOST_CLASSES} most confused of {classes} classes.{note}"
    side = min(5.5, 1.9 + 0.2 * min(classes, _MOST_CLASSES))
    width = results.manifest.report.width or side * min(len(counts), 3 if side < 4 else 2)
    across = max(1, min(len(counts), round(width / side)))
    down, inches = math.ceil(len(counts) / across), width / across
    figure = Figure(figsize=(width, down * min(side, inches)), layout="constrained")
    for at, (title, count) in enumerate(counts.items(), 1):
        axes = figure.add_subplot(down, across, at, xlabel="taken for", ylabel="true class")
        names, table = _confusion_matrix(parts[title], count)
        _heatmap(axes, table, names, names, "{:.0f}", inches=inches - 0.8, shade_diagonal=False)
        axes.set_title(style.wrap(title, inches - 0.6))
    style.legend(figure, f"Percent of each true class, over all runs; below 0.5 is blank.{note}")
    return NamedFigure("confusion", "Confusion matrix", figure)


def _named_parts(results: Results, rows: pd.DataFrame, most: int) -> tuple[dict, str]:
    """Return the rows of each cell and test set by title, and a note on what they leave out."""
    design, note = results.design, ""
    parts: dict[str, pd.DataFrame] = {}
    if rows.groupby(["cell", "test_set"]).ngroups > most:
        rows = rows[rows.cell.isin(leading_cells(rows).values())]
        note = " Only the first cell of each training set is shown, at its largest size."
    for name, tested in rows.groupby("test_set", sort=False):
        where = "" if rows.is_own.all() else f", on {design.value_name('data.source', name)}"
        parts |= {design.cell_name(cell) + where: part for cell, part in tested.groupby("cell")}
    return parts, note + panels.divergence_note(results, rows)


def _class_counts(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Count each class's test examples and mistakes, summed over the runs."""
    classes = rows.classes.iloc[0]
    sizes = sum(np.pad(t.class_sizes, (0, len(classes) - len(t.class_sizes))) for t in rows.tested)
    missed = sum(
        np.bincount(np.array(t.wrong_classes, int), minlength=len(classes)) for t in rows.tested
    )
    return pd.DataFrame({"examples": sizes, "missed": missed}, list(classes))


def _confusion_matrix(rows: pd.DataFrame, counts: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """Return the most confused classes and their matrix in percent. A tie is in no column."""
    true = np.concatenate([np.array(tested.wrong_classes, int) for tested in rows.tested])
    taken = np.concatenate([np.array(tested.predictions, int) for tested in rows.tested])
    sizes, missed = counts.to_numpy().T
    involved = missed + np.bincount(taken[taken >= 0], minlength=len(counts))
    kept = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    table = np.array([np.sum(taken[true == c][:, None] == kept[None], 0) for c in kept], float)
    np.fill_diagonal(table, (sizes - missed)[kept])
    table *= 100 / np.maximum(sizes[kept], 1)[:, None]
    return [*map(style.shorten, counts.index[kept])], np.where(table < 0.5, np.nan, table)


def _heatmap(
    axes: Axes,
    table: np.ndarray,
    down: Sequence[str],
    across: Sequence[str],
    template: str,
    suffixes: dict[tuple[int, int], str] | None = None,
    *,
    inches: float = math.inf,
    shade_diagonal: bool = True,
) -> None:
    """Shade a table and print its values. The text shrinks to fit a width of `inches`."""
    shades = table if shade_diagonal else np.where(np.eye(len(table), dtype=bool), np.nan, table)
    low, each = np.nanmin(shades, initial=0), inches / len(across)
    high = max(np.nanmax(shades, initial=0), low + 1e-9)
    edges = (np.arange(count + 1) - 0.5 for count in table.shape[::-1])
    axes.pcolormesh(*edges, shades, cmap="Blues", vmin=low, vmax=2 * high - low)  # pale, for text
    is_crowded = max(map(cell_len, across)) * 0.075 > each
    axes.set_xticks(range(len(across)), across, rotation=90 if is_crowded else 0)
    axes.set_yticks(range(len(down)), down)
    axes.set_ylim(len(down) - 0.5, -0.5)
    axes.grid(visible=False)
    axes.tick_params(length=0, labelsize=min(9, 72 * each))
    axes.spines[:].set_visible(False)
    for i, j in np.argwhere(~np.isnan(table)):
        text = template.format(table[i, j]).replace("-", "−") + (suffixes or {}).get((i, j), "")
        colour, size = "grey" if np.isnan(shades[i, j]) else "black", min(8, 36 * each)
        axes.text(j, i, text, ha="center", va="center", size=size, color=colour, in_layout=False)
