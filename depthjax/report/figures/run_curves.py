"""Figures of what each run recorded: margins, errors, losses and Pick-to-Learn's rounds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from depthjax.analysis.intervals import ANY, ERROR, estimate
from depthjax.report import notices
from depthjax.report.figures import panels, style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.results.table import Results
from depthjax.store.files import DamagedError
from depthjax.store.records import Record

_FIGURES = {  # the title, the axes' labels and the caption
    "margins": (
        "Margin error against γ",
        ("softmax margin γ", "training margin error (%)"),
        "The share of training examples whose margin is at most γ.",
    ),
    "curves": ("Error during training", ("step", "error (%)"), ""),
    "curves_loss": ("Cross-entropy during training", ("step", "cross-entropy"), ""),
    "picking": (
        "Pick-to-Learn, round by round",
        ("round", "share of the training examples (%)"),
        "The bound at 95% confidence. Only the last round's can be a certificate.",
    ),
    "learning": ("Training loss", ("step", "training loss"), "It includes any penalty."),
}
_GAMMAS = np.linspace(0, 0.99, 100)
_MOST_LOSS_POINTS = 60


def figures(results: Results, messages: list[str]) -> Iterator[NamedFigure]:
    """Draw the curves that the runs have. Missing and damaged files are added to `messages`."""
    rows = results.runs[results.runs.is_own & results.runs.error.notna()]
    records = [results.records[run_id] for run_id in rows.run_id if run_id in results.records]
    curves, damaged = defaultdict(list), []
    for record in records:
        try:
            for name, line, points in _read(results, record):
                curves[name].append((record.run_id, line, np.array(points, float).T))
        except DamagedError as error:
            damaged.append(str(error))
    if lacking := sum(not results.reader.with_arrays(record.run_id) for record in records):
        messages.append(
            f"{lacking} of {len(records)} runs have no arrays.npz, so the figures of margins and "
            "training loss leave them out."
        )
    messages += notices.damage(damaged)
    losses = {repr((record.settings.loss, bool(record.pac_bayes))) for record in records}
    for name, (title, labels, caption) in _FIGURES.items():
        if name in curves:
            table = rows.merge(pd.DataFrame(curves[name], columns=["run_id", "line", "points"]))
            table = pd.concat(part for _, part in table.groupby("line", sort=False))
            figure = draw(results, table, labels, overlay=name != "learning" or len(losses) == 1)
            if name != "margins":
                style.log_y_if_wide(figure)
            yield NamedFigure(name, title, figure, caption)


def _read(results: Results, record: Record) -> Iterator[tuple[str, str, object]]:
    """Yield each of a run's curves as the figure's name, the line's name and the points."""
    points = found.points if (found := results.reader.curves(record.run_id)) else []
    for split in dict.fromkeys(point.split for point in points):
        for name, field in (("curves", "error"), ("curves_loss", "loss")):
            pairs = [(p.step, getattr(p, field)) for p in points if p.split == split]
            if pairs := [pair for pair in pairs if pair[1] is not None]:
                yield name, split, pairs
    if picked := record.pick_to_learn:
        from depthjax import bounds  # imports JAX, which `compare` does not need

        picks, errors, size = np.array(picked.picks), np.array(picked.errors), record.train_size
        bound = np.asarray(bounds.pick_to_learn(picks + errors, size, 0.05))
        lines = {"bound": bound, "errors on the rest": errors / size, "picks": picks / size}
        for line, values in lines.items():
            yield "picking", line, list(enumerate(values, 1))
    if folder := results.reader.with_arrays(record.run_id):
        arrays = folder.runs.arrays(record)
        margins, losses = np.sort(arrays["softmax_margins"]), arrays["curve"]
        shares = np.searchsorted(margins, _GAMMAS, "right") / len(margins)
        yield "margins", "", np.c_[_GAMMAS, shares]
        if len(losses):
            parts = np.array_split(losses, min(len(losses), _MOST_LOSS_POINTS))
            yield "learning", "", [(part[-1, 0], part[:, 1].mean()) for part in parts]


def draw(
    results: Results,
    rows: pd.DataFrame,
    labels: tuple[str, str],
    *,
    overlay: bool,
    marks: float | None = 0.2,
) -> Figure:
    """Draw each series' mean and its band, up to the step at which its first run stopped.

    Each row has a curve in `points`. `marks` is the spacing of markers, or None to mark each point.
    """
    keys = panels.distinguishing(rows, [*panels.series_keys(results, rows), "line"])
    (x_label, y_label), share = labels, "line" not in keys
    figure, every, handles = panels.lay_out(
        results, rows, keys, x_label, y_label, overlay=overlay, share=share
    )
    scale, limits = (100, ERROR) if y_label.endswith("(%)") else (1, ANY)
    has_bands, estimates = len(handles) <= panels.MOST_DETAILED, []
    for axes, part, options, _ in every:
        x = min((x for x, _ in part.points), key=lambda x: x[-1])
        table = np.array([np.interp(x, *points) for points in part.points])
        axes.plot(x, scale * table.mean(0), markevery=marks if len(x) > 1 else None, **options)
        axes.locator_params("x", integer=bool(x[-1] > 1), nbins=5)
        runs = results.observed(part, "seed")  # for its seeds and folds; the values are replaced
        estimates.append(estimate(runs._replace(values=table[:, 0]), limits))
        if has_bands and not estimates[-1].is_rough:
            band = [estimate(runs._replace(values=column), limits).interval() for column in table.T]
            low, high = scale * np.array(band).T
            axes.fill_between(x, low, high, color=options["color"], alpha=0.15, linewidth=0)
    note = panels.interval_note("Bands", estimates) if has_bands else "Lines are means over runs."
    note += panels.divergence_note(results, rows)
    style.legend(figure, note if overlay else f"{note} The panels show different losses.", handles)
    return figure
