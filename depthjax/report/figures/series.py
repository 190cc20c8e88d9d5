"""Splitting rows into panels and series, so that a value has one name and one look everywhere."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from depthjax.report.design import CASE
from depthjax.report.figures import style
from depthjax.report.results import Results

MOST_PANELS = 16
_SETS = {"test_set": "tested on", "source": "trained on", "data.source": "trained on"}


class Strand(NamedTuple):
    """The rows of one series in one panel."""

    axes: Axes
    rows: pd.DataFrame
    look: dict[str, Any]
    aside: float  # from −0.5 to 0.5, to keep the series' bars clear of each other


class Splitter:
    def __init__(self, results: Results) -> None:
        self.design, self.width = results.design, results.manifest.report.width
        self._rows = [results.runs, results.trials]

    def split(self, rows: pd.DataFrame, keys: Sequence[str]) -> dict[str, pd.DataFrame]:
        """The rows under a title for each combination of `keys`, in the sweep's order."""
        titles = [
            ", ".join(self.title(k, v) for k, v in zip(keys, values, strict=True) if pd.notna(v))
            for values in rows[list(keys)].itertuples(index=False)
        ]
        return dict(list(rows.assign(title=titles if keys else "").groupby("title", sort=False)))

    def title(self, key: str, value: Any) -> str:
        if key in _SETS:
            return f"{_SETS[key]} {self.design.value_name('data.source', value)}"
        return value if key == CASE else self.design.setting(key, value)

    def looks(self, rows: pd.DataFrame, key: str | None) -> dict[str, dict[str, Any]]:
        """By each series' title. A look goes by the value's place among all that the key has."""
        if key is None:
            return {"": style.look(0)}
        columns = ("source", "test_set") if key in _SETS else (key,)
        every = (value for name in columns for frame in self._rows for value in frame[name])
        titles = list(dict.fromkeys(self.title(key, v) if pd.notna(v) else "" for v in every))
        present = self.split(rows, [key])
        titles += [title for title in present if title not in titles]
        return {t: style.look(at, len(titles)) for at, t in enumerate(titles) if t in present}

    def along(
        self, rows: pd.DataFrame, keys: Sequence[str], axis: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """`keys`, and whatever else a line along the keys in `axis` can hold fixed.

        Second come the keys that it cannot, since they only ever change with the axis.
        """
        manifest, fixed, tied = self.design.manifest, list(keys), []
        for key in manifest.varied:
            if key not in (CASE, *axis, *manifest.tuned) and separating(rows, [key], fixed):
                if separating(rows, axis, [*fixed, key]):
                    fixed.append(key)
                else:
                    tied.append(key)
        return fixed, tied

    def panels(
        self, titles: list[str], x: str, y: str, *, share: bool = True
    ) -> tuple[Figure, list[Axes]]:
        """As many panels as stay legible. The figure says so if that is not all of them."""
        figure, grid = style.panels(titles[:MOST_PANELS], x, y, share=share, width=self.width)
        if len(grid) < len(titles):
            figure.suptitle(f"The first {len(grid)} of {len(titles)} panels", fontsize="medium")
        return figure, grid

    def laid_out(
        self, rows: pd.DataFrame, keys: Sequence[str], x: str, y: str
    ) -> tuple[Figure, list[Strand], dict[str, Line2D]]:
        """The first key gives the series, and the others the panels. Last comes the legend.

        Data sets of very different difficulty would flatten each other's curves, so each gets its
        own panel and scale.
        """
        errors = rows.groupby("test_set").error.mean()
        unlike = errors.max() > 4 * errors.min()
        if unlike and separating(rows, ["source"], [key for key in keys if key != CASE]):
            keys = [*separating(rows, keys, ["source"]), "source"]  # only the cases told them apart
        first = [key for key in keys[:1] if not (unlike and key in _SETS)]
        looks, panels = (
            self.looks(rows, first[0] if first else None),
            self.split(rows, keys[len(first) :]),
        )
        figure, grid = self.panels(list(panels), x, y, share=not unlike)

        def parts() -> Iterator[Strand]:
            for axes, panel in zip(grid, panels.values(), strict=False):
                for name, part in self.split(panel, first).items():
                    aside = (list(looks).index(name) + 0.5) / len(looks) - 0.5
                    yield Strand(axes, part, looks[name], aside)

        return figure, list(parts()), handles(looks)


def handles(looks: dict[str, dict[str, Any]]) -> dict[str, Line2D]:
    return {name or "not set": Line2D([], [], **look) for name, look in looks.items() if any(looks)}


def separating(rows: pd.DataFrame, keys: Sequence[str], given: Sequence[str] = ()) -> list[str]:
    """Those of `keys` that tell rows apart beyond what `given` and the earlier ones do."""
    text = rows[list(dict.fromkeys([*given, *keys]))].map(repr).assign(everything="")
    kept = ["everything", *given]
    for key in keys:
        if key not in kept and len(text[[*kept, key]].drop_duplicates()) > len(
            text[kept].drop_duplicates()
        ):
            kept.append(key)
    return kept[1 + len(given) :]
