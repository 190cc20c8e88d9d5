"""Bounds for networks with biases, max pooling, batch norm and shortcuts."""

import jax
import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st

from depthjax import architecture as arch
from depthjax import bounds as b
from depthjax.bounds import network_norms, rademacher
from depthjax.bounds.affine import affine_layers
from depthjax.nn import Network

RELU, NORM = arch.Activation(), arch.BatchNorm()
INPUTS = {"frobenius": 30.0, "column": 4.0}


def drawn(net, seed=0):
    random = np.random.default_rng(seed)
    params = {
        placed.name: {name: random.normal(size=shape) for name, shape in placed.parameters.items()}
        for placed in net.placed
        if placed.parameters
    }
    stats = {
        name: {k: random.uniform(0.5, 2, arrays["scale"].shape) for k in ("mean", "var")}
        for name, arrays in params.items()
        if "scale" in arrays
    }
    return {"params": params, "batch_stats": stats}


def scalars(*layers, **weights):
    """A network of one unit a layer, with each kernel's value and any bias."""
    params = {
        name: {"kernel": np.full((1, 1), kernel)} | ({"bias": np.array(bias)} if bias else {})
        for name, (kernel, *bias) in weights.items()
    }
    return arch.Architecture(layers, (1, 1, 1)), {"params": params}


def matrices(net, variables, count):
    """The first `count` layers as a matrix on (x, 1), read off the network itself."""
    size, units = np.prod(net.input_shape), np.prod(net.tree[count - 1].output)
    probe = arch.Architecture((*net.layers[:count], arch.Dense(units, bias=False)), net.input_shape)
    params = variables["params"] | {probe.placed[-1].name: {"kernel": np.eye(units)}}
    basis = np.eye(size + 1, size).reshape(-1, *net.input_shape)
    *columns, offset = jax.jit(Network(probe).apply)(variables | {"params": params}, basis)
    return np.column_stack([*(column - offset for column in columns), offset])


@pytest.mark.parametrize(
    "trunk",
    [
        (arch.Conv(3, 3, bias=False), arch.Pool("average", 3, 2)),
        (arch.Conv(3, 3, 2, 2), NORM),
        (NORM,),
        (arch.Dense(4, bias=False), NORM),
    ],
)
def test_norms_bound_those_of_the_unrolled_layer(trunk, x64):
    net = arch.Architecture((*trunk, arch.Dense(2)), (6, 5, 2))
    variables, initial = drawn(net), drawn(net, 1)
    matrix, start = (matrices(net, tree, len(trunk)) for tree in (variables, initial))
    whole = np.vstack([matrix, np.eye(matrix.shape[1])[-1]])
    found = network_norms.layer_norms(net, variables, initial)
    exact = (
        (found.spectral[0], np.linalg.norm(whole, 2)),
        (found.frobenius[0], np.linalg.norm(whole)),
        (found.l1[0], abs(whole).sum(1).max()),
        (found.distances[0], np.linalg.norm(matrix - start, axis=1).sum()),
    )
    slack = 2.5 if NORM in trunk else 15  # leaving a pool out costs more
    for bound, value in exact:
        assert value * (1 - 1e-9) <= bound <= value * slack
    assert len(found.spectral) == 2 and found.width >= max(whole.shape)


def test_golowich_takes_a_bias_as_a_weight_on_a_constant_input(x64):
    layers = arch.Dense(1), RELU, arch.Dense(1), RELU, arch.Dense(1, bias=False)
    net, variables = scalars(*layers, dense1=(0.2, 0.4), dense2=(3.0, -4.0), dense3=(2.0,))
    frobenius, l1 = (
        np.exp(network_norms.METHODS[name](net, variables, variables, INPUTS, 100).log_complexity)
        for name in ("golowich_frobenius", "golowich_l1")
    )
    assert frobenius == pytest.approx((np.sqrt(6 * np.log(2)) + 1) * np.sqrt(1000 * 1.2) / 10)
    assert l1 == pytest.approx(2 * np.sqrt(4 + np.log(2)) * 10 / 100 * (1 * 7 * 2))


@pytest.mark.parametrize(
    ("layer", "constant"),
    [
        (arch.Pool("max", 3, 1, 1), 3),
        (arch.Pool("max", 3, 2), 2),
        (arch.Pool("max", 2), 1),
        (arch.Residual([RELU]), 2),
        (arch.Residual([arch.Residual([RELU])]), 4),
    ],
)
def test_the_spectral_norms_pay_for_overlapping_pools_and_shortcuts(layer, constant, x64):
    units = np.prod(arch.Architecture((layer, arch.Dense(2)), (5, 5, 1)).tree[0].output)
    net = arch.Architecture((layer, arch.Dense(units, bias=False)), (5, 5, 1))
    variables = {"params": {"dense1": {"kernel": np.eye(units)}}}
    spike = np.eye(25)[12].reshape(1, 5, 5, 1)
    stretch = np.linalg.norm(jax.jit(Network(net).apply)(variables, spike))
    (found,) = network_norms.layer_norms(net, variables, variables).spectral
    assert found == pytest.approx(constant) and 0.75 * found <= stretch <= found + 1e-9


@settings(max_examples=20)
@for_all(st.floats(0.01, 3), st.floats(0.01, 3))
def test_a_block_with_small_weights_still_hands_its_input_on(first, second):
    dense = arch.Dense(1, bias=False)
    block = arch.Residual([dense, RELU, dense])
    weights = {"dense1": (first,), "dense2": (second,), "dense3": (1.0,)}
    net, variables = scalars(arch.GlobalPool(), block, dense, **weights)
    found = network_norms.layer_norms(net, variables, variables)
    assert np.prod(found.spectral) >= 1 + first * second
    assert found.width == 2


def test_rademacher_averages_add_at_a_block(x64):
    dense = arch.Dense(1)
    weights = {"dense1": (2.0, 1.0), "dense2": (-3.0, 0.5), "dense3": (0.1, -2.0)}
    net, variables = scalars(dense, RELU, arch.Residual([dense]), RELU, dense, **weights)
    before = 2 * (2 * np.sqrt(2 * np.log(2)) + 1)
    by_hand = (0.1 * 2 * (2 * (3 * before + 0.5) + before) + 2) * 2 / 10
    found = b.log_network_rademacher(net, variables["params"], peak=1, size=100)
    assert np.exp(found) == pytest.approx(by_hand)


def test_the_class_of_a_chain_has_the_worked_recursion(x64):
    net = arch.mlp((1, 1, 7), 3, depth=4, units=9, activation="sigmoid")
    sizes = {"peak": 2, "inputs": 7, "size": 50}
    by_layer = b.log_rademacher([3.0] * 4, bias_limits=3, lipschitz=0.25, at_zero=0.5, **sizes)
    assert rademacher.log_class_rademacher(net, 3.0, 2, 50) == pytest.approx(float(by_layer))


def test_batch_norm_counts_as_the_layer_that_it_folds_into(x64):
    tanh, dense = arch.Activation("tanh"), arch.Dense(2)
    normed, plain = (
        arch.Architecture((*first, tanh, dense), (1, 1, 3))
        for first in ([arch.Dense(5, bias=False), NORM], [arch.Dense(5)])
    )
    variables = drawn(normed)
    kernel, bias = affine_layers(normed)["dense1"].arrays(variables)
    params = variables["params"] | {"dense1": {"kernel": kernel, "bias": bias}}
    given = {"peak": 1, "size": 9}
    found = b.log_network_rademacher(normed, **variables, **given)
    assert found == pytest.approx(float(b.log_network_rademacher(plain, params, **given)))
    assert b.log_network_betti(normed) == b.log_network_betti(plain)
    with pytest.raises(b.NotApplicable, match="statistics"):
        b.log_network_rademacher(normed, variables["params"], **given)


def test_a_norm_at_the_start_of_a_block_is_not_folded_into_what_the_shortcut_sees():
    net = arch.Architecture((arch.Dense(3), arch.Residual([NORM]), arch.Dense(2)), (1, 1, 3))
    assert list(affine_layers(net)) == ["dense1", "batchnorm1", "dense2"]


@pytest.mark.parametrize(
    ("body", "parameters", "units"),
    [
        ([arch.Dense(4, bias=False), NORM], [16, 20, 10], [4, 4, 1]),
        ([arch.Dense(4), RELU], [16, 20, 1, 10], [4, 4, 4, 1]),
    ],
)
def test_the_vc_bound_counts_every_relu_of_a_block(body, parameters, units, x64):
    layers = arch.Dense(4), RELU, arch.Residual(body), RELU, arch.Dense(2)
    found = b.log_network_vc(arch.Architecture(layers, (1, 1, 3)), "bhlm")
    assert found == b.log_vc_bhlm(parameters, units)


@pytest.mark.parametrize(
    ("net", "golowich", "spectral"),
    [
        (arch.mlp((4, 4, 1), 2), None, None),
        (arch.mlp((4, 4, 1), 2, activation="tanh"), "tanh", None),
        (arch.mlp((4, 4, 1), 2, activation="sigmoid"), "sigmoid", "sigmoid"),
        (arch.lenet((16, 16, 1), 2), "max pooling", None),
        (arch.cifar10_full((16, 16, 1), 2), "LRN", "LRN"),
        (arch.resnet((8, 8, 1), 2, depth=8, width=0.25, shortcuts=False), None, None),
        (arch.resnet((8, 8, 1), 2, depth=8, width=0.25), "shortcuts", None),
    ],
)
def test_each_norm_bound_covers_a_preset_or_says_why_not(net, golowich, spectral, x64):
    given = net, drawn(net), drawn(net, 1), INPUTS, 100
    for method, reason in zip(
        network_norms.METHODS.values(), (golowich, golowich, spectral), strict=True
    ):
        if reason:
            with pytest.raises(b.NotApplicable, match=reason):
                method(*given)
        else:
            found = method(*given)
            assert found.log_complexity < found.log_bound(0, gamma=1.0, delta=0.05) < np.inf


def test_weights_that_are_not_finite_give_no_bound():
    net, variables = scalars(arch.Dense(1), dense1=(1.0, np.nan))
    with pytest.raises(b.NotApplicable, match="finite"):
        network_norms.bartlett_foster_telgarsky(net, variables, variables, INPUTS, 100)
