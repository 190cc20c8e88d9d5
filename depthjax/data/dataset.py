"""A data set in memory."""

import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from depthjax.data.geometry import FULL_WINDOW, Window

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
UNLABELLED = -1

InputKind = Literal["images", "vectors", "table", "tokens"]


def words(name: str) -> list[str]:
    """Return the words of a name such as "seg_train", "PublicTest" or "test1", in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named(name: str) -> str | None:
    """Return the split that a name such as "val" or "training_set" stands for, if just one."""
    stems = (re.sub(r"(data)?(set|images)?$", "", word) for word in words(name))
    found = {SPLIT_NAMES[stem] for stem in stems if stem in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


class Column(NamedTuple):
    """A table's feature: numbers, days since 1970, or indices into categories. NaN is a gap."""

    name: str
    categories: tuple[str, ...] | None = None
    is_date: bool = False

    @property
    def kind(self) -> str:
        return "date" if self.is_date else "number" if self.categories is None else "category"


@dataclass(frozen=True)
class ColumnSchema:
    """How a table was read: its features, its label and group columns, and its `read` options."""

    columns: tuple[Column, ...] = ()
    label: str | None = None
    group: str | None = None
    read: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Split:
    """Examples with their labels.

    Attributes:
        images: (N, height, width, channels); uint8 for ordinary images, int32 for token ids,
            and else float32. Examples that are not images have height and width 1.
        labels: Indices into the data set's classes, or −1 for an example without a label.
        groups: A name for each example, such as its person, or None.
        folds: The fold of each example, counted from 0, or None.
        names: Each example's file, or its id or row in a table, or None.
    """

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    folds: np.ndarray | None = None
    names: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray | slice) -> "Split":
        """Return the examples at `indices`."""
        groups, folds, names = (
            None if array is None else array[indices]
            for array in (self.groups, self.folds, self.names)
        )
        return Split(self.images[indices], self.labels[indices], groups, folds, names)

    @cached_property
    def digest(self) -> str:
        """A hash of the examples, labels, groups and folds, but not of the names."""
        sha = hashlib.sha256()
        for array in (self.images, self.labels, self.groups, self.folds):
            sha.update(repr(None if array is None else (array.shape, array.dtype.str)).encode())
            for block in () if array is None else blocks(array):
                sha.update(np.ascontiguousarray(block).data)
        return sha.hexdigest()


@dataclass(frozen=True, eq=False)
class Dataset:
    """A loaded source.

    Attributes:
        classes: The sorted class names.
        notes: Whatever was skipped or changed in loading.
        kind: Whether the examples are images, vectors, a table's rows or token ids.
        notices: Those of the notes that a run stores, and that its report repeats.
        schema: How a table was read.
        roles: A description of how each of a table's columns was read.
        found_shape: The commonest shape of an example before `image_size` and `grey`.
        window: The 16-bit counts that became black and white.
        inferred: What was decided from all the images together: "size", "colour" or "scale".
    """

    classes: tuple[str, ...]
    train: Split
    validation: Split | None = None
    test: Split | None = None
    notes: tuple[str, ...] = ()
    kind: InputKind = "images"
    notices: tuple[str, ...] = ()
    schema: ColumnSchema = field(default_factory=ColumnSchema)
    roles: dict[str, str] = field(default_factory=dict)
    found_shape: tuple[int, ...] | None = None
    window: Window = FULL_WINDOW
    inferred: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...] | None:
        """For a table of measurements, what the last axis of the splits' `images` holds."""
        return self.schema.columns if self.kind == "table" else None

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that exist, by name."""
        every = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in every.items() if split is not None}


def tagged(rows: np.ndarray, columns: tuple[Column, ...]) -> np.ndarray:
    """Attach a table's columns to the dtype of its raw rows, which slices and copies keep.

    A trained model can then tell raw rows from encoded ones, which may have the same shape.
    """
    return rows.view(np.dtype(np.float32, metadata={"columns": columns}))


def columns_of(rows: np.ndarray) -> tuple[Column, ...] | None:
    """Return the columns that `tagged` attached, if any."""
    metadata = rows.dtype.metadata
    return metadata.get("columns") if metadata else None


def blocks(examples: Any, rows: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """Yield the examples, or those at `rows`, in blocks that fit in the processor's cache."""
    count = max(1, 2**17 // math.prod(examples.shape[1:]))
    for start in range(0, len(examples if rows is None else rows), count):
        yield examples[slice(start, start + count) if rows is None else rows[start : start + count]]


def as_floats(images: np.ndarray) -> np.ndarray:
    """Return float32 values, with bytes divided by 255."""
    is_bytes = images.dtype == np.uint8
    return images / np.float32(255) if is_bytes else images.astype(np.float32, copy=False)


def image_hashes(images: np.ndarray) -> np.ndarray:
    """Return a number for each image, which is the same for identical ones."""
    digests = (hashlib.sha256(image.tobytes()).digest()[:8] for image in images)
    return np.frombuffer(b"".join(digests), np.uint64)


def with_splits(dataset: Dataset, splits: dict[str, Split]) -> Dataset:
    """Return `dataset` with other splits. An empty validation or test split becomes None."""
    return replace(
        dataset,
        train=splits["train"],
        validation=splits.get("validation") or None,
        test=splits.get("test") or None,
    )
