"""Keep only some of a source's examples, always the same ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from depthjax.data.dataset import Dataset, Split, with_splits
from depthjax.data.readers.images import Catalogue
from depthjax.errors import InputError, require

MaxExamples = int | Mapping[str, int] | None
_SPLITS = ("train", "validation", "test")


def sample_of_dataset(dataset: Dataset, most: MaxExamples) -> Dataset:
    """Apply `max_examples` to a data set whose examples are in memory."""
    if most is None:
        return dataset
    kept, notes = _samples({name: len(split) for name, split in dataset.splits.items()}, most)
    splits = {name: split.take(kept[name]) for name, split in dataset.splits.items()}
    return with_splits(replace(dataset, notes=(*dataset.notes, *notes)), splits)


def sample_of_files(catalogue: Catalogue, most: MaxExamples) -> Catalogue:
    """Apply `max_examples` to images that have yet to be decoded."""
    if most is None:
        return catalogue
    listed = {name: [e for e in catalogue.entries if e.split == name] for name in _SPLITS}
    kept, notes = _samples({name: len(entries) for name, entries in listed.items()}, most)
    entries = [listed[name][row] for name in _SPLITS for row in kept[name]]
    return replace(catalogue, entries=entries, notes=[*catalogue.notes, *notes])


def _samples(
    sizes: dict[str, int], most: int | Mapping[str, int]
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return each split's rows, and the notes on what was left out.

    Labels play no part, so the sample of independent examples is independent. A larger sample
    begins with the smaller one, so it finds those examples' features in the cache.
    """
    limits = most if isinstance(most, Mapping) else dict.fromkeys(_SPLITS, most)
    is_valid = limits.keys() <= {*_SPLITS} and all(limit >= 1 for limit in limits.values())
    require(is_valid, "max_examples", most, "at least 1, for train, validation or test")
    rows, notes = {name: np.arange(size) for name, size in sizes.items()}, []
    for name, size in sizes.items():
        if (limit := limits.get(name, size)) < size:
            rows[name] = np.random.RandomState(0).permutation(size)[:limit]
            notes.append(f"max_examples kept {limit:,} of the {size:,} {name} examples")
    return rows, notes


def capped_by_group(dataset: Dataset, most: int) -> Dataset:
    """Apply `max_per_group`."""

    def cap(split: Split) -> Split:
        if split.groups is None or most < 1:
            raise InputError("max_per_group must be at least 1, and needs a source with groups.")
        order = np.random.RandomState(0).permutation(len(split))
        order = order[np.argsort(split.groups[order], kind="stable")]
        rank = np.arange(len(split)) - np.searchsorted(split.groups[order], split.groups[order])
        return split.take(np.sort(order[rank < most]))

    splits = {name: cap(split) for name, split in dataset.splits.items()}
    dropped = sum(map(len, dataset.splits.values())) - sum(map(len, splits.values()))
    note = f"max_per_group = {most} left out {dropped:,} examples"
    return with_splits(replace(dataset, notes=(*dataset.notes, note)), splits)
