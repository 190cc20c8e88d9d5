"""A search's scores, its winner, and what it reuses."""

import subprocess
import time

import jax
import numpy as np
import pandas as pd
import pytest
from support import command, tiny, write_config

import depthjax
from depthjax.store.folder import RunFolder
from depthjax.store.runs import RunStore

RATE = "train.learning_rate"
SPACE = {
    RATE: {"log": [1e-4, 1e-1]},
    "train.weight_decay": {"log": [1e-5, 1e-1]},
    "train.momentum": {"linear": [0.5, 0.99]},
    "seeds": 1,
}


def trials_in(folder):
    return pd.read_csv(folder / "tuning.csv", dtype={"run_id": str})


def test_more_trials_train_only_the_new_ones(train, tmp_path, capsys):
    tune = {RATE: SPACE[RATE], "seeds": 1}
    train(tiny(tune=tune | {"trials": 3}))
    before, _ = trials_in(tmp_path / "out"), capsys.readouterr()
    rows = train(tiny(tune=tune | {"trials": 5}))
    after = trials_in(tmp_path / "out")
    assert list(after.run_id[:3]) == list(before.run_id)
    assert capsys.readouterr().err.count("seed 1000") == 2
    assert list(after.score) == list(after.validation_error)
    assert list(after[RATE][after.won]) == [after[RATE][after.score.idxmin()]] == list(rows[RATE])
    manifest = RunFolder(tmp_path / "out").latest()
    assert manifest.trials[0].ranges == {RATE: ("log", 1e-4, 1e-1)}
    assert manifest.runs[0].choices == 5


def test_twelve_trials_over_three_keys_and_their_winner_compile_once(train, tmp_path):
    def note(event, _, **about):
        compiled.append(about.get("fun_name") if "backend_compile" in event else None)

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        train(
            tiny(model={"units": 23}, tune=SPACE | {"trials": 12})
        )  # no other test has this width
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiled.count("jit(advance)") == 1
    assert trials_in(tmp_path / "out").test_loss.nunique() == 12


def test_a_killed_search_resumes_to_the_same_winner(tmp_path):
    config = write_config(tmp_path, tiny(train={"steps": 300}, tune=SPACE | {"trials": 12}))
    out = tmp_path / "killed"
    with subprocess.Popen(
        command("run", config, "--out", out), stderr=subprocess.DEVNULL
    ) as process:
        while len(list(out.glob("runs/*/record.json"))) < 4:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert not RunFolder(out).latest().runs
    for folder in (out, tmp_path / "whole"):
        depthjax.run(config, folder, report=False)
    for name in ("results.csv", "tuning.csv"):
        assert (out / name).read_text() == (tmp_path / "whole" / name).read_text()


@pytest.fixture
def long_tailed():
    """A config on two overlapping classes, one of them rare, that tunes a logit adjustment."""

    def adjusted(logits, labels, tau):
        return depthjax.losses.cross_entropy(logits + tau * np.log([[0.95, 0.05]]), labels)

    random = np.random.default_rng(0)
    labels = (random.random(4000) < 0.05).astype(int)
    inputs = random.normal(size=(4000, 2)) + labels[:, None]
    return tiny(
        data={"source": (inputs, labels), "validation": 0.3},
        model={"depth": 1},
        loss={"base": adjusted},
        train={"steps": 300, "learning_rate": 0.05},
        tune={"loss.args.tau": [0.0, 1.0], "seeds": 1},
    )


def test_the_metric_decides_whether_a_long_tail_method_wins(long_tailed, train, tmp_path, capsys):
    assert list(train(long_tailed)["loss.args.tau"]) == [0]
    assert 'set tune.metric = "balanced_error"' in capsys.readouterr().err
    assert list(train(long_tailed | {"tune.metric": "balanced_error"})["loss.args.tau"]) == [1]
    said = capsys.readouterr().err
    assert "tune.metric" not in said and "seed 1000" not in said
    for trial in trials_in(tmp_path / "out").itertuples():
        run = depthjax.load_run(
            tmp_path / "out", trial.run_id, source=long_tailed["data"]["source"]
        )
        validation = run.data("validation")
        wrong = run.predict(validation.images) != validation.labels
        assert trial.score == pytest.approx(
            pd.Series(wrong).groupby(validation.labels).mean().mean()
        )


def test_balanced_training_is_tuned_by_balanced_error(train, tmp_path):
    train(tiny(data={"balance": True}, tune={RATE: [0.01, 0.1], "seeds": 1}))
    assert RunFolder(tmp_path / "out").latest().metric == "balanced_error"


def test_the_loss_is_scored_with_or_without_stored_logits(train, tmp_path, monkeypatch):
    config = tiny(tune={RATE: [1e30, 1e-6, 0.02], "seeds": 1, "metric": "loss"})
    assert list(train(config)[RATE]) == [0.02]
    scores = trials_in(tmp_path / "out").score
    assert np.isnan(scores[0]) and scores[1] == pytest.approx(np.log(10), abs=0.2)

    def without_logits(store, record):
        return {k: v for k, v in read(store, record).items() if k != "validation_logits"}

    read = RunStore.arrays
    monkeypatch.setattr(RunStore, "arrays", without_logits)
    train(config)
    np.testing.assert_allclose(trials_in(tmp_path / "out").score, scores, rtol=1e-5)


def test_a_certificate_pays_for_the_trials_of_earlier_searches_too(train, tmp_path):
    def certificate(folder="out", delta=0.05):
        rows = depthjax.certify(tmp_path / folder, delta)["rows"]
        (row,) = (row for row in rows if row["method"] == "pick_to_learn")
        return row["value"]

    def config(**tables):
        learning = {"steps": 10, "pick_to_learn": {"picks": 4, "rounds": 2}}
        return tiny(data={"classes": [3, 8]}, model={"depth": 1}, train=learning, **tables)

    train(config(tune={RATE: {"log": [1e-4, 1]}, "trials": 3, "seeds": 1}))
    (rate,) = train(config(tune={RATE: [0.02, 0.05], "seeds": 1}))[RATE]
    fixed = config(seeds=[0])
    fixed["train"]["learning_rate"] = rate
    depthjax.run(fixed, tmp_path / "fixed", report=False)
    assert certificate() == pytest.approx(certificate("fixed", 0.05 / 5))
    assert certificate() > certificate("fixed")
