"""Find the columns that any table may have beside its examples: the split, group and fold."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from depthjax.data.assemble import some
from depthjax.data.dataset import SPLIT_NAMES, split_named, words
from depthjax.data.readers.table_files import Table
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import boolean, header_key
from depthjax.errors import InputError

GROUP = ("group", "person", "subject")


def named_label(table: Table, options: ReadingOptions) -> str | None:
    """Return the column that the user named as the label, or that the training table had."""
    if options.label and options.labelled:
        return table.require(options.label, "label")
    return table.find([options.label or options.like.label])


class ColumnRoles:
    """Records the role of each column in `of`, and keeps the table as rows are left out of it.

    The columns in `taken` have a role already, and are not considered.
    """

    def __init__(self, table: Table, taken: Collection[str | None]) -> None:
        self.table, self.notes, self.of = table, list(table.notes), dict[str, str]()
        self.group: str | None = None
        free = [column for column in table.frame if column not in taken]
        named = {header_key(column): column for column in free}
        self.fold, self.split = named.get("fold"), named.get("split")
        self.split = self.split or next(filter(self._names_splits, free), None)
        self.flags = {c: split for c in free if not self.split and (split := self._flagged(c))}
        for column in filter(None, (self.split, *self.flags)):
            self.give(column, "the split")
            if header_key(column) != "split":
                self.note(f"the column {column!r} marks the splits. `drop` ignores it.")
        self.give(self.fold, "the fold")

    def give(self, column: str | None, role: str) -> None:
        if column is not None:
            self.of[column] = role

    def note(self, text: str) -> None:
        self.notes.append(f"{self.table.origin.name}: {text}")

    def set_group(self, options: ReadingOptions, inferred: str | None) -> None:
        """Take the group that the user named, or else the training table's, or else `inferred`."""
        if options.group and options.labelled:
            self.group = self.table.require(options.group, "group")
        elif options.group != "":
            self.group = self.table.find([options.group or options.like.group]) or inferred
        self.give(self.group, "the group")

    def keep(self, rows: np.ndarray, why: str) -> None:
        """Leave out the other rows, with a note."""
        if not rows.all():
            numbers = self.table.frame.index[~rows].tolist()
            self.note(f"left out {len(numbers)} rows {why}: {some(numbers, 10)}")
            self.table = self.table.take(rows)

    def keep_labelled(self, labels: np.ndarray) -> np.ndarray:
        """Leave out the rows without a label, and return which rows were kept."""
        if not (has_label := labels != "").any():
            raise InputError(f"{self.table.origin} has no row with a label.")
        self.keep(has_label, "without a label")
        return has_label

    def splits(self) -> np.ndarray:
        """Return the split of each row."""
        if self.split:
            values, codes = np.unique(self.filled(self.split, np.True_), return_inverse=True)
            splits = np.array([split_named(value) or "" for value in values], object)[codes]
            if (splits == "").any():
                row = int(np.argmax(splits == ""))
                raise InputError(
                    f"{self.table.place(row)}: {values[codes[row]]!r} is not a split. Use train, "
                    f"val or test, or name the column {self.split!r} in `drop` or `columns`."
                )
            return splits
        rest = "test" if "train" in self.flags.values() else "train"
        splits = np.full(len(self.table), rest, object)
        for column, split in self.flags.items():
            splits[[bool(boolean(cell)) for cell in self.table.text(column).tolist()]] = split
        return splits

    def groups(self) -> np.ndarray | None:
        """Return the group of each row. A row that names none is a group by itself."""
        if self.group is None:
            return None
        groups = self.table.text(self.group).to_numpy(object)
        if numbers := self.table.frame.index[groups == ""].tolist():
            self.note(f"{len(numbers)} rows name no group, so each is its own: {some(numbers)}")
            groups[groups == ""] = [f"row {number}" for number in numbers]
        return groups

    def folds(self, labels: np.ndarray, splits: np.ndarray) -> np.ndarray | None:
        """Return the fold of each labelled training row, and "~" for the other rows."""
        needed = (labels != "") & (splits == "train")
        if self.fold is None or not needed.any():
            return None
        return np.where(needed, self.filled(self.fold, needed), "~")

    def filled(self, column: str, needed: Any) -> np.ndarray:
        """Return a column's cells. Refuse an empty one in a row where it is `needed`."""
        cells = self.table.text(column).to_numpy(object)
        if (empty := needed & (cells == "")).any():
            place = self.table.place(int(empty.argmax()))
            raise InputError(f"{place}: the {column!r} cell is empty, but it is {self.of[column]}.")
        return cells

    def described(self) -> dict[str, str]:
        """Return how each column was read."""
        return {column: self.of.get(column, "not used") for column in self.table.frame}

    def _names_splits(self, column: str) -> bool:
        if not re.match("(large_)?string|dictionary", str(self.table.frame[column].dtype)):
            return False
        if (first := self.table.head(column)[0]) and not split_named(first):
            return False
        values = set(self.table.text(column).unique()[:6].tolist()) - {""}
        splits = {split_named(value) for value in values} if len(values) <= 4 else {None}
        return len(splits) > 1 and "train" in splits and None not in splits

    def _flagged(self, column: str) -> str | None:
        """Return the split that a column such as `is_valid` says yes or no to."""
        said = [word for word in words(column) if word not in ("set", "image")]
        if len(said) != 2 or said[0] not in ("is", "in") or said[1] not in SPLIT_NAMES:
            return None
        cells = self.table.text(column).unique().tolist()
        return SPLIT_NAMES[said[1]] if None not in map(boolean, filter(None, cells)) else None
