"""Reading a config, applying `--set`, and expanding it into cells."""

import itertools
import math
import os
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import limits
from depthjax.config import keys
from depthjax.config.cells import Cell, make_cell
from depthjax.config.schema import Setup
from depthjax.errors import InputError

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Config:
    """A whole config. Users' modules are looked for in `base`."""

    name: str
    base: Path
    written: keys.Flat
    setup: Setup
    cells: list[Cell]
    candidates: dict[Cell, list[Cell]]  # what tuning tries for each; empty if nothing is tuned
    varied: list[str]
    tuned: list[str]

    @property
    def data_folder(self) -> Path:
        """What the relative paths of data count from."""
        return self.base / Path(os.path.expandvars(self.setup.data_folder or "")).expanduser()


def read_config(source: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """Check a TOML file or a dict. A key in `overrides` is no longer swept or tuned."""
    if isinstance(source, Mapping):
        return _expand("run", Path.cwd(), source, overrides or {})
    path = Path(source).expanduser()
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return _expand(path.stem, path.absolute().parent, table, overrides or {})
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """From KEY=VALUE strings. A value is TOML, or else plain text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in train.steps=100.")
        overrides[key.replace('"', "")] = _value(text.strip())
    return overrides


def _value(text: str) -> Any:
    try:
        lowered = text.lower() if text.lower() in ("true", "false") else text
        return tomllib.loads(f"value = {'0' * text.startswith('.')}{lowered}")["value"]
    except tomllib.TOMLDecodeError:
        if text[:1] + text[-1:] == "[]":  # the shell has taken the quotes off its words
            return [_value(word.strip()) for word in text[1:-1].split(",")]
        return text


def _expand(name: str, base: Path, table: Mapping[str, Any], overrides: Mapping) -> Config:
    fixed = keys.flatten(overrides)
    flat = _without(keys.flatten(table), fixed) | fixed
    cases = [_without(case, fixed) for case in _cases(flat)]
    if "cases" in flat:
        flat["cases"] = [{"name" if k == "case" else k: v for k, v in c.items()} for c in cases]
    sweep, tunes = _lists(flat, "sweep"), [_lists(flat | case, "tune") for case in cases]
    cases = [{k: v for k, v in case.items() if not k.startswith("tune.")} for case in cases]
    for case, tune in zip(cases, tunes, strict=True):
        for one, other in itertools.combinations((sweep, tune, case), 2):
            if both := one.keys() & other.keys():
                raise InputError(
                    f"{min(both)} is in more than one of [sweep], [tune] and [[cases]]."
                )
    tuned = list(dict.fromkeys(key for tune in tunes for key in tune))
    if set(tuned) & {f"data.{key}" for key in _CHOOSE_EXAMPLES}:
        raise InputError("[tune] cannot vary which examples are used; put that key in [sweep].")

    shared = {key: value for key, value in flat.items() if keys.is_setting(key)}
    rest = {
        key: value
        for key, value in flat.items()
        if not keys.is_setting(key.removeprefix("tune.")) and not key.startswith(("sweep", "cases"))
    }
    setup = _setup(rest)
    points = math.prod(map(len, sweep.values()))
    limits.at_most("The count of cells in [sweep] and [[cases]]", points * len(cases), limits.CELLS)
    tried = points * sum(math.prod(map(len, tune.values())) for tune in tunes)
    limits.at_most("The count of cells times the candidates of [tune]", tried, limits.CELLS)

    in_cases = dict.fromkeys(key for case in cases for key in case)
    varied = [key for key in (*in_cases, *sweep) if key not in tuned]
    names, candidates = Counter(case["case"] for case in cases if "case" in case), {}
    for (case, tune), point in itertools.product(zip(cases, tunes, strict=True), _product(sweep)):
        given = keys.over(shared, {k: v for k, v in case.items() if k != "case"} | point)
        cell = make_cell(given, varied, case.get("case"))
        if names[case.get("case", "")] == 1:
            cell = replace(cell, implied=frozenset(in_cases) - {"case", *tuned})
        labelled = tuple(key for key in tuned if key in tune or key in case)
        candidates[cell] = [cell.changed(values, labelled) for values in _product(tune) if tuned]
    trials = setup.tune.seeds * bool(tuned)
    runs = sum(
        (len(setup.seeds) + trials) * max(len(tries), 1) * (cell.settings.data.folds or 1)
        for cell, tries in candidates.items()
    )
    limits.at_most("The count of runs (seeds × folds × cells × candidates)", runs, limits.RUNS)
    flat |= {f"sweep.{key}": values for key, values in sweep.items()}  # as lists
    flat |= {f"tune.{key}": values for key, values in _lists(flat, "tune").items()}
    flat |= {"seeds": setup.seeds} if isinstance(flat.get("seeds"), tuple | np.ndarray) else {}
    return Config(name, base, flat, setup, list(candidates), candidates, varied, tuned)


def _without(flat: keys.Flat, fixed: keys.Flat) -> keys.Flat:
    """`flat` without any way of giving the settings that `fixed` gives."""

    def setting(key: str) -> str:
        bare = key.removeprefix("sweep.").removeprefix("tune.")
        return bare.replace("train.epochs", "train.steps") if keys.is_setting(bare) else key

    gone = {setting(key) for key in fixed if keys.is_setting(setting(key))}
    return {key: value for key, value in flat.items() if setting(key) not in gone}


def _setup(flat: keys.Flat) -> Setup:
    for key, value in flat.items():
        if key != "seeds":
            limits.check_value(key, value)
    if isinstance(flat.get("seeds"), range | list):
        limits.at_most("The count of seeds", len(flat["seeds"]), limits.SEEDS)
    setup = keys.validate(Setup, keys.nest(flat))
    if len(set(setup.seeds)) < len(setup.seeds):
        raise InputError(f"seeds is {setup.seeds}, but no seed may be there twice.")
    return setup


_CHOOSE_EXAMPLES = (
    *("source", "label", "group", "classes", "max_per_group"),
    *("test_on", "validation", "holdout", "hold_by", "folds"),
)


def _lists(flat: keys.Flat, table: str) -> dict[str, list[Any]]:
    lists = {}
    for key, values in flat.items():
        varied = key.removeprefix(f"{table}.")
        if varied != key and keys.is_setting(varied) and not keys.is_table(key):
            if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
                raise InputError(f"[{table}] {varied} must be a list of values, not {values!r}.")
            limits.at_most(f"The length of [{table}] {varied}", len(values), limits.CELLS)
            lists[varied] = list(values)
    return lists


def _product(lists: Mapping[str, list[Any]]) -> list[keys.Flat]:
    return [dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values())]


def _cases(flat: keys.Flat) -> list[keys.Flat]:
    tables = flat.get("cases", [])
    if not isinstance(tables, list | tuple) or not all(isinstance(t, Mapping) for t in tables):
        raise InputError("cases must be a list of tables, each headed [[cases]].")
    cases = []
    for table in tables:
        case = keys.flatten({key: value for key, value in table.items() if key.lower() != "name"})
        if wrong := [key for key in case if not keys.is_setting(key.removeprefix("tune."))]:
            raise InputError(
                f"[[cases]] can set or tune keys of data, model, loss or train, not {wrong[0]}."
            )
        names = [str(value) for key, value in table.items() if key.lower() == "name"]
        cases.append({"case": names[0]} | case if names else case)
    return cases or [{}]
