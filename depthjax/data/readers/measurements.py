"""Read a table whose columns are the examples' numbers, dates and categories. Nothing is fitted."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from depthjax.data.assemble import assemble, some
from depthjax.data.dataset import Column, ColumnSchema, Dataset, Split, tagged, words
from depthjax.data.encoding import MOST_CATEGORIES
from depthjax.data.readers.columns import ColumnReader
from depthjax.data.readers.roles import GROUP, ColumnRoles, named_label
from depthjax.data.readers.table_files import Table
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import GAPS, clean, header_key, number
from depthjax.errors import InputError

# These patterns are for names as `header_key` leaves them.
_INDEX = r"unnamed:[\d.]+|(index)?level\d+|index|idx|row(id|number|names?|no|nr)?|no\.|#"
_PERSON = r"person|subj(ect)?|patient|participant|user|customer|client|speaker|student|animal"
_PERSON_ID = rf"({_PERSON})(id|no\.?|nb?r|num|number|code|key|name|#)|usubjid|pa?t?id|mrn"
_ID = rf"{_PERSON_ID}|[gu]?u?id|(sample|record|case|session|account)(id|no\.?|nb?r|num|number|#)"
_LABEL = ("label", "labels", "target", "class", "classname", "category")
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_FREE_TEXT = "text that differs in nearly every row"
_UNUSED = ("an id", "empty", "dropped", _FREE_TEXT)
_ENOUGH = 20  # rows or values, to judge a column by its values alone
_GROUPS = 10  # with fewer values, a column such as "group" or "store_id" holds categories


def read_measurements(table: Table, options: ReadingOptions) -> Dataset:
    """Read the examples. With `options.like`, read just its columns, and as the same kinds."""
    like = {table.require(c.name, "A training column is missing"): c for c in options.like.columns}
    kinds: dict[str, str] = {table.require(n, "columns"): k for n, k in options.columns.items()}
    kinds |= {name: column.kind for name, column in like.items()}
    dropped = [table.require(name, "drop") for name in options.drop]
    is_training = options.labelled and not like

    label = _label_column(table, options, [*like, *dropped, *table.index])
    roles = ColumnRoles(table, [label, *kinds, *dropped])
    roles.give(label, "the label")
    roles.of = dict.fromkeys(dropped, "dropped") | roles.of
    if not table.is_typed:
        roles.keep(np.arange(len(table)) < _end(table), "of remarks or totals")
    labels = _labels(roles.table, label, may_refuse=is_training and label not in kinds)
    if options.labelled:
        labels = labels[roles.keep_labelled(labels)]
    _find_ids(roles, kinds, options)

    table, features = roles.table, [*like] or [n for n in table.frame if n not in roles.of]
    reader = ColumnReader(table, features, options.like.read)
    columns, examples = list[Column](), np.empty((len(features), len(table)), np.float32)
    for name in features:
        known = like[name].categories if name in like else None
        column, values = reader.read(name, kinds.get(name), known or ())
        may_leave_out = name not in kinds and options.inputs in (None, "table")
        if may_leave_out and (why := _why_unusable(column, values)):
            roles.give(name, why)
            continue
        if (wild := abs(values) > np.finfo(np.float32).max).any():
            raise reader.refusal(name, wild, "is too large. Correct it, or empty it.")
        if is_training and (loss := _what_is_lost(column, values)):
            roles.note(f"the column {name!r} {loss}")
        roles.give(name, _description(column, values))
        examples[len(columns)] = values
        columns.append(like[name]._replace(categories=column.categories) if like else column)
    if not columns:
        raise InputError(
            f"{table.origin} has no column of measurements, and none that names image files in or "
            f"below {table.origin.parent.absolute()}. It has: {some([*table.frame], 10)}. "
            "`columns` makes a column a feature."
        )

    unused = {name: why for name, why in roles.described().items() if why in _UNUSED}
    if not like and (listed := [f"{n} ({why})" for n, why in unused.items() if why != "dropped"]):
        roles.note(
            f"did not use the columns {some(listed, 10)}. To keep one, give its type in `columns`, "
            'as "number" or "category".'
        )
    if is_training:
        hint = "" if options.label else " `label` names another."
        roles.note(f"the label is the column {label!r}.{hint}")
    splits = roles.splits()
    dataset = assemble(
        tagged(examples[: len(columns)].T[:, None, None], tuple(columns)),
        labels,
        splits,
        table.place,
        labelled=options.labelled,
        groups=roles.groups(),
        folds=roles.folds(labels, splits),
        names=_example_names(table, [name for name, why in unused.items() if why == "an id"]),
        notes=roles.notes + reader.notes,
    )
    leaks = _leaks(dataset.train, columns, table) if is_training else ()
    return replace(
        dataset,
        kind="table",
        schema=ColumnSchema(tuple(columns), label, roles.group, reader.found | table.read),
        roles=roles.described() | {name: f"{why}, not used" for name, why in unused.items()},
        notes=dataset.notes + leaks,
        notices=leaks,
    )


def _end(table: Table) -> int:
    """Return the count of rows, without the remarks and totals below them."""
    for end in range(len(table), 1, -1):
        first, *others = map(clean, table.frame.iloc[end - 1].fillna(""))
        is_total = first.casefold().strip(":") in _TOTALS
        is_total = is_total and (table.text(table.frame.columns[0]) == first).sum() == 1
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


def _find_ids(roles: ColumnRoles, declared: Collection[str], options: ReadingOptions) -> None:
    """Give the ids their role, and take one that repeats as the group."""
    table, is_first_table = roles.table, not options.like.columns
    free = [name for name in table.frame if name not in roles.of and name not in declared]
    ids = [name for name in free if _is_id(table, name)]
    usual = (name for name in free if header_key(name) in GROUP and _count(table, name) >= _GROUPS)
    roles.of |= dict.fromkeys(ids, "an id")
    roles.set_group(options, next(usual, _repeated_id(table, ids) if is_first_table else None))
    if roles.group and options.group is None and is_first_table:
        roles.note(
            f"the column {roles.group!r} holds the groups, each of which stays on one side of "
            'every split. `group` names another column, and group = "" none.'
        )


def _is_id(table: Table, name: str) -> bool:
    """Return whether a column's name marks it as an index or an id, and its values agree."""
    key = header_key(name)
    if name in table.index or key == "id":
        return True
    is_index = re.fullmatch(_INDEX, key) is not None
    if not is_index and not _is_named_id(name):
        return False
    head = table.head(name)
    if any((number(cell) or 0) % 1 > 0 for cell in head):
        return False  # a measurement, such as a refractive index
    # A "subject" of few values is a person if they are numbered, and else may be maths or art.
    is_person = re.fullmatch(_PERSON, key) and all(re.search(r"\d", cell) for cell in head)
    count, least = _count(table, name), 3 if is_person or re.fullmatch(_PERSON_ID, key) else _GROUPS
    return is_index or count >= least or 2 * count > len(table)


def _repeated_id(table: Table, ids: list[str]) -> str | None:
    """Return an id that repeats. Prefer a person's, and then the one with most values."""
    ranks = {}
    for name in ids:
        key, count = header_key(name), _count(table, name)
        is_index = re.fullmatch(_INDEX, key) or (name in table.index and not _is_named_id(name))
        if not is_index and 2 < count < (table.text(name) != "").sum():
            ranks[name] = re.match(f"{_PERSON}|{_PERSON_ID}", key) is not None, count
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_named_id(name: str) -> bool:
    said = words(name) or [""]
    return "id" in (said[0], said[-1]) or bool(re.fullmatch(f"{_ID}|{_PERSON}", header_key(name)))


def _count(table: Table, name: str) -> int:
    """Return how many distinct values a column has."""
    return int((table.text(name).unique() != "").sum())


def _why_unusable(column: Column, values: np.ndarray) -> str | None:
    """Return why a column's values cannot be a feature, or None if they can."""
    if not (filled := np.count_nonzero(values == values)):
        return "empty"
    if column.categories is not None:
        count = len(column.categories)
        return _FREE_TEXT if count >= _ENOUGH and count > 0.9 * filled else None
    if column.is_date or not _ENOUGH <= filled == len(values):
        return None
    is_dense = np.ptp(values) < 1.1 * len(values)  # some rows may have been left out
    are_whole = is_dense and not (values[:_ENOUGH] % 1).any()
    return "an id" if are_whole and len(np.unique(values.round())) == len(values) else None


def _what_is_lost(column: Column, values: np.ndarray) -> str | None:
    """Return what a model cannot see of a column, if that is much."""
    if len(column.categories or ()) > MOST_CATEGORIES:
        return (
            f"has {len(column.categories or ()):,} categories, of which the {MOST_CATEGORIES} "
            "commonest become features. `drop` leaves it out."
        )
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if 0 < high - low < 100 * np.spacing(np.float32(abs(high))):
        return (
            "varies only in digits that float32 rounds off. Subtract a constant from it, or give "
            'its type in `columns` as "category".'
        )
    return None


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


def _leaks(train: Split, columns: list[Column], table: Table) -> tuple[str, ...]:
    """Return a notice that names the columns that predict the label by themselves, if any do."""
    rows = np.random.RandomState(0).permutation(len(train))[:5000]
    labels, examples = train.labels[rows], np.nan_to_num(train.images[rows, 0, 0], nan=np.inf)
    pairs = zip(columns, examples.T, strict=True)
    if not (found := [repr(c.name) for c, values in pairs if _predicts(c, values, labels)]):
        return ()
    return (
        f"{table.origin.name}: {'the column' if len(found) == 1 else 'each of the columns'} "
        f"{some(found, 20)} predicts the label almost perfectly by itself. If it is not known at "
        "the time of prediction, the test error means nothing: name it in `drop`, or in `group` if "
        "it is an id.",
    )


def _predicts(column: Column, values: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the labels of neighbours in a column differ a tenth as often as by chance.

    Neighbours are rows with equal values and, for numbers, also rows next to each other.
    """
    order, shares = np.argsort(values, kind="stable"), np.bincount(labels) / len(labels)
    differs, is_tie = np.diff(labels[order]) != 0, values[order][1:] == values[order][:-1]
    counts = [(differs[is_tie].sum(), is_tie.sum())] if 3 * is_tie.sum() > len(labels) else []
    if column.categories is None:
        borders = np.count_nonzero(shares) - 1  # even a perfect order changes label at these
        counts.append((differs.sum() - borders, len(differs) - borders))
    chance = 1 - (shares**2).sum()
    return any(chance * pairs >= 8 and wrong <= 0.1 * chance * pairs for wrong, pairs in counts)
