"""Which cells share a compiled step, and users' losses and optimisers in a config."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from optax import contrib
from support import jobs_of, tiny

import depthjax
from depthjax import losses


def steps_of(config):
    return {job.bundle.train_step for job in jobs_of(config)}


def weights(tmp_path, run_id):
    leaves = jax.tree.leaves(depthjax.load_run(tmp_path / "out", run_id).variables)
    return np.concatenate([np.ravel(leaf) for leaf in leaves])


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "sgd", "caffe_sgd"])
def test_cells_that_differ_only_in_numbers_share_a_step(optimizer):
    sweep = {
        "train.learning_rate": [0.01, 0.1],
        "train.momentum": [0, 0.9],
        "train.weight_decay": [0, 0.01],
        "loss.label_smoothing": [0, 0.1],
    }
    config = tiny(train={"optimizer": optimizer}, sweep=sweep)
    assert len({job.id for job in jobs_of(config)}) == 16 and len(steps_of(config)) == 1


def test_the_folds_of_a_users_model_share_a_step():
    data = {"source": (np.linspace(0.1, 9, 640).reshape(10, 64), np.arange(10) % 2), "folds": 5}
    assert len(steps_of(tiny(data=data, model={"name": "flax_models:nnx_sequential"}))) == 1


def test_a_grid_of_16_compiles_once_and_each_run_is_as_if_alone(train, tmp_path):
    def note(event, _, **about):
        compiled.append(about.get("fun_name") if "backend_compile" in event else None)

    compiled, model = [], {"name": "flax_models:nnx_sequential"}
    sweep = {
        "train.learning_rate": [0.01, 0.03],
        "train.optimizer_args.b1": [0, 0.8],
        "loss.args.weight": [0.5, 2],
        "train.sam": [0.01, 0.1],
    }
    own = {"train": {"optimizer": "optax:adamw"}, "loss": {"base": losses.margin_cross_entropy}}
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        rows = train(tiny(model=model, sweep=sweep, **own))
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert compiled.count("jit(advance)") == 1 and rows.test_loss.nunique() == 16
    constants = {
        "train": {"optimizer": optax.adamw(0.03, b1=0.8), "sam": 0.1},
        "loss": {"base": functools.partial(losses.margin_cross_entropy, weight=2.0)},
    }
    config = tiny(model=model, **constants)
    del config["train"]["learning_rate"]
    (alone,) = train(config).run_id
    found, expected = weights(tmp_path, rows.run_id.iloc[-1]), weights(tmp_path, alone)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def branching(logits, labels, x):
    return losses.cross_entropy(logits, labels) * (x if x > 1 else 1)


def typed(logits, labels, x):
    return losses.cross_entropy(logits, labels) * (x if isinstance(x, int) else 1)


def shaping(logits, labels, x):
    return losses.cross_entropy(logits, labels) + jax.lax.top_k(logits, x)[0].mean(-1)


@pytest.mark.parametrize("loss", [branching, typed, shaping])
def test_a_number_whose_value_a_loss_needs_is_compiled_in(loss):
    assert len(steps_of(tiny(loss={"base": loss}, sweep={"loss.args.x": [2, 3]}))) == 2


def test_a_masked_class_does_not_make_the_loss_infinite():
    (job,) = jobs_of(tiny())
    each = job.bundle.train_step.objective._each
    logits, values = jnp.array([[0.0, 0.0, -jnp.inf]]), job.start(None)[0].args.values
    loss, gradient = jax.value_and_grad(lambda z: each(z, jnp.array([0]), values)[0])(logits)
    assert loss == pytest.approx(np.log(2)) and gradient.tolist() == [[-0.5, 0.5, 0]]


def test_an_optimiser_function_gets_the_schedule_and_its_arguments(train, tmp_path):
    usual = {"schedule": "cosine", "warmup": 5, "learning_rate": 0.1}
    own = {"optimizer": "optax:sgd", "optimizer_args": {"momentum": 0.5, "nesterov": False}}
    (named,) = train(tiny(train=usual | own)).run_id
    (built_in,) = train(tiny(train=usual | {"optimizer": "sgd", "momentum": 0.5})).run_id
    np.testing.assert_allclose(weights(tmp_path, named), weights(tmp_path, built_in), atol=1e-5)


OPTIMIZERS = {
    "keys": lambda learning_rate: optax.noisy_sgd(0.3, eta=1e-4, key=0),
    "plateau": lambda learning_rate: optax.chain(optax.adam(0.01), contrib.reduce_on_plateau()),
    "lbfgs": lambda learning_rate: optax.lbfgs(),
    "polyak": lambda learning_rate: optax.polyak_sgd(0.5),
    "sam": lambda learning_rate: contrib.sam(optax.adam(0.01), optax.sgd(0.01), opaque_mode=True),
    "schedule_free": lambda learning_rate: contrib.schedule_free_adamw(0.03),
    "lookahead": lambda learning_rate: optax.lookahead(optax.adam(0.02), 3, 0.5),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimisers_with_extra_needs_train_from_a_config(name, train):
    tables = {"optimizer": OPTIMIZERS[name], "batch_size": 256}
    (row,) = train(tiny(model={"depth": 1, "units": None}, train=tables)).itertuples()
    assert row.status == "ok" and row.test_error < 0.2


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"optimizer": "optax:polyak_sgd"}, "learning_rate"),
        ({"optimizer": "optax:adam", "optimizer_args": {"beta": 1}}, "beta"),
        ({"optimizer": lambda learning_rate: 0.1}, "not an optax optimiser"),
        ({"optimizer": lambda learning_rate: contrib.dpsgd(0.1, 1, 1, 0)}, "each example's"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_before_training(tables, message):
    with pytest.raises(depthjax.InputError, match=f"train.optimizer cannot be used.*{message}"):
        jobs_of(tiny(train=tables))
