import itertools
import re
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from hypothesis import given
from hypothesis import strategies as st
from jax.flatten_util import ravel_pytree
from scipy.stats import norm

from depthjax import losses, measures
from depthjax.architecture import layers
from depthjax.architecture.shapes import Architecture
from depthjax.bounds import NotApplicable
from depthjax.measures import folding
from depthjax.measures.batching import StaticModule
from depthjax.nn import Network, conv_general_dilated


class Own(nn.Module):
    widths: list
    between: Callable = nn.relu

    @nn.compact
    def __call__(self, x, *, train):
        for width in self.widths[:-1]:
            x = self.between(nn.Dense(width)(x))
        return nn.Dense(self.widths[-1])(x)


def normed(x, **options):
    return nn.BatchNorm(use_running_average=True, **options)(x)


def drawn(module, shape, seed=0):
    """Variables with nothing at its default, and positive variances."""
    like = jax.eval_shape(
        lambda: module.init(jax.random.key(0), jnp.ones((1, *shape)), train=False)
    )
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return jnp.zeros(leaf.shape, leaf.dtype)
        values = random.normal(0, 0.7, leaf.shape).astype("f4")
        return np.exp(values) if "'var'" in jax.tree_util.keystr(path) else values

    return jax.tree.map_with_path(draw, like)


def dense(*pairs):
    named = {f"Dense_{n}": {"kernel": k, "bias": b} for n, (k, b) in enumerate(pairs)}
    return {"params": named}


def pairs_of(variables):
    return [(p["kernel"], p["bias"]) for n, p in variables["params"].items() if "Dense" in n]


def examples(shape, count=150, classes=2):
    random = np.random.default_rng(1)
    return random.normal(size=(count, *shape)).astype("f4"), random.integers(classes, size=count)


def test_the_worked_path_norm():
    first, second = np.array([[1.0, -2], [3, 0]]).T, np.array([[2.0, -1], [1, 1]]).T
    for biases, expected in ((np.eye(2), 49), (np.zeros((2, 2)), 43)):
        variables = dense((first, biases[0]), (second, biases[1]))
        assert measures.path_norm(Own([2, 2]), variables, (2,)) == expected


@given(st.integers(0, 999), st.floats(0.01, 100))
def test_path_norm_sums_over_paths_and_ignores_rescaling(seed, factor):
    module = Own([3, 4, 2])
    (w1, b1), (w2, b2), (w3, b3) = pairs_of(variables := drawn(module, (2,), seed))
    paths = [
        *(w1[i, j] * w2[j, k] * w3[k, c] for i, j, k, c in np.ndindex(2, 3, 4, 2)),
        *(b1[j] * w2[j, k] * w3[k, c] for j, k, c in np.ndindex(3, 4, 2)),
        *(b2[k] * w3[k, c] for k, c in np.ndindex(4, 2)),
        *b3,
    ]
    rescaled = dense((w1 * factor, b1 * factor), (w2 / factor, b2), (w3, b3))
    for each in (variables, rescaled):
        assert measures.path_norm(module, each, (2,)) == pytest.approx(np.square(paths).sum(), 1e-5)


@pytest.mark.parametrize("options", [{}, {"use_scale": False, "use_bias": False}])
def test_a_users_batch_norm_counts_as_the_layer_that_it_folds_into(options):
    def by_hand(variables):
        (w1, b1), last = pairs_of(variables)
        own = variables["params"].get("BatchNorm_0", {"scale": 1, "bias": 0})
        stats = variables["batch_stats"]["BatchNorm_0"]
        scale = own["scale"] / np.sqrt(stats["var"] + 1e-5)
        return dense((w1 * scale, own["bias"] + scale * (b1 - stats["mean"])), last)

    module, plain = Own([3, 2], lambda x: nn.relu(normed(x, **options))), Own([3, 2])
    both = [drawn(module, (2,), seed) for seed in (0, 1)]
    folded = [by_hand(each) for each in both]
    found = (
        measures.path_norm(module, both[0], (2,)),
        measures.squared_distance(module, *both, (2,)),
    )
    expected = (
        measures.path_norm(plain, folded[0], (2,)),
        measures.squared_distance(plain, *folded, (2,)),
    )
    np.testing.assert_allclose(found, expected, 1e-5)
    weights = folding.fold(StaticModule(module, (2,)), both[0])[0]
    assert ravel_pytree(weights)[0].size == ravel_pytree(folded[0])[0].size  # what noise falls on


def test_folding_keeps_a_resnets_function_and_hides_its_kernels_scale():
    conv, bn, relu = layers.Conv(3, 3, padding=1), layers.BatchNorm(), layers.Activation()
    blocks = [
        layers.Residual((bn, relu, conv)),  # the convolution before it also feeds the shortcut
        layers.Residual((layers.Conv(4, 3, 2, 1, bias=False), bn), "projection"),
    ]
    ending = [relu, layers.GlobalPool(), layers.Dense(2)]
    module = Network(Architecture([conv, bn, relu, conv, *blocks, *ending], (4, 4, 1)), "native")
    variables, (x, _) = drawn(module, (4, 4, 1)), examples((4, 4, 1), 5)

    @jax.jit
    def both_ways(variables):
        weights, unfold = folding.fold(StaticModule(module, (4, 4, 1)), variables)
        return module.apply(unfold(weights), x), module.apply(variables, x)

    np.testing.assert_allclose(*both_ways(variables), 1e-4)
    larger = jax.tree.map(np.copy, variables)
    for array in (*larger["params"]["conv1"].values(), larger["batch_stats"]["batchnorm1"]["mean"]):
        array *= 10
    larger["batch_stats"]["batchnorm1"]["var"] *= 100
    assert measures.squared_distance(module, larger, variables, (4, 4, 1)) < 1e-6
    found = [measures.path_norm(module, each, (4, 4, 1)) for each in (variables, larger)]
    assert found[0] == pytest.approx(float(found[1]), 1e-3)


def from_nnx(*between):
    class Net(nnx.Module):
        def __init__(self, rngs):
            middle = [make(rngs) for make in between]
            self.all = nnx.Sequential(
                nnx.Linear(2, 3, rngs=rngs), *middle, nnx.Linear(3, 2, rngs=rngs)
            )

        def __call__(self, x, *, train):
            return self.all(x)

    return nnx.bridge.to_linen(Net)


@pytest.mark.parametrize(
    ("module", "reason"),
    [
        (Own([3, 2], jnp.tanh), "tanh"),
        (Own([3, 2], lambda x: x * nn.relu(x)), "product"),
        (Own([3, 2], nn.gelu), "ReLU networks"),
        (Own([3, 2], lambda x: nn.LayerNorm()(x)), "rsqrt"),
        (Own([3, 2], lambda x: x + normed(x)), "something else"),
        (
            from_nnx(lambda rngs: nnx.BatchNorm(3, use_running_average=True, rngs=rngs)),
            "statistics",
        ),
        (Network(Architecture([layers.LRN(), layers.Dense(2)], (1, 1, 2))), "LRN"),
    ],
)
def test_a_path_norm_without_meaning_is_refused(module, reason):
    shape = (1, 1, 2) if isinstance(module, Network) else (2,)
    with pytest.raises(NotApplicable, match=reason):
        measures.path_norm(module, drawn(module, shape), shape)


@pytest.mark.parametrize("convolution", [jax.lax.conv_general_dilated, conv_general_dilated])
def test_a_users_convolutions_pooling_and_dropout_lie_on_paths(convolution):
    def between(x):
        layer = nn.Conv(2, (2, 2), conv_general_dilated=convolution)
        maps = nn.leaky_relu(layer(x.reshape(-1, 4, 4, 1)))
        pooled = nn.avg_pool(nn.max_pool(maps, (2, 2)), (2, 2))
        return nn.Dropout(0.5, deterministic=True)(pooled).mean((1, 2))

    module = Own([16, 2], between)
    variables = drawn(module, (2,))
    expected = module.apply(jax.tree.map(np.square, variables), np.ones((1, 2)), train=False).sum()
    assert measures.path_norm(module, variables, (2,)) == pytest.approx(float(expected), 1e-5)


def test_a_network_inside_a_users_module_has_a_path_norm_unless_it_normalises():
    def around(*middle):
        inner = Architecture([layers.Conv(2, 2), *middle, layers.Dense(3)], (4, 4, 1))
        module = Own([16, 2], lambda x: Network(inner)(x.reshape(-1, 4, 4, 1)))
        return module, drawn(module, (2,))

    module, variables = around(layers.Activation(), layers.Pool("max", 2))
    expected = module.apply(jax.tree.map(np.square, variables), np.ones((1, 2)), train=False).sum()
    assert measures.path_norm(module, variables, (2,)) == pytest.approx(float(expected), 1e-5)
    with pytest.raises(NotApplicable, match="LRN"):
        measures.path_norm(*around(layers.LRN()), (2,))


def test_an_nnx_model_is_measured_as_the_same_linen_one():
    module = from_nnx(lambda _: nnx.relu)
    variables = drawn(module, (2,))
    b1, w1, b2, w2 = jax.tree.leaves(variables["params"])
    expected = measures.path_norm(Own([3, 2]), dense((w1, b1), (w2, b2)), (2,))
    assert measures.path_norm(module, variables, (2,)) == pytest.approx(float(expected), 1e-6)


@pytest.mark.parametrize("count", [5, 150])
def test_the_margin_is_the_tenth_from_the_bottom(count):
    module, (x, y) = Own([3, 2]), examples((2,), count)
    variables = drawn(module, (2,))
    ordered = np.sort(losses.margin(module.apply(variables, x, train=False), y))
    expected = abs(ordered[{5: 0, 150: 14}[count]])
    assert measures.margin(module, variables, x, y) == pytest.approx(expected, 1e-5)
    x[-1] = np.nan
    assert np.isnan(measures.margin(module, variables, x, y))


@pytest.mark.parametrize("aware", [False, True])
def test_sigma_is_a_true_deviation(aware):
    """With one weight to each example, the accuracy under noise is known."""
    module = Network(Architecture([layers.Dense(2, bias=False)], (1, 1, 400)))
    variables = {"params": {"dense1": {"kernel": np.tile(np.float32([0.1, 0]), (400, 1))}}}
    x, y = np.eye(400, dtype="f4")[:, None, None], np.zeros(400, int)
    sigma = measures.tolerated_noise(module, variables, x, y, magnitude_aware=aware)
    assert sigma == pytest.approx((1 if aware else 0.1 / 2**0.5) / norm.ppf(0.9), 0.08)
    with pytest.raises(NotApplicable, match="no σ"):
        measures.tolerated_noise(module, variables, x, np.arange(400) % 2, magnitude_aware=aware)


def test_the_pac_bayes_measures_follow_their_formulas():
    module, sigma = Own([3, 2]), 0.2
    both = [drawn(module, (2,), seed) for seed in (0, 1)]
    w, start = (np.concatenate([k.ravel() for k, _ in pairs_of(each)]) for each in both)
    assert measures.squared_distance(module, *both, (2,)) == pytest.approx(
        sum((w - start) ** 2), 1e-5
    )
    for aware, origin in itertools.product([False, True], repeat=2):
        length = sum((w if origin else w - start) ** 2)
        ratios = (1e-6 + 1.04 * length / 12) / (1e-6 + 0.04 * (w - start) ** 2)
        expected = (np.log(ratios).sum() if aware else length / 0.04) / 4 + np.log(500) + 10
        options = {"magnitude_aware": aware, "from_origin": origin}
        found = measures.pac_bayes(module, *both, (2,), sigma=sigma, size=100, **options)
        assert found == pytest.approx(expected, 1e-5)


def dense_hessian(module, variables, x, y):
    flat, unravel = ravel_pytree(variables["params"])

    def loss(flat):
        logits = module.apply(variables | {"params": unravel(flat)}, x, train=False)
        return losses.cross_entropy(logits, y).mean()

    return jax.jit(jax.hessian(loss))(flat)


def test_the_hessians_figures_match_a_dense_one_through_max_pooling():
    parts = [layers.Conv(2, 3), layers.BatchNorm(), layers.Activation(), layers.Pool("max", 2)]
    shape = (6, 6, 1)
    tuned, native = (
        Network(Architecture([*parts, layers.Dense(3)], shape), form)
        for form in ("matmul", "native")
    )
    variables, data = drawn(tuned, shape), examples(shape, classes=3)
    values = np.linalg.eigvalsh(dense_hessian(native, variables, *data))
    assert measures.hessian_eigenvalue(tuned, variables, *data) == pytest.approx(values[-1], 2e-3)
    found = measures.hessian_trace(tuned, variables, *data, probes=1000)
    assert found == pytest.approx(values.sum(), 0.1)


def test_the_top_eigenvalue_is_not_the_largest_in_size():
    class Saddle(nn.Module):
        @nn.compact
        def __call__(self, x, *, train):
            w = self.param("w", nn.initializers.zeros, (3,))
            return x * jnp.stack([0.0, w**2 @ jnp.array([-9.0, 2.0, 1.0])])[None]

    variables, x, y = {"params": {"w": jnp.zeros(3)}}, np.ones((4, 1), "f4"), np.zeros(4, int)
    assert measures.hessian_eigenvalue(Saddle(), variables, x, y) == pytest.approx(2, 1e-3)
    assert measures.hessian_trace(Saddle(), variables, x, y) == pytest.approx(-6, 1e-5)


@pytest.mark.parametrize(
    "measure",
    [
        lambda module, v, data: measures.path_norm(module, v, (2,)),
        lambda module, v, data: measures.margin(module, v, *data),
        lambda module, v, data: measures.hessian_eigenvalue(module, v, *data),
        lambda module, v, data: measures.hessian_trace(module, v, *data, probes=1),
    ],
    ids=["path norm", "margin", "eigenvalue", "trace"],
)
def test_gradients_match_differences(measure):
    module, data = Own([3, 2]), examples((2,), 20)
    variables = drawn(module, (2,))

    def scaled(factor):  # which moves no ReLU's kink
        return measure(module, jax.tree.map(lambda a: factor * a, variables), data)

    expected = (scaled(1.01) - scaled(0.99)) / 0.02
    assert jax.grad(scaled)(1.0) == pytest.approx(float(expected), 0.03)


def test_disagreement_is_a_mean_over_pairs():
    rows = np.random.default_rng(0).integers(3, size=(4, 50))
    expected = np.mean([a != b for a, b in itertools.combinations(rows, 2)])
    assert measures.disagreement(rows) == pytest.approx(expected)
    with pytest.raises(ValueError, match="two or more seeds"):
        measures.disagreement(rows[:1])


def test_runs_of_one_architecture_share_their_compilations(monkeypatch):
    traces, logits = [], StaticModule.logits
    monkeypatch.setattr(StaticModule, "logits", lambda *given: traces.append(1) or logits(*given))

    def measure(seed, count):
        module, (x, _) = Own([5, 2]), examples((2,), count)
        variables = drawn(module, (2,), seed)
        y = np.argmax(module.apply(variables, x, train=False), 1)
        measures.path_norm(module, variables, (2,))
        for each in (measures.margin, measures.tolerated_noise, measures.hessian_eigenvalue):
            each(module, variables, x, np.asarray(y))
        return len(traces)

    assert 0 < measure(0, 50) == measure(1, 300)


@pytest.mark.parametrize("asked", [None, "bfloat16"])
def test_measures_multiply_in_float32_unless_another_precision_is_set(asked):
    module, data = Own([3, 2]), examples((2,), 20)

    def total(variables):
        trace = measures.hessian_trace(module, variables, *data, probes=1)
        margin = measures.margin(module, variables, *data)
        return trace + margin + measures.path_norm(module, variables, (2,))

    with jax.default_matmul_precision(asked):
        program = str(jax.make_jaxpr(total)(drawn(module, (2,))))
    found = set(re.findall(r"precision=\(?([\w.]+)", program))
    assert found == {"Precision.DEFAULT" if asked else "Precision.HIGHEST"}


@pytest.mark.parametrize(("scale", "expected"), [(0.0, 0.0), (np.nan, np.nan)])
def test_a_hessian_of_zeros_or_of_nan_has_that_eigenvalue(scale, expected):
    module = Network(Architecture([layers.Dense(2, bias=False)], (1, 1, 3)))
    variables = {"params": {"dense1": {"kernel": np.ones((3, 2), "f4")}}}
    x, y = np.full((4, 1, 1, 3), scale, "f4"), np.zeros(4, int)
    np.testing.assert_equal(float(measures.hessian_eigenvalue(module, variables, x, y)), expected)
