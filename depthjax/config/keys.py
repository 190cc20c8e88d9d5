"""Convert between tables and flat dicts of dotted keys, and explain the mistakes in them."""

import itertools
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from depthjax import limits
from depthjax.config import schema
from depthjax.errors import InputError, nearest, suggest

Flat = dict[str, Any]
T = TypeVar("T", bound=BaseModel)

_TABLES: dict[str, type[BaseModel]] = {
    "data": schema.Data,
    "model": schema.Model,
    "loss": schema.Loss,
    "train": schema.Train,
    "train.pac_bayes": schema.PacBayes,
    "train.pick_to_learn": schema.PickToLearn,
    "tune": schema.Tune,
    "cluster": schema.Cluster,
    "compute": schema.Compute,
    "report": schema.Presentation,
}
_FREE = (*limits.ARGUMENTS, "cluster.sbatch")  # tables whose keys are the user's own
_KEYS = ["seeds", "data_folder", "cases", "sweep", "datasets", *_TABLES]
_KEYS += [f"{name}.{key}" for name, table in _TABLES.items() for key in table.model_fields]
_TEXT_KEYS = {"data_folder", "data.source", "data.test_on"} | {
    f"{name}.{key}"
    for name, table in _TABLES.items()
    for key, field in table.model_fields.items()
    if field.annotation in (str | None, list[str])
}


def flatten(table: Mapping[str, Any], above: str = "") -> Flat:
    """Return `table` with one dotted key for each value. Unknown keys are refused."""
    flat: Flat = {}
    for written, value in table.items():
        name = f"{above}{written}"
        if scaled := re.fullmatch(r"(tune\..+)\.(log|linear)", name):  # tune.KEY.log = [low, high]
            name, value = scaled[1], {scaled[2]: value}
        key = canonical(name)
        if is_table(key) and not isinstance(value, Mapping):
            raise InputError(f"{key} must be a table, [{key}], with keys under it.")
        found = flatten(value, f"{key}.") or {key: {}} if is_table(key) else {key: value}
        if twice := flat.keys() & found.keys():
            raise InputError(f"{min(twice)} is given twice.")
        flat |= found
    return flat


def is_table(key: str) -> bool:
    """Return whether `key` names a table of further keys, and not a value."""
    return (
        key in (*_TABLES, *_FREE, "sweep", "datasets")
        or re.fullmatch(r"datasets\.[^.]+", key) is not None
        or (key.startswith(("sweep.", "tune.")) and key.partition(".")[2] in (*_TABLES, *_FREE))
    )


def is_setting(key: str) -> bool:
    """Return whether `key` is in data, model, loss or train, so that a sweep may vary it."""
    return key.partition(".")[0] in schema.Settings.model_fields


def setting_in(key: str) -> str:
    """Return the setting that a key sets, sweeps or tunes. Epochs and steps are one setting."""
    bare = key.removeprefix("sweep.").removeprefix("tune.")
    return bare.replace("train.epochs", "train.steps") if is_setting(bare) else key


def without(flat: Flat, others: Iterable[str]) -> Flat:
    """Drop the keys that set, sweep or tune the same setting as one of `others`."""
    gone = set(filter(is_setting, map(setting_in, others)))
    return {key: value for key, value in flat.items() if setting_in(key) not in gone}


def takes_text(written: str) -> bool:
    """Return whether a key's values are names or paths, even those that look like numbers."""
    key = re.sub(r"^datasets\.[^.]+\.", "data.", setting_in(_normalised(written)))
    return key in _TEXT_KEYS or key.startswith("report.names.")


def types_of(key: str) -> set[Any]:
    """Return the types that a key's annotation mentions. A user's own arguments have none."""
    table, _, name = key.rpartition(".")
    found = [_TABLES[table].model_fields[name].annotation] if table in _TABLES else []
    for annotation in found:  # the list grows, to reach the members of nested unions
        found += get_args(annotation)
    return {annotation for annotation in found if isinstance(annotation, type)}


def canonical(written: str) -> str:
    """Return a key in its usual spelling, or refuse it. Letter case and hyphens do not matter."""
    key = _normalised(written)
    top, _, rest = key.partition(".")
    tail = written.strip().partition(".")[2]
    if key in _KEYS:
        return key
    if free := next((name for name in _FREE if key.startswith(f"{name}.")), None):
        return free + written.strip()[len(free) :]
    if top in ("sweep", "tune"):
        if not is_setting(rest):
            own = [key for key in _KEYS if key.startswith(f"{top}.")]
            takes = ", ".join([*own, "values for the keys of data, model, loss or train"])
            near = nearest(key, [*own, *(f"{top}.{key}" for key in _KEYS if is_setting(key))])
            hint = f" Did you mean {near!r}?" if near else ""
            raise InputError(f"{written} is not a config key. [{top}] takes {takes}.{hint}")
        return f"{top}.{canonical(tail)}"
    if top == "datasets":
        name, option = tail.partition(".")[0], rest.partition(".")[2]
        if option and option not in schema.Source.model_fields:
            hint = suggest(option, schema.Source.model_fields)
            raise InputError(f"{written} is not a key of a data set. {hint}")
        return f"datasets.{name}.{option}".rstrip(".")
    raise InputError(f"{written} is not a config key. {_hint(key)}")


def _normalised(written: str) -> str:
    return written.strip().lower().replace("-", "_")


def _hint(key: str) -> str:
    """Return a sentence that suggests what an unknown key may have been meant as."""
    if key == "train.gamma":  # Caffe's and PyTorch's word
        return "Did you mean 'train.rate_factor'?"
    above, _, leaf = key.rpartition(".")
    if misplaced := [known for known in _KEYS if known.rpartition(".")[2] == leaf]:
        return f"Did you mean {misplaced[0]!r}?"
    siblings = [known.rpartition(".")[2] for known in _KEYS if known.rpartition(".")[0] == above]
    if siblings and (above or nearest(leaf, siblings) or not nearest(key, _KEYS)):
        return suggest(leaf, siblings)
    return suggest(key, _KEYS)


def over(base: Flat, changes: Flat) -> Flat:
    """Return `base` with `changes`. A length in epochs replaces one in steps, and the reverse."""
    lengths = {"train.steps", "train.epochs"}
    replaced = lengths if lengths & changes.keys() else set()
    return {key: value for key, value in base.items() if key not in replaced} | changes


def product(lists: Mapping[str, Any]) -> list[Flat]:
    """Return every combination of one value from each key's list."""
    return [dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values())]


def nest(flat: Flat) -> dict[str, Any]:
    """Return the nested tables that dotted keys stand for."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *tables, leaf = key.split(".")
        table = nested
        for name in tables:
            table = table.setdefault(name, {})
        if is_table(key):
            table.setdefault(leaf, {})
        else:
            table[leaf] = value
    return nested


def lookup(settings: BaseModel, key: str) -> Any:
    """Return the value at a dotted key, or None."""
    value: Any = settings
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else getattr(value, name, None)
    return value


def validate(model: type[T], nested: Mapping[str, Any], above: str = "") -> T:
    """Return `nested` as a `model`, or raise an InputError that names the first wrong key."""
    try:
        return model.model_validate(nested)
    except ValidationError as failure:
        error = failure.errors()[0]
    path, value = [], nested
    for part in error["loc"]:  # it also names the members of unions, which are not keys
        if isinstance(value, Mapping) and (part in value or error["type"] == "missing"):
            path.append(str(part))
            value = value.get(str(part))  # type: ignore[assignment]
    key = above + ".".join(path)
    if error["type"] == "missing":
        raise InputError(f"{key} is required.")
    if error["type"] == "extra_forbidden":
        raise InputError(f"{key} is not a key here. {suggest(path[-1], model.model_fields)}")
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        raise cause
    rule = str(cause or error["msg"]).replace("Input should", "it should")
    choices = re.findall(r"'(\w+)'", rule) if isinstance(error["input"], str) else []
    near = nearest(error["input"], choices) if choices else None
    hint = f" Did you mean {near!r}?" if near else ""
    raise InputError(f"{key} is {reprlib.repr(value)}, but {rule}.{hint}")
