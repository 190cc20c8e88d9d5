"""Pick-to-Learn, and resuming the two ways to train for a certificate."""

import jax
import numpy as np
import pytest
from scipy import stats
from support import tiny

import depthjax
from depthjax import bounds
from depthjax.commands.certify import certificates
from depthjax.data import load
from depthjax.experiment.runner import JobGroup
from depthjax.results.table import Results
from depthjax.store.folder import RunFolder

PICKING = {"steps": 40, "pick_to_learn": {"picks": 16, "rounds": 4}}


def row_of(folder, method="pick_to_learn", **options):
    return next(r for r in depthjax.certify(folder, **options)["rows"] if r["method"] == method)


def test_any_shuffled_subset_that_holds_the_compression_set_gives_the_same_bits(
    tmp_path, optimised
):
    digits = load("digits")
    layers = [
        {"type": "dense", "features": 24},
        {"type": "batch_norm"},
        {"type": "relu"},
        {"type": "dropout", "rate": 0.1},
    ]

    def trained(rows, name):
        source = {"x_train": digits.train.images[rows], "y_train": digits.train.labels[rows]}
        source |= {"x_test": digits.test.images, "y_test": digits.test.labels}
        data = {"source": source, "augment": ["affine"]}
        config = tiny(data=data, model={"name": "custom", "layers": layers}, train=PICKING)
        run_id = depthjax.run(config, tmp_path / name, report=False).run_id[0]
        run = depthjax.load_run(tmp_path / name, run_id)
        return run, rows[run.stored.pick_to_learn.rows]

    whole, picks = trained(np.arange(1442), "whole")
    wrong = np.flatnonzero(whole.predict(digits.train.images) != digits.train.labels)
    needed, random = np.union1d(picks, wrong), np.random.default_rng(0)
    part, again = trained(random.permutation(np.union1d(needed, random.choice(1442, 300))), "part")
    assert len(picks) == 64 and picks.tolist() == again.tolist()
    jax.tree.map(np.testing.assert_array_equal, whole.variables, part.variables)
    row = row_of(tmp_path / "whole")
    assert row["kind"] == "certificate" and row["value"] < 0.5
    repeats = RunFolder(tmp_path / "whole").runs.audit(whole.stored.run_id).sets["train"].repeats
    expected = bounds.pick_to_learn(len(needed), 1442 - repeats, 0.05)
    np.testing.assert_allclose(row["value"], expected, 1e-4)


def test_the_bound_holds_as_often_as_delta_says_and_a_broken_one_does_not(tmp_path):
    """Two Gaussian classes, on which a linear classifier's true error is known exactly.

    Each seed draws its own 150 examples. The control forgets to count the picks.
    """
    random, centre = np.random.default_rng(0), np.full(30, 2 / 30**0.5)
    labels = random.integers(2, size=20_000)
    x = (random.normal(size=(20_000, 30)) + np.outer(2 * labels - 1, centre)).astype("f4")
    source = {"x_train": x, "y_train": labels, "x_test": -x[:9], "y_test": 1 - labels[:9]}
    train = {"steps": 30, "learning_rate": 0.05, "pick_to_learn": {"picks": 6, "rounds": 4}}
    config = tiny(
        seeds=60,
        data={"source": source, "size": 150},
        model={"depth": 1, "bias": False},
        train=train,
    )
    depthjax.run(config, tmp_path, report=False)
    store = RunFolder(tmp_path)
    rows = certificates(Results(store, store.latest()), 0.1, most_in_full=0)["rows"]
    found = []
    for row in (row for row in rows if row["method"] == "pick_to_learn"):
        run = depthjax.load_run(tmp_path, row["run_id"])
        direction = run.variables["params"]["dense1"]["kernel"] @ [-1, 1]
        risk = stats.norm.cdf(-(direction @ centre) / np.linalg.norm(direction))
        found.append((risk, row["value"], run.stored.pick_to_learn.errors[-1]))
    risks, limits, errors = np.transpose(found)

    def is_sound(limits):
        return stats.binomtest(int((risks > limits).sum()), 60, 0.1, "greater").pvalue > 0.01

    assert is_sound(limits) and limits.max() < 0.4
    assert not is_sound(np.asarray(bounds.pick_to_learn(errors, 150, 0.1)))


@pytest.mark.parametrize(
    ("data", "reason"), [({"balance": True}, "class shares"), ({"label_noise": 0.1}, "noise")]
)
def test_a_broken_condition_gives_a_diagnostic(data, reason, train, tmp_path):
    train(tiny(data=data, train=PICKING))
    row = row_of(tmp_path / "out")
    assert row["kind"] == "diagnostic" and reason in row["reason"]


def test_what_all_the_examples_decided_together_gives_a_diagnostic(tmp_path):
    digits = load("digits", classes=[3, 8])
    pixels, labels = digits.train.images.astype("f4"), digits.train.labels
    one_fraction, one_rare = pixels.copy(), labels.copy()
    one_fraction[-1, 0, 0], one_rare[-1] = 0.5, 2

    def row(name, x, y, **data):
        source = {"x_train": x, "y_train": y, "x_test": x[:70] // 2, "y_test": labels[:70]}
        depthjax.run(
            tiny(data={"source": source} | data, train=PICKING), tmp_path / name, report=False
        )
        return row_of(tmp_path / name)

    assert "scale was chosen from all" in row("scale", one_fraction, labels)["reason"]
    assert "set data.classes" in row("rare", pixels, one_rare)["reason"]
    assert row("listed", pixels, one_rare, classes=[0, 1, 2])["kind"] == "certificate"


def test_tuning_is_paid_for(train, tmp_path):
    train(tiny(train=PICKING, tune={"train.learning_rate": [0.01, 1e-6], "seeds": 1}))
    depthjax.run(tiny(train=PICKING), tmp_path / "plain", report=False)
    assert row_of(tmp_path / "out")["value"] == row_of(tmp_path / "plain", delta=0.025)["value"]


@pytest.mark.parametrize(
    ("method", "rule"),
    [
        ("pick_to_learn", PICKING),
        ("pac_bayes", {"pac_bayes": {"prior_fraction": 0, "steps": 3, "draws": 700}}),
    ],
)
def test_stopped_at_every_pause_it_resumes_to_the_same_certificate(
    method, rule, tmp_path, monkeypatch
):
    def save_and_stop(self, seed):
        pauses.append(seed.status)
        save(self, seed)
        raise KeyboardInterrupt

    config = tiny(train=rule)
    calm = depthjax.run(config, tmp_path / "calm", report=False)
    save, pauses, rows = JobGroup.on_checkpoint, [], None
    monkeypatch.setattr(JobGroup, "on_checkpoint", save_and_stop)
    monkeypatch.setattr(JobGroup, "is_checkpoint_due", lambda _: True)
    while rows is None and len(pauses) < 200:
        try:
            rows = depthjax.run(config, tmp_path / "out", report=False)
        except KeyboardInterrupt:
            continue
    assert rows.equals(calm) and row_of(tmp_path / "out", method) == row_of(
        tmp_path / "calm", method
    )
    assert len(pauses) >= 4 and pauses.count("ok") == (7 if method == "pac_bayes" else 0)
