"""Read a table with a row for each image, which is a file or is stored in the table."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from depthjax.data.assemble import some
from depthjax.data.dataset import ColumnSchema, split_named, words
from depthjax.data.geometry import Box
from depthjax.data.readers.folders import children
from depthjax.data.readers.headers import FILE, LABEL
from depthjax.data.readers.images import Catalogue, Entry, is_image
from depthjax.data.readers.roles import GROUP, ColumnRoles, named_label
from depthjax.data.readers.table_files import Table
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import boolean, clean, header_key, number
from depthjax.errors import InputError

_CORNERS = (
    ("left", "top", "right", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_EXTENTS = (("x", "y", "width", "height"), ("left", "top", "width", "height"), ("x", "y", "w", "h"))
_ID_WORDS = {"id", "image", "img", "file", "filename", "photo", "name"}
_DEPTH = 3  # of the folders that are searched for a bare name, as in train/train/CLASS


def list_images(table: Table, options: ReadingOptions) -> Catalogue | None:
    """Return the images that the table lists, or None if none of its columns holds images."""
    paths = PathResolver(table.origin)
    dropped = [table.require(name, "drop") for name in options.drop]
    kept = [name for name in table.frame if name not in dropped]
    if (file := _image_column(table, kept, paths)) is None:
        return None
    sides = next((s for s in _CORNERS + _EXTENTS if all(table.find([n]) in kept for n in s)), ())
    box = [table.require(side, "The crop box") for side in sides]
    roles, label, labels = _labels(table, file, [file, *box, *dropped], options)
    roles.of |= {file: "the image"} | dict.fromkeys(box, "the crop box")
    roles.set_group(options, table.find(n for n in GROUP if table.find([n]) not in roles.of))
    if options.labelled:
        rows = roles.keep_labelled(labels)
    else:
        cells = table.frame[file] if _is_embedded(table, file) else table.text(file)
        rows = (labels != "") | cells.map(bool).to_numpy(bool)
        roles.keep(rows, "without a label")

    table, labels, splits = roles.table, labels[rows], roles.splits()
    groups, folds = roles.groups(), roles.folds(labels, splits)
    boxes = np.array([table.text(side).tolist() for side in box], object).reshape(-1, len(table)).T
    files = table.frame[file].tolist() if _is_embedded(table, file) else roles.filled(file, True)
    entries: dict[tuple[Any, Box | None], Entry] = {}
    is_first = np.zeros(len(table), bool)
    for row, cell in enumerate(files):
        place, split = table.place(row), splits[row] if roles.split else None
        name, content = _name_and_bytes(cell, table.frame.index[row])
        source = content or paths.resolve(name, labels[row], split, place)
        crop = _box(boxes[row].tolist(), sides in _EXTENTS, place)
        group, fold = (None if values is None else values[row] for values in (groups, folds))
        entry = Entry(
            source, f"{place} ({name})", name, labels[row], splits[row], group, fold, crop
        )
        first = entries.setdefault((row if content else source, crop), entry)
        is_first[row] = first is entry
        if (first.label, first.split, first.fold) != (entry.label, entry.split, entry.fold):
            raise InputError(
                f"{entry.place} repeats {first.place} with another label, split or fold."
            )
    roles.keep(is_first, "that repeat another")
    if paths.searched:
        roles.note(f"found {len(paths.searched):,} images by name: {some(paths.searched, 2)}")
    if unused := [name for name in kept if name not in roles.of]:
        roles.note(f"did not use the columns {some(unused, 10)}")
    schema = ColumnSchema((), label, roles.group, table.read)
    return Catalogue(list(entries.values()), roles.notes, roles.described(), schema=schema)


def _is_embedded(table: Table, column: str) -> bool:
    """Return whether a column holds files' bytes, bare or as Hugging Face stores them."""
    kind = str(table.frame[column].dtype)
    return "bytes: binary" in kind or (header_key(column) in FILE and "binary[" in kind)


def _name_and_bytes(cell: Any, row: int) -> tuple[str, bytes | None]:
    if isinstance(cell, dict):
        return cell.get("path") or str(row), cell.get("bytes")
    if isinstance(cell, str):
        return cell, None
    return str(row), cell if isinstance(cell, bytes) else None


def _image_column(table: Table, columns: list[str], paths: "PathResolver") -> str | None:
    """Return the column that holds images, or their paths, or their ids."""
    if embedded := [column for column in columns if _is_embedded(table, column)]:
        return embedded[0]
    named = table.find(name for name in FILE if table.find([name]) in columns)
    ids = [c for c in columns if c == named or _ID_WORDS & {*words(c)}]
    cells = {c: [*filter(None, table.head(c))] for c in columns if c in ids or table.holds_text(c)}
    if named and any(map(is_image, cells[named])):
        return named
    for column in cells:
        if 2 * sum(map(is_image, cells[column])) > len(cells[column]):
            return column
    if named and any(map(paths.at, cells[named])):
        return named
    for column in sorted(ids, key=lambda column: column != named):
        if 2 * sum(bool(paths.search(cell)) for cell in cells[column]) > len(cells[column]):
            return column
    return named if len(columns) <= 2 else None


def _labels(
    table: Table, file: str, taken: list[str], options: ReadingOptions
) -> tuple[ColumnRoles, str | None, np.ndarray]:
    """Return the roles, the label column, and each row's label.

    The label column is named so, or is the only one left. Or there is a column for each class.
    """
    column = named_label(table, options) or table.find(
        n for n in LABEL if table.find([n]) not in taken
    )
    others = [name for name in table.frame if name not in (*taken, *table.index)]
    may_infer = column is None and not options.label
    if may_infer and len(others) == 1 and header_key(others[0]) not in ("split", "fold"):
        column = others[0]
    roles, no_labels = ColumnRoles(table, [*taken, column]), np.full(len(table), "", object)
    free = [name for name in others if name not in roles.of]
    free = [
        n for n in free if header_key(n) not in (*GROUP, header_key(options.group or ""))
    ] or free
    if may_infer and len(free) == 1:
        column = free[0]
    if may_infer and column and not options.labelled and header_key(column) in ("id", *GROUP):
        return roles, None, no_labels
    if column:
        roles.give(column, "the label")
        return roles, column, table.text(column).to_numpy(object)
    if may_infer and (marked := _one_hot_labels(roles, file, free, options.labelled)) is not None:
        return roles, None, marked
    if not options.labelled:
        return roles, None, no_labels
    if not free:
        raise InputError(f"{table.origin} has no column of labels. Add one named 'label'.")
    raise InputError(f"{table.origin}: set `label` to the column of labels ({some(free, 20)}).")


def _one_hot_labels(
    roles: ColumnRoles, file: str, free: list[str], labelled: bool
) -> np.ndarray | None:
    """Return each row's label, if there is a column of ones and zeros for each class."""
    table = roles.table
    cells = ["embedded"] * len(table) if _is_embedded(table, file) else table.text(file).tolist()
    listed = np.array([is_image(cell) for cell in cells])  # which a row of totals is not
    rows = np.flatnonzero(listed if listed.any() else [cell != "" for cell in cells])
    truths = {c: [boolean(cell or "0") for cell in table.text(c).iloc[rows]] for c in free}
    flags = [c for c in free if 2 * truths[c].count(None) < len(rows)]
    marks = np.array([truths[c] for c in flags], bool).T
    if len(flags) < 2 or not marks.any() or (marks.sum(1).max() > 1 and not labelled):
        return None
    advice = f"or, to use one column alone, set `label` to it ({some(flags, 20)})."
    if marks.sum(1).max() > 1:
        raise InputError(
            f"{table.place(rows[marks.sum(1).argmax()])} marks several classes, but an example can "
            f"have one. Mark one in each row; {advice}"
        )
    for column in (c for c in flags if None in truths[c]):
        place = table.place(rows[truths[column].index(None)])
        raise InputError(f"{place}: write 0 or 1 for {column!r}; {advice}")
    roles.of |= dict.fromkeys(flags, "a class")
    labels = np.full(len(table), "", object)
    labels[rows] = np.where(marks.any(1), np.array(flags, object)[marks.argmax(1)], "")
    return labels


def _box(cells: list[str], has_extent: bool, place: str) -> Box | None:
    if not any(cells):
        return None
    sides = []
    for cell in cells:
        point, comma = number(cell), number(cell, ",")
        side = comma if point is None else point
        is_ambiguous = "," in cell and None not in (point, comma)  # as 1,234 is
        if is_ambiguous or side is None or not abs(side) < 1e9:
            raise InputError(f"{place}: {cell!r} in the crop box is not a plain number.")
        sides.append(round(side))
    left, top, right, bottom = sides
    if has_extent:
        right, bottom = left + right, top + bottom
    if right <= left or bottom <= top:
        raise InputError(f"{place}: the crop box {cells} is empty. It is given in pixels.")
    return left, top, right, bottom


class PathResolver:
    """Finds a table's images from bare ids, or from paths with other slashes, case and accents."""

    def __init__(self, table: Path) -> None:
        self.table, self.root = table, table.parent
        self.searched: list[str] = []  # the images that were not at their path
        self._listing = functools.cache(_listing)

    def resolve(self, name: str, label: str, split: str | None, place: str) -> Path:
        """Return the one file that a cell names, or refuse the cell."""
        if path := self.at(name):
            return path
        found = self.search(name, label, split)
        if not found:
            raise InputError(f"{place}: there is no file {name!r}; paths count from the table.")
        if len(found) > 1:
            raise InputError(f"{place}: {name!r} may be {found[0]} or {found[1]}. Write its path.")
        self.searched.append(f"{name} as {os.path.relpath(found[0], self.root)}")
        return found[0]

    def at(self, name: str) -> Path | None:
        """Return the file at this path from the table, if there is one."""
        path = self.root / name.replace("\\", "/")
        with contextlib.suppress(OSError):  # a cell may be too long for a name
            if path.is_file():
                return path
            found = Path(path.anchor)
            for part in path.parts[bool(path.anchor) :]:
                is_there = (found / part).exists()
                matches = [part] if is_there else self._listing(found).get(part.casefold(), [])
                if len(matches) != 1:
                    return None
                found /= matches[0]
            return found if found.is_file() else None
        return None

    def search(self, name: str, label: str = "", split: str | None = None) -> list[Path]:
        """Return the images below the table whose paths end so, with or without their suffix.

        Of several, prefer those in a folder that is named after the row's split or label.
        """
        *above, last = name.replace("\\", "/").casefold().split("/")
        found = [
            path
            for path in self._images.get(last, [])
            if not above or [clean(p).casefold() for p in path.parts[-len(above) - 1 : -1]] == above
        ]
        split = split or split_named(self.table.stem) or ("train" if label else "test")
        for fits in (lambda part: split_named(part) == split, lambda part: clean(part) == label):
            if len(found) > 1:
                near = [p for p in found if any(map(fits, p.relative_to(self.root).parts[:-1]))]
                found = near or found
        return found

    @functools.cached_property
    def _images(self) -> dict[str, list[Path]]:
        names: dict[str, list[Path]] = {}
        for path in _images_below(self.root, _DEPTH) if self.table.exists() else ():
            for name in (path.name, path.stem):
                names.setdefault(clean(name).casefold(), []).append(path)
        return names


def _listing(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.iterdir() if folder.is_dir() else ():
        names.setdefault(clean(path.name).casefold(), []).append(path.name)
    return names


def _images_below(folder: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # a folder that cannot be read holds none of the images
        for path in children(folder):
            if is_image(path.name):
                yield path
            elif depth and path.is_dir():
                yield from _images_below(path, depth - 1)
