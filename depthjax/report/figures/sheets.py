"""Sheets of examples as a network sees them, and its most confident mistakes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from depthjax.report.figures import style
from depthjax.report.figures.views import View
from depthjax.report.tabular import Tabular

ACROSS = 8


class Mistake(NamedTuple):
    example: str
    true_class: str
    taken_for: str | None  # format 1 has neither this nor the probability
    probability: float | None


class Strip(NamedTuple):
    """A row of a sheet: a network's inputs, which are either a sample of a set or mistakes."""

    title: str
    inputs: np.ndarray
    classes: list[str]
    mistakes: list[Mistake]


class Sheet(NamedTuple):
    run: str
    strips: list[Strip]  # the training set's is first


def views(sheets: list[Sheet], width: float | None) -> Iterator[View]:
    """Of those whose inputs are images."""
    for count, sheet in enumerate(sheets, 1):
        if 1 not in sheet.strips[0].inputs.shape[1:3]:
            name, title = (
                "examples" + f"_{count}" * (count > 1),
                "Examples as the network sees them",
            )
            yield View(name, title, _figure(sheet, width or 9), f"For {sheet.run}.")


def _figure(sheet: Sheet, width: float) -> Figure:
    """All strips share one scale, so that a difference between sets shows."""
    _, height, side, channels = sheet.strips[0].inputs.shape
    low, high = np.quantile(sheet.strips[0].inputs, [0.001, 0.999])
    across = min(ACROSS, int(width))  # an inch holds a caption
    each = width / across
    tall = 0.8 * each * min(height / side, 2) + 0.75
    figure = Figure(figsize=(width, tall * len(sheet.strips)), layout="constrained")
    for axes, strip in zip(
        figure.subplots(len(sheet.strips), squeeze=False).flat, sheet.strips, strict=True
    ):
        for at, image in enumerate(
            np.clip((strip.inputs[:across] - low) / (high - low or 1), 0, 1)
        ):
            shown = image if channels == 3 else image.mean(-1)
            place = (at - 0.4, at + 0.4, 0, 0.8 * height / side)
            axes.imshow(shown, "gray", vmin=0, vmax=1, extent=place, interpolation="nearest")
        captions = [*map(_caption, strip.mistakes)] or [*map(style.tail, strip.classes)]
        axes.set_xticks(range(len(captions[:across])), captions[:across], fontsize=7)
        axes.set(xlim=(-0.5, across - 0.5), yticks=[], facecolor="#cfe3f0")  # to show white edges
        axes.set_ylim(-0.08, 0.8 * height / side + 0.08)
        axes.set_title(style.wrapped(strip.title, width), loc="left")
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    style.legend(figure, "Inputs after resizing and preprocessing, all on one scale.")
    return figure


def mistakes(sheets: list[Sheet]) -> Tabular:
    rows = [
        [
            sheet.run,
            strip.title,
            m.example,
            m.true_class,
            m.taken_for or "–",
            _probability(m) or "–",
        ]
        for sheet in sheets
        for strip in sheet.strips
        for m in strip.mistakes
    ]
    header = ["Run", "Set", "Example", "Class", "Taken for", "Probability"]
    caption = "An example with no name of its own has its row in the loaded split, counted from 0."
    return Tabular("mistakes", "The most confident mistakes", caption, header, rows)


def _caption(mistake: Mistake) -> str:
    lines = [style.tail(mistake.example, 17), f"is {style.tail(mistake.true_class)}"]
    if mistake.taken_for:
        lines += [f"not {style.tail(mistake.taken_for)}", f"(p = {_probability(mistake)})"]
    return "\n".join(lines)


def _probability(mistake: Mistake) -> str:
    return "" if mistake.probability is None else f"{mistake.probability:.2f}"
