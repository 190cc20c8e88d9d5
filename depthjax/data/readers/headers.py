"""Find a table's header among its first rows, and judge which separator splits them best."""

import re
from collections import Counter

import numpy as np

from depthjax.data.dataset import ColumnSchema
from depthjax.data.readers.images import is_image
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import header_key

# The usual names of the image and label columns, in order of preference.
FILE = ("file", "filename", "filepath", "path", "imagepath", "imagefile", "image", "img")
LABEL = ("label", "labels", "class", "classname", "category", "target")


def known_names(options: ReadingOptions) -> set[str]:
    """Return the names that a header may have, which help to find it."""
    given = [options.label, options.like.label, *options.drop, *options.columns]
    names = [*FILE, *LABEL, *given, *(column.name for column in options.like.columns)]
    return {header_key(name) for name in names if name}


def names_like(like: ColumnSchema, width: int) -> list[str] | None:
    """Return the names that the training table was given, if they fit with or without the label."""
    names = like.read.get("names", [])
    fits = (n for n in (names, [name for name in names if name != like.label]) if len(n) == width)
    return next(fits, None)


def plausibility(rows: list[list[str]], known: set[str], is_usual: bool = True) -> tuple:
    """Rank one way of splitting lines into cells. The right way ranks highest."""
    if not (rows := [row for row in rows if any(row)]):
        return (False,)
    first = first_row(rows, known)
    header, is_known = rows[first], _names_any(rows[first], known)
    is_even = np.mean([len(row) == len(header) for row in rows[first:]]) > 0.8
    is_split = len(header) > 1 and (is_usual or is_even)
    return is_known and (is_usual or is_even), is_split, is_usual, is_even, -first, len(header)


def first_row(rows: list[list[str]], known: set[str]) -> int:
    """Return the first row that names a known column, or else that fills each column in use."""
    counts = Counter(column for cells in rows for column, cell in enumerate(cells) if cell)
    used = {column for column, count in counts.items() if 2 * count > len(rows)}
    full = None
    for position, cells in enumerate(rows):
        filled = {column for column, cell in enumerate(cells) if cell}
        if len(filled) < min(2, len(used - {0}) + 1) and not (len(used) == 2 and not cells[0]):
            continue
        if full is None and filled >= {n for n in used if n >= min(filled)} and min(filled) < 4:
            full = position
        is_text = not any(map(_is_numeral, cells))
        if _names_any(cells, known) and (full == position or (is_text and position < 30)):
            return position
    return full or 0


def is_header(rows: list[list[str]], known: set[str]) -> bool:
    """Return whether the first row holds names, and not values like those below it."""
    cells = [cell for cell in rows[0] if cell]
    if _names_any(cells, known):
        return True
    below = {pair for row in rows[1:] if row != rows[0] for pair in enumerate(row) if pair[1]}
    recurring = len(below & {*enumerate(rows[0])})
    are_numbers = 3 * sum(map(_is_numeral, cells)) >= len(cells)
    return not (are_numbers or 2 * recurring > len(cells) or any(map(is_image, cells)))


def _names_any(cells: list[str], known: set[str]) -> bool:
    return any(header_key(cell) in known for cell in cells)


def _is_numeral(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell) is not None
