"""Tell what kind of source was given, and load it."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import host
from depthjax.data import extraction, labels, sampling
from depthjax.data.dataset import Column, ColumnSchema, Dataset, with_splits
from depthjax.data.extraction import Extractor
from depthjax.data.geometry import Geometry, Window, reshape
from depthjax.data.inputs import as_declared
from depthjax.data.readers import binary, hugging_face
from depthjax.data.readers.arrays import from_arrays, read_npz
from depthjax.data.readers.folders import list_folder
from depthjax.data.readers.image_tables import list_images
from depthjax.data.readers.images import Catalogue, Entry, decode, is_image, usual_size
from depthjax.data.readers.measurements import read_measurements
from depthjax.data.readers.named import NAMES, read_named
from depthjax.data.readers.table_files import is_table, read_table
from depthjax.data.readers.tfds import read_tfds
from depthjax.data.reading_options import ReadingOptions
from depthjax.errors import InputError, suggest


def load(
    source: Any,
    *,
    label: str | None = None,
    group: str | None = None,
    drop: Sequence[str] | str = (),
    columns: Mapping[str, str] | None = None,
    read: Mapping[str, Any] | None = None,
    inputs: str | None = None,
    classes: labels.ClassChoice | None = None,
    max_per_group: int | None = None,
    max_examples: int | Mapping[str, int] | None = None,
    crop: Sequence[int] | None = None,
    pad: int = 0,
    image_size: int | Sequence[int] | None = None,
    grey: bool | None = None,
    window: Window | None = None,
    memory_gb: float | None = None,
    labelled: bool = True,
    like: ColumnSchema | Sequence[Column] | None = None,
    through: Extractor | None = None,
) -> Dataset:
    """Load a data set. Anything skipped or changed on the way is listed in its `notes`.

    Args:
        source: "digits", "mnist", "fashion_mnist", "cifar10" or "tfds:NAME"; the path of a
            folder, a table or an .npz; a DataFrame; a pair (images, labels); or a dict laid out
            as an .npz.
        label: A table's column of labels, or that feature of a TFDS set.
        group: The same for groups, which stay on one side of every split. "" means none.
        drop: Columns that are never features.
        columns: The type of some columns, "number", "category" or "date". These are features.
        read: How a table is written, as pandas' `read_csv` takes it: `sep`, `decimal`,
            `thousands`, `dayfirst`, `encoding`, `names` and `skiprows`; and Excel's `sheet_name`.
        inputs: "images", "vectors", "table" or "tokens". It is inferred by default.
        classes: The labels to keep, or a mapping from new classes to the labels they merge.
        max_per_group: Keep at most this many examples of each group, always the same ones.
        max_examples: Read only a fixed random sample of this many examples of each split, or of
            the splits in a mapping such as `{"train": 2000}`. The others are never decoded.
        crop: (left, top, right, bottom) in pixels, applied first.
        pad: Black pixels to add on every side, after cropping.
        image_size: (height, width), or one side, to resize to last.
        grey: True for one channel, False for three.
        window: The counts of 16-bit images that become black and white. By default they are
            found from the training split.
        memory_gb: The most GiB that the examples may take; by default half of the machine's.
        labelled: If False, examples without a label are kept, with the label −1, and the source
            may be a flat folder, a table without labels, or a bare array.
        like: Another table's `schema` or `columns`. Just these are read, and as the same kinds.
        through: What turns batches of images into features. Only the features are kept.

    Returns:
        The classes, the splits and the notes.

    Examples:
        >>> load("digits", classes=[3, 8], image_size=16).test.images.shape
        (70, 16, 16, 1)
    """
    options = ReadingOptions.checked(
        limit=int(memory_gb * 2**30) if memory_gb else host.memory() // 2,
        label=label,
        group=group,
        labelled=labelled,
        drop=[drop] if isinstance(drop, str) else drop or (),
        columns=columns or {},
        read=read or {},
        inputs=inputs,
        window=window,
        like=like if isinstance(like, ColumnSchema) else ColumnSchema(tuple(like or ())),
    )
    geometry, source = Geometry.checked(crop, pad, image_size, grey), locate(source, Path())
    geometry = replace(geometry, keeps_proportions=bool(through and through.keeps_proportions))
    try:
        found = _read(source, options)
        if classes and not labelled:  # the source may have few of them, or none
            classes = labels.present(classes, found.classes) if found.classes else None
        if isinstance(found, Catalogue):
            kept = labels.class_map(classes, found.classes) if classes else found.classes
            entries = [entry for entry in found.entries if entry.label in kept or not entry.label]
            found = sampling.sample_of_files(replace(found, entries=entries), max_examples)
            dataset = decode(found, geometry, options, through)
            dataset = as_declared(labels.choose(dataset, classes), inputs)
        else:
            dataset = as_declared(labels.choose(found, classes), inputs)
            dataset = sampling.sample_of_dataset(dataset, max_examples)
            dataset = _reshaped(dataset, geometry, options.limit, through)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or source}: {error.strerror}.") from None
    if max_per_group is not None and (labelled or dataset.train.groups is not None):
        dataset = sampling.capped_by_group(dataset, max_per_group)
    return replace(dataset, kind="vectors") if through else dataset


def size_of_files(source: Any, **options: Any) -> tuple[int, int] | None:
    """Return the usual size of a located source's images, if they are files to be decoded."""
    is_listed = isinstance(source, Path) and (source.is_dir() or is_table(source))
    if is_listed or str(source).startswith("tfds:"):
        with contextlib.suppress(OSError):  # `load` reports it
            found = _read(source, ReadingOptions.checked(limit=host.memory(), **options))
            return usual_size(found.entries) if isinstance(found, Catalogue) else None
    return None


def short_name(source: Any) -> str:
    """Return a name for a source that can be part of a file's name."""
    if not isinstance(source, str | os.PathLike):
        return "arrays"
    path = Path(source) if Path(source).name.strip(".") else Path(Path(source).resolve().name)
    return re.sub(r"\W+", "-", "-".join([*path.parts[-2:-1], path.stem])).strip("-") or "data"


def locate(source: Any, base: Path) -> Any:
    """Return a set's name in its usual spelling, or the path of `source`, counted from `base`."""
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


def _read(source: Any, options: ReadingOptions) -> Dataset | Catalogue:
    """Return the source's examples, or a list of its images if they have yet to be decoded."""
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), options)
    is_folder = isinstance(source, Path) and source.is_dir()
    table = read_table(source, options) if is_table(source) else None
    if table := table or (hugging_face.read_folder(source, options) if is_folder else None):
        has_images = not options.like.columns and options.inputs in (None, "images")
        return (has_images and list_images(table, options)) or read_measurements(table, options)
    keys = [k for k in ("label", "group", "drop", "columns", "read") if getattr(options, k)]
    if keys and options.labelled:
        raise InputError(f"`{keys[0]}` concerns a table's columns, but the source has none.")
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str):
        return from_arrays(*read_named(source, options.limit), source, options)
    if isinstance(source, Mapping):
        return from_arrays(source, [], "The source", options)
    if isinstance(source, Sequence) and len(source) == 2:
        return from_arrays({"images": source[0], "labels": source[1]}, [], "The source", options)
    if is_folder:
        arrays, notes = binary.read_idx_folder(source, options.limit)
        if not arrays:
            arrays, notes = binary.read_cifar_folder(source)
        if not arrays:
            return list_folder(source, options.labelled)
        return from_arrays(arrays, notes, str(source), options)
    if isinstance(source, Path) and source.suffix.lower() in (".npz", ".npy"):
        return from_arrays(read_npz(source, options.limit), [], str(source), options)
    if not options.labelled and isinstance(source, Path) and is_image(source.name):
        return Catalogue([Entry(source, str(source), source.name, "")], [])
    if not options.labelled and hasattr(source, "__array__"):
        return from_arrays({"images": source}, [], "The source", options)
    what = source if isinstance(source, Path) else f"A {type(source).__name__}"
    raise InputError(
        f"{what} is not a source. Give a folder, a .csv, .xlsx, .jsonl, .parquet or .npz, a "
        "DataFrame, or (images, labels)."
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
