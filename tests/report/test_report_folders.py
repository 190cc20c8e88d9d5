import shutil

import pandas as pd
import pytest
from stored import store
from support import ROOT, as_json

from depthjax.commands.report import summarise
from depthjax.results.gathering import gather
from depthjax.store import files, tables
from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader

DEPTHS = {"seeds": 5, "sweep": {"model.depth": [2, 3, 4]}}
DEEPER = {"seeds": 3, "model": {"name": "mlp", "depth": 5}}


def everything(*folders):
    return summarise(folders[0], gather(RunReader(*folders)), write=False)


def test_two_moved_folders_make_one_report(cli, tmp_path):
    store(tmp_path / "here" / "a", DEPTHS)
    store(tmp_path / "here" / "b", DEEPER)
    (tmp_path / "here").rename(tmp_path / "there")
    before = sorted(tmp_path.glob("there/**/*"))
    assert "--out" in cli("report", "there/b", "there/a", status=2).stderr
    found = as_json(cli("report", "there/b", "there/a", "--out", "both", "--baseline", 3, "--json"))
    rows = pd.read_csv(tmp_path / "both" / "results.csv")
    assert list(rows)[:2] == ["model.depth", "run_id"]
    assert rows.groupby("model.depth", sort=False).size().to_dict() == {2: 5, 3: 5, 4: 5, 5: 3}
    assert [(row["cell"], row["against"], row["pairs"]) for row in found["comparisons"]] == [
        ("depth = 2", "depth = 3", 5),
        ("depth = 4", "depth = 3", 5),
        ("depth = 5", "depth = 3", 3),
    ]
    assert "18 of 18 runs have no arrays.npz" in " ".join(found["notices"])
    assert [row["run"] for row in found["certificates"]] == [
        f"depth = {d}, seed 0" for d in range(2, 6)
    ]
    assert (tmp_path / "both/figures/error_by_depth.pdf").exists()
    assert sorted(tmp_path.glob("there/**/*")) == before


def test_a_quick_look_says_what_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    store(tmp_path, DEPTHS, size=300)
    folder, quick = store(tmp_path, {"seeds": 3, "train": {"steps": 5}}, size=300)
    (notice,) = summarise(folder, quick, write=False)["notices"]
    assert notice.startswith("15 finished runs") and notice.endswith(
        f"report {tmp_path.name} --all"
    )
    found = everything(folder)
    assert len(found["rows"]) == 18 and "left out" not in " ".join(found["notices"])
    assert list(found["rows"][0])[:3] == ["model.depth", "train.steps", "run_id"]


def test_keys_that_change_together_are_not_compared_as_one_key(tmp_path):
    folder, _ = store(tmp_path, DEPTHS, size=30)
    store(tmp_path, DEEPER | {"data": {"source": "trees", "size": 50}}, size=30)
    assert [row["cell"] for row in everything(folder)["comparisons"]] == ["depth = 3", "depth = 4"]


@pytest.mark.parametrize(
    ("digest", "column"), [("model", "code.version"), ("data", "data.version")]
)
def test_changed_code_or_data_is_not_averaged_with_the_old(tmp_path, digest, column):
    folder, _ = store(tmp_path, {"seeds": [0, 1]}, size=30, digests={digest: "old"})
    store(tmp_path, {"seeds": [2, 3]}, size=30, digests={digest: "new"})
    assert [cell["labels"] for cell in everything(folder)["cells"]] == [{column: 1}, {column: 2}]


def test_runs_copied_in_count_once_and_keep_their_names(tmp_path):
    folder, _ = store(tmp_path / "a", {"seeds": 2, "cases": [{"name": "plain"}]}, size=30)
    shutil.copytree(ROOT / "tests/format_1/runs", tmp_path / "a/runs", dirs_exist_ok=True)
    found = everything(folder, RunFolder(shutil.copytree(folder.path, tmp_path / "b")))
    assert sorted(row["test_set"] for row in found["rows"]) == ["digits"] * 2 + ["trees"] * 2
    assert "plain" in [cell["cell"] for cell in found["cells"]]  # and the prior is no run


def test_a_tuned_key_stays_tuned_until_a_config_sets_it(tmp_path):
    cases = [{"model.depth": depth, "train.warmup": depth} for depth in (2, 3)]
    folder, manifest = store(tmp_path / "a", {"seeds": 2, "cases": cases}, size=30)
    tuned = manifest.model_copy(update={"varied": ["model.depth"], "tuned": ["train.warmup"]})
    folder.outputs.write({"manifest.json": files.sealed(tuned)}, "config")
    found = everything(folder)
    assert [cell["tuned"] for cell in found["cells"]] == [{"train.warmup": [d]} for d in (2, 3)]
    assert len(found["comparisons"]) == 1
    other, _ = store(tmp_path / "b", {"train": {"warmup": 9}}, size=30)
    assert gather(RunReader(folder, other)).varied == ["model.depth", "train.warmup"]


def test_damaged_files_are_named_and_the_rest_reported(cli, tmp_path):
    folder, manifest = store(tmp_path / "out", {"seeds": 4}, size=30)
    homes = [folder.runs.home(listing.run_id) for listing in manifest.runs]
    damaged = homes[0] / "record.json", homes[1] / "test-keytrees.json", homes[2] / "arrays.npz"
    for path in (*damaged, folder.path / "manifest.json"):
        path.write_text("{")
    found = as_json(cli("report", "out", "--json"))
    assert found["cells"][0]["count"] == 2
    for path in (*damaged, folder.path / "manifest.json"):
        assert any(f"{path} is damaged" in notice for notice in found["notices"])


@pytest.mark.parametrize("planned", [{}, {"trees": "key"}])  # format 1 listed tests all the same
def test_runs_that_were_only_validated_are_finished(tmp_path, planned):
    folder, manifest = store(tmp_path, DEPTHS, sets=())
    runs = [listing.model_copy(update={"tests": planned}) for listing in manifest.runs]
    found = summarise(folder, manifest.model_copy(update={"runs": runs}), write=False)
    assert found["unfinished"] == 0 and found["cells"][0]["statuses"] == {"ok": 5}
    assert found["cells"][0]["metric"] == "validation_error"
    assert found["cells"][0]["mean"] == pytest.approx(0.24)


def test_a_users_files_and_other_runs_are_safe_from_out(cli, tmp_path):
    store(tmp_path / "a", {}, size=30)
    store(tmp_path / "b", DEEPER, size=30)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "report.html").write_text("mine")
    assert "report.html" in cli("report", "a", "--out", "mine", status=2).stderr
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["report.html"]
    assert "other runs" in cli("report", "a", "--out", "b", status=2).stderr
    assert "not a run folder" in cli("report", "a", "mine", "--out", "c", status=2).stderr


def test_the_csv_files_have_their_columns(tmp_path):
    made = tables.render(*store(tmp_path, {"seeds": 2}, size=30, watched=True))
    assert list(made) == ["results.csv", "curves.csv"]
    header, first, _ = made["results.csv"].splitlines()
    assert header.endswith(",gap,parameters,test_loss,calibration_error")
    assert first.endswith(",77,0.5,0.1")
    header, *rows = made["curves.csv"].splitlines()
    assert header == "run_id,step,split,error,loss" and len(rows) == 12
