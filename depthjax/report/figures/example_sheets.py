"""Contact sheets of examples as a network sees them, and of its most confident mistakes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from depthjax.report.figures import style
from depthjax.report.figures.style import Figure, NamedFigure
from depthjax.report.result_tables import table_of
from depthjax.report.text_table import TextTable

EXAMPLES_PER_ROW = 8


class Mistake(NamedTuple):
    example: str
    true_class: str
    taken_for: str | None
    probability: float | None


class ExampleRow(NamedTuple):
    """One row of a sheet: a network's inputs, which are either a sample of a set or mistakes."""

    title: str
    inputs: np.ndarray
    classes: list[str]
    mistakes: list[Mistake]


class Sheet(NamedTuple):
    run: str
    rows: list[ExampleRow]  # the training set's is first


def figures(sheets: Sequence[Sheet], width: float | None) -> Iterator[NamedFigure]:
    """Draw the sheets whose inputs are images."""
    for count, sheet in enumerate(sheets, 1):
        if (inputs := sheet.rows[0].inputs).ndim == 4 and 1 not in inputs.shape[1:3]:
            name = "examples" if count == 1 else f"examples_{count}"
            title = "Examples as the network sees them"
            yield NamedFigure(name, title, _draw(sheet, width or 9), f"For {sheet.run}.")


def _draw(sheet: Sheet, width: float) -> Figure:
    """Draw all rows on one scale of brightness, so that a difference between sets shows."""
    _, height, side, channels = sheet.rows[0].inputs.shape
    low, high = np.quantile(sheet.rows[0].inputs, [0.001, 0.999])
    across = min(EXAMPLES_PER_ROW, int(width))  # a caption needs an inch
    inches = 0.8 * width / across * min(height / side, 2) + 0.75
    figure = Figure(figsize=(width, inches * len(sheet.rows)), layout="constrained")
    grid = figure.subplots(len(sheet.rows), squeeze=False)[:, 0]
    for axes, row in zip(grid, sheet.rows, strict=True):
        for at, image in enumerate(np.clip((row.inputs[:across] - low) / (high - low or 1), 0, 1)):
            shown = image if channels == 3 else image.mean(-1)
            place = (at - 0.4, at + 0.4, 0, 0.8 * height / side)
            axes.imshow(shown, "gray", vmin=0, vmax=1, extent=place, interpolation="nearest")
        captions = [*map(_caption, row.mistakes)] or [*map(style.shorten, row.classes)]
        axes.set_xticks(range(len(captions[:across])), captions[:across], fontsize=7)
        axes.set(xlim=(-0.5, across - 0.5), yticks=[], facecolor="#cfe3f0")  # to show white edges
        axes.set_ylim(-0.08, 0.8 * height / side + 0.08)
        axes.set_title(style.wrap(row.title, width), loc="left")
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    style.legend(figure, "Inputs after resizing and preprocessing, all on one scale.")
    return figure


def _caption(mistake: Mistake) -> str:
    lines = [style.shorten(mistake.example, 17), f"is {style.shorten(mistake.true_class)}"]
    if mistake.taken_for:
        lines += [f"not {style.shorten(mistake.taken_for)}", f"(p = {_probability(mistake)})"]
    return "\n".join(lines)


def _probability(mistake: Mistake) -> str:
    return "–" if mistake.probability is None else f"{mistake.probability:.2f}"


def mistakes_table(sheets: Sequence[Sheet]) -> TextTable:
    rows = [
        {"Run": sheet.run, "Set": row.title, "Example": m.example, "Class": m.true_class}
        | {"Taken for": m.taken_for or "–", "Probability": _probability(m)}
        for sheet in sheets
        for row in sheet.rows
        for m in row.mistakes
    ]
    caption = "An example without a name has its row in the loaded split, counted from 0."
    return table_of("mistakes", "The most confident mistakes", caption, rows, shared=["Run"])
