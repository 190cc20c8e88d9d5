"""Fit learning curves as copies of one curve that are shifted along the logarithm of the size.

docs/curves.md explains the method.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import fdtrc

from depthjax.analysis.intervals import ANY, Estimate

_DEGREE = 3  # of the polynomial that stands for the curve, on log-log axes
_REFUSAL_RISK = 0.005  # the level of the test that the curves are shifted copies
_ZIGZAG_RISK = 0.05  # the level of the test that a misfit is more than a zigzag between sizes
_LEAST_FREEDOM = 4  # with fewer degrees of freedom, that test would miss real crossings
_TOLERANCE = 0.005  # a misfit of the log errors that is too small to matter, as a root mean square


class Points(NamedTuple):
    """The mean errors of some learning curves.

    Attributes:
        table: A row for each point, with `log_size`, `log_error`, and the numbers of its `curve`
            and its `stratum`. Only the curves of one stratum are copies of each other.
        deviations: Points by seeds or folds. The squares of a row sum to the variance of its
            `log_error`.
        units: The least number of seeds or folds of any point.
    """

    table: pd.DataFrame
    deviations: np.ndarray
    units: int


class Shift(NamedTuple):
    """The fitted coefficient of the shifts, or the reason why there is none."""

    estimate: Estimate = Estimate(math.nan, math.nan, 0, ANY)
    reason: str = ""


def fit_shift(points: Points, doses: np.ndarray) -> Shift:
    """Fit `log_error = g(log_size − coefficient × dose)`, with one polynomial g for each stratum.

    A dose of 0 or 1 makes the coefficient the logarithm of a factor of data. The logarithm of a
    depth as the dose makes it an exponent.
    """
    table = points.table
    x, y = table.log_size.to_numpy() - table.log_size.mean(), table.log_error.to_numpy()
    degree, doses = min(_DEGREE, table.curve.value_counts().max() - 1), doses - doses.mean()

    def estimate(mean: float, weights: np.ndarray, scatter: float = 0.0, df: int = 1) -> Estimate:
        of_points = scatter * weights @ weights
        variance = np.sum((weights @ points.deviations) ** 2) + of_points
        # If the scatter, which has `df` degrees of freedom, dominates, more seeds do not help.
        units = min(points.units, 1 + df * (variance / of_points) ** 2) if scatter else points.units
        return Estimate(mean, math.sqrt(variance), int(units), ANY)

    def shared_curve(coefficient: float) -> np.ndarray:
        return _polynomials(x - coefficient * doses, table.stratum, degree)

    def fitted(coefficient: float) -> np.ndarray:
        basis = shared_curve(coefficient)
        return basis @ np.linalg.lstsq(basis, y)[0]

    lines = np.linalg.pinv(np.c_[x, doses, _polynomials(x, table.stratum, 0)])
    slope, offset = lines[:2] @ y
    if not estimate(slope, lines[0]).interval()[1] < -1e-9:
        return Shift(reason="the error does not clearly fall with size")
    (best,) = least_squares(lambda at: y - fitted(at[0]), [-offset / slope]).x

    # Near the best fit, the coefficient and the misfit are linear in the log errors.
    jacobian = np.c_[(fitted(best + 1e-4) - fitted(best - 1e-4)) / 2e-4, shared_curve(best)]
    inverse, separate = np.linalg.pinv(jacobian), _polynomials(x, table.curve, degree)
    misfit = separate @ np.linalg.pinv(separate) - jacobian @ inverse
    freedom = max(round(np.trace(misfit)), 1)
    squares, noise = np.sum((misfit @ y) ** 2), np.sum((misfit @ points.deviations) ** 2)
    chance = fdtrc(freedom, freedom * (points.units - 1), squares / max(noise, 1e-30))
    is_rejected = chance < _REFUSAL_RISK and squares > len(y) * _TOLERANCE**2
    is_rejected = is_rejected and not _is_zigzag(y, jacobian, _polynomials(x, table.curve, 1))
    if not _overlap(table.assign(log_size=x - best * doses)) or is_rejected:
        return Shift(reason=_flaw(table))
    # Misfit beyond what the seeds explain counts as further noise in every point.
    return Shift(estimate(float(best), inverse[0], max(squares - noise, 0) / freedom, freedom))


def _is_zigzag(y: np.ndarray, shared: np.ndarray, lines: np.ndarray) -> bool:
    """Return whether the misfit of the `shared` design is no more than each point's own luck.

    Tuning each point separately causes such luck, and all seeds share it. Curves that really cross
    or level off apart also differ in slope, so adding a line for each would remove much more.
    """

    def fit(design: np.ndarray) -> tuple[float, int]:
        coefficients, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-6)
        return np.sum((y - design @ coefficients) ** 2), rank

    (before, fewer), (after, more) = fit(shared), fit(np.c_[shared, lines])
    added, left = more - fewer, len(y) - more
    if left < _LEAST_FREEDOM:
        return False
    return fdtrc(added, left, (before - after) / added / max(after / left, 1e-30)) > _ZIGZAG_RISK


def _polynomials(x: np.ndarray, groups: pd.Series, degree: int) -> np.ndarray:
    """Return the design matrix of one polynomial in `x` for each group."""
    powers = np.vander(x, degree + 1)
    return np.hstack([powers * (groups == g).to_numpy()[:, None] for g in groups.unique()])


def _overlap(table: pd.DataFrame, column: str = "log_size") -> bool:
    """Return whether the curves of every stratum cover a range of `column` without a gap."""
    spans = table.groupby(["stratum", "curve"])[column].agg(["min", "max"]).sort_values("min")
    reached = spans["max"].groupby("stratum").cummax().groupby("stratum").shift()
    return not (spans["min"] > reached).any()


def _flaw(table: pd.DataFrame) -> str:
    """Say why the curves are not shifted copies."""
    if not _overlap(table, "log_error"):
        return "the curves reach no error in common"
    for _, stratum in table.groupby("stratum"):
        errors = stratum.pivot(index="log_size", columns="curve", values="log_error").to_numpy()
        is_above = (errors[:, :, None] > errors[:, None] + 2 * _TOLERANCE).any(axis=0)
        if (is_above & is_above.T).any():
            return "the curves cross"
    return "the curves level off apart, or differ in shape"
