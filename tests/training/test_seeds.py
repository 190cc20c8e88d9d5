"""`train_seeds`."""

import functools
import os
import subprocess
import sys

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax import nnx
from support import tiny

import depthjax
from depthjax import architecture, losses
from depthjax.data import load
from depthjax.nn import Network

DIGITS = load("digits").train
INPUTS = DIGITS.images * np.float32(1 / 255)
MODULE = Network(architecture.mlp((8, 8, 1), 10, depth=2, units=16, dropout=0.2))
USUAL = {"seeds": 2, "steps": 60, "optimizer": optax.adam(0.01)}


def seeds(module=MODULE, inputs=INPUTS, labels=DIGITS.labels, **options):
    return depthjax.train_seeds(module, inputs, labels, **USUAL | options)


def assert_same_bits(stacked, index, variables):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a[index], b), stacked, variables)


@pytest.mark.parametrize("penalty", ["none", "margin"])
def test_it_gives_the_bits_of_run(penalty, train, tmp_path, optimised):
    rows = train(tiny(seeds=2, model={"dropout": 0.25}, loss={"penalty": penalty}))
    loss = functools.partial(losses.margin_cross_entropy, weight=1.0)
    module = Network(architecture.mlp((8, 8, 1), 10, depth=2, units=16, dropout=0.25))
    result = seeds(module, **{"loss": loss} if penalty == "margin" else {})
    for index, run_id in enumerate(rows.run_id):
        assert_same_bits(
            result.variables, index, depthjax.load_run(tmp_path / "out", run_id).variables
        )
    errors = (result.logits(INPUTS).argmax(-1) != DIGITS.labels).mean(1)
    assert errors.tolist() == rows.train_error.tolist()


def test_a_seeds_bits_depend_on_neither_the_others_nor_the_callback():
    shown = []
    stopped = seeds(
        seeds=[5, 3, 9], steps=999, every=20, callback=lambda r: shown.append(r) or r.steps == 60
    )
    alone = seeds(seeds=[3])
    assert [(result.steps, result.losses.shape) for result in shown] == [
        (n, (3, n)) for n in (20, 40, 60)
    ]
    assert stopped.steps == 60 and (stopped.losses[1] == alone.losses[0]).all()
    assert_same_bits(stopped.variables, 1, jax.tree.map(lambda leaf: leaf[0], alone.variables))


class Tokens(nnx.Module):
    def __init__(self, *, rngs):
        self.embed, self.drop = nnx.Embed(5, 2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, tokens, *, train):
        return self.drop(self.embed(tokens), deterministic=not train).sum(1)


def test_an_nnx_module_takes_inputs_as_given_and_fresh_noise_each_step():
    tokens, labels = np.full((4, 6), 3), np.zeros(4, int)
    result = seeds(Tokens, tokens, labels, steps=8, optimizer=optax.sgd(0.0), batch_size=4)
    assert len(np.unique(result.losses)) > 12
    embedded = result.variables["params"]["embed"]["embedding"]
    np.testing.assert_allclose(result.logits(tokens)[:, 0], 6 * embedded[:, 3], 1e-6)


def test_the_callback_and_the_curves_see_the_last_step():
    shown, test = [], load("digits").test
    held_out = test.images / 255, test.labels
    result = seeds(steps=100, every=30, validation=held_out, callback=shown.append)
    assert [each.steps for each in shown] == [30, 60, 90, 100]
    assert result.curves.columns.tolist() == ["run", "step", "error", "loss"]
    assert result.curves.run.tolist() == [0] * 4 + [1] * 4
    for each in shown:
        points, logits = result.curves.query("step == @each.steps"), each.logits(held_out[0])
        assert points.error.tolist() == (logits.argmax(-1) != test.labels).mean(1).tolist()
        expected = losses.cross_entropy(logits, np.stack([test.labels] * 2)).mean(1)
        np.testing.assert_allclose(points.loss, expected, 1e-5)
    assert_same_bits(seeds(steps=100).variables, ..., result.variables)


def test_a_swept_run_equals_the_same_run_trained_alone(optimised):
    def noisy(key, inputs, noise):
        return inputs + noise * jax.random.normal(key, inputs.shape)

    sweep = {"learning_rate": [0.003, 0.01], "weight": [0, 1.5], "noise": [0.25]}
    loss = losses.margin_cross_entropy
    result = seeds(seeds=[7, 2], sweep=sweep, optimizer=optax.adam, loss=loss, augment=noisy)
    assert result.runs.columns.tolist() == [*sweep, "seed"] and len(result.runs) == 8
    assert len(set(result.losses[:, -1])) == 8
    for index in (1, 6):
        run = result.runs.iloc[index]
        alone = seeds(
            seeds=[int(run.seed)],
            optimizer=optax.adam(float(run.learning_rate)),
            loss=functools.partial(loss, weight=float(run.weight)),
            augment=functools.partial(noisy, noise=0.25),
        )
        np.testing.assert_allclose(result.losses[index], alone.losses[0], 1e-5)
        np.testing.assert_allclose(result.model(index)(INPUTS), alone.logits(INPUTS)[0], atol=1e-4)


def test_augmentation_changes_training_batches_only_and_anew_each_step():
    def shifted(key, inputs):
        return inputs + jax.random.uniform(key)

    ones, labels = np.ones((4, 2), "f4"), np.zeros(4, int)
    options = {"steps": 8, "optimizer": optax.sgd(0.0), "validation": (ones, labels)}
    plain = seeds(nn.Dense(2), ones, labels, **options)
    augmented = seeds(nn.Dense(2), ones, labels, augment=shifted, **options)
    assert (len(np.unique(plain.losses)), len(np.unique(augmented.losses))) == (2, 16)
    assert augmented.curves.equals(plain.curves)


GRID = """
import jax, flax.linen as nn, numpy as np, optax, depthjax
from depthjax.training import layout

x = np.random.default_rng(0).normal(size=(32, 4))
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **about: "backend_compile" in event and compiled.append(about["fun_name"])
)

def train(rates, weights):
    compiled.clear()
    result = depthjax.train_seeds(
        nn.Dense(4), x, x.argmax(1), seeds=1, steps=20, optimizer=optax.adam,
        loss=depthjax.losses.margin_cross_entropy,
        sweep={"learning_rate": rates, "weight": weights},
    )
    assert compiled.count("jit(advance)") == 1, compiled
    return result

alone = train([0.03], [2.0])
for choose in (layout.choose, layout.for_accelerators):
    layout.choose = choose
    grid = train([0.001, 0.01, 0.03, 0.1], [0.0, 1.0, 2.0, 4.0])
    np.testing.assert_allclose(grid.losses[10], alone.losses[0], 1e-5)
    assert len(set(grid.losses[:, -1])) == 16
"""


@pytest.mark.parametrize("devices", [1, 4])
def test_a_grid_of_16_compiles_one_step(devices):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    subprocess.run([sys.executable, "-c", GRID], env=environment, check=True)


def test_a_seed_that_diverges_is_not_a_number():
    result = seeds(optimizer=optax.sgd(1e30), steps=9)
    assert np.isfinite(result.losses[:, 0]).all() and np.isnan(result.losses[:, -1]).all()
    assert np.isnan(result.logits(INPUTS[:1])).all()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"labels": DIGITS.labels + 1}, "a column for each class"),
        ({"labels": DIGITS.labels[1:]}, "class index for each example"),
        ({"loss": lambda logits, labels: logits.sum()}, "one value for each example"),
        ({"seeds": 10**9}, "over the limit"),
        ({"seeds": []}, "seeds is"),
        ({"steps": 0}, "steps is 0"),
        ({"seeds": "3"}, "seeds is"),
        ({"module": nn.Dense}, "instance of a Linen module"),
        ({"optimizer": optax.adam}, "optimizer cannot be used.*learning_rate"),
        ({"optimizer": "adam"}, "optimizer is 'adam'"),
        ({"optimizer": lambda: 0.1}, "not an optax optimiser"),
        ({"sweep": {"learning_rate": [0.1, 1]}}, "'learning_rate', which would have no effect"),
        ({"sweep": {"rate": 0.1}}, "a list of numbers"),
        ({"sweep": {"rate": ["fast"]}}, "a list of numbers"),
        ({"sweep": {"seed": [1, 2]}}, "List the seeds in `seeds`"),
        ({"sweep": dict.fromkeys("abc", range(1000))}, "over the limit"),
        (
            {"sweep": {"rate": [0, 1]}, "optimizer": lambda rate: optax.sgd(rate or 1)},
            r"not NumPy or `if`.*See line \d+ of .*test_seeds.py",
        ),
        ({"validation": INPUTS}, "validation should be two arrays"),
        ({"validation": (INPUTS[:, 0], DIGITS.labels)}, "validation has shape"),
        ({"validation": (INPUTS, DIGITS.labels + 1)}, "labels of validation go from 1 to 10"),
        ({"augment": lambda key, x: (x, key)}, "augment cannot be used.*inputs alone"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(depthjax.InputError, match=message):
        seeds(**mistake)
