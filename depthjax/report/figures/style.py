"""How every figure looks, and how it is saved. None of it touches pyplot's global state."""

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib import rcsetup, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from depthjax.errors import InputError
from depthjax.store import files

# Okabe and Ito's colours. Markers differ too, for print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
_SETTINGS: dict[Any, Any] = {
    "axes.prop_cycle": rcsetup.cycler(color=_COLOURS),
    "font.size": 9,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "figure.constrained_layout.h_pad": 0.07,
    "figure.constrained_layout.w_pad": 0.07,
    "pdf.fonttype": 42,
    "savefig.dpi": 150,
}
# No style overrides these: labels quote users' text, and a figure keeps the width it was given.
_FIXED: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "savefig.bbox": "standard",
}
_PANEL = 2.7  # inches across, unless a width is given


@contextlib.contextmanager
def applied(settings: Mapping[Any, Any] | None = None) -> Iterator[None]:
    """Our look, with a style's `settings` laid over it."""
    with mpl.rc_context({**_SETTINGS, **(settings or {}), **_FIXED}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def look(index: int, count: int = 1) -> dict[str, Any]:
    """The colour and marker of one of `count` series."""
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", _COLOURS)
    colour = colours[index % len(colours)]
    if count > len(colours):
        colour = mpl.colormaps["turbo"](0.05 + 0.9 * index / (count - 1))
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}


def wrapped(text: str, inches: float, size: float = 1.0) -> str:
    """In lines that fit, at `size` times the usual font size."""
    return textwrap.fill(text, max(8, int(125 * inches / size / mpl.rcParams["font.size"])))


def tail(name: str, most: int = 14) -> str:
    """The end of a long name, since paths differ there."""
    return name if len(name) <= most else f"…{name[1 - most :]}"


def panels(
    titles: list[str], x: str, y: str, *, share: bool = True, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel for each title."""
    count = len(titles)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count % 3 == 0 else 4
    columns = min(columns, max(1, int(width / 1.6))) if width else columns
    height = min(2.4, max(1.5, 0.6 * width / columns)) if width else 2.4
    rows, width = math.ceil(count / columns), width or max(5.2, _PANEL * columns)
    figure = Figure(figsize=(width, 0.6 + height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
    for index, axes in enumerate(grid):
        if index >= count:
            axes.remove()
            continue
        axes.set_title(wrapped(titles[index], (width - 0.6) / columns))
        axes.set_xlabel(wrapped(x, width / columns - 0.2) if index + columns >= count else "")
        axes.set_ylabel(wrapped(y, height) if index % columns == 0 else "")
    return figure, grid[:count]


def legend(figure: Figure, note: str = "", handles: Mapping[str, Any] | None = None) -> None:
    """One legend below all the panels, headed by a note on what the marks are.

    The figure grows to make room for it.
    """
    if handles is None:
        found = (axes.get_legend_handles_labels() for axes in figure.axes)
        handles = {label: one for pair in found for one, label in zip(*pair, strict=True)}
    if not handles and not note:
        return
    width, line = figure.get_figwidth(), mpl.rcParams["font.size"] / 72
    labels, note = (
        [wrapped(label, width - 0.6) for label in handles],
        wrapped(note, width - 0.2, 0.8),
    )
    longest = max(map(len, handles), default=0)
    columns = max(1, min(len(handles), int(1.8 * width / line / (longest + 7))))
    rows = math.ceil(len(handles) / columns)
    figure.legend(
        list(handles.values()),
        labels,
        loc="outside lower center",
        ncols=math.ceil(len(handles) / rows) if rows else 1,
        columnspacing=1.2,
        title=note,
        title_fontsize=0.8 * mpl.rcParams["font.size"],
    ).get_title().set(multialignment="center", alpha=0.75)
    lines = 1.5 * rows + sum(label.count("\n") for label in labels) + len(note.splitlines())
    figure.set_figheight(figure.get_figheight() + line * lines)


def logarithmic(axes: Axes, name: str = "x", ticks: list[float] | None = None) -> None:
    """A log scale with plain numbers, at `ticks` if they are few."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high / low < 300 else (1,)
    few = ticks is not None and len(ticks) <= 6
    axis.set_major_locator(
        ticker.FixedLocator(ticks or []) if few else ticker.LogLocator(subs=steps)
    )
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:,g}"))
    axis.set_minor_locator(ticker.NullLocator())


def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()


def kind_of(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"{path} should end in .png, .pdf or .svg.")
    return kind


def save_as(figure: Figure, path: Path) -> None:
    files.write(path, render(figure, kind_of(path)))
