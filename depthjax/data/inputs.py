"""The kind, shape and scale of a model's inputs, which its training set decides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from depthjax import host
from depthjax.architecture.base import by
from depthjax.data.dataset import Dataset, InputKind, as_floats, blocks, with_splits
from depthjax.data.geometry import FULL_WINDOW, Geometry, Window, reshape, to_8_bits
from depthjax.errors import InputError

_FAR = 20  # a value this many times the usual size is on another scale
_BRIGHT = 4, 320  # where the peak of an image from 0 to 255 lies, with room for overshoot


@dataclass(frozen=True)
class InputSpec:
    """The kind and shape of a training example, and its range with bytes divided by 255."""

    kind: InputKind
    shape: tuple[int, int, int]
    low: float
    high: float

    @property
    def is_image(self) -> bool:
        return self.kind == "images"

    @property
    def is_unit(self) -> bool:
        """Whether the values span about 0 to 1, as bytes do."""
        return self.low >= -0.5 and self.high <= 1.5

    @property
    def geometry(self) -> Geometry:
        """The geometry that brings an image to this size and colour."""
        return Geometry(size=self.shape[:2], grey={1: True, 3: False}.get(self.shape[2]))


def spec_of(examples: Any, kind: InputKind) -> InputSpec:
    """Return the spec of a training set. A few wild examples do not count for its range."""
    low, high = np.hstack([_ranges(block) for block in blocks(examples)])
    peaks = np.maximum(-low, high)
    wild = (peaks > _FAR * np.quantile(peaks, 0.9, method="lower")) & (kind != "tokens")
    usual = ~wild if peaks[~wild].any() else np.ones_like(wild)
    return InputSpec(kind, examples.shape[1:], float(low[usual].min()), float(high[usual].max()))


def conform(array: Any, spec: InputSpec, origin: str) -> tuple[np.ndarray, list[str]]:
    """Return a batch that fits `spec`, from a batch or one example, and notes on what changed.

    An example is read by its type and its own values. The rest of its batch never changes that.
    """
    batch = _numbers(_batched(np.asarray(array), spec, origin), origin)
    if spec.kind == "tokens":
        tokens = _token_ids(batch, origin)
        note = f"{origin} has token ids up to {tokens.max()}, but training to {spec.high:.0f}."
        return tokens, [note] if tokens.max() > spec.high else []
    divisors = _divisors(batch, spec, origin)
    is_byte = (divisors > 1) & _are_bytes(batch, divisors)
    notes, parts = [], []
    if batch.dtype != np.uint8 and (divisors > 1).any():
        notes.append(f"{origin}: read values from 0 to {divisors.max():.0f} as 0 to 1.")
    if batch.shape[1:] != tuple(spec.shape):
        notes.append(f"{origin}: converted from {by(batch.shape[1:])} to {by(spec.shape)}.")
    for rows in filter(np.any, (is_byte, ~is_byte)):
        part = batch if rows.all() else batch[rows]
        if rows is is_byte:
            part = to_8_bits(part) if divisors.max() > 255 else part.astype(np.uint8, copy=False)
        else:
            part = part.astype(np.float32) / divisors[rows, None, None, None]
        parts.append(reshape(part, spec.geometry, host.memory()) if spec.is_image else part)
    if parts[0].shape[1:] != tuple(spec.shape):
        raise _misshapen(batch.shape, spec, origin)
    if len(parts) == 2:
        parts = [np.concatenate([as_floats(part) for part in parts])]
        parts[0] = parts[0][np.argsort(np.argsort(~is_byte, kind="stable"))]
    return np.ascontiguousarray(parts[0]), notes + _check_range(parts[0], spec, origin)


def as_images(array: np.ndarray, origin: str) -> np.ndarray:
    """Return a set that has no spec to fit: as uint8 if it holds pixels, and else as float32."""
    array = _numbers(array, origin)
    if array.dtype == np.uint8 or (array.max() > 1 and _are_pixels(array).all()):
        return np.ascontiguousarray(array, np.uint8)
    if array.dtype == np.uint16 and array.shape[1:3] != (1, 1) and array.max() > 255:
        return to_8_bits(array)
    return np.ascontiguousarray(array, np.float32)


def _are_pixels(batch: np.ndarray) -> np.ndarray:
    """Return whether each example is an image of whole numbers from 0 to 255."""
    return _are_bytes(batch, 255) if batch.shape[1:3] != (1, 1) else np.zeros(len(batch), bool)


def scale_depends_on_the_set(array: np.ndarray, origin: str) -> bool:
    """Return whether `as_images` would scale some of the examples differently by themselves."""
    if (batch := _numbers(array, origin)).dtype == np.uint8 or batch.max() <= 1:
        return False
    peaks = np.abs(_ranges(batch)).max(0)
    are_scaled = (_are_pixels(batch) & (peaks > 1))[peaks > 0]  # black is black on any scale
    return bool(are_scaled.any() and not are_scaled.all())


def choose_window(images: Sequence[np.ndarray], given: Window | None, notes: list[str]) -> Window:
    """Return the window for a sample of 16-bit images, and add a note unless they fill 16 bits.

    Its width is a power of two. Hot pixels and a few wild images are left outside it.
    """
    ends = np.array([np.quantile(image, [0, 0.001, 0.999, 1], method="lower") for image in images])
    low, high = int(np.quantile(ends[:, 1], 0.1)), int(np.quantile(ends[:, 2], 0.9))
    least, most = int(ends[:, 0].min()), int(ends[:, 3].max())
    if most - least <= 4 * (high - low) + 255:  # nothing is wild
        low, high = least, most
    width = 1 << max(8, (high - low).bit_length())
    start = low // width * width if high >= 4 * width else 0
    end = start + (1 << max(8, (high - start).bit_length())) - 1
    is_dim = end - start < 2**14
    black, white = window = given or ((start, end) if is_dim else FULL_WINDOW)
    if is_dim or window != FULL_WINDOW:
        notes.append(f"16-bit images run from {least} to {most}. Black is {black}, white {white}.")
    return window


def as_declared(dataset: Dataset, inputs: str | None) -> Dataset:
    """Return the data set with its examples as the kind that the user declared, if any."""
    are_byte_vectors = inputs == "vectors" and dataset.train.images.dtype == np.uint8
    if inputs in (None, dataset.kind) and not are_byte_vectors:
        return dataset
    if inputs == "table":
        raise InputError('inputs = "table" needs a source with columns, such as a .csv.')
    if others := [column.name for column in dataset.columns or () if column.kind != "number"]:
        raise InputError(f'inputs = "{inputs}" needs numbers. Name {others[0]!r} in `drop`.')

    def converted(examples: np.ndarray) -> np.ndarray:
        flat = _numbers(examples.reshape(len(examples), -1), "The source")
        if inputs != "images":
            return _token_ids(flat, "The source") if inputs == "tokens" else flat.astype(np.float32)
        if (side := math.isqrt(count := flat.shape[-1])) ** 2 != count:
            raise InputError(f'inputs = "images", but {count} values are not a square grey image.')
        return as_images(flat.reshape(-1, side, side), "The source")

    splits = {name: replace(s, images=converted(s.images)) for name, s in dataset.splits.items()}
    return with_splits(replace(dataset, kind=cast(InputKind, inputs)), splits)


def _token_ids(batch: np.ndarray, origin: str) -> np.ndarray:
    if batch.min() < 0 or batch.max() >= 2**24 or (batch % 1).any():
        raise InputError(f"{origin}: token ids must be whole numbers from 0 to {2**24 - 1:,}.")
    return batch.astype(np.int32)


def _numbers(array: np.ndarray, origin: str) -> np.ndarray:
    """Return the array as (N, height, width, channels). Refuse what float32 cannot hold."""
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # such as bfloat16
        array = array.astype(np.float32)
    elif array.dtype.kind == "O":
        array = np.array(array.tolist())
    if array.dtype.kind not in "buif" or not 2 <= array.ndim <= 4 or 0 in array.shape:
        raise InputError(
            f"{origin}: examples must be numbers of shape (N, features), (N, height, width) or "
            f"(N, height, width, channels), not {array.dtype} of shape {array.shape}."
        )
    if array.ndim == 4 and array.shape[1] in (1, 3) and min(array.shape[2:]) > 4:
        raise InputError(
            f"{origin}: shape {array.shape} has channels first. Use images.transpose(0, 2, 3, 1)."
        )
    array = array[:, None, None] if array.ndim == 2 else array.reshape(*array.shape[:3], -1)
    if array.dtype.kind == "f":
        low, high = _ranges(array)
        if not (fits := np.maximum(-low, high) <= np.finfo(np.float32).max).all():
            row = np.argmin(fits)
            what = "a value too large for float32" if np.isfinite(array[row]).all() else None
            raise InputError(f"{origin}: example {row} holds {what or 'NaN or infinity'}.")
    return array


def _batched(array: np.ndarray, spec: InputSpec, origin: str) -> np.ndarray:
    """Return the array with a batch axis, adding one if it is a single example."""
    shape, (height, width, channels) = array.shape, spec.shape
    if not spec.is_image:
        if shape == (channels,):
            return array[None]
        if shape and array.size == shape[0] * channels and channels in (1, *shape[1:]):
            return array.reshape(-1, channels)
    elif shape in ((height, width), (height, width, channels)):
        return array[None]
    elif shape == (3, height, width) and channels == 3:
        raise InputError(
            f"{origin}: shape {shape} may be one image with channels first, or three grey ones. "
            "Use image.transpose(1, 2, 0) for the first, or images[..., None] for the second."
        )
    elif len(shape) == 3 and shape[1:] != (height, width) and shape[2] <= 4:
        return array[None]
    elif len(shape) in (3, 4):
        return array
    raise _misshapen(shape, spec, origin)


def _divisors(batch: np.ndarray, spec: InputSpec, origin: str) -> np.ndarray:
    """Return the divisor that brings each example to the training scale."""
    if batch.dtype == np.uint8:
        if spec.is_image and not spec.is_unit and not _is_bright(spec.low, spec.high):
            raise InputError(f"{origin} has bytes, {_scale_mismatch(spec)}")
        return np.full(len(batch), 255 if spec.is_unit else 1, np.float32)
    divisors = np.ones(len(batch), np.float32)
    if spec.is_image and spec.is_unit:
        low, high = _ranges(batch)
        divisors[_is_bright(low, high) | ((high > 1) & _are_bytes(batch, divisors))] = 255
        if batch.dtype == np.uint16:
            divisors[high > 255] = 65535
        is_blank = (low == 0) & (high == 0)
        scales, counts = np.unique(divisors[~is_blank], return_counts=True)
        if len(scales) > 1 and (scales[0] > 1 or counts[1:].sum() > _most_outliers(len(batch))):
            dark, bright = (np.argmax(~is_blank & (divisors == scale)) for scale in scales[:2])
            raise InputError(
                f"{origin}: example {dark} seems to run from 0 to {scales[0]:.0f}, but example "
                f"{bright} to {scales[1]:.0f}. Give them all as uint8, or as floats from 0 to 1."
            )
        divisors[is_blank] = scales[counts.argmax()] if len(scales) else 1
    return divisors


def _check_range(batch: np.ndarray, spec: InputSpec, origin: str) -> list[str]:
    """Refuse what is on another scale than training, and note what is merely out of its range."""
    low, high = _ranges(batch)
    is_bytes, peak = batch.dtype == np.uint8, max(-spec.low, spec.high)
    factor = 255 if is_bytes else 1
    has = f"{origin} has values from {low.min() * factor:.4g} to {high.max() * factor:.4g}"
    too_large = np.maximum(-low, high) > _FAR * peak
    if is_bytes:
        too_large &= peak < 2 / 255
    elif not spec.is_image:  # measurements may really have moved that far
        too_large &= spec.is_unit & _is_bright(low, high)
    could_be_unit = low.min() >= 0 and 0 < high.max() * factor <= 1 + 1e-6
    expects_more = _is_bright(spec.low * factor, spec.high * factor) and peak * factor > _FAR
    too_small = could_be_unit and expects_more and (spec.is_image or is_bytes or len(batch) >= 20)
    if too_small or (peak and (too_large.all() or too_large.sum() > _most_outliers(len(batch)))):
        raise InputError(f"{has}, {_scale_mismatch(spec)}")
    room = (spec.high - spec.low) / 2
    outside = (low < spec.low - room) | (high > spec.high + room)
    lacks_negatives = spec.is_image and could_be_unit and spec.low < -0.5
    if outside.mean() > 0.5 or lacks_negatives:
        return [f"{has}, but the training set from {spec.low:.4g} to {spec.high:.4g}."]
    return []


def _ranges(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each example."""
    divisor = 255 if batch.dtype == np.uint8 else 1
    low, high = batch.min((1, 2, 3)), batch.max((1, 2, 3))
    return low.astype(float) / divisor, high.astype(float) / divisor


def _is_bright(low: Any, high: Any) -> Any:
    return (high > _BRIGHT[0]) & (high <= _BRIGHT[1]) & (low >= -high / 8)


def _are_bytes(batch: np.ndarray, divisors: np.ndarray | int) -> np.ndarray:
    if batch.dtype == np.uint8:
        return np.ones(len(batch), bool)
    low, high = _ranges(batch)
    is_whole = batch.dtype.kind != "f" or (batch == np.rint(batch)).all((1, 2, 3))
    return is_whole & (low >= 0) & (high <= np.maximum(divisors, 255))


def _most_outliers(count: int) -> int:
    """Return how many of `count` examples may be outliers without counting as another scale."""
    return max(1, count // 10)


def _scale_mismatch(spec: InputSpec) -> str:
    return (
        f"but the training set has values from {spec.low:.4g} to {spec.high:.4g}, with bytes "
        "counted as /255. Give both as floats on one scale."
    )


def _misshapen(shape: tuple[int, ...], spec: InputSpec, origin: str) -> InputError:
    wanted = tuple(spec.shape) if spec.is_image else (spec.shape[2],)
    return InputError(f"{origin} has shape {shape}, which is not a batch of {wanted}, nor one.")
