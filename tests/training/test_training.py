import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import CONV, ROOT, assert_golden, golden, jobs_of, tiny

import depthjax
from depthjax import bounds
from depthjax.config.loading import read_config
from depthjax.config.schema import Train
from depthjax.data import load
from depthjax.experiment import recipe
from depthjax.training import augmentation, optimizers
from depthjax.training.optimizers import limit_units
from depthjax.training.step import Batch


@golden("caffe_sgd")
def test_caffes_update_golden(given, expected, x64):
    multipliers = {"w": (given["lr_mult"], given["decay_mult"])}
    rates = jnp.array(given["rates"]).__getitem__
    rule = optimizers.caffe_sgd(rates, given["momentum"], given["decay"], multipliers)
    state = rule.init(params := {"w": jnp.array(given["w"])})
    for gradient, after in zip(given["grads"], expected, strict=True):
        updates, state = rule.update({"w": jnp.array(gradient)}, state, params)
        assert_golden((params := optax.apply_updates(params, updates))["w"], after)


@golden("caffe_inv_lr")
def test_caffes_inverse_schedule_golden(given, expected, x64):
    train = Train(schedule="inverse", rate_factor=given["gamma"], power=given["power"])
    assert_golden(recipe.schedule(train, given["base"])(given["step"]), expected)


def test_cifar10_fulls_rate_drops_where_caffes_does():
    config = read_config({"data": {"source": "digits"}, "model": {"name": "cifar10_full"}})
    rate = recipe.schedule(config.cells[0].settings.train, 1e-3)
    rates = [rate(step) for step in (59_999, 60_000, 64_999, 65_000)]
    np.testing.assert_allclose(rates, [1e-3, 1e-4, 1e-4, 1e-5], 1e-6)


@for_all(arrays(np.float32, (6, 3), elements=st.floats(-4, 4, width=32)), st.floats(0.1, 9))
def test_projection_matches_optax(kernel, limit):
    ours = jax.jit(limit_units)({"kernel": kernel, "bias": kernel}, limit)
    theirs = jax.jit(jax.vmap(optax.projections.projection_l1_ball, (1, None), 1))(kernel, limit)
    np.testing.assert_allclose(ours["kernel"], theirs, atol=1e-5)
    np.testing.assert_array_equal(ours["bias"], kernel)


def test_augmentation_only_mirrors_and_moves():
    images = np.zeros((64, 8, 8, 1), np.float32)
    images[:, 3, 2] = 1
    _, rows, columns, _ = np.nonzero(
        np.array(augmentation.augmented(images, jax.random.key(0), ["flip", "shift"]))
    )
    assert len(rows) == 64 and set(rows) == {2, 3, 4} and set(columns) == {1, 2, 3, 4, 5, 6}


def test_weight_zero_is_plain_cross_entropy(train, tmp_path):
    rows = train(tiny(sweep={"loss.penalty": ["none", "margin"], "loss.weight": [0, 2]}))
    plain, zero, two = (
        depthjax.load_run(tmp_path / "out", i).record["sha256"] for i in rows.run_id
    )
    assert plain == zero != two


def test_the_limit_and_the_regulariser_shrink_the_weights(train, tmp_path):
    rows = train(tiny(cases=[{}, {"loss.rademacher": 0.5}, {"train.l1_limit": 2}]))
    plain, regularised, limited = (depthjax.load_run(tmp_path / "out", i) for i in rows.run_id)

    def bound(run):
        return bounds.log_network_rademacher(
            run.module.architecture, run.variables["params"], peak=1, size=9
        )

    assert bound(regularised) < bound(plain) - 0.3
    for layer in limited.variables["params"].values():
        assert abs(layer["kernel"]).sum(0).max() == pytest.approx(2, 1e-4)


def test_bfloat16_learns_and_keeps_float32_weights(train, tmp_path):
    (row,) = train(tiny(model=CONV, train={"precision": "bfloat16"})).itertuples()
    leaves = jax.tree.leaves(depthjax.load_run(tmp_path / "out", row.run_id).variables)
    assert row.test_error < 0.2 and {leaf.dtype.name for leaf in leaves} == {"float32"}


class Normed(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, images, *, train):
        x = nn.BatchNorm(not train, momentum=0.8)(images.reshape(len(images), -1))
        return nn.Dense(self.classes)(nn.Dropout(0.1, deterministic=not train)(x))


def test_a_users_own_module_loss_optimiser_and_arrays(train, tmp_path):
    def smoothed(logits, labels, amount):
        return optax.softmax_cross_entropy(
            logits, optax.smooth_labels(jax.nn.one_hot(labels, 10), amount)
        )

    digits = load("digits").train
    config = tiny(
        data={"source": (digits.images, digits.labels)},
        model={"name": Normed},
        loss={"base": smoothed, "args": {"amount": 0.1}, "penalty": "pairwise"},
        train={"optimizer": optax.rmsprop(0.01)},
    )
    (row,) = train(config).itertuples()
    run = depthjax.load_run(tmp_path / "out", row.run_id, module=Normed(10))
    assert row.test_error < 0.15 and run.variables["batch_stats"]["BatchNorm_0"]["mean"].max() > 0.5
    assert train(config).run_id[0] == row.run_id
    assert (
        train(config | {"train": config["train"] | {"optimizer": optax.rmsprop(0.02)}}).run_id[0]
        != row.run_id
    )


@pytest.mark.parametrize("case", json.loads((ROOT / "tests" / "released.json").read_text()))
def test_released_configs_keep_their_ids_and_results(case, train, tmp_path):
    """released.json is what version 0.1.0 gave.

    `l1_limit` and `rademacher` are in separate cases. The limit gives many units the same norm, so
    rounding would decide which of them is the largest, which is the one that the bound penalises.
    """
    (row,) = train(case["config"]).itertuples()
    run = depthjax.load_run(tmp_path / "out", row.run_id)
    assert (row.run_id, row.steps) == (case["run_id"], case["steps"])
    np.testing.assert_allclose(
        run.logits(load("digits").test.images[0])[0, :4], case["logits"], atol=1e-4
    )
    assert (run.record["pac_bayes"] or {}).get("errors") == case["sampled_errors"]


def test_affine_cutout_and_mixup_stay_within_their_ranges():
    key, dot = jax.random.key(0), np.zeros((200, 28, 28, 1), np.float32)
    dot[:, 13:15, 13:15] = 1
    warped = np.array(jax.jit(augmentation.affine)(dot, key))[..., 0]
    centres = (warped.sum(2) @ np.arange(28)) / warped.sum((1, 2)) - 13.5
    assert 1.5 < abs(centres).max() < 3.2 and abs(warped.sum((1, 2)) / 4 - 1).max() < 0.35
    blanks = (np.array(jax.jit(augmentation.cutout)(dot + 1, key)) == 0).sum((1, 2, 3))
    assert blanks.max() == 14 * 14 and 7 * 7 <= blanks.min() < 100
    mixed, others, shares = jax.jit(augmentation.mixup)(np.eye(50, dtype="f4"), np.arange(50), key)
    np.testing.assert_allclose(mixed[np.arange(50), others], shares)
    np.testing.assert_allclose(np.diag(mixed), 1 - shares)


def test_label_smoothing_is_optaxs_and_mixup_weighs_both_labels():
    logits, labels = jax.random.normal(jax.random.key(0), (6, 6)), np.arange(6)
    (job,) = jobs_of(tiny(loss={"label_smoothing": 0.2}, data={"augment": ["mixup"]}))
    batch = Batch(np.eye(6, dtype="f4").reshape(6, 1, 1, 6), labels, jax.random.key(1))
    values = recipe.values(job.settings, np.array([3, 3]), 1)

    def forward(variables, inputs):
        return logits, inputs.reshape(6, 6)  # the mixed inputs are the mixed one-hot labels

    loss, (_, targets) = job.bundle.train_step.objective(forward, {}, batch, values)
    assert np.diag(targets).max() < 1
    expected = optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, 0.2)).mean()
    np.testing.assert_allclose(loss, expected, 1e-5)


@pytest.mark.parametrize("name", ["caffe_sgd", "sgd", "adam", "adamw"])
@pytest.mark.parametrize("decay", ["all", "kernels"])
def test_weight_decay_can_spare_biases_and_normalisation(name, decay):
    params = {"kernel": np.ones((2, 2), "f4"), "scale": np.ones(2, "f4")}
    train = {"optimizer": name, "weight_decay": 0.1, "decay": decay}
    settings = read_config(tiny(train=train)).cells[0].settings
    rule = recipe.optimizer(settings.train, None, None, {}, recipe.values(settings, np.ones(1), 1))
    updates, _ = rule.update(jax.tree.map(np.zeros_like, params), rule.init(params), params)
    assert updates["kernel"].max() < 0 and (updates["scale"].max() < 0) == (decay == "all")
