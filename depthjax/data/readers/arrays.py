"""Read data that comes as arrays, from Python or from an .npz or .npy."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import host
from depthjax.data.assemble import assemble
from depthjax.data.dataset import SPLIT_NAMES, Dataset, as_floats
from depthjax.data.geometry import FULL_WINDOW, to_8_bits
from depthjax.data.inputs import (
    as_images,
    choose_window,
    conform,
    scale_depends_on_the_set,
    spec_of,
)
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import clean
from depthjax.errors import InputError

_ROLES = {"x": "x", "images": "x", "y": "y", "labels": "y", "groups": "groups", "folds": "folds"}


def read_npz(path: Path, limit: int) -> dict[str, np.ndarray]:
    """Return the file's arrays. Pickled objects are refused, since loading them runs code."""
    try:
        if path.suffix.lower() == ".npy":
            return {"images": np.lib.format.open_memmap(path, "r")}
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > limit:
            raise ValueError(
                f"it needs {host.in_bytes(size)}, over the limit of {host.in_bytes(limit)}; save "
                "fewer or smaller images, or raise memory_gb"
            )
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as plain arrays: {str(error).rstrip('.')}.") from None


def from_arrays(
    arrays: Mapping[str, Any], notes: Sequence[str], origin: str, options: ReadingOptions
) -> Dataset:
    """Return a data set from `images, labels`, or from `x_train, y_train` and the like."""
    notes = [*notes]
    parts = _by_split_and_role(arrays, origin, options.labelled, notes)
    places = [(split, row) for split, part in parts.items() for row in range(_count(part, origin))]
    examples, window = {split: part["x"] for split, part in parts.items()}, FULL_WINDOW
    first, is_scale_inferred = next(iter(examples.values())), False
    if options.inputs in ("tokens", "vectors"):
        examples = {name: x.reshape(len(x), -1).astype(np.float32) for name, x in examples.items()}
    elif first.dtype == np.uint16 and first.ndim > 2:
        # A model of 8-bit images has the full window. To it, counts up to 255 are bytes.
        if options.window != FULL_WINDOW or first.max() > 255:
            window = choose_window([*first[:: 1 + len(first) // 256]], options.window, notes)
            deep = {name: x for name, x in examples.items() if x.dtype == np.uint16}
            examples |= {name: to_8_bits(x, window) for name, x in deep.items()}
        is_scale_inferred = True
    elif first.ndim > 2:
        is_scale_inferred = scale_depends_on_the_set(first, origin)
    elif first.dtype == np.uint8 and options.inputs is None and options.labelled:
        notes.append(
            f'{origin}: bytes are divided by 255, as pixels are. Set inputs = "tokens" for token '
            'ids, or inputs = "vectors" to keep their values.'
        )

    def column(role: str, absent: str) -> list[str] | None:
        """Return the role's values in all splits. `absent` is formatted with a split and row."""
        if role != "y" and not any(role in part for part in parts.values()):
            return None
        names, what = [], role.replace("y", "labels")
        for split, part in parts.items():
            if role in part:
                names += _names(part[role], f"{origin}: the {split} {what}", gaps=role == "y")
            else:
                names += [absent.format(split, row) for row in range(len(part["x"]))]
        return names

    dataset = assemble(
        _joined(examples, origin, notes),
        column("y", "") or [],
        [split for split, _ in places],
        lambda index: f"{origin}, {places[index][0]} example {places[index][1]}",
        labelled=options.labelled,
        groups=column("groups", "{} {}"),
        folds=column("folds", "~"),
        notes=notes,
    )
    return replace(dataset, window=window, inferred=("scale",) if is_scale_inferred else ())


def _by_split_and_role(
    arrays: Mapping[str, Any], origin: str, labelled: bool, notes: list[str]
) -> dict[str, dict[str, np.ndarray]]:
    """Sort the arrays by their names, so that "X_val" becomes ["validation"]["x"]."""
    parts: dict[str, dict[str, np.ndarray]] = {"train": {}, "validation": {}, "test": {}}
    if len(arrays) == 1 and not labelled:
        arrays = {"images": next(iter(arrays.values()))}
    unused = []
    for key, array in arrays.items():
        words = key.lower().split("_")
        roles = [_ROLES[word] for word in words if word in _ROLES]
        splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        if len(roles) != 1 or len(roles) + len(splits) != len(words):
            unused.append(key)
            continue
        part = parts[splits[0] if splits else "train"]
        if roles[0] in part:
            raise InputError(f"{origin}: {key} and another array play the same part.")
        try:
            part[roles[0]] = np.asarray(array)
        except ValueError:
            raise InputError(f"{origin}: the rows of {key} differ in shape. Pad them.") from None
    if unused:
        notes.append(f"{origin}: did not use {', '.join(unused)}")
    parts = {split: part for split, part in parts.items() if part}
    lacks_labels = labelled and not any("y" in part for part in parts.values())
    if not parts or lacks_labels or any("x" not in part for part in parts.values()):
        raise InputError(
            f"{origin} has {', '.join(arrays) or 'nothing'}, but needs images and labels, or "
            "x_train and y_train, with x_test and y_test if there is a test split."
        )
    return parts


def _joined(splits: dict[str, np.ndarray], origin: str, notes: list[str]) -> np.ndarray:
    """Return the splits' examples in one array, on the scale of the first split."""
    if len({array.shape[1:] for array in splits.values()}) > 1:
        shapes = {name: array.shape[1:] for name, array in splits.items()}
        raise InputError(f"{origin}: the splits' examples differ in shape: {shapes}.")
    parts = list(splits.values())
    if len(parts) == 1:
        return as_images(parts[0], origin)
    if len({part.dtype == np.uint8 for part in parts}) == 1:  # read alike, as one set
        ends = np.cumsum([len(part) for part in parts])[:-1]
        parts = np.split(as_images(np.concatenate(parts), origin), ends)
    else:
        parts[0] = as_images(parts[0], origin)
    spec = spec_of(parts[0], "vectors" if parts[0].shape[1:3] == (1, 1) else "images")
    for index, name in list(enumerate(splits))[1:]:
        given = parts[index]
        part, more = conform(given, spec, f"{origin}: the {name} split")
        is_float = given.dtype == part.dtype == np.float32 and given.shape == part.shape
        if not is_float or (part != given).any((1, 2, 3)).mean() > 0.5:  # else a few are wild
            parts[index] = part
        elif (part != given).any():
            continue
        notes += more
    if len({part.dtype for part in parts}) > 1:
        parts = [as_floats(part) for part in parts]
    return np.concatenate(parts)


def _count(part: Mapping[str, np.ndarray], origin: str) -> int:
    counts = {role: len(array) if array.ndim else 0 for role, array in part.items()}
    if len(set(counts.values())) > 1 or not counts["x"]:
        raise InputError(f"{origin}: each example needs one label, but the lengths are {counts}.")
    return counts["x"]


def _names(values: np.ndarray, what: str, gaps: bool) -> list[str]:
    """Return the values as text. With `gaps`, NaN and None become empty."""
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.ndim != 1:
        raise InputError(f"{what} have shape {values.shape}; give one for each example.")
    if values.dtype.kind == "f":
        absent = np.isnan(values) & gaps
        whole = absent | ((abs(values) < np.float64(2**63)) & (values == np.round(values)))
        if not whole.all():
            row = np.argmin(whole)
            raise InputError(f"{what} must be whole numbers, but example {row} has {values[row]}.")
        values = np.where(absent, "", np.nan_to_num(values).astype(np.int64).astype(str))
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8")
    return ["" if gaps and (v is None or v != v) else clean(v) for v in values.tolist()]
