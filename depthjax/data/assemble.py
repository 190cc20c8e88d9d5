"""Build a `Dataset` from the examples that a reader found."""

from collections.abc import Callable, Sequence

import numpy as np

from depthjax.data import labels as label_names
from depthjax.data.dataset import UNLABELLED, Dataset, InputKind, Split, with_splits
from depthjax.errors import InputError

Texts = Sequence[str] | np.ndarray


def assemble(
    images: np.ndarray,
    labels: Texts,
    splits: Texts,
    place: Callable[[int], str],
    *,
    labelled: bool,
    groups: Texts | None = None,
    folds: Texts | None = None,
    names: Texts | None = None,
    notes: Sequence[str] = (),
) -> Dataset:
    """Divide the examples into splits. `place(i)` says where example i came from.

    An empty label means that the example has none. If `labelled`, such examples are left out.
    """
    split_of = np.asarray(splits, object)
    labels, notes = _read_minus_one(np.array(labels, object), split_of, place, labelled, [*notes])
    classes, codes = label_names.encode(labels, place)
    everything = Split(
        images,
        codes,
        None if groups is None else np.array(groups, str),
        None if folds is None else label_names.encode([*folds], place)[1],
        None if names is None else np.array(names, str),
    )
    kept = (codes != UNLABELLED) | (not labelled)
    if not kept.any():
        raise InputError(f"{place(0)} has no label, and neither has any other example.")
    if not kept.all():
        first_place = place(int(np.argmin(kept)))
        notes.append(f"Left out {(~kept).sum():,} examples without a label, first {first_place}.")
    parts = {
        name: everything.take(selector(kept & (split_of == name)))
        for name in set(split_of[kept].tolist())
    }
    if "train" not in parts:
        if len(parts) > 1 and labelled:
            raise InputError(f"{place(0)}: there are validation and test examples, but no train.")
        parts = {"train": everything.take(selector(kept))}  # a set that serves for testing
    unknown = kept & ~np.isin(codes, parts["train"].labels)
    if labelled and unknown.any():
        first = int(np.argmax(unknown))
        raise InputError(
            f"{place(first)}: the {splits[first]} class {labels[first]!r} has no training example."
        )
    kind: InputKind = "vectors" if images.shape[1:3] == (1, 1) else "images"
    return with_splits(Dataset(classes, everything, notes=tuple(notes), kind=kind), parts)


def some(items: Sequence[object], most: int = 5) -> str:
    """Return the first few items of a list, for a note."""
    return ", ".join(map(str, items[:most])) + (", …" if len(items) > most else "")


def _read_minus_one(
    labels: np.ndarray,
    split_of: np.ndarray,
    place: Callable[[int], str],
    labelled: bool,
    notes: list[str],
) -> tuple[list[str], list[str]]:
    """Read the label −1 as no label where that is evident, and otherwise as a class."""
    marked = (labels == "-1") | (labels == "-1.0")
    others = {name.removesuffix(".0") for name in set(labels[~marked])} - {""}
    if marked.any():
        has = f"{marked.sum():,} examples have the label -1, first {place(int(marked.argmax()))}."
        trained = set(split_of[~marked]) if "train" in split_of[~marked] else {*split_of}
        is_secret = not trained & set(split_of[marked])  # whole splits, beside a labelled one
        if is_secret or (not labelled and (not others or {"0", "2"} <= others)):
            labels[marked] = ""
            notes.append(f"{has} It was read as no label.")
        elif others not in ({"1"}, {"+1"}, {"1", "+1"}):
            notes.append(
                f"{has} It was read as a class. If it means no label, list the others in `classes`."
            )
    return labels.tolist(), notes


def selector(mask: np.ndarray) -> np.ndarray | slice:
    """Return the mask's indices, as a slice if they are consecutive, which avoids a copy."""
    where = np.flatnonzero(mask)
    is_run = len(where) and where[-1] - where[0] + 1 == len(where)
    return slice(where[0], where[-1] + 1) if is_run else where
