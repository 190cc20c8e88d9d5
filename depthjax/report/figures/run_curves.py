"""Figures of what each run recorded: margins, errors, losses and Pick-to-Learn's rounds."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from depthjax.analysis.intervals import ANY, ERROR, estimate
from depthjax.report import notices
from depthjax.report.figures import panels, style
from depthjax.report.figures.style import NamedFigure
from depthjax.results.table import Results
from depthjax.store.files import DamagedError
from depthjax.store.records import Record

Curves = dict[str, dict[str, np.ndarray]]  # by line and run id; a row of x and y for each point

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
    "learning": (
        "Training loss",
        ("step", "training loss"),
        "The batches' mean, with any penalty.",
    ),
}
_DASHES = {"train": ":", "validation": "--", "picks": ":", "errors on the rest": "--"}
_GAMMAS = np.linspace(0, 0.99, 100)
_MOST_LOSS_POINTS = 60


def figures(results: Results, messages: list[str]) -> Iterator[NamedFigure]:
    """Draw the curves that the runs have. Missing and damaged files are added to `messages`."""
    rows = results.runs[results.runs.is_own & results.runs.error.notna()]
    records = [results.records[run_id] for run_id in rows.run_id if run_id in results.records]
    curves: dict[str, Curves] = defaultdict(lambda: defaultdict(dict))
    damaged = []
    for record in records:
        try:
            for name, line, points in _read(results, record):
                curves[name][line][record.run_id] = np.array(points, float)
        except DamagedError as error:
            damaged.append(str(error))
    if lacking := sum(not results.reader.with_arrays(record.run_id) for record in records):
        messages.append(
            f"{lacking} of {len(records)} runs have no arrays.npz, so the figures of margins and "
            "training loss leave them out."
        )
    messages += notices.damage(damaged)
    for name, (title, labels, caption) in _FIGURES.items():
        if name in curves:
            keys = panels.series_keys(results, rows)
            overlay = name != "learning" or len({_objective(record) for record in records}) == 1
            figure = _draw(results, rows, keys, curves[name], labels, overlay=overlay)
            if name != "margins":
                _use_log_scale_if_wide(figure)
            yield NamedFigure(name, title, figure, caption)


def _objective(record: Record) -> str:
    """Return a text that is equal for runs whose training losses can be compared."""
    return repr((record.settings.loss, bool(record.pac_bayes)))


def _read(results: Results, record: Record) -> Iterator[tuple[str, str, object]]:
    """Yield each of a run's curves as the figure's name, the line's name and the points."""
    points = found.points if (found := results.reader.curves(record.run_id)) else []
    for split in dict.fromkeys(point.split for point in points):
        for name, field in (("curves", "error"), ("curves_loss", "loss")):
            pairs = [(p.step, getattr(p, field)) for p in points if p.split == split]
            if pairs := [pair for pair in pairs if pair[1] is not None]:
                yield name, split, pairs
    if picked := record.pick_to_learn:
        from depthjax import bounds  # JAX is slow to import

        picks, errors, size = np.array(picked.picks), np.array(picked.errors), record.train_size
        bound = np.asarray(bounds.pick_to_learn(picks + errors, size, 0.05))
        shares = {"bound": bound, "errors on the rest": errors / size, "picks": picks / size}
        for line, values in shares.items():
            yield "picking", line, list(enumerate(values, 1))
    if folder := results.reader.with_arrays(record.run_id):
        arrays = folder.runs.arrays(record)
        margins, losses = np.sort(arrays["softmax_margins"]), arrays["curve"]
        yield (
            "margins",
            "",
            np.c_[_GAMMAS, np.searchsorted(margins, _GAMMAS, "right") / len(margins)],
        )
        if len(losses):
            parts = np.array_split(losses, min(len(losses), _MOST_LOSS_POINTS))
            yield "learning", "", [(part[-1, 0], part[:, 1].mean()) for part in parts]


def _draw(
    results: Results,
    rows: pd.DataFrame,
    keys: list[str],
    curves: Curves,
    labels: tuple[str, str],
    *,
    overlay: bool,
) -> style.Figure:
    """Draw each series' mean and its band, up to the step at which its first run stopped."""
    figure, every, handles = panels.lay_out(results, rows, keys, *labels, overlay=overlay)
    scale, limits = (100, ERROR) if labels[1].endswith("(%)") else (1, ANY)
    show_runs, estimates = len(curves) == 1 and len(handles) <= panels.MOST_WITH_RUNS, []
    for line, by_run in curves.items():
        dashes = _DASHES.get(line, "-")
        if len(curves) > 1:
            handles[line] = Line2D([], [], color="grey", linestyle=dashes)  # type: ignore[arg-type]
        for axes, part, options, _ in every:
            part, colour = part[part.run_id.isin(by_run)], options["color"]
            if not (runs := [by_run[run_id].T for run_id in part.run_id]):
                continue
            for x, y in runs[:20] if show_runs else ():
                axes.plot(x, scale * y, color=colour, alpha=0.25, linewidth=0.6)
            x = min((x for x, _ in runs), key=lambda x: x[-1])
            table, observed = (
                np.array([np.interp(x, *run) for run in runs]),
                results.observed(part, "seed"),
            )
            band = [estimate(observed._replace(values=column), limits) for column in table.T]
            means = [scale * found.mean for found in band]
            axes.plot(x, means, linestyle=dashes, markevery=0.2 if len(x) > 1 else None, **options)
            axes.locator_params("x", integer=bool(x[-1] > 1))
            if not band[0].is_rough:
                low, high = scale * np.array([found.interval() for found in band]).T
                axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
            estimates.append(band[0])
    note = ("Thin lines are runs. " if show_runs else "") + panels.interval_note("Bands", estimates)
    if not overlay:
        note += " The losses differ, so the panels cannot be compared."
    style.legend(figure, note + panels.divergence_note(results, rows), handles)
    return figure


def _use_log_scale_if_wide(figure: style.Figure) -> None:
    """Make each y axis logarithmic whose values are positive and span a factor of ten."""
    for axes in figure.axes:
        panels_on_scale = axes.get_shared_y_axes().get_siblings(axes)
        values = [y for panel in panels_on_scale for line in panel.lines for y in line.get_ydata()]
        if values and 0 < 10 * min(values) < max(values):
            axes.set_ylim(0.7 * min(values), 1.3 * max(values))  # a band may reach down to 0
            style.log_scale(axes, "y")
