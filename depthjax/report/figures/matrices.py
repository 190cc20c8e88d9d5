"""Figures that are shaded tables: sets against sets, cells against classes, and confusions."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depthjax.report.figures import style
from depthjax.report.results import Results, leading_cells

_MOST_CLASSES, _MOST_ROWS, _MOST_MATRICES = 20, 40, 6


def transfer(results: Results, rows: pd.DataFrame) -> tuple[Figure, str]:
    """The train-by-test matrix with the KL divergences beside it, and its caption."""
    cells, sets = leading_cells(rows), list(rows.test_set.unique())
    sets.sort(key=lambda name: [*cells, name].index(name))
    stored = list(filter(None, (folder.divergences() for folder in results.reader.folders)))
    pairs = {
        k: v for one in stored if one["size"] == stored[0]["size"] for k, v in one["pairs"].items()
    }
    tables, spans = np.full((3, len(cells), len(sets)), np.nan), {}
    for i, cell in enumerate(cells.values()):
        for name, part in rows[rows.cell == cell].groupby("test_set"):
            found, j = results.estimate(part), sets.index(name)
            tables[0, i, j] = 100 * found.mean
            if not found.is_rough:
                spans[i, j] = "\n{:.1f} to {:.1f}".format(*100 * np.array(found.interval()))
            if kl := pairs.get(f"{part.pool.iloc[0]}-{part.test_key.iloc[0]}"):
                tables[1:, i, j] = [np.array(kl[w], float).mean() for w in ("forward", "backward")]
    titles = [f"{results.error_name} (%)", "KL(train‖test), nats", "KL(test‖train), nats"]
    shown, panel = 1 if np.isnan(tables[1]).all() else 3, 0.8 + 0.85 * len(sets)
    width = results.manifest.report.width or 1 + shown * panel
    shape = (1, shown) if width > 0.75 * (1 + shown * panel) else (shown, 1)
    figure = Figure(figsize=(width, shape[0] * (1 + 0.55 * len(cells))), layout="constrained")
    grid = figure.subplots(*shape, sharey=True, squeeze=False)
    names = [
        [style.tail(results.design.value_name("data.source", n)) for n in s] for s in (cells, sets)
    ]
    for axes, title, table in zip(grid.flat, titles, tables, strict=False):
        _shade(axes, table, names[0], names[1], "{:,.1f}", spans if axes is grid[0, 0] else {})
        axes.set(title=title, xlabel="tested on", ylabel="trained on" * (axes in grid[:, 0]))
    style.legend(figure, "Mean errors" + ", over their 95% intervals" * bool(spans) + ".")
    caption = f"For: {'; '.join(map(results.design.cell_name, cells.values()))}."
    if shown > 1:
        caption += (
            f" KL is the nearest-neighbour estimate on {stored[0]['size']:,} images a side,"
            " averaged over k = 1 to 10. It is biased, so read it against a set's own test part."
        )
    return figure, caption


def by_class(results: Results, rows: pd.DataFrame) -> tuple[Figure, str] | None:
    groups, caption = _groups(results, rows, _MOST_ROWS)
    rates = pd.DataFrame([_class_errors(results, part) for part in groups.values()])
    if rates.empty:
        return None
    worst = rates.mean().nlargest(_MOST_CLASSES).index
    note = f" The worst {len(worst)} of {rates.shape[1]} classes." * (len(worst) < rates.shape[1])
    rates = rates[[name for name in rates if name in worst]]
    width = results.manifest.report.width or min(9, 3.4 + 0.4 * len(worst))
    names = [style.wrapped(name, min(3, 0.4 * width)) for name in groups]
    lines = max(len(name.splitlines()) for name in names)
    figure = Figure(figsize=(width, 1.2 + len(names) * (0.1 + 0.14 * lines)), layout="constrained")
    axes = figure.subplots()
    _shade(
        axes,
        100 * rates.to_numpy(),
        names,
        list(map(style.tail, rates)),
        "{:.0f}",
        room=0.6 * width,
    )
    axes.set_xlabel("true class")
    style.legend(figure, f"Percent of each class that is missed, as a mean over runs.{note}")
    return figure, caption


def confusion(results: Results, rows: pd.DataFrame) -> tuple[Figure, str] | None:
    rows = rows[rows.tested.notna()]
    known = rows.tested.map(lambda tested: tested.predictions is not None).astype(bool)
    groups, caption = _groups(results, rows[known], _MOST_MATRICES)
    if not groups:
        return None
    shown = dict(list(groups.items())[:_MOST_MATRICES])
    classes = [results.records[part.run_id.iloc[0]].classes for part in shown.values()]
    most = max(map(len, classes))
    side = min(5.5, 1.9 + 0.2 * min(most, _MOST_CLASSES))
    width = results.manifest.report.width or side * min(len(shown), 3 if side < 4 else 2)
    across = max(1, min(len(shown), round(width / side)))
    down = math.ceil(len(shown) / across)
    figure = Figure(figsize=(width, down * min(side, width / across)), layout="constrained")
    for at, ((title, part), names) in enumerate(zip(shown.items(), classes, strict=True)):
        axes = figure.add_subplot(down, across, at + 1)
        kept, table = _confusions(part, len(names))
        labels = [style.tail(names[index]) for index in kept]
        _shade(axes, table, labels, labels, "{:.0f}", room=width / across - 0.8, diagonal=False)
        title = style.wrapped(title, width / across - 0.6)
        axes.set(title=title, xlabel="taken for", ylabel="true class")
    note = f" The {_MOST_CLASSES} most confused of {most} classes." * (most > _MOST_CLASSES)
    style.legend(figure, f"Percent of each true class, over all runs; below 0.5 is blank.{note}")
    return figure, caption


def _groups(results: Results, rows: pd.DataFrame, most: int) -> tuple[dict[str, pd.DataFrame], str]:
    """Each cell and test set by name, or only the leading cells', and a caption."""
    rows, design, caption = rows[rows.tested.notna()], results.design, ""
    if rows.groupby(["cell", "test_set"]).ngroups > most:
        rows = rows[rows.cell.isin(leading_cells(rows).values())]
        caption = "For each training set, its first cell at its largest size."
    rows = rows.iloc[np.argsort(rows.test_set.factorize()[0], kind="stable")]
    where = ", on {}" * (not rows.is_own.all())
    return {
        design.cell_name(cell) + where.format(design.value_name("data.source", name)): part
        for (cell, name), part in rows.groupby(["cell", "test_set"], sort=False)
    }, caption


def _class_errors(results: Results, rows: pd.DataFrame) -> dict[str, float]:
    classes = results.records[rows.run_id.iloc[0]].classes
    sizes = _class_sizes(rows, len(classes))
    wrong = np.concatenate([np.array(tested.wrong_classes, int) for tested in rows.tested])
    missed = np.bincount(wrong, minlength=len(classes))
    return {name: m / size for name, m, size in zip(classes, missed, sizes, strict=True) if size}


def _class_sizes(rows: pd.DataFrame, count: int) -> np.ndarray:
    return np.sum([np.pad(t.class_sizes, (0, count - len(t.class_sizes))) for t in rows.tested], 0)


def _confusions(rows: pd.DataFrame, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The most confused classes, and their matrix. A tie or a NaN is in no column."""
    true = np.concatenate([np.array(tested.wrong_classes, int) for tested in rows.tested])
    taken = np.concatenate([np.array(tested.predictions, int) for tested in rows.tested])
    sizes, missed = _class_sizes(rows, count), np.bincount(true, minlength=count)
    involved = missed + np.bincount(taken[taken >= 0], minlength=count)
    kept = np.sort(np.argsort(-involved, kind="stable")[:_MOST_CLASSES])
    table = np.array([np.sum(taken[true == c][:, None] == kept[None], 0) for c in kept], float)
    np.fill_diagonal(table, (sizes - missed)[kept])
    table *= 100 / np.maximum(sizes[kept], 1)[:, None]
    return kept, np.where(table < 0.5, np.nan, table)


def _shade(
    axes: Axes,
    table: np.ndarray,
    down: Sequence[str],
    across: Sequence[str],
    form: str,
    below: dict[tuple[int, int], str] | None = None,
    *,
    room: float = math.inf,
    diagonal: bool = True,
) -> None:
    """`room` is the inches across. Without `diagonal`, the shades are spent on the other cells."""
    shades = table if diagonal else np.where(np.eye(len(table), dtype=bool), np.nan, table)
    low = min(0, np.nanmin(shades, initial=0))
    high = max(np.nanmax(shades, initial=0), low + 1e-9)
    axes.pcolormesh(
        *(np.arange(count + 1) - 0.5 for count in table.shape[::-1]),
        shades,
        cmap="Blues",
        vmin=low,
        vmax=2 * high - low,
    )
    each = room / len(across)
    is_crowded = max(map(len, across)) * 0.075 > each
    axes.set_xticks(range(len(across)), across, rotation=90 * is_crowded)
    axes.set_yticks(range(len(down)), down)
    axes.set_ylim(len(down) - 0.5, -0.5)
    axes.grid(visible=False)
    axes.tick_params(length=0, labelsize=min(9, 72 * each))
    axes.spines[:].set_visible(False)
    for (i, j), value in np.ndenumerate(table):
        if not np.isnan(value):
            text = form.format(value) + (below or {}).get((i, j), "")
            colour = "grey" if np.isnan(shades[i, j]) else "black"
            size = min(8, 36 * each)
            axes.text(
                j, i, text, ha="center", va="center", size=size, color=colour, in_layout=False
            )
