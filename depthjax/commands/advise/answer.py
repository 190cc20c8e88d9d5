"""Turn measured learning curves into advice, or into the reason why there is none."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from depthjax.analysis import intervals
from depthjax.analysis.comparisons import difference
from depthjax.analysis.curves import fit_curves
from depthjax.analysis.extrapolation import Extrapolation, extrapolate, subtract_training_error

MIN_SIZES = 4
REACH = 10  # no answer lies beyond this many times the largest size that was trained
_LEVEL, _DEVIATIONS = 0.9, 1.645  # of every interval, and the normal quantile for that level
_TOLERANCE = 0.25  # the relative miss that the self-check allows
_NO_SIZE = {"size_needed": None, "size_interval": None}

Metric = Literal["error", "gap"]
Row = dict[str, Any]


class Target(NamedTuple):
    metric: Metric
    value: float


@dataclass(frozen=True)
class LearningCurve:
    """One depth's errors, with a row for each size and a column for each seed.

    `mistakes` are those of the largest size's seeds on the validation examples.
    """

    sizes: np.ndarray
    validation: np.ndarray
    training: np.ndarray
    validation_size: int
    mistakes: intervals.Observed | None = None

    def values(self, metric: Metric) -> np.ndarray:
        return self.validation - self.training if metric == "gap" else self.validation

    @property
    def noise(self) -> float:
        """The standard error of the largest size's validation error, from sampling examples."""
        error = np.clip(self.validation[-1].mean(), 1 / self.validation_size, 0.5)
        # Examples that come in groups give more than the binomial formula.
        shared = intervals.estimate(self.mistakes, intervals.ERROR).shared if self.mistakes else ()
        binomial = math.sqrt(error * (1 - error) / self.validation_size)
        return max([binomial, *(sampling.deviation for sampling in shared)])

    def predict(self, metric: Metric, at: ArrayLike, leave_out: int = 0) -> Extrapolation:
        """Extrapolate without the last `leave_out` sizes. The interval includes `noise`."""
        kept, noise = slice(len(self.sizes) - leave_out), self.noise
        middle, low, high = extrapolate(self.sizes[kept], self.validation[kept], at, level=_LEVEL)
        ratio = middle / max(self.validation[kept][-1].mean(), noise)
        # A forecast is a multiple of the last error. A larger, measured error has binomial noise.
        shared = _DEVIATIONS * noise * np.minimum(ratio, np.sqrt(ratio))
        below, above = np.hypot(middle - low, shared), np.hypot(high - middle, shared)
        error = Extrapolation(middle, np.maximum(middle - below, 0), np.minimum(middle + above, 1))
        if metric == "error":
            return error
        return subtract_training_error(error, self.sizes[kept], self.training[kept], at)

    def size_for(self, target: Target) -> dict[str, float]:
        """Return the size from which on the target is met, with its interval. It may be infinite.

        The prediction must stay at the target up to the largest size that advice can name. The
        band widens with distance, so its edges need only stay there over the measured sizes.
        """
        largest = self.sizes[-1]
        sizes = np.union1d(np.geomspace(self.sizes[0], 1000 * largest, 5000), self.sizes)
        curves = self.predict(target.metric, sizes)

        def last_crossing(curve: np.ndarray, horizon: float) -> float:
            missed = sizes[(curve > target.value) & (sizes <= horizon)].max(initial=0)
            return sizes[(curve <= target.value) & (sizes > missed)].min(initial=np.inf)

        value, low, high = map(last_crossing, curves, (REACH * largest, largest, largest))
        return interval([value, low, high if high >= value else np.inf])


def interval(found: Iterable[float]) -> dict[str, float]:
    """Name a value and the two ends of its interval, for JSON."""
    return dict(zip(("value", "low", "high"), map(float, found), strict=True))


def advice(
    curves: dict[int | None, LearningCurve], target: Target, trainable: int, chance: float
) -> dict[str, Any]:
    """Return the advice for `trainable` examples. `chance` is the error of guessing."""
    diverged = [depth for depth, curve in curves.items() if np.isnan(curve.validation).any()]
    rows = [
        _row(depth, curve, target, trainable, chance)
        for depth, curve in curves.items()
        if depth not in diverged and len(curve.sizes) >= MIN_SIZES
    ]
    found: dict[str, Any] = {
        **_NO_SIZE,
        "target": target._asdict(),
        "validation_size": max((curve.validation_size for curve in curves.values()), default=0),
        "best_depth": None,
        "as_good": [],
        "diverged": diverged,
        "depths": rows,
        "data_needed": [],
    }
    if not rows:
        cause = "Runs diverged or failed" if diverged else "The budget ran out"
        return found | {"reason": f"{cause} before {MIN_SIZES} sizes were trained."}
    if not (rows := [row for row in rows if row["beats_guessing"]]):
        return found | {"reason": "No depth does clearly better than guessing the commonest class."}

    found["data_needed"] = _data_needed({row["depth"]: curves[row["depth"]] for row in rows})
    answered = [row for row in rows if row["size_needed"]]
    candidates = rows
    if target.metric == "gap" and answered:  # keep the depths that need the fewest new examples
        enough = max(min(row["size_needed"] for row in answered), trainable)
        candidates = [row for row in answered if row["size_needed"] <= enough]
        rows = [row for row in answered if row["size_interval"][0] <= enough]
    best = min(candidates, key=lambda row: row["error"]["value"])
    rivals = [row["depth"] for row in rows if row is not best and not _is_worse(row, best, curves)]
    found |= {key: best[key] for key in (*_NO_SIZE, "reason")}
    if answered and not best["size_needed"]:
        other = min(answered, key=lambda row: row["size_needed"])
        found["reason"] += " Depth {depth} needs about {size_needed:,} examples.".format(**other)
    return found | {"best_depth": best["depth"], "as_good": rivals}


def _data_needed(curves: dict[int, LearningCurve]) -> list[str]:
    """State how much data each depth needs for the same error, against the shallowest."""
    if len(curves) < 2:
        return []
    runs = [
        ("", depth, curve.sizes[row], seed, error)
        for depth, curve in curves.items()
        for (row, seed), error in np.ndenumerate(curve.validation)
    ]
    table = pd.DataFrame(runs, columns=["stratum", "value", "size", "unit", "error"])
    fit = fit_curves(table, min(curves), is_folded=False, level=_LEVEL)
    return fit.sentences("depth", "depth = {}".format)


def _is_worse(row: Row, best: Row, curves: dict[int | None, LearningCurve]) -> bool:
    """Return whether a paired test finds the depth worse than the best.

    If the curves are predicted to come closer, the difference must also exceed that narrowing.
    """
    own, other = (curves[each["depth"]].mistakes for each in (row, best))
    assert own and other
    found = difference([(own, other)])
    narrowing = max(found.mean - (row["error"]["value"] - best["error"]["value"]), 0)
    return found.interval(level=_LEVEL)[0] > narrowing


def _row(
    depth: int | None, curve: LearningCurve, target: Target, trainable: int, chance: float
) -> Row:
    """Return one depth's answer, self-check and measurements."""
    largest, noise = int(curve.sizes[-1]), curve.noise
    measured = curve.values(target.metric)[-1].mean()
    check = interval(curve.predict(target.metric, largest, leave_out=1))
    passed = abs(check["value"] - measured) <= max(_TOLERANCE * measured, 2 * noise)
    beats_guessing = curve.validation[-1].mean() <= chance - 3 * noise
    needed, reason = curve.size_for(target), None
    if not beats_guessing:
        reason = "It does not do clearly better than guessing the commonest class."
    elif not passed and needed["value"] > largest:  # a measured answer needs no extrapolation
        reason = "The smaller sizes do not predict the largest, so the curve cannot be trusted."
    elif needed["value"] > REACH * largest:
        reason = f"It is not reached within {REACH} times the largest size trained, {largest:,}."
    elif target.value < 2 * noise:
        enough = math.ceil(curve.validation_size * (2 * noise / target.value) ** 2)
        reason = (
            f"{curve.validation_size:,} validation examples cannot resolve so small a target. "
            f"About {enough:,} would."
        )
    at = min(trainable, REACH * largest)
    return {
        "depth": depth,
        "error": interval(curve.predict("error", at)) | {"size": at},
        "size_needed": None if reason else math.ceil(needed["value"]),
        "size_interval": None if reason else [np.floor(needed["low"]), np.ceil(needed["high"])],
        "reason": reason,
        "beats_guessing": beats_guessing,
        "self_check": {"size": largest, "predicted": check, "measured": measured, "passed": passed},
        "sizes": curve.sizes,
        "validation_errors": curve.validation,
        "train_errors": curve.training,
    }
