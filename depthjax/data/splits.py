"""Dividing the training split into folds, held-out parts and subsets. Everything is indices.

The test part, the folds and the validation part are the same for every seed. Draws use
`RandomState`, whose streams NumPy promises never to change.
"""

import hashlib
import warnings

import numpy as np

from depthjax.data.dataset import Dataset, Split
from depthjax.errors import InputError


def hold_out(split: Split, among: np.ndarray, fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """`among` as a rest and about `fraction` of it, stratified, with no group in both."""
    unit_of = np.arange(len(among)) if split.groups is None else split.groups[among]
    _, first, unit_of, sizes = np.unique(unit_of, True, True, True)
    if len(first) < 2:
        raise InputError("There are too few examples, or groups, to hold any out.")
    # Spread each class's units evenly over (0, 1), in random order, and cut that line.
    random, labels = np.random.RandomState(0), split.labels[among[first]]
    position = np.empty(len(first))
    for label in np.unique(labels):
        members = random.permutation(np.flatnonzero(labels == label))
        position[members] = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
    order = np.argsort(position, kind="stable")
    count = 1 + np.argmin(np.abs(np.cumsum(sizes[order])[:-1] - fraction * len(among)))
    held = np.isin(unit_of, order[:count])
    return among[~held], among[held]


def hold_out_by_content(
    identities: np.ndarray, among: np.ndarray, fraction: float, purpose: str
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`, but each example's side follows from its identity alone, so it stays on that
    side when others are added."""
    draws = [hashlib.sha256(f"{purpose} {identities[row]}".encode()).digest()[:4] for row in among]
    held = np.frombuffer(b"".join(draws), ">u4") < fraction * 2**32
    if held.all() or not held.any():
        raise InputError("There are too few examples, or groups, to hold any out.")
    return among[~held], among[held]


def assign_folds(split: Split, count: int) -> np.ndarray:
    """Each example's fold: the source's own if it has them, else stratified with groups whole."""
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


def shuffled(labels: np.ndarray, among: np.ndarray, seed: int, balance: bool) -> np.ndarray:
    """`among` in the seed's order. A subset is a prefix of it, so subsets are nested.

    With `balance` the classes take turns until the smallest runs out.
    """
    order = np.random.RandomState([seed, 1]).permutation(among)
    if not balance:
        return order
    queues = [order[labels[order] == label] for label in np.unique(labels[among])]
    least = min(map(len, queues))
    return np.stack([queue[:least] for queue in queues], axis=1).ravel()


def with_noise(labels: np.ndarray, classes: int, share: float, seed: int) -> np.ndarray:
    """`labels`, with that share of them moved to another class, drawn uniformly."""
    random, noisy = np.random.RandomState([seed, 4]), labels.copy()
    moved = random.permutation(len(labels))[: round(share * len(labels))]
    noisy[moved] = (labels[moved] + random.randint(1, classes, len(moved))) % classes
    return noisy


def batch_indices(
    subset: np.ndarray, seed: int, batch_size: int, start: int, stop: int
) -> np.ndarray:
    """The examples of steps `start` to `stop`: endless passes over `subset`, each reshuffled."""
    first, last, size = start * batch_size, stop * batch_size, len(subset)
    passes = range(first // size, (last - 1) // size + 1)
    random, orders = np.random.RandomState(0), []
    for number in passes:
        random.seed([seed, 2, number])  # ten times faster than making a new one
        orders.append(random.permutation(subset))
    return np.concatenate(orders)[first % size :][: last - first].reshape(-1, batch_size)
