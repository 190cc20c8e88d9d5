"""The rule for writing files: a command replaces its own earlier output, and nothing else."""

import shutil

import pandas as pd
import pytest
from stored import store
from support import as_json, tiny, write_config

import depthjax
from depthjax.commands import report
from depthjax.store import outputs
from depthjax.store.folder import RunFolder
from depthjax.store.outputs import Outputs

PAGE = {"report.html": "a page", "figures/errors.png": "a figure"}


@pytest.mark.parametrize("inside_a_run_folder", [False, True])
def test_a_named_file_is_replaced_only_by_the_command_that_wrote_it(tmp_path, inside_a_run_folder):
    if inside_a_run_folder:
        Outputs(tmp_path / "project").write({"results.csv": "rows"}, outputs.TABLES)
    outputs.write_file(tmp_path / "project/a.csv", "first", "predict")
    path = (tmp_path / "project").rename(tmp_path / "renamed") / "a.csv"
    outputs.write_file(path, "second", "predict")
    copy = shutil.copy(path, path.with_name("kept.csv"))
    (link := tmp_path / "link.csv").symlink_to(copy)
    for refused, command in [(path, "data"), (copy, "predict"), (link, "predict")]:
        with pytest.raises(depthjax.InputError, match="not an earlier output"):
            outputs.write_file(refused, "third", command)
    assert path.read_text() == copy.read_text() == "second"
    path.write_text("second, corrected by hand")
    with pytest.raises(depthjax.InputError, match="not an earlier output"):
        outputs.write_file(path, "third", "predict")


def test_no_option_overwrites_an_input_or_a_result(cli, tmp_path):
    config = write_config(tmp_path, tiny())
    cli("run", config, "--out", "out", "--no-report")
    (tmp_path / "scan.png").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for taken in ["out/results.csv", *tmp_path.glob("out/runs/*/arrays.npz"), config]:
        assert "overwrite" in cli("predict", "out", "digits", "--out", taken, status=2).stderr
    assert "overwrite" in cli("bounds", config, "--figure", "scan.png", status=2).stderr
    assert "overwrite" in cli("data", "digits", "--sheet", "scan.png", status=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_one_command_does_not_replace_the_files_of_another(tmp_path):
    Outputs(tmp_path).write(PAGE, outputs.REPORT)
    with pytest.raises(depthjax.InputError, match=r"report\.html that another command wrote"):
        Outputs(tmp_path).write({"differences.csv": "", "report.html": ""}, "compare")
    assert not (tmp_path / "differences.csv").exists()


def test_run_does_not_replace_a_report_on_other_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_page", lambda *_, **__: PAGE)
    store(tmp_path / "a", {}, size=30)
    report.report([tmp_path / "a"], out=tmp_path / "both")
    report.report([tmp_path / "a"], out=tmp_path / "both")
    with pytest.raises(depthjax.InputError, match="another command wrote"):
        depthjax.run(tiny(), tmp_path / "both", report=False)


def test_a_report_that_overlaps_the_end_of_a_run_has_its_rows(tmp_path, monkeypatch):
    def page(results, *_, **__):
        store(tmp_path, {"seeds": 3}, size=30)  # the last runs finish while the page is drawn
        return {"report.html": f"{results.unfinished} unfinished"}

    folder, manifest = store(tmp_path, {"seeds": 3}, size=30)
    for listing in manifest.runs[1:]:
        shutil.rmtree(folder.runs.home(listing.run_id))
    monkeypatch.setattr(report, "_page", page)
    report.report([tmp_path])
    assert list(pd.read_csv(tmp_path / "results.csv").seed) == [0, 1, 2]
    assert (tmp_path / "report.html").read_text() == "0 unfinished"


def test_a_report_never_outlives_its_results(cli, tmp_path):
    arguments = "run", write_config(tmp_path, tiny()), "--out", "out", "--no-report", "--json"
    cli(*arguments)
    RunFolder(tmp_path / "out").outputs.write(PAGE, outputs.REPORT)
    assert "Removed" not in cli(*arguments).stderr and (tmp_path / "out/report.html").exists()
    (tmp_path / "out/figures/errors.png").write_text("annotated")
    done = cli(*arguments, "--set", "train.steps=20")
    assert "Removed the report" in done.stderr and as_json(done)["rows"][0]["steps"] == 20
    assert not (tmp_path / "out/report.html").exists()
    (kept,) = tmp_path.glob("out/figures/*")
    assert kept.name.startswith("errors.changed-") and kept.read_text() == "annotated"


def test_report_on_a_file_points_to_compare(cli, tmp_path):
    (tmp_path / "logits.npz").touch()
    said = cli("report", "logits.npz", status=2).stderr
    assert "depthjax compare logits.npz" in said and "--out" not in said
