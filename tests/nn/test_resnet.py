"""Residual blocks and batch norm, against a ResNet written separately in PyTorch."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from depthjax import architecture as arch
from depthjax.config import models
from depthjax.errors import InputError
from depthjax.losses import cross_entropy
from depthjax.nn import Network
from depthjax.nn.network import apply_layer

NET = arch.resnet((10, 9, 3), 5, depth=8, width=0.5)
IMAGES, LABELS = np.random.RandomState(0).normal(size=(16, 10, 9, 3)), np.arange(16) % 5


def drawn(net):
    """Variables in float64, none of them at its initial value."""
    random = np.random.RandomState(1)
    params = {
        placed.name: {k: random.normal(k == "scale", 0.2, s) for k, s in placed.parameters.items()}
        for placed in net.placed
        if placed.parameters
    }
    stats = {
        name: {k: random.uniform(0.5, 1.5, arrays["scale"].shape) for k in ("mean", "var")}
        for name, arrays in params.items()
        if "scale" in arrays
    }
    return {"params": params, "batch_stats": stats}


@functools.cache
def ours(lowering, train):
    def loss(params):
        logits, changed = Network(NET, lowering).apply(
            drawn(NET) | {"params": params}, IMAGES, train=train, mutable=["batch_stats"]
        )
        return cross_entropy(logits, LABELS).mean(), (logits, changed["batch_stats"])

    with jax.enable_x64():
        found = jax.jit(jax.grad(loss, has_aux=True))(drawn(NET)["params"])
    gradients, (logits, stats) = jax.device_get(found)
    return logits, gradients, stats


def pytorch(train):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional
    params = jax.tree.map(lambda leaf: torch.tensor(leaf, requires_grad=True), drawn(NET)["params"])
    stats = jax.tree.map(torch.tensor, drawn(NET)["batch_stats"])

    def normalised(x, number, stride=1):
        kernel = params[f"conv{number}"]["kernel"].permute(3, 2, 0, 1)
        norm, running = params[f"batchnorm{number}"], stats[f"batchnorm{number}"]
        x = functional.conv2d(x, kernel, stride=stride, padding=1)
        return functional.batch_norm(
            x, running["mean"], running["var"], norm["scale"], norm["bias"], train
        )

    x = normalised(torch.tensor(IMAGES).permute(0, 3, 1, 2), 1).relu()
    for number, stride in ((2, 1), (4, 2), (6, 2)):
        y = normalised(normalised(x, number, stride).relu(), number + 1)
        half = (y.shape[1] - x.shape[1]) // 2
        x = (y + functional.pad(x[:, :, ::stride, ::stride], (0, 0, 0, 0, half, half))).relu()
    logits = x.mean((2, 3)) @ params["dense1"]["kernel"] + params["dense1"]["bias"]
    functional.cross_entropy(logits, torch.tensor(LABELS)).backward()
    found = logits, jax.tree.map(lambda leaf: leaf.grad, params), stats
    return jax.tree.map(lambda leaf: leaf.detach().numpy(), found)


def some_of(logits, gradients, stats):
    first, scale = gradients["conv2"]["kernel"], gradients["batchnorm4"]["scale"]
    running = stats["batchnorm7"]
    return [logits[3, 2], first[0, 2, 1, 5], scale[3], running["mean"][1], running["var"][1]]


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("lowering", ["matmul", "native"])
def test_logits_gradients_and_statistics_agree_with_pytorch(lowering, train):
    agree = functools.partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-10)
    jax.tree.map(agree, ours(lowering, train), pytorch(train))


@pytest.mark.parametrize(
    ("train", "expected"),
    [
        (True, [-0.325515677, 0.00878556253, -0.00940032708, 1.03665046, 1.16941246]),
        (False, [0.00886533624, 0.0, 0.0, 1.22509635, 0.935927239]),
    ],
)
def test_values_that_pytorch_gave(train, expected):
    np.testing.assert_allclose(some_of(*ours("matmul", train)), expected, 1e-7)


@pytest.mark.parametrize("shortcuts", [True, False])
@pytest.mark.parametrize(
    ("depth", "count"), [(20, 269_722), (32, 464_154), (44, 658_586), (56, 853_018)]
)
def test_he_and_others_parameter_counts(depth, count, shortcuts):
    net = arch.resnet((32, 32, 3), 10, depth=depth, shortcuts=shortcuts)
    assert (arch.parameter_count(net), len(net.weighted)) == (count, depth)
    assert ("shortcuts" in net.ingredients) == shortcuts


def test_projections_and_a_pool_without_overhang_describe_resnet_18():
    def normalised(features, size, stride):
        return [arch.Conv(features, size, stride, size // 2, bias=False), arch.BatchNorm()]

    relu = arch.Activation()
    layers = [*normalised(64, 7, 2), relu, arch.Pool("max", 3, 2, 1, overhang=False)]
    for features, stride in zip(
        np.repeat([64, 128, 256, 512], 2), [1, 1] + [2, 1] * 3, strict=True
    ):
        body = [*normalised(int(features), 3, stride), relu, *normalised(int(features), 3, 1)]
        layers += [arch.Residual(body, "projection"), relu]
    net = arch.Architecture([*layers, arch.GlobalPool(), arch.Dense(1000)], (224, 224, 3))
    assert arch.parameter_count(net) == 11_689_512
    assert [net.tree[at].output for at in (3, -3)] == [(56, 56, 64), (7, 7, 512)]
    assert models.from_tables(models.to_tables(net), net.input_shape) == net


def test_nested_dense_blocks_add_their_shortcuts_and_pass_every_kernel_through():
    inner = {"type": "residual", "layers": [{"type": "dense", "features": 3, "bias": False}]}
    outer = {"type": "Residual", "shortcut": "projection", "layers": [inner, {"type": "relu"}]}
    layers = [{"type": "global_pool"}, outer]
    net = models.custom((2, 2, 1), 2, layers=layers, bias=False)
    variables, x, seen = drawn(net), IMAGES[:, :2, :2, :1], []

    def through(placed, *rest):
        seen.append(placed.name)
        return apply_layer(placed, *rest)

    body, projection, last = (variables["params"][f"dense{n}"]["kernel"] for n in (1, 2, 3))
    mean = x.mean((1, 2))
    by_hand = (np.maximum(mean @ body + mean * [[0, 1, 0]], 0) + mean @ projection) @ last
    np.testing.assert_allclose(Network(net).apply(variables, x, through=through), by_hand, 1e-4)
    assert seen == ["dense1", "dense2", "dense3"]


def test_initial_statistics_see_no_data_and_running_ones_are_unbiased():
    module = Network(arch.Architecture((arch.BatchNorm(), arch.Dense(2)), (1, 1, 1)))
    x = jnp.array([0.0, 2.0]).reshape(2, 1, 1, 1)
    variables = module.init(jax.random.key(0), x, train=True)
    _, changed = module.apply(variables, x, train=True, mutable=["batch_stats"])
    found = [jax.tree.leaves(tree["batch_stats"]) for tree in (variables, changed)]
    np.testing.assert_allclose(np.squeeze(found), [[0, 1], [0.1, 1.1]], 1e-6)


def test_bfloat16_inputs_keep_float32_statistics():
    module, images = Network(NET), jnp.asarray(IMAGES, jnp.bfloat16)
    variables = jax.eval_shape(module.init, jax.random.key(0), images)

    def loss(variables):
        logits, changed = module.apply(variables, images, train=True, mutable=["batch_stats"])
        assert logits.dtype == jnp.bfloat16
        return logits.sum(), changed

    found = jax.eval_shape(jax.grad(loss, has_aux=True), variables)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(found)} == {"float32"}


def test_the_tuned_forms_allow_many_seeds_and_second_derivatives():
    module, variables = Network(NET, "matmul"), jax.tree.map(np.float32, drawn(NET))
    slopes = jax.grad(lambda variables: module.apply(variables, np.float32(IMAGES)).sum())
    stacked = jax.tree.map(lambda leaf: np.stack([leaf] * 3), variables)
    found = jax.eval_shape(jax.vmap(lambda at: jax.jvp(slopes, (at,), (at,))[1]), stacked)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, stacked)


CONV = {"type": "conv", "features": 2, "size": 3, "padding": 1}


@pytest.mark.parametrize(
    ("inside", "message"),
    [
        ([], r"layers\[1\] \(residual\): layers must hold"),
        ([CONV, {"type": "batchnorm"}], r"layers\[1\]\.layers\[2\]\.type.*'batch_norm'"),
        ([CONV | {"padding": 0}], r"layer 1 \(residual1\) receives 8×8×3.*6×6×2"),
        ([CONV], 'needs a "projection"'),
        ([{"type": "dense", "features": 3}], "no shortcut can match"),
        ([{"type": "global_pool"}, CONV], r"layer 1\.2 \(conv1\) receives 3, and it needs maps"),
    ],
)
def test_a_block_that_cannot_be_built_is_named(inside, message):
    with pytest.raises((InputError, ValueError), match=message):
        models.custom((8, 8, 3), 2, layers=[{"type": "residual", "layers": inside}])


@pytest.mark.parametrize(
    ("depth", "message"), [(18, "14 or 20"), (2, "8 or 14"), (6 * 10**8 + 2, "at most 10,000")]
)
def test_depths_that_are_refused(depth, message):
    with pytest.raises(ValueError, match=message):
        arch.resnet((32, 32, 3), 10, depth=depth)
