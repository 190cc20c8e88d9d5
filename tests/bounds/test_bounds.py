"""How the bounds behave under JAX's transformations, and in each of their arguments."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import optimize, special, stats

from depthjax import architecture as arch
from depthjax import bounds as b

RISES, FALLS = 1, -1
NORMS = np.array([2.0, 3.0, 1.5])
GAMMA, DELTA = (0.5, FALLS, [0, -0.1, 1.1]), (0.05, FALLS, [0, 1])
EPSILON, SIZE, CLASSES = (0.1, FALLS, [0, 1.1]), (5000, FALLS, [0]), (10, RISES, [1])
ERROR, LOG_VC, LAYERS = (0.1, RISES, [-0.1, 1.1]), (5, RISES, [-1]), (NORMS, RISES, [-1])
SAMPLE = {"log_vc": LOG_VC, "epsilon": EPSILON, "gamma": GAMMA, "delta": DELTA}
INPUTS = {"peak": (1, RISES, [-1]), "inputs": (784, RISES, [0]), "size": SIZE}
KL = {"kl": (50, RISES, [-1]), "size": (5000, FALLS, [7]), "delta": DELTA}

# For each argument: a usual value, how the result moves with it, and values outside its domain.
ARGUMENTS = {
    b.log_vc_index: {"depth": (3, RISES, [0]), "log_operations": LOG_VC, "alpha": (1, RISES, [0])},
    b.log_vc_karpinski_macintyre: {
        "log_parameters": LOG_VC,
        "log_steps": LOG_VC,
        "log_exponentials": (3, RISES, []),
    },
    b.log_vc_bhlm: {"parameters": (100 * NORMS, RISES, [0]), "units": (10 * NORMS, RISES, [0])},
    b.vc_lower: {"inputs": (5, RISES, [0]), "width": (100, RISES, [0])},
    b.log_sample_size: SAMPLE,
    b.log_shift_sample_size: SAMPLE | {"tau": (0.01, RISES, [-0.01, 0.1, 0.15, 1.0])},
    functools.partial(b.log_shift_sample_size, form="printed"): SAMPLE
    | {"tau": (0.01, RISES, [0.05, 0.07, 0.5])},
    b.supported_epsilon: {
        "log_vc": LOG_VC,
        "log_size": (12, FALLS, [-1]),
        "gamma": GAMMA,
        "delta": DELTA,
    },
    b.supported_depth: {
        "log_size": (30, RISES, [-1]),
        "log_largest_term": (3, FALLS, [-1]),
        "epsilon": (0.1, RISES, [0]),
        "gamma": (0.5, RISES, [1.1]),
        "alpha": (1, FALLS, [0]),
    },
    b.converse_error: {"log_vc_lower": (5, RISES, [0.5]), "log_size": (9, FALLS, [-1])},
    b.log_printed_converse_size: {
        "log_vc_lower": (5, RISES, [0.5]),
        "epsilon": (0.1, FALLS, [0, 0.19]),
    },
    b.tau_upper: {"kl": (0.5, RISES, [-0.1])},
    b.tau_lower: {"source_error": (0.1, FALLS, [-0.1]), "target_error": (0.2, FALLS, [1.1])},
    b.log_margin_bound: {
        "margin_error": ERROR,
        "log_rademacher": (-9, RISES, []),
        "classes": CLASSES,
        "gamma": GAMMA,
        "size": SIZE,
        "delta": DELTA,
    },
    b.log_best_margin_bound: {
        "margins": (np.array([-0.2, 0.3, 0.6, 0.7]), FALLS, [np.nan]),
        "log_rademacher": (-9, RISES, []),
        "classes": CLASSES,
        "delta": DELTA,
    },
    b.log_rademacher: INPUTS
    | {
        "limits": LAYERS,
        "bias_limits": LAYERS,
        "pools": (4, RISES, [0]),
        "lipschitz": (1, RISES, [-1]),
        "at_zero": (0.5, RISES, []),
    },
    b.log_printed_rademacher: INPUTS
    | {
        "limit": (3, RISES, [-1]),
        "depth": (4, RISES, [0]),
        "pool": (4, RISES, [0]),
        "lipschitz": (1, RISES, [-1]),
        "constant": (1, RISES, [0]),
    },
    b.log_betti: {
        "hidden": (50, RISES, [9]),
        "depth": (4, RISES, [0]),
        "classes": CLASSES,
        "inputs": (10, RISES, [51]),
        "constant": (1, RISES, [0]),
    },
    b.log_golowich_frobenius: {"norms": LAYERS, "data_norm": (9, RISES, [-1]), "size": SIZE},
    b.log_golowich_l1: {
        "limits": LAYERS,
        "column_norm": (9, RISES, [-1]),
        "inputs": (784, RISES, [0]),
        "size": SIZE,
    },
    b.log_posthoc_margin_bound: {
        "margin_error": ERROR,
        "log_unit": (-9, RISES, []),
        "log_product": (3, RISES, []),
        "classes": CLASSES,
        "gamma": (0.5, FALLS, [0]),
        "size": SIZE,
        "delta": DELTA,
    },
    b.log_spectral_complexity: {"spectral": LAYERS, "distances": LAYERS},
    b.log_spectral_bound: {
        "margin_error": ERROR,
        "spectral": LAYERS,
        "distances": LAYERS,
        "data_norm": (9, RISES, [-1]),
        "width": (50, RISES, [0]),
        "gamma": (0.5, FALLS, [0]),
        "size": SIZE,
        "delta": DELTA,
    },
    b.binary_kl: {"q": (0.1, FALLS, [-0.1]), "p": (0.4, RISES, [1.1])},
    b.kl_inverse: {"q": ERROR, "c": (0.05, RISES, [-0.1])},
    b.clopper_pearson: {"errors": (20, RISES, [-1, 5001, 0.5]), "size": SIZE, "delta": DELTA},
    b.pick_to_learn: {"k": (20, RISES, [-1, 5001, 0.5]), "n": SIZE, "delta": DELTA},
    b.gaussian_kl: {
        "mean": (1, RISES, []),
        "std": (0.5, FALLS, [0]),
        "prior_mean": (0.2, FALLS, []),
        "prior_std": (2, RISES, [-1]),
    },
    b.pac_bayes_bound: KL | {"sampled_error": ERROR, "draws": (1e4, FALLS, [0]), "delta_mc": DELTA},
    b.pac_bayes_objective: KL | {"loss": (0.1, RISES, [-0.01])},
}
each_bound = pytest.mark.parametrize(
    "function", ARGUMENTS, ids=lambda f: getattr(f, "__name__", "printed")
)


def usual(function):
    return {name: np.array(entry[0], float) for name, entry in ARGUMENTS[function].items()}


@functools.cache
def compiled(function):
    return jax.jit(lambda arguments: function(**arguments))


@each_bound
def test_jit_vmap_broadcasting_and_gradients(function, x64):
    arguments = usual(function)
    value = compiled(function)(arguments)
    assert np.isfinite(value)
    twice = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), arguments)
    np.testing.assert_allclose(jax.jit(jax.vmap(compiled(function)))(twice), [value] * 2, 1e-12)
    if function not in (b.gaussian_kl, b.log_rademacher):
        assert jax.eval_shape(compiled(function), twice).shape == (2,)
    if function not in (b.clopper_pearson, b.pick_to_learn):
        slopes = jax.jit(jax.grad(compiled(function)))(arguments)
        for name, at in arguments.items():
            above, below = (
                compiled(function)(arguments | {name: at * (1 + h)}) for h in (1e-6, -1e-6)
            )
            np.testing.assert_allclose(
                np.sum(slopes[name] * at), (above - below) / 2e-6, 1e-5, 1e-7, err_msg=name
            )


@each_bound
@settings(max_examples=8)
@for_all(factors=st.lists(st.floats(0.8, 1.2), min_size=8, max_size=8), step=st.floats(1.01, 1.15))
def test_each_argument_moves_the_bound_the_right_way(function, factors, step):
    def moved(name, value):
        return np.round(value) if name in ("errors", "k") else value

    start = {
        n: moved(n, v * f) for (n, v), f in zip(usual(function).items(), factors, strict=False)
    }
    with jax.enable_x64():
        before = compiled(function)(start)
        for name, (_, direction, _) in ARGUMENTS[function].items():
            larger = moved(name, start[name] + (step - 1) * np.abs(start[name]))
            assert direction * (compiled(function)(start | {name: larger}) - before) >= -1e-12, name


@each_bound
def test_each_argument_matters(function, x64):
    """A bound that ignored one would pass the test of directions."""
    arguments = usual(function)
    for name, at in arguments.items():
        start = arguments
        if name == "delta" and "log_vc" in arguments:  # δ counts only where V is small
            start = arguments | {"log_vc": 0 * arguments["log_vc"]}
        moved = [compiled(function)(start | {name: at * by}) for by in (1e-300, 0.5, 5)]
        assert any(abs(other - compiled(function)(start)) > 1e-9 for other in moved), name


@each_bound
def test_nothing_outside_the_domain_is_a_number(function, x64):
    arguments = usual(function)
    for name, (_, _, outside) in ARGUMENTS[function].items():
        for value in [*outside, np.nan]:
            wrong = np.full_like(arguments[name], value)
            assert np.isnan(compiled(function)(arguments | {name: wrong})), (name, value)


@for_all(st.floats(0, 60), st.floats(0.01, 1), st.floats(0.1, 1), st.floats(1e-12, 0.5))
def test_supported_epsilon_inverts_theorem_one(log_vc, epsilon, gamma, delta):
    with jax.enable_x64():
        log_m = b.log_sample_size(log_vc, epsilon=epsilon, gamma=gamma, delta=delta)
        assert b.supported_epsilon(log_vc, log_m, gamma=gamma, delta=delta) == pytest.approx(
            epsilon, 1e-9
        )


def assert_rounded_up(compute, exact):
    with jax.enable_x64():
        assert float(compute()) == pytest.approx(exact, 1e-8)
    assert exact <= float(compute()) <= exact * (1 + 2e-4)


@for_all(st.integers(1, 10**7), st.floats(0, 0.99), st.floats(1e-6, 0.9))
def test_clopper_pearson_matches_scipy(size, share, delta):
    errors = int(share * size)
    exact = stats.beta.isf(delta, errors + 1, size - errors)
    assert_rounded_up(lambda: b.clopper_pearson(errors, size, delta=delta), exact)


@for_all(st.integers(1, 20_000), st.floats(0, 0.99), st.floats(1e-6, 0.4))
def test_pick_to_learn_solves_its_defining_sum(n, share, delta):
    k = int(share * n)
    m = np.arange(k, n)
    log_ratios = special.betaln(n - k + 1, k + 1) - special.betaln(m - k + 1, k + 1)
    log_ratios += np.log((n + 1) / (m + 1) * delta / n)

    def log_sum(epsilon):
        return special.logsumexp(log_ratios + (m - n) * np.log1p(-epsilon))

    exact = optimize.brentq(log_sum, k / n, 1 - 1e-15, xtol=1e-15)
    assert_rounded_up(lambda: b.pick_to_learn(k, n, delta), exact)


def test_pick_to_learn_worked_values(x64):
    found = b.pick_to_learn(
        np.array([0, 500, 1500, 2000, 7]),
        np.array([100, 60_000, 60_000, 60_000, 7]),
        np.array([0.05, 0.01, 0.035, 0.035, 0.05]),
    )
    np.testing.assert_allclose(found, [0.04386478, 0.00979487, 0.02730855, 0.03600632, 1], 0, 5e-9)


def test_the_best_margin_bound_is_the_infimum(x64):
    margins, given = np.random.default_rng(0).normal(0.8, 0.3, 300), {"classes": 2, "delta": 0.05}
    gammas = np.linspace(1e-3, 1, 20000)
    grid = b.log_margin_bound(
        (margins <= gammas[:, None]).mean(1), -7, gamma=gammas, size=300, **given
    )
    assert 0 <= grid.min() - b.log_best_margin_bound(margins, -7, **given) < 1e-3


def test_gradients_stay_finite_at_the_edges():
    assert jax.grad(b.kl_inverse, 1)(0.0, 0.1) == pytest.approx(np.exp(-0.1), 1e-4)
    assert np.isfinite(jax.grad(b.kl_inverse, (0, 1))(1.0, 0.1)).all()
    by_bias = jax.grad(
        lambda bias: b.log_rademacher(NORMS, bias_limits=bias, peak=1, inputs=4, size=9)
    )
    assert (by_bias(jnp.zeros(3)) > 0).all()


def test_the_objective_uses_the_sample_size():
    found = b.pac_bayes_objective(0.1, 5, size=1000, delta=0.05, form="classic")
    assert found == pytest.approx(0.177919, 1e-5)


@pytest.mark.parametrize("hidden", [(), (4, 3)])
def test_the_estimated_rademacher_average_is_below_the_proved_bound(hidden):
    x = np.random.default_rng(0).choice([-1.0, 1.0], (40, 6))
    estimate = jax.jit(lambda limit: b.estimate_rademacher(jax.random.key(0), x, hidden, limit))
    found, slope = jax.vmap(jax.value_and_grad(estimate))(jnp.array([1.0, 2.0]))
    proved = np.exp(b.log_rademacher([2.0] * (len(hidden) + 1), peak=1, inputs=6, size=40))
    assert 0.3 * proved / 2 ** len(hidden) < found[1] < proved
    np.testing.assert_allclose(slope, (len(hidden) + 1) * found / np.array([1, 2]), 1e-4)


def test_bounds_from_a_description(x64):
    lenet, faces = arch.lenet((28, 28, 1), 2), arch.lcn((64, 64, 3), 2, lcn_form="printed")
    assert np.exp(b.log_network_vc(lenet, "bhlm")) == pytest.approx(20316221.23843022)
    assert np.exp(b.log_network_vc(faces, "karpinski_macintyre")) == pytest.approx(4.79329026e24)
    assert np.exp(b.log_network_vc(faces, "lower")) == pytest.approx(2730)
    relu = arch.mlp((28, 28, 1), 2, depth=2, units=100)
    assert np.exp(b.log_network_vc(relu, "lower")) == pytest.approx(51744)
    tanh = arch.mlp((28, 28, 1), 10, depth=3, units=3000, activation="tanh")
    assert b.log_network_betti(tanh) / np.log(2) == pytest.approx(4550460.942421188)
    for reason, compute in {
        "ReLU": lambda: b.log_network_betti(relu),
        "3,072 inputs": lambda: b.log_network_betti(arch.mlp((32, 32, 3), 10, activation="tanh")),
        "two classes": lambda: b.log_network_vc(tanh, "index"),
        "square root": lambda: b.log_network_vc(arch.lcn((64, 64, 3), 2), "karpinski_macintyre"),
    }.items():
        with pytest.raises(b.NotApplicable, match=reason):
            compute()


def test_rademacher_from_a_networks_own_parameters(x64):
    layers = (arch.Conv(2, 3), arch.Activation("sigmoid"), arch.Pool("max", 2), arch.Dense(2))
    net, random = arch.Architecture(layers, (6, 6, 1)), np.random.default_rng(0)
    params = {
        p.name: {k: random.normal(size=s) for k, s in p.parameters.items()} for p in net.weighted
    }
    conv, dense = params["conv1"], params["dense1"]
    first = (
        abs(conv["kernel"]).sum((0, 1, 2)).max() * np.sqrt(2 * np.log(72)) + abs(conv["bias"]).max()
    ) / 5
    by_hand = (
        abs(dense["kernel"]).sum(0).max() * (2 * 4 * 0.25 * first + 0.1)
        + abs(dense["bias"]).max() / 5
    )
    function = jax.jit(lambda params: b.log_network_rademacher(net, params, peak=1, size=100))
    assert np.exp(function(params)) == pytest.approx(by_hand)
    check_grads(function, (params,), order=1, modes=["rev"])
