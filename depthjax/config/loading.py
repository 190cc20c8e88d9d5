"""Read a config from a TOML file or a dict, and apply `--set` to it."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from depthjax import limits
from depthjax.config import keys, sweeps
from depthjax.config.cells import Cell
from depthjax.config.schema import Metric, Setup
from depthjax.config.unused import unused_keys
from depthjax.errors import InputError

ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Config:
    """A validated config. `base` is its folder, and `written` its keys with `--set` applied."""

    name: str
    base: Path
    written: keys.Flat
    setup: Setup
    candidates: dict[Cell, list[Cell]]  # what tuning tries for each cell, or the cell alone
    varied: list[str]
    swept: list[str]
    tuned: list[str]
    unused: list[str]  # a sentence about each key that is written but has no effect

    @property
    def cells(self) -> list[Cell]:
        return list(self.candidates)

    @property
    def conditional(self) -> list[str]:
        """The swept keys that have no effect in some cells, and therefore no label there."""
        return [
            key
            for key in self.swept
            if any(c.labels[key] is None and key in unused_keys(c.settings) for c in self.cells)
        ]

    @property
    def metric(self) -> Metric:
        """What tuning scores. By default it is the balanced error if any cell aims at that."""
        everything = (cell.settings for tried in self.candidates.values() for cell in tried)
        aims_at_balance = any(
            s.data.changes_class_shares or s.loss.base == "adjusted" for s in everything
        )
        return self.setup.tune.metric or ("balanced_error" if aims_at_balance else "error")

    @property
    def data_folder(self) -> Path:
        """The folder that the relative paths of data start from."""
        return self.base / Path(os.path.expandvars(self.setup.data_folder or "")).expanduser()


def read_config(source: ConfigLike, overrides: Mapping[str, Any] | None = None) -> Config:
    """Validate a TOML file or a dict. A key in `overrides` is no longer swept or tuned."""
    if isinstance(source, Mapping):
        return _validate("run", Path.cwd(), source, overrides or {})
    path = Path(source).expanduser()
    try:
        table = _parse_toml(path.read_text(encoding="utf-8-sig"))
        return _validate(path.stem, path.absolute().parent, table, overrides or {})
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse the KEY=VALUE strings of `--set`. A value is TOML, or else plain text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write KEY=VALUE, as in train.steps=100.")
        key = key.replace('"', "")
        overrides[key] = _parse_value(text.strip(), keys.takes_text(key))
    return overrides


def _parse_value(text: str, is_text: bool) -> Any:
    """With `is_text`, what looks like a number, such as a folder named 2024, stays as typed."""
    as_toml = text.lower() if text.lower() in ("true", "false") else re.sub(r"^\.", "0.", text)
    with contextlib.suppress(tomllib.TOMLDecodeError):
        value = _parse_toml(f"value = {as_toml}")["value"]
        if not is_text or re.search(r"""['"{]|^\[\s*\]$""", text):  # quoted, a table or empty
            return value
    if text.startswith("[") and text.endswith("]"):  # the shell has taken the quotes off its words
        return [_parse_value(word.strip(), is_text) for word in text[1:-1].split(",")]
    return text


def _parse_toml(text: str) -> dict[str, Any]:
    """No key takes a date, so an unquoted one is a name, such as that of a folder."""
    return json.loads(json.dumps(tomllib.loads(text), default=lambda date: date.isoformat()))


def _validate(name: str, base: Path, table: Mapping[str, Any], overrides: Mapping) -> Config:
    fixed = keys.flatten(overrides)
    flat = keys.without(keys.flatten(table), fixed) | fixed
    cases = [keys.without(case, fixed) for case in _cases(flat)]
    setup = _setup(flat)
    candidates, varied, swept, tuned, unused = sweeps.expand(flat, cases, setup, fixed)

    dropped = unused.keys() & {*varied, *tuned}  # so that the stored config is accepted again
    written = _with_lists(keys.without(flat, dropped))
    if "cases" in flat:
        written["cases"] = [_with_lists(keys.without(case, dropped)) for case in cases]
    return Config(
        name, base, written, setup, candidates, varied, swept, tuned, list(unused.values())
    )


def _with_lists(flat: keys.Flat) -> keys.Flat:
    """Convert Python's other sequences of seeds, values or a range's ends to lists, as in TOML."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: convert(ends) for name, ends in value.items()}
        return list(value) if isinstance(value, tuple | range | np.ndarray) else value

    listing = ("seeds", "sweep.", "tune.")
    return {
        key: convert(value) if key.startswith(listing) else value for key, value in flat.items()
    }


def _setup(config: keys.Flat) -> Setup:
    """Validate the keys that hold for the whole config."""
    flat = {
        key: value
        for key, value in config.items()
        if not keys.is_setting(key.removeprefix("tune.")) and not key.startswith(("sweep", "cases"))
    }
    for key, value in flat.items():
        if key != "seeds":
            limits.check_value(key, value)
    if isinstance(flat.get("seeds"), range | list):
        limits.at_most("The count of seeds", len(flat["seeds"]), limits.SEEDS)
    setup = keys.validate(Setup, keys.nest(flat))
    if len(set(setup.seeds)) < len(setup.seeds):
        raise InputError(f"seeds is {setup.seeds}, but no seed may be there twice.")
    return setup


def _cases(flat: keys.Flat) -> list[keys.Flat]:
    """Return the keys of each case, with its "name" if it has one. Without cases there is one."""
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
        cases.append({"name": names[0]} | case if names else case)
    return cases or [{}]
