"""Dividing the training split into folds, held-out parts and subsets, all as row indices.

The test part, the folds and the validation part are the same for every seed. Draws use
`RandomState`, whose streams NumPy promises never to change.
"""

import hashlib
import warnings
import zlib

import numpy as np

from depthjax.data.dataset import Dataset, Split
from depthjax.errors import InputError


def hold_out(
    split: Split, among: np.ndarray, fraction: float, *, equal_chance: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Split the rows `among` into those kept and about `fraction` of them held out.

    The split is stratified by class and keeps each group whole. Rounding each class's share would
    never hold out a very rare class or a very large group, and the test error would be too low.
    Where that matters, a draw that gives every example the same chance is used instead. Only
    restoring a run whose record says that it was split without it sets `equal_chance=False`.
    """
    # A unit is a group, or else a single example. A group counts for its first example's class.
    names = np.arange(len(among)) if split.groups is None else split.groups[among]
    _, first, unit_of, sizes = np.unique(names, True, True, True)
    if len(first) < 2:
        raise InputError("There are too few examples, or groups, to hold any out.")
    labels = np.unique(split.labels[among[first]], return_inverse=True)[1]
    held = _rounded_shares(labels, sizes, fraction)
    if equal_chance and not _is_representative(held, labels, sizes, fraction):
        held = _systematic_sample(labels, fraction)
    return among[~held[unit_of]], among[held[unit_of]]


def _rounded_shares(labels: np.ndarray, sizes: np.ndarray, fraction: float) -> np.ndarray:
    """Choose `fraction` of each class, rounded to whole units, as a mask over the units."""
    # Spread each class's units evenly over (0, 1), in random order, and cut that line.
    random, position = np.random.RandomState(0), np.empty(len(labels))
    for label in np.unique(labels):
        units = random.permutation(np.flatnonzero(labels == label))
        position[units] = (np.cumsum(sizes[units]) - sizes[units] / 2) / sizes[units].sum()
    order = np.argsort(position, kind="stable")
    count = 1 + np.argmin(np.abs(np.cumsum(sizes[order])[:-1] - fraction * sizes.sum()))
    return np.isin(np.arange(len(labels)), order[:count])


def _is_representative(
    held: np.ndarray, labels: np.ndarray, sizes: np.ndarray, fraction: float
) -> bool:
    """Return whether rounding left every example's chance within a tenth of `fraction`.

    The classes' rounding errors together must also stay below the held-out part's sampling error.
    """
    due = fraction * np.bincount(labels, sizes)
    off = np.abs(np.bincount(labels, sizes * held) - due)
    favours_small_groups = sizes.min() < sizes.max() and (sizes > 0.2 * due[labels]).any()
    is_close = (off <= 0.1 * due + 1e-9).all() and off.sum() <= np.sqrt(due.sum() * sizes.max())
    return bool(is_close and not favours_small_groups)


def _systematic_sample(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Choose each unit with probability `fraction`, as a mask over the units.

    The units are lined up by class, and taken at even steps from a random start. Classes too rare
    to be due a whole unit are pooled into one stratum, so they are sampled as fresh data would be.
    """
    random = np.random.RandomState(zlib.crc32(labels.astype("<i8").tobytes()))
    strata = np.where(np.bincount(labels)[labels] * fraction < 1, -1, labels)
    order = random.permutation(len(labels))
    order = order[np.argsort(strata[order], kind="stable")]
    steps = np.floor(random.uniform() + fraction * np.arange(len(labels) + 1))
    held = np.zeros(len(labels), bool)
    held[order] = np.diff(steps) > 0
    if held.all() or not held.any():  # each side needs a unit
        held[random.randint(len(held))] ^= True
    return held


def hold_out_by_content(
    identities: np.ndarray, among: np.ndarray, fraction: float, purpose: str
) -> tuple[np.ndarray, np.ndarray]:
    """Split as `hold_out` does, but by a hash of each example's identity.

    An example then stays on its side when others are added.
    """
    draws = [hashlib.sha256(f"{purpose} {identities[row]}".encode()).digest()[:4] for row in among]
    held = np.frombuffer(b"".join(draws), ">u4") < fraction * 2**32
    if held.all() or not held.any():
        raise InputError("There are too few examples, or groups, to hold any out.")
    return among[~held], among[held]


def assign_folds(split: Split, count: int) -> np.ndarray:
    """Return each example's fold: the source's own, or else stratified with groups kept whole."""
    if split.folds is not None:
        given, folds = np.unique(split.folds, return_inverse=True)
        if len(given) != count:
            raise InputError(f"data.folds is {count}, but the source gives {len(given)} folds.")
        _refuse_crossing(split.groups, folds, "folds")
        return folds
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    kind = StratifiedKFold if split.groups is None else StratifiedGroupKFold
    folds = np.empty(len(split), int)
    try:
        with warnings.catch_warnings(action="ignore"):  # a rare class may be missing from a fold
            parts = kind(count, shuffle=True, random_state=0).split(
                folds, split.labels, split.groups
            )
            for fold, (_, held) in enumerate(parts):
                folds[held] = fold
    except ValueError as error:
        raise InputError(f"data.folds: cannot make {count} folds. {error}") from None
    if len(np.unique(folds)) < count:
        raise InputError(f"data.folds: there are too few groups for {count} folds.")
    return folds


def check_groups(dataset: Dataset) -> None:
    """Refuse a source whose own splits share a group."""
    splits = [split for split in dataset.splits.values() if split.groups is not None]
    if len(splits) > 1:
        groups = np.concatenate([split.groups for split in splits if split.groups is not None])
        parts = np.repeat(np.arange(len(splits)), [len(split) for split in splits])
        _refuse_crossing(groups, parts, "splits")


def _refuse_crossing(groups: np.ndarray | None, parts: np.ndarray, kind: str) -> None:
    home: dict[str, int] = {}
    for group, part in zip([] if groups is None else groups.tolist(), parts, strict=False):
        if home.setdefault(group, part) != part:
            raise InputError(
                f"The group {group!r} lies in two of the source's {kind}, so it would be both "
                'trained and tested on. Move it, or set group = "" to ignore groups.'
            )


def shuffled(
    labels: np.ndarray, among: np.ndarray, seed: int, balance: bool, imbalance: float = 1
) -> np.ndarray:
    """Shuffle the rows `among` by the seed. Training subsets are prefixes, so they are nested.

    With `balance`, the classes take turns until the smallest runs out. With an `imbalance` r, class
    k of K then keeps the share r^(−k/(K−1)) of its rows, and at least one (Cao and others 2019).
    The number of rows does not depend on the seed.
    """
    order = np.random.RandomState([seed, 1]).permutation(among)
    if not balance and imbalance == 1:
        return order
    queues = [order[labels[order] == label] for label in np.unique(labels[among])]
    if balance:
        least = min(map(len, queues))
        queues = [queue[:least] for queue in queues]
    if imbalance == 1:
        return np.stack(queues, axis=1).ravel()
    shares = np.geomspace(1, 1 / imbalance, len(queues))
    queues = [q[: max(1, round(share * len(q)))] for q, share in zip(queues, shares, strict=True)]
    # Spread each class evenly along the order, so that every prefix has the same long tail.
    positions = np.concatenate([np.arange(len(queue)) / len(queue) for queue in queues])
    return np.concatenate(queues)[np.argsort(positions, kind="stable")]


def with_noise(labels: np.ndarray, classes: int, share: float, seed: int) -> np.ndarray:
    """Return `labels` with `share` of them changed to another class, drawn uniformly."""
    random, noisy = np.random.RandomState([seed, 4]), labels.copy()
    moved = random.permutation(len(labels))[: round(share * len(labels))]
    noisy[moved] = (labels[moved] + random.randint(1, classes, len(moved))) % classes
    return noisy


def batch_indices(
    subset: np.ndarray, seed: int, batch_size: int, start: int, stop: int
) -> np.ndarray:
    """Return the rows of each batch from step `start` to `stop`, reshuffling at every epoch."""
    first, last, size = start * batch_size, stop * batch_size, len(subset)
    passes = range(first // size, (last - 1) // size + 1)
    random, orders = np.random.RandomState(0), []
    for number in passes:
        random.seed([seed, 2, number])  # ten times faster than making a new one
        orders.append(random.permutation(subset))
    return np.concatenate(orders)[first % size :][: last - first].reshape(-1, batch_size)
