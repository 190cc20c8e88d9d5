import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support import as_json, jobs_of, tiny, write_config

import depthjax
from depthjax.data import load
from depthjax.data.preprocess import Scaling
from depthjax.experiment import recording
from depthjax.experiment.restore import Reloader
from depthjax.store.folder import RunFolder
from depthjax.training import evaluation


def test_results_are_what_the_loaded_network_gets_on_every_example(train, tmp_path):
    data = {"preprocess": ["equalize", "standardize"], "validation": 0.1}
    rows = train(tiny(seeds=2, data=data, sweep={"loss.penalty": ["none", "margin"]}))
    assert list(rows) == [
        *("loss.penalty", "run_id", "seed", "fold", "test_set", "train_size", "test_size", "steps"),
        *("status", "train_error", "validation_error", "test_error", "balanced_test_error", "gap"),
        *("parameters", "test_loss", "calibration_error"),
    ]
    stored = pd.read_csv(tmp_path / "out" / "results.csv", dtype={"run_id": str})
    pd.testing.assert_frame_equal(
        stored.drop(columns="fold"), rows.drop(columns="fold"), check_dtype=False
    )
    moved = shutil.move(tmp_path / "out", tmp_path / "moved [4] here")
    test, row = load("digits").test, rows.iloc[-1]
    wrong = depthjax.load_run(moved, row.run_id).predict(test.images) != test.labels
    assert 0 < row.test_error == wrong.mean() < 0.2 and row.test_size == 355
    assert row.balanced_test_error == pytest.approx(
        pd.Series(wrong).groupby(test.labels).mean().mean()
    )
    assert sorted(path.name[:5] for path in (moved / "runs" / row.run_id).iterdir()) == [
        "array",
        "audit",
        "recor",
        "test-",
    ]
    with pytest.raises(depthjax.InputError, match=f"Did you mean '{row.run_id}'"):
        depthjax.load_run(moved, row.run_id[:-1] + "x")
    assert depthjax.load_run(moved, row.run_id[:8]).record["run_id"] == row.run_id
    pd.testing.assert_frame_equal(depthjax.load_results(moved), rows)


def test_only_new_runs_are_trained_and_older_ones_are_kept(train, tmp_path):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/runs/*/record.json")}

    first, before = train(tiny()), stamps()
    assert len(train(tiny(seeds=2))) == 2 and len(train(tiny(train={"learning_rate": 0.1}))) == 1
    pd.testing.assert_frame_equal(train(tiny()), first)
    assert len(stamps()) == 3 and before.items() <= stamps().items()


def test_a_failing_cell_spares_the_rest_and_shows_in_the_exit_status(cli, tmp_path, monkeypatch):
    def record(run, *rest):
        if run.settings.loss.penalty == "none":
            raise RuntimeError("out of memory")
        return whole(run, *rest)

    whole = recording.record
    path = write_config(tmp_path, tiny(sweep={"loss.penalty": ["none", "margin"]}))
    with monkeypatch.context() as patch:
        patch.setattr(recording, "record", record)
        found = as_json(cli("run", path, "--json", status=1))
    assert [row["status"] for row in found["rows"]] == ["failed", "ok"]
    assert "1 of 2 runs failed" in (tmp_path / "runs/config/report.html").read_text()
    found = as_json(cli("run", path, "--no-report", "--json"))
    assert [row["status"] for row in found["rows"]] == ["ok", "ok"]


def test_tuning_chooses_on_validation_before_any_test(train, tmp_path, monkeypatch):
    def test(job, *rest):
        tested.append(job.seed)
        return original(job, *rest)

    tested, original = [], recording.tested
    monkeypatch.setattr(recording, "tested", test)
    rows = train(tiny(seeds=2, tune={"train.learning_rate": [1e-6, 0.02, 1e30]}))
    trials = pd.read_csv(tmp_path / "out" / "tuning.csv")
    assert set(rows["train.learning_rate"]) == {0.02} and set(rows.train_size) == {1442}
    assert len(trials) == 6 and not set(trials.seed) & set(rows.seed)
    assert set(trials.train_size) == {1298} and list(trials.status[-2:]) == ["diverged"] * 2
    assert trials.test_error[:4].notna().all() and set(tested[:2]) == {0, 1}


def test_test_images_change_no_weight_and_no_choice(tmp_path):
    digits, weights = load("digits"), []
    for name, images in (("plain", digits.test.images), ("inverted", 255 - digits.test.images)):
        arrays = {"x_train": digits.train.images, "y_train": digits.train.labels}
        source = arrays | {"x_test": images, "y_test": digits.test.labels}
        config = tiny(
            data={"source": source, "preprocess": ["standardize"]},
            tune={"train.learning_rate": [0.01, 0.1]},
        )
        (row,) = depthjax.run(config, tmp_path / name, report=False).itertuples()
        weights.append(
            (depthjax.load_run(tmp_path / name, row.run_id).record["sha256"], row.test_error)
        )
    assert weights[0][0] == weights[1][0] and weights[0][1] < 0.2 < weights[1][1]


def test_other_test_sets_are_matched_by_class_name_size_and_colour(train, tmp_path, capsys):
    test = load("digits", classes=[3, 9], image_size=16, grey=False).test
    np.savez(tmp_path / "other.npz", images=test.images, labels=np.array([3, 9])[test.labels])
    rows = train(
        tiny(data={"test_on": ["other"]}, datasets={"other": {"source": tmp_path / "other.npz"}})
    )
    assert list(rows.test_set) == ["digits", "other"] and rows.test_error[1] < 0.4
    assert "other: converted from 16×16×3 to 8×8×1" in capsys.readouterr().err
    np.savez(tmp_path / "strange.npz", images=test.images, labels=np.array([3, 11])[test.labels])
    with pytest.raises(depthjax.InputError, match=r"strange.npz has the class '11'"):
        train(tiny(data={"test_on": [tmp_path / "strange.npz"]}))


def test_a_run_gives_back_a_test_set_that_it_read_through_datasets(train, tmp_path):
    digits = load("digits")
    for name, split in (("mine", digits.train), ("other", digits.test)):
        np.savez(tmp_path / f"{name}.npz", images=split.images, labels=split.labels)
    options = {"crop": [0, 0, 7, 7], "classes": [1, 2, 3]}
    datasets = {name: options | {"source": tmp_path / f"{name}.npz"} for name in ("mine", "other")}
    rows = train(tiny(data={"source": "mine", "test_on": ["other"]}, datasets=datasets))
    folder = RunFolder(tmp_path / "out")
    record = folder.runs.find(rows.run_id[0])
    other = Reloader(folder).test_set(record, "other", record.tests["other"]).copied()
    assert other.images.shape == (rows.test_size[1], 7, 7, 1)


def test_each_case_has_its_own_tuning(train, tmp_path):
    cases = [
        {"name": "plain"},
        {"name": "margin", "loss.penalty": "margin", "tune": {"loss.weight": [1e9, 1]}},
        {"name": "rate", "tune.train.learning_rate": [1e-7, 0.02, 1e-6]},
    ]
    rows = train(tiny(cases=cases, tune={"seeds": 1})).set_index("case")
    assert rows["loss.weight"].fillna(0).to_dict() == {
        "plain": 0,
        "margin": rows["loss.weight"].margin,
        "rate": 0,
    }
    assert rows["train.learning_rate"].dropna().to_dict() == {"rate": 0.02}
    trials = pd.read_csv(tmp_path / "out" / "tuning.csv")
    assert trials.case.value_counts().to_dict() == {"plain": 1, "margin": 2, "rate": 3}
    best = trials.loc[trials[trials.case == "margin"].validation_error.idxmin()]
    assert rows["loss.weight"].margin == best["loss.weight"] and set(rows.train_size) == {1442}


def test_a_dry_run_counts_what_is_done(cli, train, tmp_path):
    train(tiny())
    plan = cli("run", write_config(tmp_path, tiny(seeds=3)), "--dry-run", "--out", "out")
    assert "Runs: 3, of which 1 are done" in plan.stdout


def test_a_run_gives_back_its_data_and_initial_weights(train, tmp_path):
    digits = load("digits").train
    arrays = {"images": digits.images, "labels": digits.labels, "groups": np.arange(1442) // 3}
    np.savez(path := tmp_path / "grouped.npz", **arrays)
    data = {"folds": 2, "validation": 0.2, "balance": True, "label_noise": 0.1, "size": 300}
    data |= {"source": "named", "preprocess": ["equalize", "center"]}
    config = tiny(data=data, datasets={"named": {"source": path, "classes": [1, 2, 3, 5, 7, 8, 9]}})
    rows = train(config | {"data": data | {"size": 200}})
    for row in rows.itertuples():
        run = depthjax.load_run(tmp_path / "out", row.run_id)
        for split in ("train", "validation", "test"):
            given = run.data(split)
            assert (run.predict(given.images) != given.labels).mean() == getattr(
                row, f"{split}_error"
            )
    still = train(tiny(train={"learning_rate": 1e-30})).run_id[0]
    unmoved = depthjax.load_run(tmp_path / "out", still)
    for layer, arrays_ in unmoved.initial_variables["params"].items():
        np.testing.assert_allclose(
            arrays_["kernel"], unmoved.variables["params"][layer]["kernel"], 1e-6
        )
    moved = path.rename(tmp_path / "moved.npz")
    np.savez(path, **arrays | {"images": digits.images[::-1]})
    with pytest.raises(depthjax.InputError, match="differs from what it was trained on"):
        depthjax.load_run(tmp_path / "out", row.run_id).data("train")
    assert len(depthjax.load_run(tmp_path / "out", row.run_id, source=moved).data("train")) == 200


def test_no_prediction_depends_on_its_batch_or_its_type(train, tmp_path):
    labels = np.arange(200) % 2
    noise = np.random.default_rng(0).integers(-9, 9, (200, 8, 8, 1))
    images = (np.array([60, 190])[labels, None, None, None] + noise).astype(np.uint8)
    config = tiny(data={"source": (images, labels), "preprocess": ["center"]})
    run = depthjax.load_run(tmp_path / "out", train(config).run_id[0])
    floats = images[:20].astype("f4")
    floats[-1, 0, 0] += 0.5
    assert run.predict(floats).tolist() == labels[:20].tolist()
    np.testing.assert_array_equal(run.logits(images[3]), run.logits(images)[3:4])
    with pytest.raises(depthjax.InputError, match="came as arrays"):
        run.data("train")


def test_a_table_is_encoded_by_its_training_rows_alone(train, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"mass": random.normal(900, 50, 300), "hue": random.choice(["red", "tan"], 300)}
    )
    table["label"] = np.where((table.mass > 900) & (table.hue == "red"), "yes", "no")
    table.to_csv(path := tmp_path / "table.csv", index=False)
    table[["label", "hue", "mass"]].to_csv(tmp_path / "other.csv", index=False)
    config = tiny(data={"source": path, "test_on": [tmp_path / "other.csv"]})
    rows, held = train(config), jobs_of(config)[0].splits.test.rows
    run = depthjax.load_run(tmp_path / "out", rows.run_id[0])
    assert run.stored.preprocessor.encoding.parts[0].mean == pytest.approx(
        table.mass.drop(held).mean()
    )
    assert rows.test_error.max() < 0.1 and list(rows.test_size) == [60, 300]
    assert (
        run.predict(run.data("test").images) != run.data("test").labels
    ).mean() == rows.test_error[0]


def test_evaluation_keeps_no_more_than_a_few_batches_of_logits():
    random = np.random.default_rng(0)
    source = random.random((40_000, 2), "f4"), np.arange(40_000) % 1000
    (job,) = jobs_of(tiny(data={"source": source}, model={"depth": 1}))
    variables = job.bundle.train_step.model.init(np.zeros(2, np.uint32))
    scaling = Scaling(*np.ones((2, 1, 1, 2), "f4"))
    tracemalloc.start()
    scores = evaluation.scores(job.bundle.train_step.model, variables, scaling, job.subset.examples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(scores.margins) == 32_000 and peak < 32_000 * 1000 * 4 / 2
