"""The vision transformer, `base_depth` and a perceptron of fixed width."""

import jax
import numpy as np
import optax
import pytest
from support import jobs_of, tiny

import depthjax
from depthjax import architecture, bounds, measures
from depthjax.experiment import recipe
from depthjax.nn import Network, VisionTransformer

IMAGES = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)
VIT = {"name": "vit", "depth": 2, "units": 16, "heads": 2}


def random_variables(module):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, jax.random.key(0), IMAGES)
    variables = jax.tree.map(lambda x: random.normal(0, 0.5, x.shape).astype("f4"), shapes)
    return variables | jax.tree.map(np.exp, {k: v for k, v in variables.items() if k != "params"})


def with_scaled(variables, factor, is_chosen):
    def scale(path, leaf):
        return factor * leaf if is_chosen(*(entry.key for entry in path)) else leaf

    return jax.tree.map_with_path(scale, variables)


def test_layer_units_keep_the_width_at_every_depth():
    for depth in (1, 2, 15):
        net = architecture.mlp((8, 8, 1), 10, depth=depth, layer_units=7)
        assert [placed.output for placed in net.weighted] == [(7,)] * (depth - 1) + [(10,)]


def test_base_depth_multiplies_each_branch_of_a_transformer():
    scaled, plain = (
        VisionTransformer(
            architecture.vit((8, 8, 1), 3, depth=2, units=4, heads=2, base_depth=base)
        )
        for base in (1, None)
    )
    variables = random_variables(plain)
    halved = with_scaled(variables, 0.5, lambda *path: path[2] in ("attended", "dense2"))
    found, expected = jax.jit(scaled.apply)(variables, IMAGES), jax.jit(plain.apply)(halved, IMAGES)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_scaled_resnet_has_the_logits_bounds_and_measures_of_its_equivalent():
    def facts(base_depth, change):
        net = architecture.resnet((8, 8, 1), 3, depth=8, width=0.125, base_depth=base_depth)
        variables = change(random_variables(module := Network(net)))
        return [
            *jax.jit(module.apply)(variables, IMAGES).ravel(),
            bounds.log_network_rademacher(net, **variables, peak=1.0, size=100),
            measures.path_norm(module, variables, (8, 8, 1)),
        ]

    def ends_a_branch(collection, layer, _):
        return collection == "params" and layer in ("batchnorm3", "batchnorm5", "batchnorm7")

    expected = facts(None, lambda variables: with_scaled(variables, 0.25, ends_a_branch))
    np.testing.assert_allclose(facts(2, lambda variables: variables), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "on_branch", "elsewhere"),
    [(VIT, "block2", "head"), ({"name": "resnet", "depth": 8, "width": 0.125}, "conv3", "conv1")],
)
def test_the_optimiser_undoes_the_scale_in_a_branchs_gradients(model, on_branch, elsewhere):
    scaled = model | {"base_depth": model["depth"] // 2}
    rule = {"optimizer": "sgd", "warmup": 0, "schedule": "constant"}
    (job,) = jobs_of(tiny(model=scaled, train=rule))
    step = job.bundle.train_step
    optimizer = step.optimizer(recipe.values(job.settings, np.ones(10), 1))
    params = optax.tree.zeros_like(step.model.shapes["params"])
    updates, _ = optimizer.update(optax.tree.ones_like(params), optimizer.init(params), params)
    found = [jax.tree.leaves(updates[name])[0].mean() for name in (on_branch, elsewhere)]
    np.testing.assert_allclose(found, [-0.02, -0.01], rtol=1e-5)


def test_a_transformer_trains_and_loads(train, tmp_path):
    (row,) = train(tiny(model=VIT, train={"steps": 200})).itertuples()
    run = depthjax.load_run(tmp_path / "out", row.run_id)
    test = run.data("test")
    assert np.mean(run.predict(test.images) != test.labels) == row.test_error < 0.2


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"model": VIT | {"patch": 3}}, "3×3 pixels do not tile 8×8×1"),
        ({"model": VIT | {"heads": 3}}, "16 units cannot be shared among 3 heads"),
        ({"model": VIT, "loss": {"rademacher": 0.1}}, "neither vit nor"),
        ({"model": VIT, "train": {"pac_bayes": {"steps": 1}}}, "neither vit nor"),
        ({"model": {"base_depth": 2}}, "base_depth does not apply to mlp"),
    ],
)
def test_what_cannot_work_is_refused(tables, message):
    with pytest.raises(depthjax.InputError, match=message):
        jobs_of(tiny(**tables))
