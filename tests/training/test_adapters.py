"""Flax modules as their authors wrote them, through `train_seeds` and through a config."""

import functools

import flax.linen as nn
import flax_models as models
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import jobs_of, tiny

import depthjax
from depthjax.data import load

DIGITS = load("digits")
IMAGES, LABELS = DIGITS.train.images / np.float32(255), DIGITS.train.labels
TOKENS = np.random.default_rng(0).integers(7, size=(400, 4))
TOKENS[:200, 1] = 7  # the class says whether this token occurs
HAS_TOKEN = (TOKENS == 7).any(1).astype(int)

# Each model's name in a config, and the same model as `train_seeds` takes it.
MODELS = {
    "LinenCNN": models.LinenCNN(),
    "NnxCNN": models.NnxCNN,
    "ResNet4": models.ResNet4(num_classes=10),
    "Attending": functools.partial(models.Attending, 10),
    "Constrained": functools.partial(models.Constrained, 10),
    "Unusual": models.Unusual(10),
    "linen_sequential": models.linen_sequential(10),
    "nnx_sequential": lambda rngs: models.nnx_sequential(10, rngs=rngs),
    "TextClassifier": models.TextClassifier(2),
    "Tagger": models.Tagger(2),
}
OF_TOKENS = {"TextClassifier", "Tagger"}


def seeds(module, inputs=IMAGES, labels=LABELS):
    options = {"seeds": 1, "steps": 60, "optimizer": optax.adam(0.01)}
    return depthjax.train_seeds(module, inputs, labels, **options)


def own(name, **tables):
    return tiny(model={"name": name}, **tables)


def assert_statistics_were_trained(variables):
    for path, leaf in jax.tree.leaves_with_path(variables.get("batch_stats")):
        assert leaf.any(), path


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_from_python_and_comes_back(name):
    inputs, labels = (TOKENS, HAS_TOKEN) if name in OF_TOKENS else (IMAGES, LABELS)
    result = seeds(MODELS[name], inputs, labels)
    (logits,), model = result.logits(inputs), result.model(0)
    assert (logits.argmax(-1) != labels).mean() < 0.2
    assert isinstance(model, nn.Module if isinstance(MODELS[name], nn.Module) else nnx.Module)
    np.testing.assert_allclose(model(inputs[:3]), logits[:3], atol=1e-4)
    assert_statistics_were_trained(result.variables)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_from_a_config_and_comes_back(name, train, tmp_path):
    data = {"source": (TOKENS, HAS_TOKEN), "inputs": "tokens"} if name in OF_TOKENS else {}
    (row,) = train(own(f"flax_models:{name}", data=data)).itertuples()
    run = depthjax.load_run(tmp_path / "out", row.run_id, source=data.get("source"))
    test = run.data("test")
    logits = run.logits(test.images)
    assert (logits.argmax(-1) != test.labels).mean() == row.test_error < 0.25
    np.testing.assert_allclose(run.model()(run.inputs(test.images[:3])), logits[:3], atol=1e-4)
    np.testing.assert_allclose(run.export().call(test.images[:3]), logits[:3], atol=1e-4)
    assert_statistics_were_trained(run.variables)


def test_any_tree_of_variables_is_stored_and_comes_back_equal(train, tmp_path, optimised):
    config = own("flax_models:Unusual") | {"train": {"steps": 60, "optimizer": optax.adam(0.01)}}
    (run_id,) = train(config).run_id
    stored = depthjax.load_run(tmp_path / "out", run_id).variables
    inputs = DIGITS.train.images * np.float32(1 / 255)
    trained = jax.tree.map(lambda leaf: leaf[0], seeds(models.Unusual(10), inputs).variables)
    jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), stored, trained)
    assert stored["params"]["Dense_2"]["kernel"].names == (None, "model")
    assert stored["params"]["Dense_1"]["kernel"].dtype == jnp.bfloat16
    assert stored["counters"]["steps"] == 60 and "losses" not in stored


def test_an_nnx_module_with_a_list_can_be_updated_from_a_run(train, tmp_path):
    (run_id,) = train(own("flax_models:Attending")).run_id
    run = depthjax.load_run(tmp_path / "out", run_id)
    model = models.Attending(10, rngs=nnx.Rngs(1))
    nnx.update(model, run.variables["params"])
    np.testing.assert_array_equal(model.layers[0].kernel[...], run.model().layers[0].kernel[...])
    assert jax.tree.structure(run.initial_variables) == jax.tree.structure(run.variables)


@pytest.mark.parametrize("name", ["LinenCNN", "NnxCNN", "ResNet4"])
def test_bfloat16_reaches_a_users_own_layers(name):
    (job,) = jobs_of(own(f"flax_models:{name}", train={"precision": "bfloat16"}))
    model = job.bundle.train_step.model
    text = jax.jit(model.evaluate).lower(model.shapes, model.batch).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line or "convolu" in line]
    assert len(products) > 1 and all("f32" not in line for line in products)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model.shapes)} == {"float32"}


def test_a_first_argument_gets_the_classes_only_if_the_logits_need_them():
    (job,) = jobs_of(own("flax_models:LinenCNN"))
    assert job.bundle.train_step.model.shapes["params"]["Conv_0"]["bias"].shape == (8,)


class RandomFeatures(nnx.Linear):
    def __init__(self, rngs):
        super().__init__(64, 10, rngs=rngs)
        self.projection = jax.random.normal(rngs(), (64, 64))

    def __call__(self, x):
        return super().__call__(models.flat(x) @ self.projection)


class Returning(nn.Module):
    result: object

    @nn.compact
    def __call__(self, x):
        return self.result(nn.Dense(10)(models.flat(x)))


class NeedsLengths(nn.Module):
    @nn.compact
    def __call__(self, x, lengths):
        return nn.Dense(10)(x)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Returning(lambda z: (z, z)), "returns a tuple, but should return only the logits"),
        (Returning(lambda z: {"logits": z}), "returns a dict, but should return only the logits"),
        (Returning(lambda z: z[:, 0]), "a row for each example, with a column for each class"),
        (Returning(lambda z: z[:, :4]), "gives 4 logits"),
        (Returning(np.tanh), "Use jax.numpy, not NumPy"),
        (RandomFeatures, "Wrap that in nnx.Variable"),
        (NeedsLengths(), "lengths.*Give the rest defaults"),
    ],
)
def test_a_module_that_cannot_work_is_refused_before_training(module, message):
    with pytest.raises(depthjax.InputError, match=message):
        seeds(module)
    with pytest.raises(depthjax.InputError, match=f"model.name cannot be used.*{message}"):
        jobs_of(own(module))
