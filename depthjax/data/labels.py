"""Sort, choose and match class names."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from depthjax.data.dataset import UNLABELLED, Dataset, Split, with_splits
from depthjax.data.spelling import clean, plainest, positions
from depthjax.errors import InputError, suggest

ClassChoice = Sequence[str | int] | Mapping[str, Sequence[str | int] | str | int]


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct names: numbers first, by value, then the rest."""

    def key(name: str) -> tuple[bool, float, str]:
        is_number = re.fullmatch(r"[-+]?\d+(\.\d+)?", name) is not None
        return not is_number, float(name) if is_number else 0.0, name

    return tuple(sorted(set(names), key=key))


def encode(names: list[str], place: Callable[[int], str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the classes, and each example's index into them. An empty name is no label."""
    classes = in_order(set(names) - {""})
    spellings: dict[str, str] = {}
    for name in classes:
        other = spellings.setdefault(plainest(name), name)
        if other != name:
            raise InputError(
                f"The labels {other!r} ({place(names.index(other))}) and {name!r} "
                f"({place(names.index(name))}) differ only in case or spelling. Write them alike "
                "if they are one class, or rename one."
            )
    index = {name: position for position, name in enumerate(classes)} | {"": UNLABELLED}
    return classes, np.array([index[name] for name in names], np.int32)


def class_map(choice: ClassChoice, available: Sequence[str]) -> dict[str, str]:
    """Return the class that each chosen label becomes. A mapping merges or renames labels."""
    mapping: dict[str, str] = {}
    for old, new in _pairs(choice):
        if old not in available:
            raise InputError(f"classes: there is no class {old!r}. {suggest(old, available)}")
        if mapping.setdefault(old, new) != new:
            raise InputError(f"classes: {old!r} is in both {mapping[old]!r} and {new!r}.")
    return mapping


def choose(dataset: Dataset, choice: ClassChoice | None) -> Dataset:
    """Keep only the chosen classes."""
    if not choice:
        return dataset
    mapping = class_map(choice, dataset.classes)
    classes = in_order(mapping.values())
    table = [classes.index(mapping[old]) if old in mapping else -1 for old in dataset.classes]
    splits = {name: _relabel(split, table) for name, split in dataset.splits.items()}
    return with_splits(replace(dataset, classes=classes), splits)


def indices(own: Sequence[str], classes: Sequence[str], choice: ClassChoice | None) -> list[int]:
    """Return the index of each of another set's classes in `classes`, or −1.

    `choice` is what made `classes`, perhaps by merging. Spelling does not matter.
    """
    merged = {name: name for name in classes} | dict(_pairs(choice or ()))
    targets = [classes.index(new) if new in classes else -1 for new in merged.values()]
    return [targets[place] if place >= 0 else -1 for place in positions(own, [*merged])]


def match(dataset: Dataset, classes: Sequence[str], choice: ClassChoice | None, name: str) -> Split:
    """Return another set's `train` split, with labels that are indices into `classes`.

    Its other classes are left out if `choice` made `classes`, and are otherwise refused.
    """
    split, table = dataset.train, indices(dataset.classes, classes, choice)
    is_unknown = np.array(table)[split.labels] < 0
    if is_unknown.all() or (is_unknown.any() and not choice):
        first = int(is_unknown.argmax())
        unknown = dataset.classes[split.labels[first]]
        raise InputError(
            f"{name} has the class {unknown!r} (first in example {first + 1}), which training "
            f"lacks. {suggest(unknown, classes)} Rename or leave out classes with the "
            "`classes` key of its [datasets] table."
        )
    return _relabel(split, table)


def present(choice: ClassChoice, available: Sequence[str]) -> ClassChoice:
    """Return the part of a choice of classes that another set has, under old or new names."""
    classes, kept = [new for _, new in _pairs(choice)], dict[str, list[str]]()
    for own, index in zip(available, indices(available, classes, choice), strict=True):
        if index >= 0:
            kept.setdefault(classes[index], []).append(own)
    if not kept:
        raise InputError(f"The source has none of the chosen classes, but {', '.join(available)}.")
    return kept


def _pairs(choice: ClassChoice) -> Iterator[tuple[str, str]]:
    """Yield each chosen label with the class that it becomes."""
    merged = choice if isinstance(choice, Mapping) else {name: name for name in choice}
    for new, olds in merged.items():
        for old in olds if isinstance(olds, list | tuple) else [olds]:
            yield clean(old), clean(new)


def _relabel(split: Split, table: Sequence[int]) -> Split:
    """Map labels through `table`. Leave out the classes that it makes negative."""
    labels = np.array([*table, UNLABELLED], np.int32)[split.labels]
    kept = (labels >= 0) | (split.labels == UNLABELLED)
    split = replace(split, labels=labels)
    return split if kept.all() else split.take(kept)
