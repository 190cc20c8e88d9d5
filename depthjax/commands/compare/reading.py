"""Read tables and .npz files of predictions into one table, with a row for each prediction."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from depthjax import host, limits
from depthjax.commands.compare.array_checks import per_example, predicted_classes
from depthjax.data.readers.table_files import is_table, read_table
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import header_key
from depthjax.errors import InputError, in_words

COLUMNS = ("method", "seed", "fold", "test_set", "example", "group", "label", "prediction")
_REQUIRED = ("example", "label", "prediction")
Arrays = dict[str, np.ndarray]


def files_in(paths: Sequence[Path]) -> list[Path]:
    """Return the files that were named, and the tables and .npz files of any folder that was."""
    found = []
    for path in (path.expanduser() for path in paths):
        if (path / "manifest.json").exists():
            raise InputError(f"{path} is a run folder. To compare its runs, use `depthjax report`.")
        files = sorted(path.glob("[!.~]*")) if path.is_dir() else [path]
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not (files := [file for file in files if _is_npz(file) or is_table(file)]):
            raise InputError(f"{path} is no table or .npz file, and holds none.")
        found += files
    return list({file.resolve(): file for file in found}.values())


def read(files: Sequence[Path]) -> pd.DataFrame:
    """Return the text of `COLUMNS` and of any others, indexed by file and row.

    Several .npz files that have a method in common are different test sets.
    """
    tables = {file: _read_npz(file) if _is_npz(file) else _read_table(file) for file in files}
    stems = [file.name.partition(".")[0] for file in files]
    names = stems if len(set(stems)) == len(files) else [str(file) for file in files]
    methods = Counter(m for file in filter(_is_npz, files) for m in tables[file].method.unique())
    for (file, table), name in zip(tables.items(), names, strict=True):
        is_own_set = _is_npz(file) and max(methods.values()) > 1
        defaults = {"method": name, "seed": "0", "test_set": name if is_own_set else "test"}
        tables[file] = table.assign(**{k: v for k, v in defaults.items() if k not in table})
    joined = pd.concat(tables.values(), keys=[str(file) for file in files]).fillna("")
    return joined.assign(**{name: "" for name in COLUMNS if name not in joined}).astype(str)


def _is_npz(file: Path) -> bool:
    return file.suffix.lower() == ".npz"


def _read_table(file: Path) -> pd.DataFrame:
    cells = read_table(file, ReadingOptions(limit=host.memory() // 2))
    table = pd.DataFrame({name: cells.text(name) for name in cells.frame})
    found = {header_key(column): column for column in table}
    for name in COLUMNS:
        if column := found.get(header_key(name)) or found.get(header_key(f"{name}s")):
            table = table.rename(columns={column: name})
    if missing := [name for name in _REQUIRED if name not in table]:
        raise InputError(
            f"{file} has no column {missing[0]!r}. A table of predictions has the columns method, "
            f"seed, example, label and prediction. This one has: {', '.join([*table][:20])}."
        )
    return table


def _read_npz(file: Path) -> pd.DataFrame:
    try:
        with np.load(file) as archive:
            size = sum(member.file_size for member in archive.zip.infolist())
            limits.at_most(f"The count of bytes that {file} unpacks to", size, host.memory() // 2)
            arrays = dict(archive)
    except InputError:
        raise
    except Exception as error:  # NumPy, zipfile and zlib each raise errors of their own
        raise InputError(f"Cannot read {file} as an .npz file ({in_words(error)}).") from None
    parts, rows = [], 0
    for columns, labels, groups, predictions in _npz_methods(file, arrays):
        labels = per_example(labels, f"{file}: labels")
        classes = predicted_classes(predictions, labels, f"{file}: {columns['method']!r}")
        limits.at_most("The count of predictions", rows := rows + classes.size, limits.PREDICTIONS)
        examples = {"example": np.arange(len(labels)), "label": labels}
        if groups is not None:
            examples["group"] = per_example(groups, f"{file}: groups", len(labels))
        shared = pd.DataFrame(examples).astype(str).assign(**columns)
        for seed, row in enumerate(classes):
            parts.append(shared.assign(seed=str(seed), prediction=pd.Series(row, dtype="string")))
    if not parts:
        raise InputError(
            f"{file} should hold `labels` and an array for each method. It has {[*arrays][:20]}."
        )
    return pd.concat(parts)


def _npz_methods(
    file: Path, arrays: Arrays
) -> Iterator[tuple[dict[str, str], np.ndarray, np.ndarray | None, np.ndarray]]:
    """Yield the names, labels, groups and predictions of each method on each test set."""
    if "labels" in arrays:
        for method in (name for name in arrays if name not in ("labels", "groups")):
            yield {"method": method}, arrays["labels"], arrays.get("groups"), arrays[method]
    sets = [name for name in arrays if f"{name}_labels" in arrays and "labels" not in arrays]
    models = per_example(arrays["models"], f"{file}: models") if sets and "models" in arrays else ()
    for name, (row, model) in itertools.product(sets, enumerate(models)):
        if arrays[name].shape[:1] != (len(models),):
            raise InputError(f"{file}: {name!r} needs a row for each of {len(models)} models.")
        about = arrays[f"{name}_labels"], arrays.get(f"{name}_groups")
        yield {"method": str(model), "test_set": name}, *about, arrays[name][row]
