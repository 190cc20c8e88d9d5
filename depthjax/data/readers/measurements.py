"""Read a table whose columns are the examples' numbers, dates and categories. Nothing is fitted."""

import re
from dataclasses import replace

import numpy as np

from depthjax.data.assemble import assemble, some
from depthjax.data.dataset import Column, ColumnSchema, Dataset, Split, tagged, words
from depthjax.data.options import ReadingOptions
from depthjax.data.readers.columns import ColumnReader
from depthjax.data.readers.roles import GROUP, ColumnRoles, named_label
from depthjax.data.readers.tables import Table
from depthjax.data.spelling import GAPS, header_key, number
from depthjax.errors import InputError

# These patterns are for names as `header_key` leaves them.
_INDEX = r"unnamed:[\d.]+|(index)?level\d+|index|idx|row(id|number|names?|no|nr)?|no\.|#"
_PERSON = r"person|subj(ect)?|patient|participant|user|customer|client|speaker|student|animal"
_ID = rf"[gu]?u?id|pid|mrn|({_PERSON}|sample|record|case|session)(id|no\.?|nr|num|number|code|#)"
_LABEL = ("label", "labels", "target", "class", "classname", "category")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_UNUSED = ("an id", "empty", "dropped", "text that differs in nearly every row")
_ENOUGH = 20  # rows or values, to judge a column by its values alone
_GROUPS = 10  # with fewer values, a column such as "group" or "store_id" holds categories


def read_measurements(table: Table, options: ReadingOptions) -> Dataset:
    """Read the examples. With `options.like`, read just its columns, and as the same kinds."""
    like = {table.require(c.name, "A training column is missing"): c for c in options.like.columns}
    kinds: dict[str, str] = {
        table.require(name, "columns"): kind for name, kind in options.columns.items()
    }
    kinds |= {name: column.kind for name, column in like.items()}
    dropped = [table.require(name, "drop") for name in options.drop]
    label = _label_column(table, options, [*like, *dropped, *table.index])
    roles = ColumnRoles(table, [label, *kinds, *dropped])
    roles.give(label, "the label")
    if not table.is_typed:
        roles.keep(np.arange(len(table)) < _end(table), "of remarks or totals")
    labels = _labels(roles.table, label, options.labelled and not like and label not in kinds)
    if options.labelled:
        if not (labels != "").any():
            raise InputError(f"{table.origin} has no row with a label.")
        roles.keep(labels != "", "without a label")
        labels = labels[labels != ""]

    table = roles.table
    free = [name for name in table.frame if name not in roles.of and name not in kinds]
    ids = [name for name in free if _is_id(table, name)]
    usual = (name for name in free if header_key(name) in GROUP and _count(table, name) >= _GROUPS)
    roles.set_group(options, next(usual, None) or (None if like else _repeated_id(table, ids)))
    if roles.group and options.group is None and not like:
        roles.note(
            f"the column {roles.group!r} holds the groups, each of which stays on one side of "
            'every split. `group` names another column, and group = "" none.'
        )
    roles.of = dict.fromkeys(ids, "an id") | dict.fromkeys(dropped, "dropped") | roles.of
    features = [*like] or [name for name in table.frame if name not in roles.of]
    reader, columns, arrays = ColumnReader(table, features, options.like.read), [], []
    for name in features:
        known = like[name].categories if name in like else None
        column, values = reader.read(name, kinds.get(name), known or ())
        if name not in kinds and (why := _why_unusable(column, values)):
            roles.give(name, why)
            ids += [name] if why == "an id" else []
            continue
        if (wild := abs(values) > np.finfo(np.float32).max).any():
            raise reader.refusal(name, wild, "is too large. Correct it, or empty it.")
        roles.give(name, _description(column, values))
        columns.append(like[name]._replace(categories=column.categories) if like else column)
        arrays.append(values.astype(np.float32))
    if not columns:
        raise InputError(
            f"{table.origin} has no column of measurements, and none that names image files in or "
            f"below {table.origin.parent.absolute()}. It has: {some([*table.frame], 10)}. "
            "`columns` makes a column a feature."
        )
    described = roles.described()
    unused = {name: why for name, why in described.items() if why in _UNUSED}
    if not like and (listed := [f"{n} ({why})" for n, why in unused.items() if why != "dropped"]):
        roles.note(
            f"did not use the columns {some(listed, 10)}. To keep one, give its type in `columns`, "
            'as "number" or "category".'
        )
    if options.labelled and not like:
        roles.note(
            f"the label is the column {label!r}."
            if options.label
            else f"the label is the column {label!r}. `label` names another."
        )
    splits = roles.splits()
    dataset = assemble(
        tagged(np.stack(arrays, axis=1)[:, None, None], tuple(columns)),
        labels,
        splits,
        table.place,
        labelled=options.labelled,
        groups=roles.groups(),
        folds=roles.folds(labels, splits),
        names=_example_names(table, ids),
        notes=roles.notes + reader.notes,
    )
    leaks = _leaks(dataset.train, columns, table) if options.labelled and not like else []
    return replace(
        dataset,
        kind="table",
        schema=ColumnSchema(tuple(columns), label, roles.group, reader.found | table.read),
        roles=described | {name: f"{why}, not used" for name, why in unused.items()},
        notes=(*dataset.notes, *leaks),
        notices=tuple(leaks),
    )


def _end(table: Table) -> int:
    """Return the count of rows, without the remarks and totals below them."""
    for end in range(len(table), 1, -1):
        first, *others = table.frame.iloc[end - 1]
        is_total = first.casefold().strip(":") in _TOTALS
        is_total = is_total and not (table.frame.iloc[: end - 1, 0] == first).any()
        is_remark = len(others) > 1 and not any(others) and number(first) is None
        if not is_total and not is_remark:
            return end
    return 1


def _label_column(table: Table, options: ReadingOptions, taken: list[str]) -> str | None:
    if (column := named_label(table, options)) or options.label:
        return column
    usual = _LABEL if table.find(["x"]) else (*_LABEL, "y")
    column = table.find(name for name in usual if table.find([name]) not in taken)
    if column is None and options.labelled:
        ask = f"{table.origin}: set `label` to the column of labels ({some([*table.frame], 40)})."
        raise InputError(" ".join([ask, *table.notes]))
    return column


def _labels(table: Table, column: str | None, may_refuse: bool) -> np.ndarray:
    """Return each row's label, or "". Refuse measurements, such as prices, if `may_refuse`."""
    if column is None:
        return np.full(len(table), "", object)
    codes, distinct = table.text(column).factorize()
    texts, counts = distinct.tolist(), np.bincount(codes)
    readings = ([number(text, mark) for text in texts] for mark in ".,")
    values = next((np.array(found) for found in readings if None not in found), None)
    if may_refuse and values is not None and len(values) >= _ENOUGH:
        has_fractions = (values[np.isfinite(values)] % 1 > 0).any()
        # Classes with a long tail also have many rare values, but some common ones too.
        are_scattered = np.ptp(values[np.isfinite(values)]) > 2 * len(values)
        are_rare = np.mean(counts == 1) > 0.2 and counts.max() < 0.05 * len(table)
        if has_fractions or 2 * len(values) > len(table) or (are_scattered and are_rare):
            raise InputError(
                f"{table.origin}: the column {column!r} holds {len(values):,} different "
                "measurements, not classes. Set `label` to a column of classes; or, if these are "
                f'classes, set columns = {{ "{column}" = "category" }}.'
            )
    gaps = GAPS if values is not None else GAPS - {"na", "none", "missing", "-"}  # may be classes
    return np.array(["" if text.casefold() in gaps else text for text in texts], object)[codes]


def _is_id(table: Table, name: str) -> bool:
    """Return whether a column's name marks it as an index or an id, and its values agree."""
    key = header_key(name)
    if name in table.index or key == "id":
        return True
    is_index = re.fullmatch(_INDEX, key) is not None
    if not is_index and not _is_named_id(name):
        return False
    if any((number(cell) or 0) % 1 > 0 for cell in table.text(name).iloc[:200]):
        return False  # a measurement, such as a refractive index
    count, least = _count(table, name), 3 if re.match(f"({_PERSON})(id|n|code)", key) else _GROUPS
    return is_index or count >= least or 2 * count > len(table)


def _repeated_id(table: Table, ids: list[str]) -> str | None:
    """Return an id that repeats. Prefer a person's, and then the one with most values."""
    ranks = {}
    for name in ids:
        key, count = header_key(name), _count(table, name)
        is_index = re.fullmatch(_INDEX, key) or (name in table.index and not _is_named_id(name))
        if not is_index and 2 < count < (table.text(name) != "").sum():
            ranks[name] = re.match(_PERSON, key) is not None, count
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_named_id(name: str) -> bool:
    said = words(name) or [""]
    return "id" in (said[0], said[-1]) or bool(re.fullmatch(f"{_ID}|{_PERSON}", header_key(name)))


def _count(table: Table, name: str) -> int:
    """Return how many distinct values a column has."""
    return int((table.text(name).unique() != "").sum())


def _why_unusable(column: Column, values: np.ndarray) -> str | None:
    """Return why a column's values cannot be a feature, or None if they can."""
    filled = values[~np.isnan(values)]
    if not len(filled):
        return "empty"
    if column.categories is not None:
        is_free_text = len(column.categories) >= _ENOUGH and len(column.categories) > 0.9 * len(
            filled
        )
        return "text that differs in nearly every row" if is_free_text else None
    if column.is_date or len(filled) < _ENOUGH or not np.ptp(filled) < 1.1 * len(values):
        return None  # the factor allows for rows that were left out
    numbers_rows = not (filled[:_ENOUGH] % 1).any() and len(np.unique(filled.round())) == len(
        values
    )
    return "an id" if numbers_rows else None


def _description(column: Column, values: np.ndarray) -> str:
    kind, gaps = f"{column.kind}s", np.isnan(values).sum()
    if column.categories is not None:
        kind = f"{len(column.categories)} categories ({some(column.categories)})"
    return f"{kind}, with {gaps:,} gaps" if gaps else kind


def _example_names(table: Table, ids: list[str]) -> np.ndarray:
    """Return each row's id, preferring a named one to an index, or else the row's number."""
    numbers = table.frame.index.to_numpy().astype(f"U{len(str(table.frame.index[-1]))}")
    distinct = [name for name in ids if 2 * table.text(name).nunique() > len(table)]
    if not distinct:
        return numbers
    cells = table.text(min(distinct, key=lambda name: name in table.index)).to_numpy(object)
    return np.where(cells == "", numbers, cells)


def _leaks(train: Split, columns: list[Column], table: Table) -> list[str]:
    """Return a notice that names the columns that predict the label by themselves, if any do.

    The rows are sorted by each column, and each row's label is predicted from the row before it.
    """
    rows = np.random.RandomState(0).permutation(len(train))[:10_000]
    labels, examples, found = train.labels[rows], train.images[rows, 0, 0], []
    chance = 1 - ((np.bincount(labels) / len(labels)) ** 2).sum()  # that two labels differ
    for column, values in zip(columns, np.nan_to_num(examples.T, nan=np.inf), strict=True):
        order = np.argsort(values, kind="stable")
        differs, is_tie = np.diff(labels[order]) != 0, values[order][1:] == values[order][:-1]
        counts = [(differs[is_tie].sum(), is_tie.sum())] if 3 * is_tie.sum() > len(rows) else []
        if column.categories is None:  # even a perfect order changes label between the classes
            counts.append((differs.sum() - len(np.unique(labels)) + 1, len(differs)))
        if any(chance * pairs >= 8 and wrong <= 0.1 * chance * pairs for wrong, pairs in counts):
            found.append(column.name)
    if not found:
        return []
    return [
        f"{table.origin.name}: {'the column' if len(found) == 1 else 'each of the columns'} "
        f"{some([*map(repr, found)], 20)} predicts the label almost perfectly by itself. If it is "
        "not known at the time of prediction, the test error means nothing: name it in `drop`, or "
        "in `group` if it is an id."
    ]
