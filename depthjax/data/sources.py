"""Telling what kind of source was given, and loading it."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import host
from depthjax.data import binary, extraction, labels
from depthjax.data.arrays import from_arrays, read_npz
from depthjax.data.assemble import assemble
from depthjax.data.cells import TABLE_SUFFIXES, read_table
from depthjax.data.dataset import Column, Dataset, Split, with_splits
from depthjax.data.extraction import Extractor
from depthjax.data.folders import list_folder
from depthjax.data.geometry import Geometry, reshape
from depthjax.data.images import Catalogue, Entry, decode, is_image, usual_size
from depthjax.data.measurements import read_measurements
from depthjax.data.named import NAMES, read_named
from depthjax.data.table import list_table
from depthjax.data.tfds import read_tfds
from depthjax.errors import InputError, suggest


def load(
    source: Any,
    *,
    label: str | None = None,
    group: str | None = None,
    classes: labels.ClassChoice | None = None,
    max_per_group: int | None = None,
    crop: Sequence[int] | None = None,
    pad: int = 0,
    image_size: int | Sequence[int] | None = None,
    grey: bool | None = None,
    memory_gb: float | None = None,
    labelled: bool = True,
    like: Sequence[Column] | None = None,
    through: Extractor | None = None,
) -> Dataset:
    """Load a data set. Anything skipped or changed on the way is listed in its `notes`.

    Args:
        source: "digits", "mnist", "fashion_mnist", "cifar10" or "tfds:NAME"; the path of a
            folder, a table or an .npz; a pair (images, labels); or a dict laid out as an .npz.
        label: A table's column of labels, or that feature of a TFDS set.
        group: The same for groups, which stay on one side of every split. "" means none.
        classes: The labels to keep, or a mapping from new classes to the labels they merge.
        max_per_group: Keep at most this many examples of each group, always the same ones.
        crop: (left, top, right, bottom) in pixels, applied first.
        pad: Black pixels to add on every side, after cropping.
        image_size: (height, width), or one side, to resize to last.
        grey: True for one channel, False for three.
        memory_gb: The most GiB that the images may take; by default half of the machine's.
        labelled: If False, examples without a label are kept, with the label −1, and the source
            may be a flat folder, a table without labels, or a bare array.
        like: Another table's `columns`. Just these are read, and as the same kinds.
        through: What turns batches of images into features. Only the features are kept.

    Returns:
        The classes, the splits and the notes.

    Examples:
        >>> load("digits", classes=[3, 8], image_size=16).test.images.shape
        (70, 16, 16, 1)
    """
    limit = int(memory_gb * 2**30) if memory_gb else host.memory() // 2
    geometry = _geometry(crop, pad, image_size, grey)
    source = locate(source, Path())
    try:
        found = _read(source, label, group, labelled, like, limit)
        if classes and not labelled:  # the source may have few of them, or none
            has = found.classes
            classes = labels.present(classes, has, "The source") if has else None
        if isinstance(found, Catalogue):
            dataset = _decoded(found, classes, geometry, limit, labelled, through)
        else:
            found = labels.choose(found, classes) if classes else found
            dataset, classes = _reshaped(found, geometry, limit, through), None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or source}: {error.strerror}.") from None
    if classes:
        dataset = labels.choose(dataset, classes)
    return dataset if max_per_group is None else _capped(dataset, max_per_group)


def size_of_files(source: Any, label: str | None, group: str | None) -> tuple[int, int] | None:
    """The usual size of a located source's images, if they are files that have to be decoded."""
    if not (has_columns(source) or (isinstance(source, Path) and source.is_dir())):
        return None
    with contextlib.suppress(OSError):  # `load` reports it
        if isinstance(found := _read(source, label, group, True, None, host.memory()), Catalogue):
            return usual_size(found.entries)
    return None


def short_name(source: Any) -> str:
    """A source as part of a file's name."""
    if not isinstance(source, str | os.PathLike):
        return "arrays"
    path = Path(source) if Path(source).name.strip(".") else Path(Path(source).resolve().name)
    return re.sub(r"\W+", "-", "-".join([*path.parts[-2:-1], path.stem])).strip("-") or "data"


def has_columns(source: Any) -> bool:
    """Whether `label` and `group` mean anything for a located source."""
    if isinstance(source, Path):
        return source.suffix.lower() in TABLE_SUFFIXES and not source.is_dir()
    return isinstance(source, str) and source.startswith("tfds:")


def locate(source: Any, base: Path) -> Any:
    """A set's name in its usual spelling, or the path that `source` means, counted from `base`."""
    if not isinstance(source, str | os.PathLike):
        return source
    if isinstance(source, str):
        if source.lower().startswith("tfds:"):
            return f"tfds:{source[5:]}"
        if (name := source.lower().replace("-", "_").replace("cifar_", "cifar")) in NAMES:
            return name
    text = str(source) if isinstance(source, os.PathLike) else os.path.expandvars(source)
    path = base / Path(text).expanduser()
    if text and path.exists():
        return path
    if unset := re.search(r"\$\{?(\w+)", text):
        raise InputError(f"{source} uses the variable {unset[1]}, which is not set.")
    hint = f" {suggest(text, NAMES)}" if re.fullmatch(r"[\w-]*", text) else ""
    raise InputError(f"There is no data set, file or folder {str(path)!r}.{hint}")


def _geometry(crop: Any, pad: int, size: Any, grey: bool | None) -> Geometry:
    size = (size, size) if isinstance(size, int) else size
    if size is not None and (len(size) != 2 or min(size) < 1):
        raise InputError(f"image_size must be a positive height and width, not {list(size)}.")
    if crop is not None and not (
        len(crop) == 4 and 0 <= crop[0] < crop[2] and 0 <= crop[1] < crop[3]
    ):
        raise InputError(f"crop must be left, top, right, bottom in pixels, not {list(crop)}.")
    if pad < 0:
        raise InputError(f"pad must not be negative, but is {pad}.")
    return Geometry(crop and tuple(crop), pad, size and tuple(size), grey)


def _read(
    source: Any,
    label: str | None,
    group: str | None,
    labelled: bool,
    like: Sequence[Column] | None,
    limit: int,
) -> Dataset | Catalogue:
    """The source's values, or a list of its images if they have yet to be decoded."""
    if not has_columns(source):
        if group or (label and labelled):
            raise InputError("`label` and `group` name columns, so they need a table or TFDS set.")
        return _without_columns(source, labelled, limit)
    if isinstance(source, str):
        return read_tfds(source.removeprefix("tfds:"), label, group, labelled, limit)
    table = read_table(source, [label or "", *(column.name for column in like or ())], limit)
    listing = None if like else list_table(table, label, group, labelled)
    return listing or read_measurements(table, label, group, labelled, like)


def _without_columns(source: Any, labelled: bool, limit: int) -> Dataset | Catalogue:
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str):
        arrays, notes = read_named(source, limit)
        return from_arrays(arrays, source, labelled, notes)
    if isinstance(source, Mapping):
        return from_arrays(source, "The source", labelled)
    if isinstance(source, Sequence) and len(source) == 2:
        return from_arrays({"images": source[0], "labels": source[1]}, "The source", labelled)
    if isinstance(source, Path) and source.is_dir():
        arrays, notes = binary.read_idx_folder(source, limit)
        if not arrays:
            arrays, notes = binary.read_cifar_folder(source)
        if not arrays:
            return list_folder(source, labelled)
        return from_arrays(arrays, str(source), labelled, notes)
    if isinstance(source, Path) and source.suffix.lower() in (".npz", ".npy"):
        return from_arrays(read_npz(source, limit), str(source), labelled)
    if not labelled and isinstance(source, Path) and is_image(source.name):
        return Catalogue([Entry(source, str(source), source.name, "")], [])
    if not labelled and hasattr(source, "__array__"):
        return from_arrays({"images": source}, "The source", labelled)
    what = source if isinstance(source, Path) else f"A {type(source).__name__}"
    raise InputError(
        f"{what} is not a source. Give a folder, .csv, .parquet, .npz or (images, labels)."
    )


def _reshaped(
    dataset: Dataset, geometry: Geometry, limit: int, through: Extractor | None
) -> Dataset:
    def reshaped(images: np.ndarray) -> np.ndarray:
        if through:
            return extraction.of_arrays(images, geometry, through)
        return reshape(images, geometry, limit)

    splits = {name: replace(s, images=reshaped(s.images)) for name, s in dataset.splits.items()}
    _, height, width, channels = dataset.train.images.shape
    found_shape = (*replace(geometry, size=None).size_of(height, width), channels)
    return with_splits(replace(dataset, found_shape=found_shape), splits)


def _decoded(
    listing: Catalogue,
    classes: labels.ClassChoice | None,
    geometry: Geometry,
    limit: int,
    labelled: bool,
    through: Extractor | None,
) -> Dataset:
    entries = listing.entries
    if classes:  # do not decode what will be left out
        kept = labels.class_map(classes, listing.classes)
        entries = [entry for entry in entries if entry.label in kept or not entry.label]
    if geometry.grey is None:
        geometry = replace(geometry, grey=listing.grey)
    images, notes, found_shape = decode(entries, geometry, limit, through)
    dataset = assemble(
        images,
        [entry.label for entry in entries],
        [entry.split for entry in entries],
        lambda index: entries[index].place,
        labelled=labelled,
        groups=[entry.group or "" for entry in entries] if entries[0].group else None,
        folds=[e.fold or "~" for e in entries] if any(e.fold for e in entries) else None,
        names=[entry.name for entry in entries],
        notes=listing.notes + notes,
    )
    return replace(dataset, roles=listing.roles, found_shape=found_shape)


def _capped(dataset: Dataset, most: int) -> Dataset:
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
