import jax
import numpy as np
import pytest
from scipy import stats
from support import as_json, jobs_of, tiny, write_config

import depthjax
from depthjax import architecture, bounds
from depthjax.bounds.vc import unchecked_note
from depthjax.commands.certify import certify
from depthjax.data import load
from depthjax.store.folder import RunFolder
from depthjax.training.evaluation import Examples
from depthjax.training.layout import Layout
from depthjax.training.loop import SeedBatch, SeedState
from depthjax.training.methods.pac_bayes import Sampling

BAYES = {"steps": 20, "draws": 2050, "prior_fraction": 0.5}


def by_method(found):
    return {row["method"]: row for row in found["rows"]}


def test_rows_and_headlines(cli, tmp_path):
    model = {"bias": False}
    config = tiny(data={"classes": [3, 8]}, model=model, train={"pac_bayes": BAYES})
    (result,) = as_json(cli("run", write_config(tmp_path, config), "--json", "--no-report"))["rows"]
    found = as_json(cli("certify", "runs/config", "--json"))
    rows, errors = by_method(found), round(70 * result["test_error"])
    assert {name for name, row in rows.items() if row["kind"] != "certificate"} == {
        "sun_margin",
        "pick_to_learn",
    }
    assert {row["confidence"] for row in rows.values()} == {0.965, None}
    assert rows["clopper_pearson"]["value"] == pytest.approx(
        stats.beta.isf(0.035, errors + 1, 70 - errors)
    )
    assert rows["prior_clopper_pearson"]["value"] < rows["pac_bayes"]["value"] < 0.3
    assert rows["bartlett_foster_telgarsky"]["vacuous"] and rows["kabkab_vc"]["vacuous"]
    assert found["best"]["chosen_from"] == 1 and found["best"]["data"] == "test set digits"
    assert "splitting δ among 3" in cli("certify", "runs/config", "--tried", 3).stdout
    stricter = by_method(as_json(cli("certify", "runs/config", "--delta", 0.001, "--json")))
    assert stricter["pac_bayes"]["value"] > rows["pac_bayes"]["value"]


def test_used_or_dependent_data_gives_only_diagnostics(train, tmp_path):
    digits = load("digits")
    source = {"images": digits.train.images, "labels": digits.train.labels}
    source |= {"x_val": digits.test.images, "y_val": digits.test.labels}
    copy = digits.train.images[:50], digits.train.labels[:50]
    data = {"source": source, "preprocess": ["center"], "test_on": [copy]}
    train(tiny(data=data, model={"bias": False}, tune={"train.learning_rate": [0.01, 0.1]}))
    reasons = [(row["kind"], row["reason"]) for row in certify(tmp_path / "out")["rows"]]
    assert reasons[0] == ("certificate", None) and "also training examples" in reasons[1][1]
    assert reasons[2] == ("diagnostic", "it served for tuning") and "fitted" in reasons[5][1]
    grouped = {
        "images": digits.train.images,
        "labels": digits.train.labels,
        "groups": np.arange(1442) // 2,
    }
    train(tiny(data={"source": grouped}))
    found = certify(tmp_path / "out")
    assert found["best"] is None and "in groups" in by_method(found)["clopper_pearson"]["reason"]


def test_the_prior_never_sees_a_certification_example(tmp_path):
    digits, priors = load("digits").train, []
    images, labels = digits.images.copy(), digits.labels
    source = {"x_train": images, "y_train": labels, "x_test": images[:9], "y_test": labels[:9]}
    config = tiny(
        data={"source": source, "preprocess": ["standardize"]}, train={"pac_bayes": BAYES}
    )
    (run,) = jobs_of(config)
    assert sorted([*run.prior.subset.rows, *run.unseen_by_prior.rows]) == list(range(1442))
    for name in ("before", "after"):
        run_id = depthjax.run(config, tmp_path / name, report=False).run_id[0]
        folder = RunFolder(tmp_path / name)
        priors.append(dict(folder.runs.arrays(record := folder.runs.record(run_id))))
        assert record.pac_bayes.size == 721
        images[run.unseen_by_prior.rows] = 255 - images[run.unseen_by_prior.rows]
    for name in priors[0]:
        is_the_priors = name.startswith(("variables/prior", "scaling", "initial", "no_examples"))
        assert np.array_equal(priors[0][name], priors[1][name]) == is_the_priors, name


def test_every_pair_draws_its_own_convolution():
    layers = [{"type": "conv", "features": 1, "size": 8}]
    bayes = {"prior_fraction": 0, "prior_std": 1.0, "draws": 1050}
    model = {"name": "custom", "layers": layers}
    (job,) = jobs_of(tiny(data={"classes": [0, 1]}, model=model, train={"pac_bayes": bayes}))
    trained = job.start(None)[0]
    state = job.bundle.train_step.init(trained.args)
    params = jax.tree.map(np.zeros_like, state.variables["params"])
    params["dense1"]["kernel"][:] = [50, -50]  # so the sign of the convolution decides
    trained.state, trained.examples = (
        state._replace(variables={"params": params}),
        job.subset[:1].examples,
    )
    (sampling,) = trained.callbacks
    list(sampling.on_finish(trained))
    assert sampling.state.draws == 1050 and abs(sampling.state.errors - 525) < 55


def test_certificates_fail_no_more_often_than_delta_allows(optimised):
    """Two Gaussian classes, on which a linear classifier's true error is known exactly.

    Each of 200 seeds trains a posterior on its own 100 examples. The control is Clopper–Pearson on
    the examples that were trained on.
    """
    repeats, size, dimension, delta = 200, 100, 50, 0.05
    random, centre = np.random.default_rng(0), np.full(dimension, 2 / dimension**0.5)
    labels = random.integers(0, 2, 2 * repeats * size).astype(np.int32)
    x = (random.normal(size=(len(labels), dimension)) + np.outer(2 * labels - 1, centre)).astype(
        np.float32
    )
    bayes = {
        "prior_fraction": 0,
        "prior_std": 0.5,
        "min_probability": 0.1,
        "steps": 200,
        "learning_rate": 0.05,
        "draws": 1000,
    }
    config = tiny(
        data={"source": (x, labels)},
        model={"depth": 1, "bias": False, "init": 0.0},
        train={"pac_bayes": bayes},
    )
    (job,) = jobs_of(config)
    started = job.start(None)[0]
    posterior, first = started.callback(Sampling).posterior, started.args
    rows, images = (
        np.arange(len(labels)).reshape(2, repeats, size),
        jax.device_put(x[:, None, None]),
    )
    values = first.values._replace(size=np.float32(size))
    group = [
        SeedState(
            first._replace(seed=np.array([seed, 0], np.uint32), values=values),
            Examples(images, own, labels[own]),
            200,
        )
        for seed, own in enumerate(rows[0])
    ]
    list(SeedBatch(job.bundle.train_step, Layout(repeats), group).train())

    found, kl = [], jax.jit(posterior.kl)
    for trained, unused in zip(group, rows[1], strict=True):
        params = trained.state.variables["params"]
        direction = params["dense1"]["kernel"] @ [-1, 1]
        variance = np.exp(2 * params["log_std"]["dense1"]["kernel"]).sum(1)
        drawn = direction + np.sqrt(variance) * random.normal(size=(4000, dimension))
        risks = [
            stats.norm.cdf(-(w @ centre) / np.linalg.norm(w, axis=-1)).mean()
            for w in (drawn, direction)
        ]
        wrong = [
            ((x[some] @ direction > 0) != labels[some]).sum()
            for some in (unused, trained.examples.rows)
        ]
        list((sampling := Sampling(200, posterior)).on_finish(trained))
        errors = sampling.state.errors
        found.append([*risks, *wrong, errors, kl(trained.state.variables)])
    randomised, fixed, held_out, trained_on, errors, kls = np.array(found).T

    def is_sound(limits, risks):
        return stats.binomtest(int((risks > limits).sum()), repeats, delta, "greater").pvalue > 0.01

    pac_bayes = bounds.pac_bayes_bound(
        errors / 1000, kls, size=size, draws=1000, delta=0.04, delta_mc=0.01
    )
    clopper_pearson = bounds.clopper_pearson(held_out, size, delta=delta)
    assert is_sound(pac_bayes, randomised) and np.mean(pac_bayes) < 0.5 and max(pac_bayes) < 1
    assert is_sound(clopper_pearson, fixed) and max(clopper_pearson) < 0.5
    assert not is_sound(bounds.clopper_pearson(trained_on, size, delta=delta), fixed)


def test_a_row_that_rests_on_a_recalled_constant_says_so():
    printed = architecture.lcn((64, 64, 1), 2, lcn_form="printed")
    assert "recalled" in unchecked_note("kabkab_vc", printed) and not unchecked_note(
        "betti", printed
    )
    assert not unchecked_note("kabkab_vc", architecture.mlp((8, 8, 1), 2))
