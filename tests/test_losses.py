import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given as for_all
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.test_util import check_grads
from support import assert_golden, golden

from depthjax import losses
from depthjax.nn import MarginLoss

WEIGHTED = [losses.margin_cross_entropy, losses.pairwise_margin_cross_entropy]


@golden("penalised_loss")
def test_golden(given, expected, x64):
    args = jnp.array(given["logits"], float), jnp.array(given["y"])
    assert_golden(MarginLoss("none").apply({}, *args), expected["C"])
    assert_golden(losses.margin_penalty(*args), expected["P1"])
    assert_golden(losses.pairwise_margin_penalty(*args), expected["P2"])
    for name, penalty, loss in zip(("C1", "C2"), ("margin", "pairwise"), WEIGHTED, strict=True):
        value, gradient = jax.jit(jax.value_and_grad(loss))(*args, weight=given["lam"])
        assert_golden(value, expected[name])
        assert_golden(gradient, expected[f"grad_{name}"])
        assert_golden(MarginLoss(penalty, given["lam"]).apply({}, *args), expected[name])


@golden("margin_error")
def test_margin_error_golden(given, expected, x64):
    assert_golden(losses.margin(given["scores"], given["labels"]), expected["margins"])
    assert_golden(losses.margin_error(*given.values()), expected["error"])


@for_all(arrays(np.float32, (2, 3, 4), elements=st.floats(-50, 50, width=32)), st.integers(0, 3))
def test_penalties_bracket_each_other_and_weight_zero_is_cross_entropy(logits, label):
    labels = np.full((2, 3), label)
    p1, p2 = losses.margin_penalty(logits, labels), losses.pairwise_margin_penalty(logits, labels)
    assert (p2 <= p1 + 1e-6).all() and (p1 <= 3 * p2 + 1e-6).all() and (p1 <= 4 + 1e-6).all()
    plain = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    for loss in WEIGHTED:
        np.testing.assert_allclose(loss(logits, labels, weight=0), plain, atol=1e-5)


@pytest.mark.parametrize("loss", WEIGHTED)
def test_gradients_and_vmap(loss, x64):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)), np.array([0, 1, 2, 1])
    function = jax.jit(lambda z, weight: loss(z, labels, weight=weight))
    check_grads(function, (logits, 0.7), order=1)
    assert_golden(
        jax.vmap(function, (None, 0))(logits, jnp.array([0.0, 0.7]))[1], function(logits, 0.7)
    )


@pytest.mark.parametrize("loss", WEIGHTED)
def test_known_faults_of_other_libraries(loss):
    values = loss(jnp.tile(jnp.arange(3.0), (3, 1)), jnp.array([2, 3, -1]), weight=0)
    np.testing.assert_allclose(values, [0.407606, np.nan, np.nan], 1e-5)
    coarse = loss(jnp.array([8, 0, 0], jnp.bfloat16), 0, weight=0)
    assert coarse.dtype == jnp.float32 and coarse == pytest.approx(6.707e-4, 1e-3)
    with pytest.raises(ValueError, match=r"\(1,\).*\(2, 2\)"):
        loss(2 * jnp.eye(2), jnp.array([0]), weight=0)
    np.testing.assert_allclose(loss(2 * jnp.eye(2), jnp.arange(2), weight=0), [0.126928] * 2, 1e-5)
    assert np.isnan(loss(jnp.zeros(2), 0, weight=-1))


def test_a_diverged_network_does_not_look_perfect():
    assert np.isnan(losses.margin_error(jnp.array([[jnp.nan, 0], [1, 0]]), jnp.array([1, 0]), 0))


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import depthjax.losses, depthjax.divergence", "flax optax pandas pydantic rich"),
        ("from depthjax.cli import app; app(['run', '--help'], standalone_mode=False)", "jax"),
    ],
)
def test_imports_stay_light(statement, absent):
    check = f"{statement}; import sys; assert not set({absent.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True, capture_output=True)


SHARES = np.array([0.7, 0.2, 0.1])
BASELINES = {
    "focal": losses.focal_cross_entropy,
    "gentle focal": functools.partial(losses.focal_cross_entropy, gamma=0.5),
    "adjusted": functools.partial(losses.adjusted_cross_entropy, class_shares=SHARES, tau=0.5),
    "squared": losses.squared_loss,
}


def test_baselines_have_their_worked_values(x64):
    logits = jnp.log(jnp.array([0.5, 0.25, 0.25])) + 3
    assert losses.focal_cross_entropy(logits, 1) == pytest.approx(0.75**2 * np.log(4))
    assert losses.focal_cross_entropy(logits, 0, gamma=0) == pytest.approx(np.log(2))
    assert np.isnan(losses.focal_cross_entropy(logits, 0, gamma=-1))
    for shares in (SHARES, [70, 20, 10]):
        found = losses.adjusted_cross_entropy(logits, 2, class_shares=shares)
        assert found == pytest.approx(-np.log(0.025 / (0.35 + 0.05 + 0.025)))
    assert losses.squared_loss(jnp.array([0.5, -1.0, 2.0]), 2) == pytest.approx(2.25 / 3)


@pytest.mark.parametrize("loss", BASELINES.values(), ids=BASELINES)
def test_baselines_have_right_gradients_and_survive_extreme_logits(loss, x64):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)), jnp.array([0, 1, 2, 0])
    check_grads(lambda logits: loss(logits, labels), (logits,), order=2)
    extreme = jnp.float32([[1e4, -1e4, 0], [1e4, -1e4, 0], [0, 0, 200], [1e4, 1e4, 1e4]])
    values, gradient = loss(extreme, labels), jax.grad(lambda z: loss(z, labels).sum())(extreme)
    assert np.isfinite(values).all() and np.isfinite(gradient).all() and (values >= 0).all()
    assert np.isnan(loss(logits, jnp.array([0, 3, -1, 0]))).tolist() == [False, True, True, False]


@pytest.mark.parametrize("tau", [0.0, 1.0])
def test_a_class_without_training_examples_leaves_the_adjusted_loss_finite(tau):
    loss = functools.partial(losses.adjusted_cross_entropy, class_shares=[0.5, 0.5, 0], tau=tau)
    value, gradient = jax.value_and_grad(loss)(jnp.zeros(3), 0)
    assert value == pytest.approx(np.log(2 if tau else 3)) and np.isfinite(gradient).all()
    with pytest.raises(ValueError, match="each of the 4 classes"):
        loss(jnp.zeros(4), 0)


@for_all(st.integers(0, 1000))
def test_a_linear_models_geometric_margin_is_the_distance_to_the_boundary(seed):
    random = np.random.default_rng(seed)
    weights, bias, inputs = random.normal(size=(6, 4)), random.normal(size=4), random.normal(size=6)
    label, logits = seed % 4, inputs @ weights + bias
    other = max(set(range(4)) - {label}, key=lambda k: logits[k])
    found = losses.geometric_margin(
        lambda x: 50 * (x.reshape(1, 6) @ weights + bias[None]), inputs.reshape(1, 2, 3), [label]
    )[0]
    normal = weights[:, label] - weights[:, other]
    on_boundary = (inputs - float(found) * normal / np.linalg.norm(normal)) @ weights + bias
    assert on_boundary[label] == pytest.approx(on_boundary[other], abs=1e-4)


def test_the_geometric_margin_has_right_gradients(x64):
    random = np.random.default_rng(0)
    weights, inputs = random.normal(size=(5, 3)), random.normal(size=(4, 5))

    def margins(weights):
        return losses.geometric_margin(lambda x: jnp.tanh(x) @ weights, inputs, [0, 1, 2, 0])

    check_grads(margins, (weights,), order=1)


def test_the_geometric_penalty_is_clipped_and_holds_the_norm_constant():
    inputs, labels = jnp.array([[3.0], [1.0], [-1.0], [-5.0]]), jnp.zeros(4, int)

    def penalty(slope):
        return losses.geometric_margin_penalty(
            lambda x: x * jnp.array([[slope, 0]]), inputs, labels, distance=2
        )

    assert penalty(4.0).tolist() == penalty(1e15).tolist() == [0, 0.5, 1.5, 2]
    assert jax.jacobian(penalty)(4.0).tolist() == [0, -0.125, 0.125, 0]
    assert penalty(0.0).tolist() == [1] * 4 and np.isfinite(jax.jacobian(penalty)(0.0)).all()
