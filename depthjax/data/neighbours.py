"""A fast approximate search for each point's neighbours at several ranks at once."""

import math
from collections.abc import Iterator

import numpy as np

_BUCKETS = 64
_BLOCK = 256  # points whose distances are computed at once
_SKETCH = 31  # dimensions
_SAMPLE = 1000
_EXHAUSTIVE = 2**16  # up to this many points, every pair is compared
_LEAF, _TREES = 4096, 2


def sample(rows: np.ndarray) -> np.ndarray:
    """Return at most a thousand evenly spaced rows."""
    return rows[:: math.ceil(len(rows) / _SAMPLE)]


def sketch(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Project both sets onto the main axes of `others`, found by a randomised range finder."""
    if others.shape[1] <= _SKETCH:
        return points, others
    centred = sample(others) - np.median(sample(others), axis=0)
    axes = np.random.RandomState(0).normal(size=(centred.shape[1], _SKETCH))
    for _ in range(2):
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    projected = others @ axes.astype(others.dtype)
    return projected if points is others else points @ axes.astype(points.dtype), projected


def partitions(points: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of `points` and of `others` that are worth searching together, in order.

    Small sets are searched whole. Large ones are cut into the leaves of random projection trees,
    so that the cost grows in proportion to their size. A close pair that one tree separates is
    very likely together in the other.
    """
    random, everything = np.random.RandomState(0), (np.arange(len(points)), np.arange(len(others)))
    if len(others) <= _EXHAUSTIVE:
        yield everything
        return
    nodes = [everything] * _TREES
    while nodes:
        own, other = nodes.pop()
        if len(other) <= _LEAF:
            yield own, other
            continue
        direction = np.asarray(random.normal(size=others.shape[1]), others.dtype)
        along = others[other] @ direction
        order = np.argsort(along, kind="stable")
        low, high = (np.sort(other[half]) for half in np.array_split(order, 2))
        if points is others:
            nodes += [(low, low), (high, high)]
        else:
            is_low = points[own] @ direction < along[order[len(low)]]
            nodes += [pair for pair in ((own[is_low], low), (own[~is_low], high)) if len(pair[0])]


def nearest_by_bucket(points: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each point's nearest neighbour in each random bucket of `others`, nearest first.

    This costs no more than finding the single nearest, and also samples the further neighbours.
    The second result has the squared distances. If the two sets are one array, a point is not its
    own neighbour, and rows far below it are not searched.
    """
    buckets, is_same = min(_BUCKETS, max(3, len(others) // 16)), points is others
    found = np.empty((len(points), buckets), np.int32)
    squares = np.empty(found.shape, np.float32)
    # Each run of rows gives one row to each bucket, so a bucket's rows are in order.
    runs = np.arange(len(others)) // buckets
    turns = np.random.RandomState(0).randint(buckets, size=len(others))
    bucket_of = (np.arange(len(others)) + turns[runs]) % buckets
    contents = [np.flatnonzero(bucket_of == bucket) for bucket in range(buckets)]
    # With these columns, one product gives |y|² − 2x·y.
    lifted = np.column_stack([-2 * others, (others**2).sum(1)])
    columns = [np.ascontiguousarray(lifted[content].T) for content in contents]
    for start in range(0, len(points), _BLOCK):
        block = points[start : start + _BLOCK]
        rows, norms = np.arange(len(block)), (block**2).sum(1)
        block = np.column_stack([block, np.ones_like(norms)])
        reach = (start + 16 * _BLOCK) // buckets if is_same else None
        for bucket, content in enumerate(contents):
            scores = block @ columns[bucket][:, :reach]
            if is_same:
                own = rows[bucket_of[start + rows] == bucket]
                scores[own, runs[start + own]] = np.inf
            best = scores.argmin(1)
            found[start + rows, bucket] = content[best]
            squares[start + rows, bucket] = scores[rows, best] + norms
    order = np.argsort(squares, axis=1)
    return np.take_along_axis(found, order, axis=1), np.take_along_axis(squares, order, axis=1)


def intrinsic_dimension(squares: np.ndarray) -> float:
    """Estimate the dimension m from the squared distances that `nearest_by_bucket` returns.

    The m-th power of a bucket's least distance is exponentially distributed.
    """
    buckets = squares.shape[1]
    places = np.array([buckets // 2, buckets - 1 - buckets // 8])
    inner, outer = np.maximum(squares[:, places], 1e-30).astype(float).T
    ranks = -np.log1p(-(places + 0.7) / (buckets + 0.4))  # the medians of those order statistics
    growth = float(np.median(np.log(outer / inner))) / 2
    return max(1, math.log(ranks[1] / ranks[0]) / growth) if growth > 0 else math.inf
