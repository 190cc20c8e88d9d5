"""The built-in base losses, the geometric penalty and long-tailed data, through a config."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import jobs_of, tiny

import depthjax
from depthjax import losses
from depthjax.data.splits import shuffled
from depthjax.errors import InputError
from depthjax.results.table import Results
from depthjax.store.folder import RunFolder

LONG_TAIL = {"imbalance": 30, "balance": True}


@pytest.mark.parametrize("penalty", ["none", "margin", "pairwise", "geometric"])
@pytest.mark.parametrize(
    ("base", "args"), [("Focal", {"gamma": 0.5}), ("adjusted", {"tau": 2}), ("squared", {})]
)
def test_a_config_minimises_the_public_loss_plus_the_public_penalty(base, args, penalty, tmp_path):
    loss = {"base": base, "args": args, "penalty": penalty, "weight": 3.0, "distance": 0.2}
    (job,) = jobs_of(tiny(data=LONG_TAIL, loss=loss))
    step, seed = job.bundle.train_step, job.start(RunFolder(tmp_path).runs)[0]
    state, batch = step.init(seed.args), job.subset[: step.batch_size].copied()
    inputs = step.model.prepare(batch.images, seed.args.fitted)
    shares = {"class_shares": np.bincount(job.subset.labels)} if base == "adjusted" else {}

    def expected(params):
        def network(x):
            return step.model.forward(jax.random.key(0), {"params": params}, x)[0]

        each = losses.BASES[base.lower()](network(inputs), batch.labels, **args, **shares)
        if penalty == "geometric":
            each += 3 * losses.geometric_margin_penalty(network, inputs, batch.labels, distance=0.2)
        elif penalty != "none":
            each += 3 * losses.PENALTIES[penalty](network(inputs), batch.labels)
        return each.mean()

    def found(params):
        return step.loss(params, state, seed.args, batch.images, batch.labels)[0]

    both = (jax.jit(jax.value_and_grad(f))(state.variables["params"]) for f in (found, expected))
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6), *both)


def test_a_sweep_of_a_loss_argument_shares_one_step():
    jobs = jobs_of(tiny(loss={"base": "focal"}, sweep={"loss.args.gamma": [0.5, 1, 2]}))
    assert len({job.id for job in jobs}) == 3 and len({job.bundle.train_step for job in jobs}) == 1


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        ({"base": "focall"}, "'focal', 'adjusted', 'squared', or module:function"),
        ({"base": "focal", "args": {"tau": 1}}, "takes only gamma"),
        ({"base": "focal", "args": {"gamma": -1}}, "at least 0"),
        ({"base": "adjusted", "args": {"tau": "one"}}, "at least 0"),
        ({"base": "squared", "args": {"gamma": 1}}, "takes no arguments"),
    ],
)
def test_a_mistake_is_refused_before_training(loss, message):
    with pytest.raises(InputError, match=message):
        jobs_of(tiny(loss=loss))


def test_pick_to_learn_refuses_class_shares_of_examples_that_it_did_not_pick():
    with pytest.raises(InputError, match=r"loss\.base cannot be used with \[train\.pick_to_learn"):
        jobs_of(tiny(loss={"base": "adjusted"}, train={"pick_to_learn": {"rounds": 2}}))


@given(st.integers(2, 8), st.floats(1.5, 500), st.integers(0, 99))
def test_every_prefix_of_a_long_tail_has_its_class_shares(classes, imbalance, seed):
    labels = np.arange(200 * classes) % classes
    rows = shuffled(labels, np.arange(len(labels)), seed, False, imbalance)
    due = np.maximum(200 * imbalance ** (-np.arange(classes) / (classes - 1)), 1)
    assert len(set(rows)) == len(rows) and np.allclose(np.bincount(labels[rows]), due, atol=0.501)
    half = np.bincount(labels[rows[: len(rows) // 2]], minlength=classes)
    assert half.min() >= 1 and np.allclose(half, due / 2, atol=classes)


def test_logit_adjustment_lowers_the_balanced_error_on_a_long_tail(tmp_path):
    cases = [{"name": "plain"}, {"name": "adjusted", "loss.base": "adjusted"}]
    train = {"steps": 150, "learning_rate": 0.01}
    depthjax.run(
        tiny(data={"imbalance": 30}, train=train, cases=cases, seeds=3), tmp_path, report=False
    )
    folder = RunFolder(tmp_path)
    plain, adjusted = Results(folder, folder.latest()).summary()
    assert plain["metric"] == adjusted["metric"] == "balanced_test_error"
    assert adjusted["mean"] < plain["mean"] - 0.03
