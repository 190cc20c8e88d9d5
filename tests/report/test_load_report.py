import io

import pytest
from stored import store
from support import as_json

import depthjax

SWEEP = {"model.depth": [2, 4], "loss.penalty": ["none", "margin"]}


def test_the_tables_hold_the_commands_numbers_and_nothing_is_written(cli, tmp_path):
    store(tmp_path / "out", {"seeds": 3, "sweep": SWEEP}, sets=("trees", "shrubs"), size=300)
    before = sorted(tmp_path.rglob("*"))
    report = depthjax.load_report("out", baseline="depth=4")
    assert {"differences", "effects", "shifts", "error_by_depth"} <= set(report.figures)
    assert sorted(tmp_path.rglob("*")) == before
    found = as_json(cli("report", "out", "--baseline", "depth=4", "--json"))
    assert {f"figures/{name}.png" for name in report.figures} == {
        name for name in found["files"] if name.endswith(".png")
    }
    assert report.errors[["model.depth", "error", "low", "high"]].to_numpy().tolist() == [
        [cell["labels"]["model.depth"], cell["mean"], *cell["interval"]] for cell in found["cells"]
    ]
    tables = {"comparisons": report.differences, "effects": report.effects, "shifts": report.shifts}
    for kind, table in tables.items():
        assert table[["difference", "low", "high", "verdict"]].to_numpy().tolist() == [
            [row["difference"], *row["interval"], row["verdict"]] for row in found[kind]
        ]


def test_a_notebook_shows_the_answer_the_tables_and_the_figures(tmp_path):
    cases = [{"name": "CE"}, {"name": "<i>$x^{$", "model.depth": 9}]
    store(tmp_path, {"seeds": 3, "cases": cases}, size=300)
    report = depthjax.load_report(tmp_path)
    page = report._repr_html_()
    assert page.startswith("<p>The test error is lower for &lt;i&gt;") and "<i>" not in page
    assert page.count("<table>") == 2 and "95% interval" in repr(report)
    assert report.effects.empty and "verdict" in report.effects
    figure = report.figures["differences"]
    assert figure._repr_png_().startswith(b"\x89PNG")
    figure.savefig(saved := io.BytesIO(), format="pdf")
    assert b"/Type3" not in saved.getvalue()  # publishers refuse such fonts


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(depthjax.InputError, match="not a run folder"):
        depthjax.load_report(tmp_path)
