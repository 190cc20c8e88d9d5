import flax.linen as nn
import flax_models
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from support import as_json, tiny

import depthjax
from depthjax import architecture, losses
from depthjax.measures import layer_profile
from depthjax.measures.batching import StaticModule
from depthjax.measures.taps import tapped_logits
from depthjax.nn import Network, VisionTransformer
from depthjax.training.adapters import as_linen

IMAGES = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)


class Nested(nn.Module):
    @nn.compact
    def __call__(self, x):
        shared = nn.Dense(4, name="shared")
        x = nn.remat(Encoder)(name="encoder")(x.reshape(len(x), -1))
        return nn.Dense(2, name="head")(nn.Dropout(0.5, deterministic=True)(shared(shared(x))))


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.relu(nn.Dense(4)(x)))


class Stack(nnx.Module):
    def __init__(self, rngs):
        self.head = nnx.Linear(64, 2, rngs=rngs)
        self.blocks = nnx.List([nnx.Linear(64, 64, rngs=rngs) for _ in range(2)])

    def __call__(self, x):
        x = x.reshape(len(x), -1)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


VIT = VisionTransformer(architecture.vit((8, 8, 1), 2, depth=2, units=4, heads=2))
RESNET = Network(architecture.resnet((8, 8, 1), 2, depth=8, width=0.25))


@pytest.mark.parametrize(
    ("module", "only", "expected"),
    [
        (RESNET, (), "conv1, residual1, residual2, residual3, dense1"),
        (RESNET, ("res*[12]",), "residual1, residual2"),
        (VIT, (), "embedding, block1, block2, norm, head"),
        (VIT, ("*/dense1",), "block1/dense1, block2/dense1"),
        (Nested(), (), "encoder, shared, shared (call 2), head"),
        (nn.Sequential([flax_models.flat, nn.Dense(3), nn.Dense(2)]), (), "layers_1, layers_2"),
        (Stack, (), "blocks/0, blocks/1, head"),
    ],
)
def test_layers_are_found_in_the_order_of_their_calls(module, only, expected):
    module, names, before = as_linen(module), [], nnx.Linear.__call__
    variables = jax.eval_shape(module.init, jax.random.key(0), IMAGES)

    def tap(name, output):
        names.append(name)
        return output

    jax.eval_shape(lambda variables: tapped_logits(module, variables, IMAGES, tap, only), variables)
    assert ", ".join(names) == expected and nnx.Linear.__call__ is before


def test_the_margin_is_that_of_the_rest_of_the_network():
    module = Network(architecture.mlp((8, 8, 1), 3, depth=2, units=5, activation="tanh"))
    random = np.random.default_rng(1)
    inputs, labels = random.random((150, 8, 8, 1), np.float32), random.integers(3, size=150)
    inputs[128:] += 1  # the batches differ in their means
    variables = module.init(jax.random.key(0), inputs[:1])
    first, last = variables["params"].values()
    hidden = jnp.tanh(inputs.reshape(150, -1) @ first["kernel"])
    margins = losses.geometric_margin(lambda h: h @ last["kernel"], hidden, labels)
    expected = np.quantile(margins, 0.5, method="lower") / np.sqrt(hidden.var(0).sum())

    net = StaticModule(module, (8, 8, 1))
    found = layer_profile.layer_outputs(net, variables, inputs, labels, ())["dense1"]
    np.testing.assert_allclose(found.features, hidden, atol=1e-5)
    assert found.margin == pytest.approx(expected, rel=1e-4)


@given(st.integers(0, 2**32 - 1), st.integers(1, 6), st.integers(2, 5))
def test_separation_is_the_trace_of_the_two_covariances(seed, width, classes):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), random.integers(classes, size=40)]
    features = (
        random.normal(size=(len(labels), width)) + random.normal(size=(classes, width))[labels]
    )
    means = np.stack([features[labels == label].mean(0) for label in labels])
    within, between = (np.atleast_2d(np.cov(x.T, bias=True)) for x in (features - means, means))
    expected = np.trace(within @ np.linalg.pinv(between, rtol=1e-12, hermitian=True))
    assert layer_profile.separation(features, labels) == pytest.approx(expected, rel=1e-5)


def test_the_command_profiles_every_test_set_and_the_report_draws_it(cli, tmp_path, monkeypatch):
    digits = depthjax.data.load("digits").test
    np.savez(
        tmp_path / "=negative.npz", images=digits.images.max() - digits.images, labels=digits.labels
    )
    data = {"test_on": [str(tmp_path / "=negative.npz")]}
    results = depthjax.run(tiny(data=data) | {"seeds": 2}, tmp_path / "out", report=False)
    assert "The probe errs least at dense" in cli("layers", "out", "--examples", 400).output

    table = pd.read_csv(tmp_path / "out/layers.csv", dtype={"run_id": str})
    assert list(table)[:5] == ["run_id", "layer", "probe_error", "separation", "margin"]
    assert table.layer.tolist() == ["dense1", "dense2"] * 4
    last = table[table.layer == "dense2"].merge(results, on=["run_id", "test_set"])
    own = last.test_set == "digits"
    assert last.probe_error[own].between(0.01, last.test_error[own] + 0.02).all()
    assert (last.probe_error[~own] > 0.7).all() and (table.margin > 0).all()

    monkeypatch.setattr(layer_profile, "fit_probe", None)  # a stored profile is not computed again
    one = "--run", results.run_id[0][:8], "--examples", 400, "--json"
    assert len(as_json(cli("layers", "out", *one))["rows"]) == 4
    assert len(pd.read_csv(tmp_path / "out/layers.csv")) == 8
    assert "No layer is named conv*" in cli("layers", "out", "--only", "conv*", status=2).output
    figures = depthjax.load_report(tmp_path / "out").figures
    assert {"layers_probe_error", "layers_separation", "layers_margin"} <= figures.keys()


def test_a_users_own_module_is_profiled(train, tmp_path):
    def make(classes, *, rngs):
        return nnx.Sequential(flax_models.flat, nnx.Linear(64, classes, rngs=rngs))

    (error,) = train(tiny(model={"name": make})).test_error
    (row,) = depthjax.layers(tmp_path / "out", module=lambda rngs: make(10, rngs=rngs)).itertuples()
    assert row.layer == "layers/1" and row.probe_error < error + 0.02 and row.margin > 0
