"""Run folders that versions 0.1.0 and 0.2.0 wrote open whole, and their checkpoints resume."""

import json
import shutil

import flax.linen as nn
import jax
import pandas as pd
import pytest
from support import ROOT, as_json

import depthjax
from depthjax.data import load
from depthjax.experiment.classifiers import own_model
from depthjax.store.folder import RunFolder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_folder_of_each_format_still_opens(name, cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / name, tmp_path / "old")
    stored, test = contents(folder / "runs"), load("digits", classes=[3, 8]).test
    rows = pd.read_csv(folder / "results.csv", dtype={"run_id": str})
    for row in rows.itertuples():
        run = depthjax.load_run(folder, row.run_id)
        assert (run.predict(test.images) != test.labels).mean() == pytest.approx(row.test_error)
        given = run.data("train")
        assert (run.predict(given.images) != given.labels).mean() == pytest.approx(row.train_error)
        assert run.initial_variables["params"].keys() == {"conv1", "dense1"}
    assert len(as_json(cli("report", folder, "--json"))["cells"]) == len(rows)
    certified = depthjax.certify(folder)["rows"]
    assert "certificate" in [row["kind"] for row in certified if row["method"] == "pac_bayes"]
    said = cli("run", folder / "config.toml", "--out", folder, "--no-report").stderr
    assert "runs," not in said and "damaged" not in said
    again = pd.read_csv(folder / "results.csv", dtype={"run_id": str})
    pd.testing.assert_frame_equal(again[rows.columns], rows)
    assert stored.items() <= contents(folder / "runs").items()


def test_a_format_1_checkpoint_resumes_and_its_users_module_is_checked(cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format_1_unfinished", tmp_path / "old")
    test = load("digits", classes=[3, 8]).test
    with pytest.raises(depthjax.InputError, match="--trust-code"):
        depthjax.load_run(folder, "1675")
    assert (
        depthjax.load_run(folder, "1675", trust_code=True).predict(test.images) == test.labels
    ).all()
    (held,) = (row for row in depthjax.certify(folder)["rows"] if "validation" in row["data"])
    assert held["kind"] == "diagnostic" and "may hold copies" in held["reason"]
    cases = "cases=[{model.name='mlp', model.depth=1}]"
    found = cli(
        "run", folder / "config.toml", "--out", folder, "--set", cases, "--no-report", "--json"
    )
    assert "resuming from step 1" in found.stderr
    assert as_json(found)["rows"][0]["test_error"] == 1 / 70  # as in version 0.1.0
    code = folder / "small_net.py"
    code.write_text(code.read_text().replace("relu", "sigmoid"))
    with pytest.raises(depthjax.InputError, match="has changed since"):
        depthjax.load_run(folder, "1675", trust_code=True)


def test_a_format_1_test_file_whose_counts_disagree_gives_no_certificate(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format_1", tmp_path / "old")
    (path,) = folder.glob("runs/6bd*/test-*")
    path.write_text(path.read_text().replace('"size": 70', '"size": 170'))
    found = depthjax.certify(folder, run="6bd")
    assert not found["headlines"] and "counts disagree" in found["notices"][0]


def test_format_2_checkpoints_resume_with_the_state_of_their_callbacks(cli, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format_2_unfinished", tmp_path / "old")
    said = cli("run", folder / "config.toml", "--out", folder, "--no-report").stderr
    for step in (25, 20, 5):  # of the runs that keep the best, pick to learn, and sample
        assert f"resuming from step {step}" in said
    for name in ("results.csv", "curves.csv"):
        expected = pd.read_csv(folder / "finished" / name)
        if name == "results.csv":  # a data-free prior is not trained, so these are left empty
            for key in ("train.learning_rate", "train.steps"):
                expected[key] = expected[key].mask(expected.case == "bayes")
        found = pd.read_csv(folder / name)[expected.columns]
        if jax.__version__ != "0.10.2":  # another JAX traces the user's module to another id
            is_own = expected.run_id == "ed6d3ca2176f2dad"
            expected["run_id"] = expected.run_id.mask(is_own, found.run_id)
        pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert depthjax.load_run(folder, "ab80").record["kept_step"] == 15
    assert depthjax.load_run(folder, "ee85").record["pick_to_learn"]["picks"] == [4, 8, 12, 16]
    sampled = depthjax.load_run(folder, "797c").record["pac_bayes"]
    assert (sampled["draws"], sampled["errors"]) == (500, 254)


def test_format_2_runs_on_tables_give_back_their_data_and_predictions(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "format_2_tables", tmp_path / "old")
    expected = json.loads((folder / "logits.json").read_text())
    for row in pd.read_csv(folder / "results.csv", dtype={"run_id": str}).itertuples():
        run, old = depthjax.load_run(folder, row.run_id), expected[row.run_id]
        for split, error in {"train": row.train_error, "test": row.test_error}.items():
            given = run.data(split)
            assert (run.predict(given.images) != given.labels).mean() == pytest.approx(error)
        logits = run.logits(run.read(folder / old["source"]).train.images)
        assert logits[:, 1].tolist() == pytest.approx(old["logits"], abs=1e-3)


def test_an_older_runs_model_gets_the_classes_first_even_where_that_is_a_width():
    class Net(nn.Module):
        hidden: int = 32

        @nn.compact
        def __call__(self, x):
            return nn.Dense(10)(nn.Dense(self.hidden)(x.reshape(len(x), -1)))

    runs = RunFolder(ROOT / "tests" / "format_2").runs
    record = runs.record(runs.ids()[0])
    for classes_first, width in ((record.classes_first, 10), (False, 32)):
        model = own_model(
            Net, record.settings, record.preprocessor.spec, 10, classes_first=classes_first
        )
        assert {leaf.shape[-1] for leaf in jax.tree.leaves(model.shapes)} == {10, width}
