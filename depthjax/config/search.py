"""Choose the values that [tune] tries: every combination of lists, or quasi-random points."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from depthjax.config import keys
from depthjax.errors import InputError

_STEPS = 1000  # a drawn value is rounded to about this fraction of its range
_SPARE_DRAWS = 16  # for each trial, since lists and whole numbers can repeat a point


class Range(NamedTuple):
    """The values from `low` to `high`, spread evenly on a log or a linear scale."""

    scale: Literal["log", "linear"]
    low: float
    high: float


Space = dict[str, Range | list[Any]]  # what each tuned key may take


def parse_range(key: str, table: Mapping[str, Any]) -> Range:
    """Return the range that `{ log = [low, high] }` or `{ linear = [low, high] }` stands for."""
    match [(str(scale).lower(), ends) for scale, ends in table.items()]:
        case [("log" | "linear" as scale, [int() | float() as low, int() | float() as high])]:
            if not ((0 if scale == "log" else -math.inf) < low < high < math.inf):
                rule = "0 < low < high" if scale == "log" else "low < high"
                raise InputError(f"[tune] {key} is {scale} = {[low, high]}, but needs {rule}.")
            return Range(scale, low, high)  # type: ignore[arg-type]
    raise InputError(
        f"[tune] {key} is {dict(table)}, but should be a list of values, "
        "{ log = [low, high] } or { linear = [low, high] }."
    )


def axes_of(spaces: Sequence[Space], shared: Space) -> dict[str, int]:
    """Give each key one axis of the sequence, so that it has the same points in every case.

    Keys that are never tuned together share an axis, since the first axes are the most even. The
    `shared` keys come first, so that adding a case moves none of their points.
    """
    axes: dict[str, int] = {}
    for key in sorted(
        {key for space in spaces for key in space}, key=lambda k: (k not in shared, k)
    ):
        taken = {axes.get(other) for space in spaces if key in space for other in space}
        axes[key] = next(axis for axis in itertools.count() if axis not in taken)
    return axes


def points(space: Space, trials: int | None, axes: Mapping[str, int]) -> Iterator[keys.Flat]:
    """Yield the points to try, in order. With `trials`, the caller stops at so many distinct ones.

    The Sobol sequence is not scrambled. It therefore begins at the centre of every range, and its
    points depend neither on `trials` nor on SciPy's version, so stored trials are reused.
    """
    has_range = any(isinstance(values, Range) for values in space.values())
    if not trials or (not has_range and math.prod(map(len, space.values())) <= trials):
        yield from keys.product(space)
        return
    from scipy.stats import qmc  # slow to import

    sequence = qmc.Sobol(max(axes.values()) + 1, scramble=False)
    drawn = sequence.random_base2(math.ceil(math.log2(_SPARE_DRAWS * trials)))
    for shares in drawn[1:].tolist():  # the first point is the low end of every range
        yield {key: _value_at(shares[axes[key]], key, values) for key, values in space.items()}


def _value_at(share: float, key: str, values: Range | list[Any]) -> Any:
    """Return the value that lies `share` of the way through a list or a range."""
    if not isinstance(values, Range):
        return values[int(share * len(values))]
    scale, low, high = values
    types = keys.types_of(key)
    is_whole = int in types and (float not in types or high > 1)  # a warmup may also be a share
    if is_whole:  # so that the two ends are drawn as often as their neighbours
        low, high = math.ceil(low) - 0.5, math.floor(high) + 0.5
    if scale == "log":
        value = low * (high / low) ** share
        slope = value * math.log(high / low)
    else:
        value, slope = low + share * (high - low), high - low
    return round(value) if is_whole else round(value, math.ceil(math.log10(_STEPS / slope)))
