"""Predict the error at more examples from a learning curve, with a calibrated interval.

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
_NEAR, _FAR = 0.25, 1.5  # in fitting a slope, a point weighs exp(−distance in log size / this)
_FLATTENING = 0.2  # the predicted slope decays as exp(−this × distance in log size)
_ROUGH = 0.15  # a curve counts as half rough when its noise is this share of its slope


class Calibration(NamedTuple):
    """The fitted constants.

    `change` and `spread` weigh the terms of `change_terms` and `spread_terms`. `below` and `above`
    are the interval's extent at each of LEVELS, as multiples of the spread.
    """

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
    """The features of a curve's end that the forecast uses, in log errors against log sizes."""

    last: Any  # the last log error
    near: Any  # the slope at the end
    far: Any  # the slope over a longer stretch
    lift: Any  # how far the line over that stretch passes above the last point
    noise: Any  # the scatter about a parabola, or between seeds if that is larger
    count: Any  # the number of sizes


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
    # Below the largest size, the spread is that of a forecast as far as the nearest point.
    nearest = np.abs(place[..., None] - x).min(-1)
    spread = np.where(ahead > 0, spread, forecast(end, nearest, CALIBRATION)[1])
    middle = np.interp(place, x, logs) + change + behind * max(trend(-x[::-1], logs[::-1]).far, 0)
    found = band(middle, spread, level, CALIBRATION)
    return found if wanted.ndim else Extrapolation(*map(float, found))


def subtract_training_error(
    held_out: Extrapolation, sizes: np.ndarray, training: np.ndarray, at: ArrayLike
) -> Extrapolation:
    """Predict the gap, given the held-out error predicted for `at` and the training errors.

    `training` has a row of seeds for each of the rising `sizes`. Training errors can rise with the
    size, which `extrapolate` never predicts. They follow the line through the last three sizes,
    give or take the whole change along it and twice their scatter about it. The two errors are not
    independent, so their margins are added.
    """
    x, place = np.log(sizes), np.log(at)
    line = np.polynomial.Polynomial.fit(x[-3:], training[-3:].mean(1), 1)
    change = line(np.maximum(place, x[-1])) - line(x[-1])
    middle = np.maximum(np.interp(place, x, training.mean(1)) + change, 0)
    scatter = np.std(training[-3:] - line(x[-3:])[:, None]) / np.sqrt(training.shape[1])
    doubt = np.hypot(change, 2 * scatter)
    low, high = held_out.low - (middle + doubt), held_out.high - np.maximum(middle - doubt, 0)
    return Extrapolation(*np.maximum([held_out.error - middle, low, high], 0))


def trend(x: np.ndarray, logs: np.ndarray, seed_noise: float = 0.0) -> Trend:
    """Return the features of the log errors `logs` at the rising log sizes `x`."""

    def fit(reach: float, degree: int) -> tuple[np.ndarray, float]:
        # The weights decay more slowly if the last two sizes are far apart, so that both count.
        weights = np.exp((x - x[-1]) / max(reach, (x[-1] - x[-2]) / 4))
        powers, roots = np.vander(x - x[-1], degree + 1), np.sqrt(weights / weights.sum())
        solve = np.linalg.pinv(powers * roots[:, None]) * roots
        misfit = roots[:, None] * (np.eye(len(x)) - powers @ solve)
        # Dividing by the norm of `misfit` corrects for the noise that the fit has absorbed.
        scatter = np.linalg.norm(misfit @ logs) / max(float(np.linalg.norm(misfit)), 0.01)
        return solve @ logs, float(scatter)

    (near, _), _ = fit(_NEAR, 1)
    (far, level), _ = fit(_FAR, 1)
    noise = max(fit(_FAR, 2)[1], seed_noise)
    return Trend(logs[-1], near, far, level - logs[-1], noise, len(x))


def change_terms(end: Trend, ahead: np.ndarray) -> np.ndarray:
    """Return the terms whose weighted sum is the change in log error, `ahead` log sizes on.

    A rise is not continued, since on real curves it is mostly noise or a passing hump.
    """
    way = -np.expm1(-_FLATTENING * ahead) / _FLATTENING
    fall = way * np.minimum(end.near, 0)
    rough = end.noise**2 / (end.noise**2 + (_ROUGH * np.maximum(-end.far, 1e-3)) ** 2)
    lift = end.lift * np.minimum(3 * ahead, 1)  # none at the largest size, all of it by √2 times
    return np.stack([(1 - rough) * fall, rough * fall, rough * lift], -1)


def spread_terms(end: Trend, ahead: np.ndarray, change: np.ndarray) -> np.ndarray:
    """Return the terms whose weighted sum is the typical miss of that change."""
    bend, rise, fewness = abs(end.near - end.far), np.maximum(end.near, 0), (end.count - 1.0) ** -2
    rates = 1, abs(change), end.noise, bend, rise, fewness
    terms = np.broadcast_arrays(abs(change), end.noise, *(rate * ahead for rate in rates))
    room = 1 + np.exp(end.last)  # a curve that has hardly left chance may yet fall steeply
    return np.stack([room * term for term in terms], -1)


def forecast(end: Trend, ahead: np.ndarray, fitted: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """Return the change in log error over `ahead` log sizes, and its typical miss."""
    change = change_terms(end, ahead) @ np.array(fitted.change)
    return change, spread_terms(end, ahead, change) @ np.array(fitted.spread)


def band(
    middle: np.ndarray, spread: np.ndarray, level: float, fitted: Calibration
) -> Extrapolation:
    """Return the error and its interval at `level`, from a log error and its typical miss."""
    knots, depth = -np.log1p(-np.array([0, *LEVELS])), -np.log1p(-level)
    below, above = (
        np.interp(depth, knots, [0, *misses]) * max(1, depth / knots[-1])
        for misses in (fitted.below, fitted.above)
    )
    logs = np.minimum([middle, middle - below * spread, middle + above * spread], 1)
    return Extrapolation(*np.clip(np.exp(logs) - OFFSET, 0, 1))


def _curve(sizes: Any, errors: Any) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the distinct sizes in order, their log mean errors, and the logs' standard error."""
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
