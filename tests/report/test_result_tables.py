import re

import numpy as np
import pytest
from matplotlib.text import Text
from stored import store

import depthjax
from depthjax.commands.report import summarise
from depthjax.report import result_tables
from depthjax.report.text_table import TextTable
from depthjax.results.table import Results

SWEEP = {"model.depth": [2, 4], "loss.penalty": ["none", "margin", "pairwise"]}
NAMES = {"none": "C", "margin": "C1", "pairwise": "C2"}
ODD = r"<b>|*x* \input{y} 5% $_ #1 λ"


def test_users_text_stays_text_in_tables():
    table = TextTable("t", "", "", ["a"], [[ODD]])
    assert r"\<b\>\|\*x\* \\input{y} 5% \$\_" in table.markdown()
    assert r"\textbackslash{}input\{y\} 5\% \$\_ \#1 $\lambda$" in table.latex()


def test_numbers_line_up():
    table = TextTable("t", "", "", ["a", "b"], [["x", "9.10 ± 10.25"], ["y", "10.00 ± 0.50"]])
    assert "{lr}" in table.latex() and r"10.00 $\pm$ \phantom{0}0.50" in table.latex()


def test_the_grid_has_the_best_of_each_row_in_bold(tmp_path):
    def error(settings, seed, test_set):
        best = settings.loss.penalty == {2: "margin", 4: "none"}[settings.model.depth]
        return np.arange(300) < (3 if best else 30) + 3 * seed

    config = {"seeds": 3, "sweep": SWEEP, "report": {"names": NAMES}}
    lines = (
        result_tables.grid_table(Results(*store(tmp_path, config, error, size=300)))
        .markdown()
        .splitlines()
    )
    assert lines[:4] == [
        "| penalty | C | C1 | C2 |",
        "|---|---:|---:|---:|",
        "| depth = 2 | 11.00 ± 1.00 | **2.00 ± 1.00** | 11.00 ± 1.00 |",
        "| depth = 4 | **2.00 ± 1.00** | 11.00 ± 1.00 | 11.00 ± 1.00 |",
    ]
    assert "± the standard deviation" in lines[-1]


def test_a_cell_never_wins_on_its_survivors_and_is_always_shown_with_its_count(tmp_path):
    def error(settings, seed, test_set):
        if settings.loss.penalty == "none":
            return 0.3
        return None if seed < 5 else 0.02

    sweep = {"model.depth": [2, 4], "loss.penalty": ["none", "margin"]}
    config = {"seeds": 8, "sweep": sweep, "report": {"names": NAMES}}
    found = summarise(
        *store(tmp_path, config, error, sets=("trees", "ferns"), size=300), write=True
    )
    rows = [row for row in found["comparisons"] if row["key"] == "loss.penalty"]
    assert len(rows) == 4 and all(row["verdict"] != "lower" for row in rows)
    assert {(row["lower_in"], row["pairs"]) for row in rows} == {(3, 8)}
    grid = (tmp_path / "tables/grid.md").read_text().splitlines()[2:6]
    assert all(re.search(r"\| \*\*[^|]+\| [^*|]+ \(5 of 8 diverged\) \|$", line) for line in grid)
    for name in ("results", "comparisons", "effects", "shifts"):
        for kind in ("md", "tex"):
            lines = (tmp_path / f"tables/{name}.{kind}").read_text().splitlines()
            shown = [line for line in lines if "C1" in line]
            assert shown and all("diverged" in line for line in shown), (name, kind)
    figures = depthjax.load_report(tmp_path).figures
    del figures["transfer"], figures["confusion"]  # they show only the first cell
    for name, figure in figures.items():
        assert any("diverged" in text.get_text() for text in figure.findobj(Text)), name


@pytest.mark.parametrize("is_flagged", [False, True])
def test_nine_methods_fit_a_column_and_all_or_none_have_a_balanced_error(is_flagged, tmp_path):
    def error(settings, seed, test_set):
        misses_a_class = is_flagged and settings.model.depth == 9
        return np.arange(300) % 3 == 0 if misses_a_class else 0.1

    cases = [{"name": f"the method {n}", "model.depth": n} for n in range(1, 10)]
    given = store(tmp_path, {"seeds": 3, "cases": cases}, error, size=300)
    comparisons, errors = result_tables.answer_tables(summarise(*given, write=False))
    for table in (comparisons, errors, result_tables.grid_table(Results(*given))):
        assert r"\begin{table}" in table.latex() and "case =" not in table.latex()
    assert ("Balanced" in errors.header) == is_flagged
    assert all(entry not in ("", "–") for row in errors.without("Caution").rows for entry in row)
