"""Expand [sweep], [[cases]] and [tune] into cells, and the candidates that each cell tries."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from depthjax import limits
from depthjax.config import keys, search
from depthjax.config.cells import Cell, Label, as_label, validate_settings
from depthjax.config.schema import Settings, Setup
from depthjax.config.unused import AT_END_OF_RANGE, unused_keys
from depthjax.errors import InputError

_CHOOSE_EXAMPLES = (
    *("source", "label", "group", "classes", "max_per_group", "max_examples", "imbalance"),
    *("test_on", "validation", "holdout", "hold_by", "folds"),
)


class Expansion(NamedTuple):
    candidates: dict[Cell, list[Cell]]
    varied: list[str]  # the keys that differ between cells
    swept: list[str]  # those of them that [sweep] varies
    tuned: list[str]
    unused: dict[str, str]  # why each written key that has no effect in any cell has none


def expand(flat: keys.Flat, cases: list[keys.Flat], setup: Setup, fixed: keys.Flat) -> Expansion:
    """Validate every cell and candidate. Those that differ only in unused keys become one.

    A varied key that has no effect anywhere is refused, unless one of the keys in `fixed`, which
    come from `--set`, has taken its effect away.
    """
    sweep, trials = _values(flat, "sweep"), setup.tune.trials
    shared_tune, own_tunes = _values(flat, "tune"), [_values(case, "tune") for case in cases]
    tunes = [shared_tune | own_tune for own_tune in own_tunes]
    axes = search.axes_of(tunes, shared_tune)
    cases = [{k: v for k, v in case.items() if not k.startswith("tune.")} for case in cases]
    _check_varied(sweep, tunes, cases, trials)
    tuned = list(dict.fromkeys(key for tune in tunes for key in tune))
    in_cases = ["case" if key == "name" else key for case in cases for key in case]
    varied = [key for key in dict.fromkeys([*in_cases, *sweep]) if key not in tuned]
    names = Counter(case["name"] for case in cases if "name" in case)

    distinct: dict[tuple[str, ...], tuple[Cell, list[Cell]]] = {}
    for case, tune, own_tune in zip(cases, tunes, own_tunes, strict=True):
        has_unique_name = names[case.get("name")] == 1
        implied = frozenset(in_cases if has_unique_name else ()) - {"case", *tuned}
        labelled = [*varied, *(key for key in tuned if key in tune or key in case)]
        of_case: list[Cell] = []
        ranges = {key: values for key, values in tune.items() if isinstance(values, search.Range)}
        for point in keys.product(sweep):
            given, points = keys.over(flat, case | point), search.points(tune, trials, axes)
            tried = {
                identity: Cell(labels, settings, implied, ranges)
                for identity, (labels, settings) in _distinct(
                    given, points, labelled, trials
                ).items()
            }
            first = next(iter(tried.values()))
            cell = Cell({key: first.labels[key] for key in varied}, first.settings, implied)
            distinct.setdefault(tuple(tried), (cell, list(tried.values())))
            of_case += tried.values()
        _check_effects(of_case, own_tune, fixed)

    candidates = dict(distinct.values())
    everything = list(itertools.chain(*candidates.values()))
    _number_objects([*candidates, *everything])
    unused = _check_effects(everything, [*varied, *tuned], fixed)
    seeds = len(setup.seeds) + (setup.tune.seeds if tuned else 0)
    runs = seeds * sum(candidate.settings.data.folds or 1 for candidate in everything)
    limits.at_most("The count of runs (seeds × folds × cells × candidates)", runs, limits.RUNS)
    if not tuned:
        unused |= {
            f"tune.{key}": f"tune.{key} has no effect while no key is tuned"
            for key, _ in setup.tune
        }
    written = {key: why for key, why in unused.items() if key in (*flat, *varied, *tuned)}
    return Expansion(candidates, varied, [key for key in varied if key in sweep], tuned, written)


def _distinct(
    shared: keys.Flat, points: Iterable[keys.Flat], labelled: list[str], most: int | None
) -> dict[str, tuple[dict[str, Label], Settings]]:
    """Return the labels and settings of a cell's first `most` distinct candidates.

    Each is under a text that equivalent candidates share.
    """
    name = shared.get("name")
    found: dict[str, tuple[dict[str, Label], Settings]] = {}
    for point in points:
        given = {k: v for k, v in keys.over(shared, point).items() if keys.is_setting(k)}
        settings = validate_settings(given)
        # A swept key keeps its label if the cell's other candidates may use it.
        causes = unused_keys(settings).items()
        unused = {key for key, cause in causes if key in point or cause not in point}
        used = {
            key: keys.lookup(settings, key)
            for key in (*given, *labelled)
            if key not in unused - AT_END_OF_RANGE
        }
        labels = {key: name if key == "case" else as_label(used.get(key)) for key in labelled}
        identity = json.dumps([name, used], default=id, skipkeys=True)
        found.setdefault(identity, (labels, settings))
        if len(found) == most:
            break
    return found


def _number_objects(cells: list[Cell]) -> None:
    """Give different Python objects that share a label their own, such as "optimizer 2"."""
    objects: dict[tuple[str, Label], dict[int, list[Cell]]] = defaultdict(dict)
    for cell in cells:
        for key, label in cell.labels.items():
            if callable(value := keys.lookup(cell.settings, key)) or isinstance(value, tuple):
                objects[key, label].setdefault(id(value), []).append(cell)
    for (key, label), users in objects.items():
        name = key.rpartition(".")[2] if label in ("object", "<lambda>") else label
        for number, some in enumerate(users.values() if label and len(users) > 1 else (), start=1):
            for cell in some:
                cell.labels[key] = f"{name} {number}"


def _check_effects(cells: list[Cell], varied: Collection[str], fixed: keys.Flat) -> dict[str, str]:
    """Return a sentence for each key that none of the cells uses, or refuse it if it is varied."""
    unused, overridden = [unused_keys(c.settings) for c in cells], set(map(keys.setting_in, fixed))
    found = {}
    for key, cause in unused[0].items():
        if all(key in each for each in unused):
            value = keys.lookup(cells[0].settings, cause)
            state = repr(value) if isinstance(value, str | int | float) else "your own object"
            state = "not set" if value is None else state
            found[key] = f"{key} has no effect while {cause} is {state}"
            if key in varied and (key in overridden or cause not in overridden):
                raise InputError(f"{found[key]}, so it cannot be swept, tuned or set in a case.")
    return found


def _check_varied(
    sweep: keys.Flat, tunes: list[keys.Flat], cases: list[keys.Flat], trials: int | None
) -> None:
    """Refuse a key that is varied in two ways or cannot be tuned, and a sweep that is too large."""
    for case, tune in zip(cases, tunes, strict=True):
        for one, other in itertools.combinations((sweep, tune, case), 2):
            if both := one.keys() & other.keys():
                raise InputError(
                    f"{min(both)} is in more than one of [sweep], [tune] and [[cases]]."
                )
        if tune.keys() & {f"data.{key}" for key in _CHOOSE_EXAMPLES}:
            raise InputError("[tune] cannot vary which examples are used; put that key in [sweep].")
        if not trials and (ranges := [k for k, v in tune.items() if isinstance(v, search.Range)]):
            raise InputError(f"[tune] {ranges[0]} is a range, so set tune.trials: how many to try.")
    points = math.prod(map(len, sweep.values()))
    limits.at_most("The count of cells in [sweep] and [[cases]]", points * len(cases), limits.CELLS)
    tried = points * sum(trials or math.prod(map(len, tune.values())) for tune in tunes)
    limits.at_most("The count of cells times the candidates of [tune]", tried, limits.CELLS)


def _values(flat: keys.Flat, table: str) -> dict[str, Any]:
    """Return the list that [sweep] or [tune] gives for each setting, or the range in [tune]."""
    found: search.Space = {}
    for written, values in flat.items():
        key = written.removeprefix(f"{table}.")
        if key == written or not keys.is_setting(key) or keys.is_table(written):
            continue
        if table == "tune" and isinstance(values, Mapping):
            found[key] = search.parse_range(key, values)
        elif isinstance(values, list | tuple | range | np.ndarray) and len(values):
            limits.at_most(f"The length of [{table}] {key}", len(values), limits.CELLS)
            found[key] = list(values)
        else:
            raise InputError(f"[{table}] {key} must be a list of values, not {values!r}.")
    return found
