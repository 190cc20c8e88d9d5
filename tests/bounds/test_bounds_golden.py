"""Every worked value, in float64."""

import math

import jax
import numpy as np
import pytest
from support import GOLDEN, assert_golden

from depthjax import bounds as b
from depthjax.analysis.rankings import granulated_kendall
from depthjax.divergence import knn_kl

exp, log = np.exp, np.log


def shift(V, eps, gamma, delta, tau, sharp):
    form, lost = ("sharp", tau / 2) if sharp else ("printed", tau)
    m = b.log_shift_sample_size(log(V), epsilon=eps, gamma=gamma, delta=delta, tau=tau, form=form)
    left, risk = eps - lost, delta if sharp else delta / 2
    # γ̄ is the γ at which Theorem 1 asks for as many examples. It asks for more as γ falls.
    gamma_bar = turning(
        lambda g: b.log_sample_size(log(V), epsilon=left, gamma=g, delta=risk) <= m, 1e-3, 1.0
    )
    return {"m": exp(m), "gamma_bar": gamma_bar if np.isfinite(m) else np.nan}


def turning(is_past, low, high):
    for _ in range(45):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return high


def depth_rule(m, M, alpha, eps, gamma):
    def depth(m):
        return b.supported_depth(log(m), log(M), epsilon=eps, gamma=gamma, alpha=alpha)

    # M′ is the size at which depth 1 begins.
    return {"max_depth": depth(m), "M_prime": turning(lambda m: depth(m) >= 1, 1.0, 1e30)}


def certificate(mc_error, KL, n, N, delta, delta_mc):
    risk = b.pac_bayes_bound(mc_error, KL, size=n, draws=N, delta=delta, delta_mc=delta_mc)
    return {"risk": risk, "empirical_upper": b.kl_inverse(mc_error, log(2 / delta_mc) / N)}


def neighbours(X, Y, k):
    try:
        return knn_kl(np.array(X, float), np.array(Y, float), k)
    except ValueError:
        return np.nan


def kendall(hparams, measure, gap):
    found = granulated_kendall(hparams, np.array(measure), np.array(gap))
    return dict(zip(("tau", "psi", "Psi"), found[:3], strict=True))


FORMULAS = {
    "vc_kabkab": lambda d, q, alpha: exp(b.log_vc_index(d, log(q), alpha=alpha)),
    "vc_karpinski_macintyre": lambda t, T, E: exp(b.log_vc_karpinski_macintyre(*log([t, T, E]))),
    "vc_bhlm": lambda params, units: exp(b.log_vc_bhlm(params, units)),
    "vc_lower": lambda n0, n1: b.vc_lower(n0, n1),
    "sample_size": lambda V, eps, **rest: exp(b.log_sample_size(log(V), epsilon=eps, **rest)),
    "depth_rule": depth_rule,
    "converse_printed": lambda V_lower, eps: exp(
        b.log_printed_converse_size(log(V_lower), epsilon=eps)
    ),
    "converse_error": lambda V_lower, m: b.converse_error(log(V_lower), log(m)),
    "shift_sample_size": shift,
    "tau_upper": b.tau_upper,
    "tau_lower": lambda err_source, err_target: b.tau_lower(err_source, err_target),
    "knn_kl": neighbours,
    "margin_bound": lambda margin_err, R, K, m, **rest: exp(
        b.log_margin_bound(margin_err, log(R), classes=K, size=m, **rest)
    ),
    "rademacher_printed_log10": lambda c, M, d, m, p, lip, A, L: (
        b.log_printed_rademacher(A, L, peak=M, inputs=d, size=m, pool=p, lipschitz=lip, constant=c)
        / log(10)
    ),
    "rademacher_proved_log10": lambda M, d, m, A, p, lip, phi0, **bias: (
        b.log_rademacher(
            A, peak=M, inputs=d, size=m, bias_limits=bias["b"], pools=p, lipschitz=lip, at_zero=phi0
        )
        / log(10)
    ),
    "betti_log2": lambda K, d, h, L, alpha, beta, eta, C: (
        b.log_betti(h, L, classes=K, inputs=d, activation={1: "tanh", 2: "arctan"}[eta], constant=C)
        / log(2)
    ),
    "golowich_frobenius": lambda fro, x_fro, m: exp(
        b.log_golowich_frobenius(fro, data_norm=x_fro, size=m)
    ),
    "golowich_l1": lambda row_l1, x_col_max, d, m: exp(
        b.log_golowich_l1(row_l1, column_norm=x_col_max, inputs=d, size=m)
    ),
    "posthoc_margin_bound": lambda margin_err, unit_R, norm_product, K, m, **rest: exp(
        b.log_posthoc_margin_bound(
            margin_err, log(unit_R), log(norm_product), classes=K, size=m, **rest
        )
    ),
    "bft_complexity": lambda spec, dist21: exp(b.log_spectral_complexity(spec, dist21)),
    "bft_bound": lambda margin_err, spec, dist21, x_fro, m, **rest: exp(
        b.log_spectral_bound(margin_err, spec, dist21, data_norm=x_fro, size=m, **rest)
    ),
    "binary_kl": b.binary_kl,
    "kl_inverse": b.kl_inverse,
    "gaussian_kl": lambda mu, sd, mu0, sd0: b.gaussian_kl(mu, sd, mu0, sd0),
    "pac_bayes_certificate": certificate,
    "pac_bayes_objectives": lambda loss, KL, n, delta: {
        form: b.pac_bayes_objective(loss, KL, size=n, delta=delta, form=form)
        for form in ("classic", "quad")
    },
    "clopper_pearson": lambda k, n, delta: b.clopper_pearson(k, n, delta=delta),
    "granulated_kendall": kendall,
}


@pytest.mark.parametrize(
    ("name", "case"), [(name, case) for name in FORMULAS for case in GOLDEN[name]]
)
def test_golden(name, case, x64):
    found, expected = FORMULAS[name](**case["inputs"]), case.get("expected")
    if isinstance(found, dict):
        assert expected is None or found.keys() == expected.keys()
        for key, value in found.items():
            assert_golden(value, expected and expected[key])
    else:
        assert_golden(found, expected)


def test_float32_holds_at_depth_200_and_a_vc_dimension_of_1e30():
    level = {"epsilon": 0.1, "gamma": 0.5, "delta": 0.05}
    sizes = {"peak": 1, "inputs": 784, "size": 60000}

    def everything():
        deep, vc = np.full(200, 100.0), log(1e30)
        log_r = b.log_rademacher(deep, bias_limits=1.0, pools=4, **sizes)
        margin = {"gamma": 0.5, "size": 60000, "delta": 0.05}
        return [
            b.log_sample_size(vc, **level),
            b.log_shift_sample_size(vc, tau=0.01, **level),
            b.log_printed_converse_size(vc, epsilon=0.1),
            b.converse_error(vc, vc + 1),
            b.supported_epsilon(vc, vc + 10, gamma=0.5, delta=0.05),
            b.log_vc_index(200, vc),
            b.log_vc_karpinski_macintyre(vc, vc, vc),
            b.log_vc_bhlm(deep * 1e7, deep * 1e3),
            log_r,
            b.log_rademacher(deep / 1e4, **sizes),
            b.log_printed_rademacher(100, 200, pool=4, **sizes),
            b.log_margin_bound(0, log_r, classes=10, **margin),
            b.log_betti(1e6, 200, classes=10, inputs=784),
            b.log_golowich_frobenius(deep, data_norm=100, size=60000),
            b.log_golowich_l1(deep, column_norm=100, inputs=784, size=60000),
            b.log_posthoc_margin_bound(0, -3, 900, classes=10, **margin),
            b.log_spectral_bound(0, deep, deep, data_norm=100, width=784, **margin),
        ]

    single = np.array(jax.jit(everything)())
    with jax.enable_x64():
        double = np.array(jax.jit(everything)())
    assert single.dtype == np.float32 and np.isfinite(single).all()
    np.testing.assert_allclose(single, double, 2e-5)
