"""The appearance of every figure, and how it is saved. Nothing here uses pyplot's global state."""

import contextlib
import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.figure
from matplotlib import rcsetup, ticker
from matplotlib.axes import Axes
from rich.cells import cell_len

from depthjax.errors import InputError
from depthjax.report.figures import fonts

# Petroff's ten colours for colour-blind readers, the darker ones first. Markers differ too.
_COLOURS = (
    *("#3f90da", "#bd1f01", "#ffa90e", "#832db6", "#717581"),
    *("#e76300", "#b9ac70", "#92dadd", "#a96b59", "#94a4a2"),
)
_MARKERS = "osD^vPX*<>"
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


class Figure(matplotlib.figure.Figure):
    """A Matplotlib figure that finds fonts for its text, and that notebooks show without pyplot."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._settings = {key: mpl.rcParams[key] for key in mpl.rcParams if key != "backend"}

    def draw(self, renderer: Any) -> None:
        fonts.add_fallbacks(self)
        super().draw(renderer)

    def savefig(self, *args: Any, **options: Any) -> None:
        """Save the figure with the settings that it was drawn with, such as TrueType fonts."""
        with applied(self._settings):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        return render(self, "png")


class NamedFigure(NamedTuple):
    """A figure of the report, with its file name and the text that the page shows with it."""

    name: str
    title: str
    figure: Figure
    caption: str = ""


@contextlib.contextmanager
def applied(settings: Mapping[Any, Any] | None = None) -> Iterator[None]:
    """Apply depthjax's Matplotlib settings, overridden by those of a user's style."""
    with mpl.rc_context({**_SETTINGS, **(settings or {}), **_FIXED}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # fonts.notices says it once
        yield


def series_style(index: int, count: int = 1) -> dict[str, Any]:
    """Return the colour and marker of one of `count` series."""
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", ())
    if max(count, index + 1) > len(colours):
        colours = _COLOURS
    colour = colours[index % len(colours)]
    if count > len(colours):
        colour = mpl.colormaps["viridis"](0.95 * index / (count - 1))
    return {"color": colour, "marker": _MARKERS[index % len(_MARKERS)]}


def wrap(text: str, inches: float, size: float = 1.0) -> str:
    """Break text into lines that fit the width, at `size` times the usual font size."""
    letters = 125 * inches / size / mpl.rcParams["font.size"]
    width = max(8, int(letters * len(text) / max(cell_len(text), 1)))  # Chinese letters are wide
    settings = re.split(r"(?<=,) (?=\S+ = )", text) if len(text) > width else [text]
    return "\n".join(textwrap.fill(setting, width) for setting in settings)


def shorten(name: str, most: int = 14) -> str:
    """Keep only the end of a long name, since that is where paths differ."""
    return name if len(name) <= most else f"…{name[1 - most :]}"


def panel_grid(
    titles: list[str], x: str, y: str, *, share: bool = True, width: float | None = None
) -> tuple[Figure, list[Axes]]:
    """Return a figure with a panel for each title. `share` gives them one y scale."""
    count = len(titles)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count % 3 == 0 else 4
    columns = min(columns, max(1, int(width / 1.6))) if width else columns
    height = min(2.4, max(1.5, 0.6 * width / columns)) if width else 2.4 if count < 7 else 1.8
    rows, width = math.ceil(count / columns), width or max(5.2, 2.7 * columns)
    figure = Figure(figsize=(width, 0.6 + height * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=share, squeeze=False).flat)
    for index, (axes, title) in enumerate(zip(grid, titles, strict=False)):
        axes.set_title(wrap(title, (width - 0.6) / columns))
        axes.set_xlabel(wrap(x, width / columns - 0.2) if index + columns >= count else "")
        axes.set_ylabel(wrap(y, height) if index % columns == 0 else "")
    for axes in grid[count:]:
        axes.remove()
    return figure, grid[:count]


def legend(figure: Figure, note: str = "", handles: Mapping[str, Any] | None = None) -> None:
    """Add a legend below the panels, headed by a note, and make the figure taller to hold it."""
    if handles is None:
        found = (axes.get_legend_handles_labels() for axes in figure.axes)
        handles = {label: one for pair in found for one, label in zip(*pair, strict=True)}
    width, line = figure.get_figwidth(), mpl.rcParams["font.size"] / 72
    labels, note = [wrap(label, width - 0.6) for label in handles], wrap(note, width - 0.2, 0.8)
    longest = max(map(cell_len, handles), default=0)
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


def log_scale(axes: Axes, name: str = "x", ticks: Sequence[float] = ()) -> None:
    """Make an axis logarithmic, labelled with plain numbers, at `ticks` if they fit."""
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    room = axis.get_tick_space()  # about how many labels fit
    if 0 < len(ticks) <= min(6, room + 1):
        is_crowded = sum(len(f"{tick:,.10g}") for tick in ticks) > 4 * (room + 1)
        axis.set_major_locator(ticker.FixedLocator(ticks[::2] if is_crowded else ticks))
    else:
        is_fine = math.log10(high / low) < min(2.5, max(1.2, room / 3))
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if is_fine else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_locator(ticker.NullLocator())


def log_y_if_wide(figure: Figure, factor: float = 10) -> None:
    """Make each y axis logarithmic whose values are positive and span more than `factor`."""
    for axes in figure.axes:
        panels_on_scale = axes.get_shared_y_axes().get_siblings(axes)
        values = [y for panel in panels_on_scale for line in panel.lines for y in line.get_ydata()]
        if values and 0 < factor * min(values) < max(values):
            axes.set_ylim(0.7 * min(values), 1.3 * max(values))  # a band may reach down to 0
            log_scale(axes, "y")


def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    return buffer.getvalue()


def image_format(path: Path) -> str:
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "pdf", "svg"):
        raise InputError(f"{path} should end in .png, .pdf or .svg.")
    return kind
