"""The table of built-in measures. A larger value is meant to predict a larger gap."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from depthjax import bounds, compilation, host, measures
from depthjax.architecture import counts
from depthjax.bounds import network_norms, rademacher, vc
from depthjax.bounds.domain import NotApplicable
from depthjax.commands.measure.context import RunContext
from depthjax.measures.predictions import tenth_percentile

REVISION = 1  # raise it when a definition changes, so that stored values are computed again
_HESSIAN_EXAMPLES = 512  # with all the examples, measuring would take longer than training

Formula = Callable[[RunContext], Any]


class Measure(NamedTuple):
    title: str
    formula: Formula
    is_cheap: bool = False  # every report computes it, so it must not need data or users' code
    needs_peers: bool = False  # it depends on the other seeds of the run's cell


def _log10_measure(title: str, log_formula: Formula) -> Measure:
    """Report a bound's term as log₁₀, since some terms overflow float64."""

    def formula(run: RunContext) -> float:
        with host.in_float64():
            return float(log_formula(run)) / math.log(10)

    return Measure(title, formula, is_cheap=True)


def _capacity_measure(title: str, formula: Callable[..., Any], **options: bool) -> Measure:
    """Report a capacity C as sqrt(C/m), which is how it would enter a bound for m examples."""
    return Measure(title, lambda run: math.sqrt(float(formula(run, **options)) / run.size))


def _vc_index(run: RunContext) -> float:
    operations = sum(vc.operations(run.architecture))
    return math.log((len(counts.stages(run.architecture)) * operations) ** 2 / run.size)


def _proved_rademacher(run: RunContext) -> Any:
    given = {"peak": run.record.inputs.peak, "size": run.size}
    return _log_rademacher(run.architecture, **run.variables_float64, **given)


def _printed_rademacher(run: RunContext) -> Any:
    limit = max(rademacher.unit_limits(run.architecture, run.variables_float64["params"]))
    return rademacher.log_network_printed(run.architecture, limit, run.record.inputs.peak, run.size)


def _over_margin(method: str, run: RunContext) -> float:
    given = run.architecture, run.variables, run.initial, run.record.inputs.model_dump(), run.size
    return network_norms.METHODS[method](*given).log_complexity - math.log(_margin(run, 0.5))


def _frobenius(run: RunContext) -> float:
    params = traverse_util.flatten_dict(run.variables_float64["params"])
    kernels = [array for name, array in params.items() if array.ndim > 1 and name[-1] != "bias"]
    if not kernels or not all(kernel.any() for kernel in kernels):
        raise NotApplicable("it needs kernels that are not 0")
    return sum(math.log(np.linalg.norm(kernel)) for kernel in kernels)


def _margin(run: RunContext, share: float) -> float:
    if not (found := np.quantile(run.margins, share)) > 0:
        raise NotApplicable(f"it needs a training error below {share:.0%}")
    return found


def _inverse_geometric_margin(run: RunContext) -> float:
    if not (found := float(measures.geometric_margin(*run.network, *run.examples))) > 0:
        raise NotApplicable("it needs a training error below 50%")
    return 1 / found


def _path_norm(run: RunContext, over_margin: bool = False) -> float:
    found = float(measures.path_norm(*run.network, run.shape))
    if not 0 < found < math.inf:
        with host.in_float64():
            found = float(measures.path_norm(run.trained.module, run.variables_float64, run.shape))
    if over_margin and not (margin := float(tenth_percentile(run.margins))):
        raise NotApplicable("the margin is 0")
    return found / margin**2 if over_margin else found


def _distance(run: RunContext) -> Any:
    return measures.squared_distance(*run.network, run.initial, run.shape)


def _flatness(run: RunContext, aware: bool = False) -> Any:
    return measures.flatness(run.sigma(aware))


def _pac_bayes(run: RunContext, aware: bool = False, origin: bool = False) -> Any:
    return measures.pac_bayes(
        *run.network,
        run.initial,
        run.shape,
        sigma=run.sigma(aware),
        size=run.size,
        magnitude_aware=aware,
        from_origin=origin,
    )


def _curvature(function: Callable[..., Any], run: RunContext) -> Any:
    return function(*run.network, *(part[:_HESSIAN_EXAMPLES] for part in run.examples))


def _disagreement(run: RunContext) -> float:
    if not (peers := run.context.peers(run.record.run_id)):
        raise NotApplicable("it needs a second seed")
    own, *others = run.context.predictions([run.record.run_id, *peers])
    return float(np.mean([np.mean(own != other) for other in others]))


_log_rademacher = compilation.jit(bounds.log_network_rademacher, static_argnums=0)
_log_betti = cache(bounds.log_network_betti)

BUILT_IN = {
    "parameters": Measure("parameters", lambda run: run.record.parameters, is_cheap=True),
    "parameters_per_example": Measure(
        "parameters per example", lambda run: run.record.parameters / run.size, is_cheap=True
    ),
    "log10_vc_index": _log10_measure("VC index per example", _vc_index),
    "log10_rademacher": _log10_measure("Rademacher, proved", _proved_rademacher),
    "log10_rademacher_printed": _log10_measure("Rademacher, printed", _printed_rademacher),
    "log10_betti": _log10_measure("Betti", lambda run: _log_betti(run.architecture)),
    "log10_golowich": _log10_measure(
        "Golowich over margin", partial(_over_margin, "golowich_frobenius")
    ),
    "log10_spectral": _log10_measure(
        "spectral over margin", partial(_over_margin, "bartlett_foster_telgarsky")
    ),
    "log10_frobenius": _log10_measure("Frobenius product", _frobenius),
    "inverse_median_margin": Measure(
        "1 / median margin", lambda run: 1 / _margin(run, 0.5), is_cheap=True
    ),
    "inverse_margin": Measure(
        "1 / 10th-percentile margin", lambda run: 1 / _margin(run, 0.1), is_cheap=True
    ),
    "inverse_geometric_margin": Measure("1 / median geometric margin", _inverse_geometric_margin),
    "path_norm": _capacity_measure("path norm", _path_norm),
    "path_norm_over_margin": _capacity_measure(
        "path norm over margin", _path_norm, over_margin=True
    ),
    "distance": _capacity_measure("distance from the initial weights", _distance),
    "flatness": _capacity_measure("flatness", _flatness),
    "magnitude_flatness": _capacity_measure("flatness, magnitude-aware", _flatness, aware=True),
    "pac_bayes": _capacity_measure("PAC-Bayes", _pac_bayes),
    "pac_bayes_origin": _capacity_measure("PAC-Bayes from 0", _pac_bayes, origin=True),
    "magnitude_pac_bayes": _capacity_measure("PAC-Bayes, magnitude-aware", _pac_bayes, aware=True),
    "magnitude_pac_bayes_origin": _capacity_measure(
        "PAC-Bayes from 0, magnitude-aware", _pac_bayes, aware=True, origin=True
    ),
    "hessian_eigenvalue": Measure(
        "Hessian's top eigenvalue", partial(_curvature, measures.hessian_eigenvalue)
    ),
    "hessian_trace": Measure("Hessian's trace", partial(_curvature, measures.hessian_trace)),
    "disagreement": Measure("disagreement between seeds", _disagreement, needs_peers=True),
}
CHEAP = {name: measure for name, measure in BUILT_IN.items() if measure.is_cheap}
