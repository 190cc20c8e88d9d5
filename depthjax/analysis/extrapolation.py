"""Predicting the error at more examples from a learning curve, with a calibrated interval.

On log-log axes the curve goes on at its latest slope, less so if it is rough, and flattens slowly.
The interval grows with the predicted change, and with how rough, bent and short the curve is.
experiments/extrapolation/calibrate.py fits the weights and the quantiles to the real curves of
LCDB 1.0 (Mohr, Viering, Loog and van Rijn 2022).
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from depthjax.errors import InputError, require

OFFSET = 0.002  # added to errors, so that 0 has a logarithm
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_NEAR, _FAR = 0.25, 1.5  # a point's weight in a slope falls by e over this much log size
_FLATTENING = 0.2  # the slope falls by e over the inverse of this much log size
_ROUGH = 0.15  # a curve counts as half rough when its noise is this share of its slope


class Calibration(NamedTuple):
    """Weights of `change_terms` and `spread_terms`, and the misses in spreads at each of LEVELS."""

    change: Sequence[float]
    spread: Sequence[float]
    below: Sequence[float]
    above: Sequence[float]


CALIBRATION = Calibration(
    change=(0.987, 0.511, 0.523),
    spread=(0.116, 0.566, 0.004, 0.059, 0.093, 0.243, 0.461, 0.047),
    below=(0.808, 1.751, 2.685, 4.006, 9.684),
    above=(0.413, 0.977, 1.399, 1.876, 3.763),
)


class Extrapolation(NamedTuple):
    """A predicted error and its interval: floats, or arrays of the shape of `at`."""

    error: Any
    low: Any
    high: Any


class Trend(NamedTuple):
    """What a curve's future is judged by, in log errors against log sizes."""

    last: Any
    near: Any  # the slope at the end
    far: Any  # and over a longer stretch
    lift: Any  # how far that stretch's line passes above the last point
    noise: Any  # the scatter that no bend explains
    count: Any


def extrapolate(
    sizes: ArrayLike, errors: ArrayLike, at: ArrayLike, *, level: float = 0.9
) -> Extrapolation:
    """Predict the test error after training on `at` examples.

    The intervals are calibrated up to 32 times the largest size, and go on widening beyond. They
    are for the same test set: its own sampling error comes on top. Among the given sizes, the
    curve is interpolated.

    Args:
        sizes: Numbers of training examples, in any order. Two will do, and five or more that
            double are much better.
        errors: For each size, an error between 0 and 1, or a row with one for each seed.
        at: The number of examples to predict for, or an array of them.
        level: The share of curves whose true error the interval should hold.

    Returns:
        `.error`, `.low` and `.high`, each between 0 and 1.

    Raises:
        InputError: If an argument is not as above.

    Examples:
        >>> found = extrapolate([250, 500, 1000, 2000, 4000], [0.3, 0.24, 0.2, 0.17, 0.15], 16_000)
        >>> [round(value, 2) for value in found]
        [0.12, 0.1, 0.13]
    """
    sizes, logs, seed_noise = _curve(sizes, errors)
    wanted = _numbers("at", at)
    require(bool(np.all(np.isfinite(wanted) & (wanted > 0))), "at", at, "a positive number")
    require(isinstance(level, Real) and 0 < level < 1, "level", repr(level), "between 0 and 1")
    x, place = np.log(sizes), np.log(wanted)
    ahead, behind = np.maximum(place - x[-1], 0), np.maximum(x[0] - place, 0)
    end = trend(x, logs, seed_noise)
    change, spread = forecast(end, ahead, CALIBRATION)
    # Short of the largest size, the doubt is that of a step as long as to the nearest point.
    nearest = np.abs(place[..., None] - x).min(-1)
    spread = np.where(ahead > 0, spread, forecast(end, nearest, CALIBRATION)[1])
    middle = np.interp(place, x, logs) + change + behind * max(trend(-x[::-1], logs[::-1]).far, 0)
    found = band(middle, spread, level, CALIBRATION)
    return found if wanted.ndim else Extrapolation(*map(float, found))


def trend(x: np.ndarray, logs: np.ndarray, seed_noise: float = 0.0) -> Trend:
    """Of log errors at rising log sizes `x`."""

    def fit(reach: float, degree: int) -> tuple[np.ndarray, float]:
        # However far apart the sizes are, the last step counts.
        weights = np.exp((x - x[-1]) / max(reach, (x[-1] - x[-2]) / 4))
        powers, roots = np.vander(x - x[-1], degree + 1), np.sqrt(weights / weights.sum())
        solve = np.linalg.pinv(powers * roots[:, None]) * roots
        misfit = roots[:, None] * (np.eye(len(x)) - powers @ solve)
        # Dividing by its norm allows for the noise that the fit has absorbed.
        scatter = np.linalg.norm(misfit @ logs) / max(float(np.linalg.norm(misfit)), 0.01)
        return solve @ logs, float(scatter)

    (near, _), _ = fit(_NEAR, 1)
    (far, level), _ = fit(_FAR, 1)
    noise = max(fit(_FAR, 2)[1], seed_noise)
    return Trend(logs[-1], near, far, level - logs[-1], noise, len(x))


def change_terms(end: Trend, ahead: np.ndarray) -> np.ndarray:
    """A rise is not carried on: on real curves it is mostly noise, or a passing hump."""
    way = -np.expm1(-_FLATTENING * ahead) / _FLATTENING
    fall = way * np.minimum(end.near, 0)
    rough = end.noise**2 / (end.noise**2 + (_ROUGH * np.maximum(-end.far, 1e-3)) ** 2)
    lift = end.lift * np.minimum(3 * ahead, 1)  # none at the largest size, all of it by √2 times
    return np.stack([(1 - rough) * fall, rough * fall, rough * lift], -1)


def spread_terms(end: Trend, ahead: np.ndarray, change: np.ndarray) -> np.ndarray:
    bend, rise, fewness = abs(end.near - end.far), np.maximum(end.near, 0), (end.count - 1.0) ** -2
    rates = 1, abs(change), end.noise, bend, rise, fewness
    terms = np.broadcast_arrays(abs(change), end.noise, *(rate * ahead for rate in rates))
    room = 1 + np.exp(end.last)  # a curve that has hardly left chance may yet fall steeply
    return np.stack([room * term for term in terms], -1)


def forecast(end: Trend, ahead: np.ndarray, fitted: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """The change in log error over `ahead` log sizes, and the scale of its miss."""
    change = change_terms(end, ahead) @ np.array(fitted.change)
    return change, spread_terms(end, ahead, change) @ np.array(fitted.spread)


def band(
    middle: np.ndarray, spread: np.ndarray, level: float, fitted: Calibration
) -> Extrapolation:
    knots, depth = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    below, above = (
        np.interp(depth, knots, [0, *misses]) * max(1, depth / knots[-1])
        for misses in (fitted.below, fitted.above)
    )
    logs = np.minimum([middle, middle - below * spread, middle + above * spread], 1)
    return Extrapolation(*np.clip(np.exp(logs) - OFFSET, 0, 1))


def _curve(sizes: Any, errors: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """The distinct sizes in order, their log mean errors, and those logs' standard error."""
    given = _numbers("sizes", sizes)
    is_counts = given.ndim == 1 and bool(np.all(np.isfinite(given) & (given > 0)))
    require(is_counts, "sizes", given.tolist(), "a list of positive numbers")
    distinct = np.unique(given)
    require(len(distinct) > 1, "sizes", given.tolist(), "at least two different sizes")
    table = errors.to_numpy() if hasattr(errors, "to_numpy") else errors
    rows = [np.atleast_1d(_numbers("errors", row)) for row in table] if np.iterable(table) else []
    if len(rows) != len(given) or any(row.ndim > 1 or not row.size for row in rows):
        raise InputError(f"errors needs a value or a row of seeds for each of {len(given)} sizes.")
    for size, row in zip(given, rows, strict=True):
        is_fraction = bool(np.all((row >= 0) & (row <= 1)))
        require(is_fraction, f"The error at size {size:g}", row.tolist(), "a fraction from 0 to 1")
    seeds = [np.concatenate([rows[i] for i in np.flatnonzero(given == size)]) for size in distinct]
    means = np.array([row.mean() for row in seeds]) + OFFSET
    variances = [
        row.var(ddof=1) / len(row) / mean**2
        for row, mean in zip(seeds, means, strict=True)
        if len(row) > 1
    ]
    return distinct, np.log(means), float(np.sqrt(np.mean(variances[-3:] or 0)))


def _numbers(name: str, values: Any) -> np.ndarray:
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        raise InputError(f"{name} should hold only numbers, not {values!r}.") from None
