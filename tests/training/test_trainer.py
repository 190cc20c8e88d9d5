"""The trainer's interfaces: precision, callbacks and training methods."""

import jax
import numpy as np
import pytest
from support import jobs_of, tiny

import depthjax
from depthjax.training.callbacks import KeepBest, curve_points
from depthjax.training.layout import Layout
from depthjax.training.trainer import SeedGroup, Trainer


def first_step(train_step, seed):
    stored, rows, labels = seed.examples
    return train_step.init(seed.args), seed.args, stored[rows[:64]], labels[:64]


@pytest.mark.parametrize(
    ("precision", "products"), [("float32", "HIGHEST"), ("tensorfloat32", "HIGH")]
)
def test_an_optimisers_own_products_have_the_precision_asked_for(precision, products):
    (job,) = jobs_of(tiny(train={"optimizer": "optax.contrib:muon", "precision": precision}))
    train_step = job.bundle.train_step
    text = jax.jit(train_step.step).lower(*first_step(train_step, job.start(None)[0])).as_text()
    lines = [line for line in text.splitlines() if "dot_general" in line]
    assert len(lines) > 6 and all(f"[{products}, {products}]" in line for line in lines)


def test_a_seed_restored_from_a_checkpoint_repeats_its_callbacks_exactly():
    train = {"eval_every": 10, "keep": "best"}
    (job,) = jobs_of(tiny(data={"validation": 0.2}, train=train))
    seed, _ = job.start(None)
    groups = [SeedGroup(job.bundle.train_step, Layout(), [seed])]
    Trainer().train(groups, until=25)
    checkpoint = seed.checkpoint()
    Trainer().train(groups)
    points, best = curve_points(seed), seed.callback(KeepBest).state
    seed.restore(checkpoint)
    assert (seed.taken, len(curve_points(seed))) == (25, 6)
    Trainer().train(groups)
    assert curve_points(seed) == points and len(points) == 18
    jax.tree.map(np.testing.assert_array_equal, seed.callback(KeepBest).state, best)


def test_two_methods_at_once_are_refused(train):
    with pytest.raises(depthjax.InputError, match="two ways to train"):
        train(tiny(train={"pac_bayes": {}, "pick_to_learn": {}}))
