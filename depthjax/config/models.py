"""Convert the [model] table to an architecture, and an architecture's layers to tables."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import create_model

from depthjax.architecture import layers, presets
from depthjax.architecture.shapes import Architecture, Shape
from depthjax.architecture.transformer import Transformer
from depthjax.config import keys, schema
from depthjax.errors import InputError, suggest

_LAYERS = {
    name: (layer, fixed)
    for layer in typing.get_args(layers.Layer)
    for name, fixed in layer.types.items()
}


def custom(
    input_shape: Shape,
    classes: int,
    *,
    layers: list[dict[str, Any]] | None = None,
    bias: bool = True,
    init: layers.Init = "lecun",
) -> Architecture:
    """Return the listed layers followed by an output layer. `init` is each layer's default."""
    output = {"type": "dense", "features": classes, "bias": bias}
    return from_tables([*(layers or []), output], input_shape, {"init": init})


PRESETS: dict[str, Callable[..., Architecture | Transformer]] = {
    "lcn": presets.lcn,
    "mlp": presets.mlp,
    "lenet": presets.lenet,
    "cifar10_quick": presets.cifar10_quick,
    "cifar10_full": presets.cifar10_full,
    "resnet": presets.resnet,
    "vit": presets.vit,
    "custom": custom,
}


def is_preset(model: schema.Model) -> bool:
    return isinstance(model.name, str) and model.name in PRESETS


def has_layers(model: schema.Model) -> bool:
    """Return whether the model is a list of depthjax's layers, which is what the bounds cover."""
    return is_preset(model) and model.name != "vit"


def missing_defaults(model: schema.Model) -> dict[str, Any]:
    """Return the defaults of the unset keys. Refuse a key that the model does not take."""
    taken = defaults(model)
    for key, value in model:
        if value is not None and key not in (*taken, "name", "scale"):
            takes = ", ".join([*taken, "scale"])
            raise InputError(f"model.{key} does not apply to {model.name}, which takes: {takes}.")
    if model.name == "custom" and model.layers is None:
        raise InputError("model.layers is required for a custom model.")
    return {key: default for key, default in taken.items() if getattr(model, key) is None}


def defaults(model: schema.Model) -> dict[str, Any]:
    """Return the keys that the model takes, with their defaults."""
    if callable(model.name) or ":" in model.name:
        return {"args": {}}
    if model.name not in PRESETS:
        hint = suggest(model.name, [*PRESETS, "module:function"])
        raise InputError(f"model.name: there is no model {model.name!r}. {hint}")
    parameters = inspect.signature(PRESETS[model.name]).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def describe(model: schema.Model, input_shape: Shape, classes: int) -> Architecture | Transformer:
    """Return a preset's description for inputs of this shape."""
    options = {key: getattr(model, key) for key in defaults(model)}
    try:
        return PRESETS[str(model.name)](input_shape, classes, **options)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"model {model.name}: {error}.") from None


def from_tables(
    tables: list[dict[str, Any]], input_shape: Shape, shared: Mapping[str, Any] | None = None
) -> Architecture:
    """Return the architecture with exactly these layers, written as in `model.layers`."""
    return Architecture(tuple(_read(tables, shared or {}, "model")), input_shape)


def to_tables(architecture: Architecture) -> list[dict[str, Any]]:
    """Return the tables from which `from_tables` builds this architecture."""
    return list(_written(architecture.layers))


def _read(
    tables: list[dict[str, Any]], shared: Mapping[str, Any], above: str
) -> Iterator[layers.Layer]:
    for number, written in enumerate(tables, start=1):
        place = f"{above}.layers[{number}]"
        table = {str(key).lower(): value for key, value in written.items()}
        kind = str(table.pop("type", "")).strip().lower().replace("-", "_")
        if kind not in _LAYERS:
            raise InputError(f"{place}.type: {kind!r} is not a layer. {suggest(kind, _LAYERS)}")
        layer, fixed = _LAYERS[kind]
        table = {k: v for k, v in shared.items() if k in _schema(kind).model_fields} | table
        values = dict(keys.validate(_schema(kind), table, f"{place}."))
        if "layers" in values:
            values["layers"] = tuple(_read(values["layers"], shared, place))
        try:
            yield layer(**fixed, **values)
        except ValueError as error:
            raise InputError(f"{place} ({kind}): {error}.") from None


def _written(described: Iterable[layers.Layer]) -> Iterator[dict[str, Any]]:
    for layer in described:
        values = {field.name: getattr(layer, field.name) for field in dataclasses.fields(layer)}
        if "layers" in values:
            values["layers"] = list(_written(values["layers"]))
        (kind,) = (name for name, fixed in layer.types.items() if fixed.items() <= values.items())
        yield {"type": kind} | {k: v for k, v in values.items() if k not in layer.types[kind]}


@functools.cache
def _schema(kind: str) -> type[schema.Table]:
    layer, fixed = _LAYERS[kind]
    fields: dict[str, Any] = {
        field.name: (_type(field), ... if field.default is dataclasses.MISSING else field.default)
        for field in dataclasses.fields(layer)
        if field.name not in fixed
    }
    return create_model(kind, __base__=schema.Table, **fields)


def _type(field: dataclasses.Field[Any]) -> Any:
    if field.name == "layers":
        return Annotated[list[dict[str, Any]], schema.Listed]
    return schema.Natural if field.type is int else Annotated[field.type, schema.Lower]
