"""Figures of what `depthjax layers` measured at each layer."""

from collections.abc import Iterator

from depthjax.report.figures import run_curves, style
from depthjax.report.figures.style import NamedFigure
from depthjax.results import layer_profiles
from depthjax.results.table import Results

_FIGURES = {  # the title, the y axis's label and the caption
    "probe_error": (
        "A probe's error at each layer",
        "probe's error (%)",
        "Logistic regression on the layer's output, fitted on training examples.",
    ),
    "separation": (
        "Class separation at each layer",
        "class separation",
        "The spread within classes over that between them. Smaller means better separated.",
    ),
    "margin": (
        "The geometric margin at each layer",
        "normalised margin",
        "The distance of a training example's output from the decision boundary, to first order.",
    ),
}
_MOST_NAMES = 20


def figures(results: Results) -> Iterator[NamedFigure]:
    """Draw each reading against the layers, if any run has a profile."""
    table = layer_profiles.joined(results)
    for column, (title, label, caption) in _FIGURES.items():
        rows = table[table[column].notna() & (table.is_own | (column == "probe_error"))]
        if rows.empty:
            continue
        runs = ["cell", "run_id", "test_set"]
        points = [
            part[["position", column]].to_numpy().T for _, part in rows.groupby(runs, sort=False)
        ]
        lines = rows.drop_duplicates(runs).assign(line="", points=None).reset_index(drop=True)
        lines["points"] = dict(enumerate(points))
        figure = run_curves.draw(results, lines, ("layer", label), overlay=True, marks=None)
        style.log_y_if_wide(figure)
        names = rows[["position", "layer"]].drop_duplicates()
        if names.position.is_unique and len(names) <= _MOST_NAMES:
            shown = [style.shorten(name) for name in names.layer]
            for axes in figure.axes:
                axes.set_xticks(names.position, shown, rotation=45, ha="right")
                axes.set_xlabel("")
        yield NamedFigure(f"layers_{column}", title, figure, caption)
