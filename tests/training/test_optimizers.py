"""Every optimiser of optax trains and resumes, by optax's conventions, or is refused in words."""

import inspect

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from optax import contrib
from support import ROOT

import depthjax
from depthjax import losses
from depthjax.store import checkpoints
from depthjax.training.adapters import as_linen
from depthjax.training.evaluation import Examples
from depthjax.training.layout import Layout
from depthjax.training.loop import Checkpoint, SeedState
from depthjax.training.model import Classifier, seed_of
from depthjax.training.step import SeedArgs, TrainStep
from depthjax.training.trainer import SeedGroup, Trainer

INPUTS = np.random.default_rng(0).normal(size=(16, 4)).astype("f4")
LABELS = INPUTS[:, :3].argmax(1)
MODEL = Classifier(as_linen(nn.Dense(3)), jax.ShapeDtypeStruct(INPUTS.shape, INPUTS.dtype))

REFUSED = {"dpsgd": lambda: contrib.dpsgd(0.1, 1.0, 0.1, 0)}
SPECIAL = {
    "lookahead": lambda: optax.lookahead(optax.sgd(0.1), 3, 0.5),
    "noisy_sgd": lambda: optax.noisy_sgd(0.1, key=0),
    "lbfgs": optax.lbfgs,
    "mechanize": lambda: contrib.mechanize(optax.adam(1.0)),
    "reduce_on_plateau": lambda: optax.chain(optax.sgd(0.1), contrib.reduce_on_plateau()),
    "sam": lambda: contrib.sam(optax.sgd(0.1), optax.sgd(0.01)),
    "opaque_sam": lambda: contrib.sam(optax.sgd(0.1), optax.sgd(0.01), opaque_mode=True),
    "schedule_free": lambda: contrib.schedule_free(optax.sgd(0.1), 0.1),
    "split_real_and_imaginary": lambda: contrib.split_real_and_imaginary(optax.adam(0.1)),
    "multi_steps": lambda: optax.MultiSteps(optax.adam(0.1), 2),
    "injected": lambda: optax.inject_hyperparams(optax.adam)(0.1),
    "if_finite": lambda: optax.apply_if_finite(optax.adam(0.1), 3),
}


def optimisers_of_optax():
    """Whatever optax offers that takes a rate, or that finds its own."""
    found = {}
    for name, make in (vars(optax) | vars(contrib)).items():
        home = getattr(make, "__module__", "")
        if inspect.isfunction(make) and home.startswith(("optax._src.alias", "optax.contrib")):
            rates = {"learning_rate", "max_learning_rate"} & {*inspect.signature(make).parameters}
            if rates and not name.startswith(("_", "scale_by")) and name != "optimistic_adam":
                found[name] = lambda make=make, rates=rates: make(**dict.fromkeys(rates, 0.1))
    return {name: make for name, make in (found | SPECIAL).items() if name not in REFUSED}


def trained(optimizer, **options):
    usual = {"seeds": 1, "steps": 12, "batch_size": 16, "optimizer": optimizer}
    return depthjax.train_seeds(nn.Dense(3), INPUTS, LABELS, **usual | options)


@pytest.mark.parametrize("name", optimisers_of_optax())
def test_an_optimiser_trains_and_resumes_to_the_same_bits(name, tmp_path):
    train_step = TrainStep.plain(MODEL, losses.cross_entropy, optimisers_of_optax()[name]())
    examples = Examples(jax.device_put(INPUTS), np.arange(16), LABELS)
    whole, stopped, resumed = (SeedState(SeedArgs(seed_of(0)), examples, 12) for _ in range(3))
    Trainer().train([SeedGroup(train_step, Layout(), [whole])])
    Trainer().train([SeedGroup(train_step, Layout(), [stopped])], until=5)
    leaves, structure = jax.tree.flatten(stopped.state)
    checkpoints.save(tmp_path, 5, {"state": leaves})
    state = structure.unflatten(checkpoints.load(tmp_path)["state"])
    resumed.restore(Checkpoint(state, stopped.history, {}))
    Trainer().train([SeedGroup(train_step, Layout(), [resumed])])
    jax.tree.map(np.testing.assert_array_equal, resumed.state, whole.state)
    assert whole.status == "ok" and whole.history[-1, 0] < whole.history[0, 0]


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused_and_listed_in_the_docs(name):
    with pytest.raises(depthjax.InputError, match="each example's gradient"):
        trained(REFUSED[name]())
    assert f"`optax.contrib.{name}`" in (ROOT / "docs" / "training.md").read_text()


def test_a_schedule_free_optimiser_is_scored_at_its_evaluation_weights():
    optimizer = contrib.schedule_free_sgd(1.0)
    params = jax.tree.map(lambda leaf: leaf[0], trained(optax.sgd(0.0)).variables["params"])
    state = optimizer.init(params)

    @jax.jit
    def step(params, state):
        def loss(params):
            return losses.cross_entropy(
                nn.Dense(3).apply({"params": params}, INPUTS), LABELS
            ).mean()

        updates, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    for _ in range(12):
        params, state = step(params, state)
    (found,) = trained(optimizer).variables["params"]["kernel"]
    expected = contrib.schedule_free_eval_params(state, params)["kernel"]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert np.abs(found - params["kernel"]).max() > 0.01


def test_each_seed_has_its_own_noise_from_an_optimisers_key():
    def unmoved(logits, labels):
        return 0 * logits[:, 0]

    noisy = trained(optax.noisy_sgd(1.0, key=0), seeds=2, loss=unmoved)
    first, second = noisy.variables["params"]["bias"]
    assert first.all() and (first != second).all()
