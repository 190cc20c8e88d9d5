"""Complexity measures: numbers that are meant to predict a trained network's generalization gap.

Each function takes a Linen module, calls it as `module.apply(variables, inputs, train=False)`, and
uses the inputs as they are given. The definitions are those of Jiang and others (2020) and
Dziugaite and others (2020), who report a measure C of m training examples as sqrt(C/m). A measure
that has no meaning for a network raises `depthjax.bounds.NotApplicable` with the reason.

A measure is compiled once for an architecture, whatever the weights and the number of examples.
It multiplies in float32 on every device, unless `jax.default_matmul_precision` says otherwise.
"""

from depthjax.measures.hessian import hessian_eigenvalue, hessian_trace
from depthjax.measures.perturbation import flatness, pac_bayes, tolerated_noise
from depthjax.measures.predictions import disagreement, geometric_margin, margin
from depthjax.measures.weight_norms import path_norm, squared_distance

__all__ = [
    "disagreement",
    "flatness",
    "geometric_margin",
    "hessian_eigenvalue",
    "hessian_trace",
    "margin",
    "pac_bayes",
    "path_norm",
    "squared_distance",
    "tolerated_noise",
]
