"""`train_seeds`."""

import functools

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
        ({"module": nn.Dense}, "instance of a Linen module"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(depthjax.InputError, match=message):
        seeds(**mistake)
