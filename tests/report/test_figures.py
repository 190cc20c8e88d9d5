import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.text import Text
from PIL import Image
from stored import store

from depthjax import InputError
from depthjax.commands.report import summarise
from depthjax.config.presentation import Presentation
from depthjax.report import page
from depthjax.report.figures import panels, style
from depthjax.results.table import Results

SWEEP = {"model.depth": [2, 4], "loss.penalty": ["none", "margin", "pairwise"]}
NAMES = {"none": "C", "margin": "C1", "pairwise": "C2"}
ODD = r"<b>|*x* \input{y} 5% $_ #1 λ"


def figures(*given):
    with style.applied():
        drawn = page.draw_figures(Results(*given), summarise(*given, write=False))
    return {one.name: one.figure for one in drawn}


def legend(figure):
    (box,) = figure.legends
    pairs = zip(box.get_texts(), box.legend_handles, strict=True)
    return {text.get_text(): line.get_color() for text, line in pairs}


def test_cases_share_a_panel_and_keep_their_colours(tmp_path):
    cases = [
        {"name": "plain"},
        {"name": "margin", "loss.penalty": "margin"},
        {"name": "dropout", "model.dropout": 0.5},
    ]
    config = {"seeds": 3, "cases": cases, "sweep": {"model.depth": [2, 4]}}
    folder, manifest = store(tmp_path, config, size=300, watched=True)
    for listing in manifest.runs[:6]:  # the first case is missing from one figure
        (folder.runs.home(listing.run_id) / "curves.json").unlink()
    drawn = figures(folder, manifest)
    trend, curves = drawn["error_by_depth"], drawn["curves"]
    colours = legend(trend)
    assert len(trend.axes) == 1 and list(colours) == [
        "plain",
        "margin",
        "dropout",
    ]
    assert len(set(colours.values())) == 3
    assert {line.get_color() for line in curves.axes[0].lines} == {
        colours["margin"],
        colours["dropout"],
    }
    bars = [bar.lines[0].get_transform().transform((2, 0))[0] for bar in trend.axes[0].containers]
    assert min(np.diff(bars)) > 5  # pixels
    for figure in (trend, curves, drawn["errors"]):
        assert "95% intervals" in figure.legends[0].get_title().get_text()
    taken_for = [t.get_position() for t in drawn["confusion"].axes[0].texts]
    assert set(taken_for) == {(c % 3, true) for true in range(3) for c in (true, true + 1)}


def lines(figure):
    """Each panel's lines of means, as their places along the x axis."""
    return {
        axes.get_title(): [list(bars.lines[0].get_xdata()) for bars in axes.containers]
        for axes in figure.axes
    }


@pytest.mark.parametrize(
    ("key", "name"), [("data.size", "error_by_size"), ("model.depth", "error_by_depth")]
)
def test_a_line_never_joins_two_data_sets(key, name, tmp_path):
    cases = [{"data.source": "trees" if value < 4 else "ferns", key: value} for value in (2, 3, 4)]
    assert lines(figures(*store(tmp_path / "a", {"cases": cases}))[name]) == {"": [[2, 3], [4]]}
    drawn = figures(*store(tmp_path / "b", {"cases": cases[1:]}))
    assert "errors" in drawn and not any(view.startswith(("error_by", "gap_by")) for view in drawn)


def test_a_figure_names_what_changes_with_its_axis(tmp_path):
    cases = [{"data.size": size, "train.steps": 2 * size} for size in (10, 20)]
    drawn = figures(*store(tmp_path, {"cases": cases, "sweep": {"model.depth": [2, 4]}}))
    notes = {
        name: figure.legends[0].get_title().get_text().replace("\n", " ")
        for name, figure in drawn.items()
        if name.startswith("error_by")
    }
    assert lines(drawn["error_by_size"]) == {"": [[10, 20], [10, 20]]}
    assert notes["error_by_size"].endswith("Also changing along a line: steps.")
    assert notes["error_by_steps"].endswith("Also changing along a line: size.")
    assert notes["error_by_depth"] == "Too few seeds for intervals."


def test_cases_on_unlike_data_sets_get_a_panel_for_each_set(tmp_path):
    cases = [{"data.source": "trees", "data.size": 50}, {"data.source": "ferns", "data.size": 20}]
    config = {"cases": cases, "sweep": {"model.depth": [2, 4]}}
    errors = {"trees": 0.05, "ferns": 0.6}
    drawn = figures(*store(tmp_path, config, lambda _, __, name: errors[name], watched=True))
    trend = drawn["error_by_depth"]
    assert lines(trend) == {"trained on trees": [[2, 4]], "trained on ferns": [[2, 4]]}
    assert trend.axes[0].get_ylim()[1] < 10 < trend.axes[1].get_ylim()[1]
    assert len(drawn["curves"].axes) == 4 and "depth = 4" in legend(drawn["curves"])


def test_axes_follow_the_data_when_seeds_are_few(tmp_path):
    config = {"seeds": 2, "sweep": {"model.depth": [2, 3]}}
    drawn = figures(*store(tmp_path, config, lambda _, seed, __: 0.1 + 0.2 * seed))
    for low, high in (
        drawn["errors"].axes[0].get_xlim(),
        drawn["error_by_depth"].axes[0].get_ylim(),
    ):
        assert 5 < low < 10 and 28 < high < 35
    assert any("Too few seeds" in text.get_text() for text in drawn["errors"].findobj(Text))


@pytest.mark.parametrize(("count", "notice"), [(2, ""), (20, "The first 16 of 20 panels")])
def test_a_figure_says_when_it_leaves_out_panels(count, notice, tmp_path):
    results = Results(*store(tmp_path, {"sweep": {"model.depth": [*range(1, count + 1)]}}, size=3))
    figure, *_ = panels.lay_out(results, results.runs, ["model.depth"], "x", "y", overlay=False)
    assert (len(figure.axes), figure.get_suptitle()) == (min(count, 16), notice)


def test_a_style_is_a_name_or_a_file(tmp_path):
    (tmp_path / "mine.mplstyle").write_text("font.size: 7\n")
    assert Presentation(style="mine.mplstyle").style_settings(tmp_path) == {"font.size": 7}
    assert Presentation(style="GGplot").style_settings(tmp_path)["axes.facecolor"] == "#E5E5E5"
    with pytest.raises(InputError, match="Did you mean 'ggplot'"):
        Presentation(style="gplot").style_settings(tmp_path)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_tables_and_figures_go_into_a_two_column_paper(tmp_path):
    looks = {"width": 3.1, "style": "ggplot", "names": NAMES | {"pairwise": ODD}}
    config = {"seeds": 3, "sweep": SWEEP, "report": looks}
    made = summarise(*store(tmp_path, config, sets=("trees", "shrubs")), write=True)["files"]
    assert {Image.open(tmp_path / n).width for n in made if n.endswith(".png")} == {3.1 * 150}
    inputs = [rf"\input{{{name}}}" for name in made if name.endswith(".tex")]
    assert len(inputs) == 7 and "<b>|" not in (tmp_path / "report.html").read_text()
    paper = [
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}Text.",
        *inputs,
        r"\begin{table*}\caption{My own}\input{tables/grid.tex}\end{table*}",
        r"\begin{figure}\includegraphics{figures/error_by_depth.pdf}\end{figure}\end{document}",
    ]
    (tmp_path / "paper.tex").write_text("\n".join(paper))
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
