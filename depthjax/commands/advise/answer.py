"""From measured learning curves to an answer, or to the reason why there is none."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from depthjax.analysis.extrapolation import Extrapolation, extrapolate
from depthjax.errors import InputError, require

LEAST_SIZES = 4
REACH = 10  # no answer lies beyond this many times the largest size that was trained
_DEVIATIONS = 1.645  # of a normal, for 90%
_TOLERANCE = 0.25  # of the self-check

Metric = Literal["error", "gap"]


@dataclass(frozen=True)
class Target:
    metric: Metric
    value: float

    @staticmethod
    def either(gap: float | None, error: float | None) -> "Target":
        if (gap is None) == (error is None):
            raise InputError("Give one of --target-gap and --target-error.")
        target = Target("error", error or 0) if gap is None else Target("gap", gap)
        require(0 < target.value < 1, f"--target-{target.metric}", target.value, "between 0 and 1")
        return target


@dataclass(frozen=True)
class Measured:
    """One depth's errors, with a row for each size and a column for each seed."""

    sizes: np.ndarray
    validation: np.ndarray
    training: np.ndarray
    validation_size: int

    def values(self, metric: Metric) -> np.ndarray:
        return self.validation - self.training if metric == "gap" else self.validation

    def noise(self) -> float:
        """The standard error of the largest size's validation error, from sampling examples."""
        error = np.clip(self.validation[-1].mean(), 1 / self.validation_size, 0.5)
        return float(np.sqrt(error * (1 - error) / self.validation_size))

    def predict(self, metric: Metric, at: ArrayLike, leave_out: int = 0) -> Extrapolation:
        """With a 90% interval, widened by the sampling of the one validation part."""
        kept = slice(len(self.sizes) - leave_out)
        values = np.clip(self.values(metric)[kept], 0, 1)  # a gap may be negative by chance
        middle, low, high = extrapolate(self.sizes[kept], values, at)
        shared = _DEVIATIONS * self.noise() * middle / max(values[-1].mean(), self.noise())
        below, above = np.hypot(middle - low, shared), np.hypot(high - middle, shared)
        return Extrapolation(middle, np.maximum(middle - below, 0), np.minimum(middle + above, 1))

    def size_for(self, target: Target) -> dict[str, float]:
        """Where the prediction and each edge of its band first reach the target, or infinity."""
        sizes = np.geomspace(self.sizes[0], 1000 * self.sizes[-1], 5000)
        curves = self.predict(target.metric, sizes)
        return interval([sizes[curve <= target.value].min(initial=np.inf) for curve in curves])

    @property
    def is_sound(self) -> bool:
        return len(self.sizes) >= LEAST_SIZES and bool(np.isfinite(self.validation).all())


@dataclass(frozen=True)
class Supply:
    """The examples at hand. `share` of new ones go to training, and guessing errs by `chance`."""

    available: int
    trainable: int
    share: float
    chance: float

    def more_for(self, size: float) -> float:
        """How many to collect, held-out parts included, so that `size` are trained on."""
        more = max(size - self.trainable, 0) / self.share
        return math.ceil(round(more, 6)) if math.isfinite(more) else more

    def to_collect(self, size: int | None, span: Sequence[float] | None) -> dict[str, Any]:
        return {
            "available": self.available,
            "trainable": self.trainable,
            "more_needed": size and self.more_for(size),
            "more_interval": span and [self.more_for(edge) for edge in span],
        }

    def why_too_few(self, least: int, max_size: int) -> str:
        """`least` is the smallest size worth training."""
        needed, aim = (
            least << LEAST_SIZES - 1,
            f"to fit a curve through {LEAST_SIZES} doubling sizes",
        )
        if self.trainable >= needed:
            return f"--max-size is {max_size:,}, too few {aim}. That takes {needed:,}."
        more = self.more_for(needed) - (0 if self.trainable else self.available)
        return f"{self.available:,} examples are too few {aim}. That takes about {more:,} more."


def interval(found: Iterable[float]) -> dict[str, float]:
    return dict(zip(("value", "low", "high"), map(float, found), strict=True))


def answer(
    measured: dict[int | None, Measured], target: Target, available: int, chance: float
) -> dict[str, Any]:
    """`available` counts the examples there are to train on, and `chance` is guessing's error."""
    found = {
        "target": {"metric": target.metric, "value": target.value},
        "validation_size": max((runs.validation_size for runs in measured.values()), default=0),
        "best_depth": None,
        "as_good": [],
        "size_needed": None,
        "size_interval": None,
        "reason": None,
        "depths": [],
    }
    sound = {depth: runs for depth, runs in measured.items() if runs.is_sound}
    if not sound:
        return found | {"reason": "Runs diverged or failed, leaving too few to fit a curve."}
    depths = [_depth(depth, runs, target, available) for depth, runs in sound.items()]
    best = min(depths, key=lambda entry: entry["error"]["value"])
    runs = sound[best["depth"]]
    if runs.validation[-1].mean() > chance - 3 * runs.noise():
        reason = "No depth does clearly better than guessing the commonest class."
        unanswered = {"size_needed": None, "size_interval": None, "reason": reason}
        return found | {"reason": reason, "depths": [entry | unanswered for entry in depths]}
    rivals = [
        d["depth"] for d in depths if d is not best and d["error"]["low"] <= best["error"]["high"]
    ]
    chosen = {key: best[key] for key in ("size_needed", "size_interval", "reason")}
    return found | chosen | {"best_depth": best["depth"], "as_good": rivals, "depths": depths}


def _depth(depth: int | None, runs: Measured, target: Target, available: int) -> dict[str, Any]:
    largest, values = int(runs.sizes[-1]), runs.values(target.metric).mean(1)
    check = interval(runs.predict(target.metric, largest, leave_out=1))
    miss = abs(check["value"] - values[-1])
    passed = bool(miss <= max(_TOLERANCE * values[-1], 2 * runs.noise()))
    needed = runs.size_for(target)
    reason = None
    if not passed:
        reason = "The smaller sizes do not predict the largest, so the curve cannot be trusted."
    elif needed["value"] > REACH * largest:
        reason = f"The target lies beyond {REACH} times the largest size trained, {largest:,}."
    elif target.value < 2 * runs.noise():
        enough = math.ceil(runs.validation_size * (2 * runs.noise() / target.value) ** 2)
        reason = (
            f"{runs.validation_size:,} validation examples cannot resolve so small a target. "
            f"About {enough:,} would."
        )
    at = min(available, REACH * largest)
    return {
        "depth": depth,
        "error": interval(runs.predict("error", at)) | {"size": at},
        "size_needed": None if reason else int(np.ceil(needed["value"])),
        "size_interval": None if reason else [np.floor(needed["low"]), np.ceil(needed["high"])],
        "reason": reason,
        "self_check": {
            "size": largest,
            "predicted": check,
            "measured": values[-1],
            "passed": passed,
        },
        "sizes": runs.sizes,
        "validation_errors": runs.validation,
        "train_errors": runs.training,
    }
