"""Match a table of predictions by example, and split it into runs with their factors."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from depthjax import limits
from depthjax.commands.compare.reading import COLUMNS
from depthjax.config.cells import Label
from depthjax.data.labels import in_order
from depthjax.data.spelling import GAPS, number, plainest, positions
from depthjax.errors import InputError
from depthjax.store.records import TestMetrics

_EXAMPLE = ["test_set", "fold", "example"]
_RUN = ["method", "seed", "fold", "test_set"]


class Run(NamedTuple):
    """One model, with its results on each test set. `examples` has the ids of each set."""

    labels: dict[str, Label]
    seed: int
    fold: int | None
    tests: dict[str, TestMetrics]
    examples: dict[str, list[str]]


class Matched(NamedTuple):
    runs: list[Run]
    classes: tuple[str, ...]
    notices: list[str]


def match(table: pd.DataFrame) -> Matched:
    """Turn the table of `reading.read` into runs.

    Raises:
        InputError: If a run lacks an example or has one twice, or if two rows disagree about an
            example's label or group.
    """
    for column in COLUMNS[:-1]:
        is_blank = table[column] == ""
        if is_blank.any() and not (column in ("fold", "group") and is_blank.all()):
            raise InputError(f"{_place(table[is_blank])} has no {column}.")
    # A spreadsheet or pandas may have written 3 as 3.0 in one file, and not in another.
    for column in ("seed", "fold", "example", "group"):
        table[column] = table[column].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    classes, notices = _encode_classes(table)
    others = [column for column in table if column not in COLUMNS]
    factors = _factors(table, others)
    if ignored := [column for column in others if column not in factors]:
        notices.append(
            f"These columns describe examples or single runs, and so are not factors: "
            f"{', '.join(ignored)}. If one says which examples belong together, name it `group`."
        )
    values = {factor: _typed(table[factor]) for factor in factors}
    for factor, typed in values.items():
        spellings = {value: text for text, value in typed.items()}
        table[factor] = table[factor].map({text: spellings[v] for text, v in typed.items()})
    keys = ["method", *factors, "seed", "fold"]
    if (is_doubled := table.duplicated([*keys, "test_set", "example"], keep=False)).any():
        _refuse_doubled(table[is_doubled], keys, ignored)
    for column in ("label", "group"):
        _check_agreement(table, column, classes)
    limits.at_most("The count of runs", table.groupby(keys).ngroups, limits.RUNS)
    return Matched(list(_runs(table, keys, values)), classes, notices)


def _encode_classes(table: pd.DataFrame) -> tuple[tuple[str, ...], list[str]]:
    """Replace labels and predictions by class indices. No class is −1, and a gap is NaN."""
    names, predicted = in_order(table.label.unique()), list(table.prediction.unique())
    same = {name: plainest(name) if plainest(name)[-1:].isdigit() else name for name in names}
    classes = in_order({same[name]: name for name in reversed(names)}.values())
    table["label"] = table.label.map(dict(zip(names, positions(names, classes), strict=True)))
    index = {
        name: math.nan if at < 0 and name.casefold() in GAPS else at
        for name, at in zip(predicted, positions(predicted, classes), strict=True)
    }
    found, notices = table.prediction.map(index).astype(float), []
    for method, rows in table[~(found >= 0)].groupby("method", sort=False):
        example = f"{rows.prediction.iloc[0]!r} ({_place(rows)})"
        is_unknown = found[table.method == method] == -1
        if is_unknown.mean() > 0.5 and len(classes) > 1:
            raise InputError(
                f"Most predictions of {method} are not among the labels {list(classes[:10])}, "
                f"such as {example}. Give each as a class, written as the labels are."
            )
        notices.append(
            f"{len(rows):,} predictions of {method} are missing, tied or not among the labels, "
            f"such as {example}. They count as wrong."
        )
    table["prediction"] = found
    return classes, notices


def _factors(table: pd.DataFrame, columns: list[str]) -> list[str]:
    """Return those of `columns` that set some runs apart, as a depth does.

    One that changes from example to example does not, nor does one that changes with the seed.
    """
    whole = table.groupby(_RUN).example.nunique()
    shares = {
        column: table.groupby([*_RUN, column]).example.nunique().div(whole)
        for column in columns
        if not _changes_with_seed(table, column)
    }
    found = [column for column, share in shares.items() if share.min() == 1]
    # A factor stays one despite a missing row or a mistyped cell, so that the error can name those.
    for column in (c for c, share in shares.items() if c not in found and share.median() > 0.9):
        keys = [*_RUN, "example", *found]
        if table.duplicated([*keys, column]).sum() < table.duplicated(keys).sum():
            found.append(column)
    return found


def _changes_with_seed(table: pd.DataFrame, column: str) -> bool:
    seeds = table.groupby(["method", column]).seed.nunique()
    has_seeds = table.groupby("method").seed.nunique() > 1
    return bool(seeds[has_seeds.reindex(seeds.index, level="method")].mean() < 1.5)


def _typed(cells: pd.Series) -> dict[str, Label]:
    """Return the value of each text of a factor: a number if all are numbers, and None for ""."""
    texts = list(cells.unique())
    for mark in ".,":
        found = {text: number(text, mark) for text in texts}
        numbers = {t: x for t, x in found.items() if x is not None and not math.isinf(x)}
        if len(numbers) == len(texts):
            kind = float if any(x % 1 > 0 for x in numbers.values()) else int
            return {text: None if math.isnan(x) else kind(x) for text, x in numbers.items()}
    return {text: text or None for text in texts}


def _refuse_doubled(doubled: pd.DataFrame, keys: list[str], ignored: list[str]) -> NoReturn:
    _, rows = next(iter(doubled.groupby([*keys, "test_set", "example"], sort=False)))
    hint = "Delete one, or add a column that tells the runs or the test sets apart."
    if differing := [column for column in ignored if rows[column].nunique() > 1]:
        hint = f"They differ in {differing[0]!r}. Name it `seed` or `test_set`, if that is meant."
    raise InputError(
        f"{_run_name(rows, keys)} has the example {rows.example.iloc[0]!r} twice: {_place(rows)} "
        f"and {_place(rows[1:])}. In all, {len(doubled):,} rows are doubled. {hint}"
    )


def _check_agreement(table: pd.DataFrame, column: str, classes: tuple[str, ...]) -> None:
    variants = table.drop_duplicates([*_EXAMPLE, column])
    if len(disputed := variants[variants.duplicated(_EXAMPLE, keep=False)]):
        examples = disputed.groupby(_EXAMPLE, sort=False)
        _, rows = next(iter(examples))
        one, other = [classes[v] if column == "label" else v for v in rows[column][:2]]
        raise InputError(
            f"The {column} of the example {rows.example.iloc[0]!r} is {one!r} in {_place(rows)}, "
            f"but {other!r} in {_place(rows[1:])}. The rows disagree about {examples.ngroups:,} "
            "examples. Those of different test sets need a column `test_set`."
        )


def _runs(
    table: pd.DataFrame, keys: list[str], values: dict[str, dict[str, Label]]
) -> Iterator[Run]:
    seeds, folds = _numbered(table.seed), _numbered(table.fold) | {"": None}
    examples = table.drop_duplicates(_EXAMPLE).sort_values("example")
    sets = {
        (name, fold): part.set_index("example")
        for name in table.test_set.unique()
        for fold, part in examples[examples.test_set == name].groupby("fold")
    }
    groups: Any = table.groupby(keys, sort=False)
    for (method, *levels, seed, fold), rows in groups:
        labels = {f: values[f][text] for f, text in zip(values, levels, strict=True)}
        run = Run({"method": method} | labels, seeds[seed], folds[fold], {}, {})
        for name, test in ((name, test) for (name, of), test in sets.items() if of == fold):
            given = rows[rows.test_set == name].set_index("example").prediction
            if len(given) < len(test):
                missing = test.index.difference(given.index)
                where = f" of {name}" if table.test_set.nunique() > 1 else ""
                raise InputError(
                    f"{_run_name(rows, keys)} lacks {len(missing):,} of the {len(test):,} examples"
                    f"{where}, such as {', '.join(map(repr, in_order(missing)[:5]))}. It begins in "
                    f"{_place(rows)}. Every run must predict the same examples."
                )
            predicted, true = given[test.index].to_numpy(), test.label.to_numpy(int)
            run.examples[name] = test.index.tolist()
            run.tests[name] = TestMetrics.of(
                true,
                None if np.isnan(predicted).all() else predicted != true,
                np.nan_to_num(predicted, nan=-1).astype(int),
                test.group.to_numpy() if test.group.iloc[0] else None,
                name=name,
            )
        yield run


def _numbered(cells: pd.Series) -> dict[str, Any]:
    """Number seeds or folds. Those that are whole numbers keep them."""
    names = in_order(cells.unique())
    are_whole = all(n.isdecimal() and len(n) < 19 and n == str(int(n)) for n in names)
    return {name: int(name) if are_whole else at for at, name in enumerate(names)}


def _run_name(rows: pd.DataFrame, keys: list[str]) -> str:
    first = rows.iloc[0]
    return f"The run ({', '.join(f'{key} {first[key]}' for key in keys if first[key])})"


def _place(rows: pd.DataFrame) -> str:
    file, row = rows.index[0]
    return f"{file}, {'example' if file.lower().endswith('.npz') else 'row'} {row}"
