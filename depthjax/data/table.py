"""A table with a row for each image file."""

import os
import re
from pathlib import Path

import numpy as np

from depthjax.data.assemble import some
from depthjax.data.cells import FILE, LABEL, Grid, key
from depthjax.data.dataset import words
from depthjax.data.finder import PathResolver
from depthjax.data.geometry import Box
from depthjax.data.images import Catalogue, Entry, is_image
from depthjax.data.roles import GROUP, Roles, truth
from depthjax.errors import InputError

_CORNERS = (
    ("left", "top", "right", "bottom"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
)
_EXTENTS = (("x", "y", "width", "height"), ("left", "top", "width", "height"), ("x", "y", "w", "h"))
_NUMBER = r"-?\d+(\.\d*|,\d{1,2}|,\d{4,})?([eE][-+]?0?\d)?"  # but not 1,234, which is ambiguous
_ID_WORDS = {"id", "image", "img", "file", "filename", "photo", "name"}


def list_table(
    grid: Grid, label: str | None, group: str | None, labelled: bool
) -> Catalogue | None:
    """The images that the table lists, or None if none of its columns names images."""
    finder = PathResolver(grid.path)
    if (file := _file_column(grid, finder)) is None:
        return None
    sides = next((names for names in _CORNERS + _EXTENTS if set(names) <= set(grid.keys)), ())
    box = [grid.keys.index(side) for side in sides]
    roles, labels = _labelled(grid, [file, *box], label, group, labelled)
    roles.of |= {file: "the image"} | dict.fromkeys(box, "the crop box")
    roles.find_group(group, GROUP)
    kept = (labels != "") if labelled else (labels != "") | (grid.cells[:, file] != "")
    if not kept.any():
        raise InputError(f"{grid.path} has no row with a label.")
    roles.keep(kept, "without a label")

    grid, labels, splits = roles.grid, labels[kept], roles.splits()
    groups, folds = roles.groups(labels), roles.folds(labels, splits)
    entries: dict[tuple[Path, Box | None], Entry] = {}
    is_first, searched = np.zeros(len(labels), bool), []
    for row, name in enumerate(roles.filled(file, ~is_first)):
        if (path := finder.at(name)) is None:
            split = splits[row] if roles.split is not None else None
            path = _only(finder.search(name, labels[row], split), name, grid.place(row))
            searched.append(f"{name} as {os.path.relpath(path, finder.root)}")
        crop = _box(grid.cells[row, box].tolist(), sides in _EXTENTS, grid.place(row))
        place, fold = f"{grid.place(row)} ({name})", folds[row] if folds else None
        entry = Entry(
            path, place, name, labels[row], splits[row], groups[row] if groups else None, fold, crop
        )
        first = entries.setdefault((path, crop), entry)
        is_first[row] = first is entry
        if (first.label, first.split, first.fold) != (entry.label, entry.split, entry.fold):
            raise InputError(f"{place} repeats {first.place} with another label, split or fold.")
    roles.keep(is_first, "that repeat another")
    described, notes = roles.described(), roles.notes
    if searched:
        notes.append(
            f"{grid.path.name}: found {len(searched):,} images by name: {some(searched, 2)}"
        )
    if unused := [name for name, role in described.items() if role == "not used"]:
        notes.append(f"{grid.path.name}: did not use the columns {some(unused, 10)}")
    return Catalogue(list(entries.values()), notes, described)


def _file_column(grid: Grid, finder: PathResolver) -> int | None:
    """The column with a file's header, or whose cells end as images do, or are images' ids."""
    glance = [[cell for cell in cells if cell] for cells in grid.cells[:20].T]
    named = grid.first(FILE)
    if named is not None and any(is_image(cell) for cell in glance[named]):
        return named
    for column, cells in enumerate(glance):
        if 2 * sum(map(is_image, cells)) > len(cells):
            return column
    if named is not None and any(map(finder.at, glance[named])):
        return named
    ids = [column for column, name in enumerate(grid.header) if _ID_WORDS & {*words(name)}]
    for column in ids if named is None else [named, *ids]:
        if 2 * sum(bool(finder.search(cell)) for cell in glance[column]) > len(glance[column]):
            return column
    return named if len(grid.header) <= 2 else None


def _labelled(
    grid: Grid, taken: list[int], label: str | None, group: str | None, labelled: bool
) -> tuple[Roles, np.ndarray]:
    """Each row's label: from the column that is named, or is left over, or one for each class."""
    is_named = label and (labelled or key(label) in grid.keys)
    column = grid.named("label", label) if label and is_named else grid.first(LABEL)
    others = [c for c, name in enumerate(grid.keys) if name and c not in taken]
    if (
        column is None
        and not label
        and len(others) == 1
        and grid.keys[others[0]] not in ("split", "fold")
    ):
        column = others[0]
    roles = Roles(grid, [*taken, column])
    free = [c for c in others if c not in roles.of]
    free = [c for c in free if grid.keys[c] not in (*GROUP, key(group or ""))] or free
    if column is None and not label and len(free) == 1:
        column = free[0]
    if column is not None:
        if not labelled and not is_named and grid.keys[column] in ("id", *GROUP):
            return roles, np.full(len(grid.cells), "", object)
        roles.give(column, "the label")
        return roles, grid.cells[:, column]
    if not label and (marked := _marked(roles, taken[0], free, labelled)) is not None:
        return roles, marked
    if not labelled:
        return roles, np.full(len(grid.cells), "", object)
    listed = some([grid.header[c] for c in free], 20)
    if not free:
        raise InputError(f"{grid.path} has no column of labels. Add one named 'label'.")
    raise InputError(f"{grid.path}: set `label` to the column of labels ({listed}).")


def _marked(roles: Roles, file: int, free: list[int], labelled: bool) -> np.ndarray | None:
    """Each row's label, if there is a column of ones and zeros for each class."""
    grid = roles.grid
    listed = np.array([is_image(cell) for cell in grid.cells[:, file]])  # not a row of totals
    rows = np.flatnonzero(listed if listed.any() else grid.cells[:, file] != "")
    truths = {c: [truth(cell) for cell in grid.cells[rows, c]] for c in free}
    flags = [c for c in free if 2 * truths[c].count(None) < len(rows)]
    marks = np.array([truths[c] for c in flags], bool).T
    if len(flags) < 2 or not marks.any() or (marks.sum(1).max() > 1 and not labelled):
        return None
    names = np.array([grid.header[c] for c in flags], object)
    advice = f"or, to use one column alone, set `label` to it ({some(names.tolist(), 20)})."
    if marks.sum(1).max() > 1:
        raise InputError(
            f"{grid.place(rows[marks.sum(1).argmax()])} marks several classes, but an example can "
            f"have one. Mark one in each row; {advice}"
        )
    for column in (c for c in flags if None in truths[c]):
        place = grid.place(rows[truths[column].index(None)])
        raise InputError(f"{place}: write 0 or 1 for {grid.header[column]!r}; {advice}")
    roles.of |= dict.fromkeys(flags, "a class")
    labels = np.full(len(grid.cells), "", object)
    labels[rows] = np.where(marks.any(1), names[marks.argmax(1)], "")
    return labels


def _only(paths: list[Path], name: str, place: str) -> Path:
    if not paths:
        raise InputError(f"{place}: there is no file {name!r}; paths count from the table.")
    if len(paths) > 1:
        raise InputError(f"{place}: {name!r} may be {paths[0]} or {paths[1]}. Write its path.")
    return paths[0]


def _box(cells: list[str], has_extent: bool, place: str) -> Box | None:
    if not any(cells):
        return None
    for cell in cells:
        if not re.fullmatch(_NUMBER, cell):
            raise InputError(f"{place}: {cell!r} in the crop box is not a plain number.")
    left, top, right, bottom = (round(float(cell.replace(",", "."))) for cell in cells)
    if has_extent:
        right, bottom = left + right, top + bottom
    if right <= left or bottom <= top:
        raise InputError(f"{place}: the crop box {cells} is empty. It is given in pixels.")
    return left, top, right, bottom
