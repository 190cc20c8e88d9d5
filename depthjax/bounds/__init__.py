"""The bounds of both papers and some later ones, as differentiable functions of arrays.

Quantities that can overflow are passed and returned as natural logarithms, so float32 is enough.
Arguments broadcast, and per-layer arguments have the layers on their last axis. A value outside a
formula's domain gives NaN. Results are not clipped: a bound of 1 or more on an error is vacuous.
"""

from depthjax.bounds.betti import log_betti, log_network_betti
from depthjax.bounds.binomial import binary_kl, clopper_pearson, kl_inverse, pick_to_learn
from depthjax.bounds.domain import NotApplicable
from depthjax.bounds.margins import log_best_margin_bound, log_margin_bound
from depthjax.bounds.norm_bounds import (
    log_golowich_frobenius,
    log_golowich_l1,
    log_posthoc_margin_bound,
    log_spectral_bound,
    log_spectral_complexity,
)
from depthjax.bounds.pac_bayes import gaussian_kl, pac_bayes_bound, pac_bayes_objective
from depthjax.bounds.rademacher import (
    estimate_rademacher,
    log_network_rademacher,
    log_printed_rademacher,
    log_rademacher,
)
from depthjax.bounds.sample_size import (
    converse_error,
    log_printed_converse_size,
    log_sample_size,
    supported_depth,
    supported_epsilon,
)
from depthjax.bounds.shift import log_shift_sample_size, tau_lower, tau_upper
from depthjax.bounds.vc import (
    log_network_vc,
    log_vc_bhlm,
    log_vc_index,
    log_vc_karpinski_macintyre,
    vc_lower,
)

__all__ = [
    "NotApplicable",
    "binary_kl",
    "clopper_pearson",
    "converse_error",
    "estimate_rademacher",
    "gaussian_kl",
    "kl_inverse",
    "log_best_margin_bound",
    "log_betti",
    "log_golowich_frobenius",
    "log_golowich_l1",
    "log_margin_bound",
    "log_network_betti",
    "log_network_rademacher",
    "log_network_vc",
    "log_posthoc_margin_bound",
    "log_printed_converse_size",
    "log_printed_rademacher",
    "log_rademacher",
    "log_sample_size",
    "log_shift_sample_size",
    "log_spectral_bound",
    "log_spectral_complexity",
    "log_vc_bhlm",
    "log_vc_index",
    "log_vc_karpinski_macintyre",
    "pac_bayes_bound",
    "pac_bayes_objective",
    "pick_to_learn",
    "supported_depth",
    "supported_epsilon",
    "tau_lower",
    "tau_upper",
    "vc_lower",
]
