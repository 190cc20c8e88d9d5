"""Sharpness-aware minimisation."""

import functools

import jax
import numpy as np
import optax
import pytest
from support import jobs_of, tiny

from depthjax import losses

LOSSES = {
    "none": losses.cross_entropy,
    "margin": functools.partial(losses.margin_cross_entropy, weight=1.0),
    "pairwise": functools.partial(losses.pairwise_margin_cross_entropy, weight=1.0),
}
NORMED = {"name": "custom", "layers": [{"type": "dense", "features": 8}, {"type": "batch_norm"}]}


@pytest.mark.parametrize("penalty", LOSSES)
def test_a_step_agrees_with_a_two_step_reference(penalty):
    train = {"optimizer": "sgd", "momentum": 0, "learning_rate": 0.5, "sam": 0.3}
    (job,) = jobs_of(tiny(model=NORMED, train=train, loss={"penalty": penalty}))
    train_step, (seed, _) = job.bundle.train_step, job.start(None)
    stored, labels = seed.examples.stored[:64], seed.examples.labels[:64]
    state = jax.jit(train_step.init)(seed.args)

    @jax.jit
    @functools.partial(jax.value_and_grad, has_aux=True)
    def gradient_at(params):
        variables = state.variables | {"params": params}
        logits, changed = train_step.model.module.apply(
            variables, stored / 255, train=True, mutable="batch_stats"
        )
        return LOSSES[penalty](logits, labels).mean(), changed

    params = state.variables["params"]
    (loss, statistics), first = gradient_at(params)
    _, second = gradient_at(optax.tree.add_scale(params, 0.3 / optax.tree.norm(first), first))
    expected = statistics | {"params": optax.tree.add_scale(params, -0.5, second)}
    found, (reported, _) = jax.jit(train_step.step)(state, seed.args, stored, labels)
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-5), found.variables, expected
    )
    assert reported == pytest.approx(float(loss), 1e-5)
    assert optax.tree.norm(optax.tree.sub(first, second)) > 0.05


def test_radius_zero_is_plain_training_and_the_others_share_a_step():
    off, small, large = jobs_of(tiny(sweep={"train.sam": [0, 0.05, 0.1]}))
    assert off.id == jobs_of(tiny())[0].id and small.id != large.id
    assert off.bundle.train_step is not small.bundle.train_step is large.bundle.train_step


def test_a_gradient_of_zero_moves_nothing(train):
    config = tiny(train={"sam": 0.05}, loss={"base": lambda logits, labels: 0 * logits[:, 0]})
    assert train(config).status.tolist() == ["ok"]
