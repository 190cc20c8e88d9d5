"""Finding the examples that are exact or near copies of others.

Among independent points that vary in m dimensions, the nearest neighbour lies within a share r of
the distance to the k-th with a probability of about k·rᵐ. A near copy is nearer than chance allows.
"""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from depthjax.data import alignment, neighbours
from depthjax.data.dataset import as_floats, blocks, image_hashes

_CHANCE = 1e-3  # that an independent example passes for a near copy
# The most that r may be: against the next few neighbours, and against further ones, which counts
# when those few are copies too. Thumbnails need less room, having lost most of what a copy changes.
_FOR_IMAGES, _FOR_VECTORS = (0.25, 0.15), (0.4, 0.2)
_SIDE, _ALIGNED_SIDE = 16, 64  # the largest thumbnails, to compare as they are and to align
_BLOCK = 1024  # pairs that are compared at once

Selection = tuple[np.ndarray, np.ndarray]  # examples, and the rows of them that are searched
Distance = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Copies(NamedTuple):
    """For each example, whether it has an exact copy, and else whether it has a near one."""

    exact: np.ndarray
    near: np.ndarray


def find_copies(
    images: np.ndarray,
    among: np.ndarray | None = None,
    *,
    exact_only: bool = False,
    augment: Collection[str] = (),
) -> Copies:
    """Find which of `images` have a copy in `among`, or else in an earlier row of `images`.

    If `augment` names augmentations that mirror or shift images, a mirrored or shifted copy is a
    near copy too, since training would see it.
    """
    others = images if among is None else among
    exact, near = np.zeros((2, len(images)), bool)
    if not len(images) or not len(others):
        return Copies(exact, near)
    are_bytes = images.dtype == others.dtype == np.uint8
    hashes = fingerprints(others, are_bytes)
    distinct = np.sort(np.unique(hashes, return_index=True)[1])
    if among is None:
        exact = ~np.isin(np.arange(len(images)), distinct)
    else:
        exact = np.isin(fingerprints(images, are_bytes), hashes)
    if not exact_only and not exact.all() and len(distinct) > 3:
        fresh = np.flatnonzero(~exact)
        sets = [(others, distinct)] if among is None else [(images, fresh), (others, distinct)]
        with threadpool_limits(1, "blas"):  # small products crawl if a thread waits for a core
            is_image = min(images.shape[1:3]) >= 4
            near[fresh] = _near_images(sets, augment) if is_image else _near_vectors(sets)
    return Copies(exact, near)


def fingerprints(images: np.ndarray, as_bytes: bool = False) -> np.ndarray:
    """Hash each example, so that equal values get equal hashes whether bytes or floats."""
    if as_bytes:
        return image_hashes(images)
    floats = map(as_floats, blocks(images))
    # Adding zero turns −0.0 into 0.0. NaN too has many bit patterns.
    return np.concatenate([image_hashes(np.where(x == x, x + 0, np.nan)) for x in floats])


def _near_vectors(sets: list[Selection]) -> np.ndarray:
    points = _standardised(sets)
    return _near(points, neighbours.sketch(points[0], points[-1]), _euclidean, _FOR_VECTORS)


def _near_images(sets: list[Selection], augment: Collection[str]) -> np.ndarray:
    points = [_thumbnails(*one, _SIDE).reshape(len(one[1]), -1) for one in sets]
    near = _near(points, neighbours.sketch(points[0], points[-1]), _euclidean, _FOR_IMAGES)
    flip, shift = "flip" in augment, "shift" in augment or "affine" in augment
    if flip or shift:
        points = [_thumbnails(*one, _ALIGNED_SIDE, grey=True) for one in sets]
        spectra = [
            np.concatenate([alignment.spectra(block) for block in blocks(x)]) for x in points
        ]
        distance = functools.partial(alignment.aligned_distances, flip=flip, shift=shift)
        near |= _near(points, (spectra[0], spectra[-1]), distance, _FOR_IMAGES)
    return near


def _near(
    sets: list[np.ndarray],
    keys: tuple[np.ndarray, np.ndarray],
    distance: Distance,
    limits: tuple[float, float],
) -> np.ndarray:
    """Mark the points of the first set that nearly copy one of the second, or else an earlier one.

    Neighbours are looked up by their `keys`, and then judged by `distance`.
    """
    points, others, is_one_set = sets[0], sets[-1], len(sets) == 1
    near, most_dimensions = np.zeros(len(points), bool), _continuous_columns(points, others)

    def distances(rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
        parts = (slice(start, start + _BLOCK) for start in range(0, len(rows), _BLOCK))
        return np.concatenate([distance(points[rows[b]], others[partners[b]]) for b in parts])

    for rows, other_rows in neighbours.partitions(*keys):
        searched = keys[1][other_rows]
        found, squares = neighbours.nearest_by_bucket(
            searched if is_one_set else keys[0][rows], searched
        )
        found, buckets = other_rows[found], found.shape[1]
        allowed = found < rows[:, None] if is_one_set else np.ones_like(found, bool)
        nearest = distances(rows, found[np.arange(len(rows)), allowed.argmax(1)])
        nearest[~allowed.any(1)] = np.inf
        dimension = min(neighbours.intrinsic_dimension(squares), most_dimensions)
        for place, most in zip((min(2, buckets // 2), buckets // 2), limits, strict=True):
            rank = -buckets * math.log1p(-place / buckets)  # among all, of that bucket's nearest
            share = min(most, (_CHANCE / 2 / rank) ** (1 / dimension))
            near[rows] |= nearest < share * distances(rows, found[:, place])
    return near


def _euclidean(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.linalg.norm(points - others, axis=1)


def _continuous_columns(points: np.ndarray, others: np.ndarray) -> int:
    """Count the columns with many values. Rows that agree in the other columns do so by chance."""
    sample = np.concatenate([neighbours.sample(points), neighbours.sample(others)])
    values = 1 + (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(0)
    return max(1, int((values > min(10, len(others) // 2)).sum()))


def _thumbnails(images: np.ndarray, rows: np.ndarray, side: int, grey: bool = False) -> np.ndarray:
    """Make images small, grey, and of one brightness and contrast, which saving again preserves.

    Unless `grey` is set, channels other than RGB are kept, side by side.
    """
    height, width, channels = images.shape[1:]
    mixing = np.ones((channels, 1)) / channels if grey or channels == 3 else np.eye(channels)
    down = _pooling(height, side).T.astype(np.float32)
    across = np.kron(_pooling(width, side), mixing).astype(np.float32)

    def shrink(block: np.ndarray) -> np.ndarray:
        lines = block.astype(np.float32).reshape(-1, width * channels) @ across
        small = (down @ lines.reshape(len(block), height, -1)).astype(float)
        mean = small.mean((1, 2), keepdims=True)
        norms = np.linalg.norm(small - mean, axis=(1, 2), keepdims=True)
        # A plain image keeps its shade, which is all that it has.
        shade = np.tanh(as_floats(block[:, :1, :1, 0])) / math.sqrt(small[0].size)
        is_plain = norms <= 1e-5 * abs(mean)
        return np.where(is_plain, shade, (small - mean) / (norms + is_plain)).astype(np.float32)

    return np.concatenate([shrink(block) for block in blocks(images, rows)])


def _pooling(side: int, most: int) -> np.ndarray:
    """Return a matrix that averages runs of pixels. It halves them too, so that none overflows."""
    runs = np.eye(side)[np.arange(side) // math.ceil(side / most)]
    runs = runs[:, runs.any(0)]
    return runs / runs.sum(0) / 2


def _standardised(sets: list[Selection]) -> list[np.ndarray]:
    """Scale the vectors so that neither one column nor an outlier dominates the distance."""
    sample = np.concatenate([as_floats(x[neighbours.sample(rows)]) for x, rows in sets])
    sample = np.nan_to_num(sample.reshape(len(sample), -1)).astype(float)
    trimmed = max(1, len(sample) // 100)
    sample = np.sort(sample, axis=0)[trimmed:-trimmed]
    centre, scale = sample.mean(0), sample.std(0)
    varying = np.sort(scale[scale > 0])
    scale = np.maximum(scale, varying[(len(varying) - 1) // 2] if len(varying) else 1)
    dtype = np.float32 if len(scale) > 8 else float  # in few dimensions, neighbours are close

    def scaled(block: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(as_floats(block)).reshape(len(block), -1)
        return np.clip((values - centre) / scale, -1e3, 1e3).astype(dtype)

    return [np.concatenate([scaled(block) for block in blocks(*pair)]) for pair in sets]
