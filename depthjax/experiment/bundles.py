"""From a cell's settings to its training step, tried out before any training."""

import contextlib
import functools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jax
import numpy as np

from depthjax import losses
from depthjax.architecture.shapes import Architecture, Shape
from depthjax.bounds.domain import NotApplicable
from depthjax.bounds.rademacher import links
from depthjax.config import models, user_code
from depthjax.config.schema import Settings
from depthjax.data.dataset import InputKind
from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.errors import InputError, in_words
from depthjax.experiment import code_digests, recipe
from depthjax.experiment.models import described_model, own_model, own_module
from depthjax.nn.lowering import Lowering
from depthjax.store import run_ids
from depthjax.training import methods
from depthjax.training.layout import bytes_per_seed
from depthjax.training.model import seed_of
from depthjax.training.projection import limit_units
from depthjax.training.step import SeedArgs, TrainStep

# Keys of [train] that are a seed's values, or that the loop attends to.
_NOT_COMPILED = {"learning_rate", "stop_at_error", "check_every", "keep", *methods.KEYS}


@dataclass(frozen=True)
class ModelBundle:
    """A training step, the digests of the user's code in it, and what one seed of it takes."""

    train_step: TrainStep
    architecture: Architecture | None
    code: dict[str, str]
    parameters: int
    memory: int


@dataclass(frozen=True)
class _Order:
    """Settings that share a `key` share a compiled step."""

    key: str
    shape: Shape
    kind: InputKind
    classes: int
    lowering: Lowering
    settings: Settings = field(compare=False)
    base: Path = field(compare=False)


class Builder:
    """Users' modules are looked for in `base`."""

    def __init__(self, base: Path, lowering: Lowering) -> None:
        self._base, self._lowering = base, lowering
        self._build_own = functools.cache(_build)  # it may be edited before the next config

    def build(self, settings: Settings, spec: InputSpec, classes: int) -> ModelBundle:
        loss, static = settings.loss, run_ids.essentials(settings)
        left_out = _NOT_COMPILED | (set() if recipe.follows_length(settings.train) else {"steps"})
        train = {key: value for key, value in static["train"].items() if key not in left_out}
        objective = loss.base, loss.args, loss.rademacher > 0, loss.label_smoothing > 0
        is_ours = models.is_preset(settings.model) and loss.base is None
        if not isinstance(settings.train.optimizer, str):
            is_ours, train["optimizer"] = False, id(settings.train.optimizer)
        method = methods.method_for(settings)
        train["method"] = type(method).__name__, method.compiled_options
        key = json.dumps([static["model"], train, objective, settings.data.augment], default=id)
        order = _Order(key, spec.shape, spec.kind, classes, self._lowering, settings, self._base)
        return (_build_ours if is_ours else self._build_own)(order)


def _build(order: _Order) -> ModelBundle:
    method = methods.method_for(order.settings)
    settings, train, code = order.settings, method.train, {}
    logits = jax.ShapeDtypeStruct((train.batch_size, order.classes), np.float32)
    labels = jax.ShapeDtypeStruct((train.batch_size,), np.int32)
    architecture, base_loss = None, losses.cross_entropy
    if models.is_preset(settings.model):
        architecture = models.describe(settings.model, order.shape, order.classes)
        _check_network(architecture, settings)
        model = described_model(architecture, order.lowering, train)
    else:
        make = user_code.resolve(settings.model.name, order.base, "model.name")
        with _trying("model.name", order.base):
            module = own_module(make, order.classes, settings.model.args or {})
            model = own_model(module, order.shape, train, order.kind)
            if (found := model.trace.out_avals[0].shape) != logits.shape:
                raise ValueError(f"logits have shape {found}, not {logits.shape}")
            code["model"] = code_digests.of_model(model)
    if settings.loss.base is not None:
        function = user_code.resolve(settings.loss.base, order.base, "loss.base")
        base_loss = functools.partial(function, **settings.loss.args)
        with _trying("loss.base", order.base):
            if (found := jax.eval_shape(base_loss, logits, labels).shape) != labels.shape:
                raise ValueError(f"it must give one value per example, {labels.shape}, not {found}")
            code["loss"] = code_digests.of_loss(base_loss, logits, labels)
    if not isinstance(settings.train.optimizer, str):
        with _trying("train.optimizer", order.base):
            code["optimizer"] = code_digests.of_optimizer(
                settings.train.optimizer, model.shapes["params"]
            )

    objective = recipe.Penalised(
        base_loss,
        tuple(settings.data.augment),
        settings.loss.label_smoothing > 0,
        architecture if settings.loss.rademacher else None,
    )
    rule = functools.partial(recipe.optimizer, train, architecture)
    limit = functools.partial(limit_units, limit=train.l1_limit)
    plain = TrainStep(model, train.batch_size, objective, rule, constrain=limit)
    train_step = method.objective(plain)
    with _trying("model.name", order.base):
        zeros = np.zeros(order.shape, np.float32)
        args = SeedArgs(seed_of(0), Scaling(zeros, zeros), recipe.values(settings, 8, 1))
        memory = bytes_per_seed(train_step, args)
    parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(model.shapes["params"]))
    return ModelBundle(train_step, architecture, code, parameters, memory)


_build_ours = functools.lru_cache(maxsize=64)(_build)


def _check_network(architecture: Architecture, settings: Settings) -> None:
    if settings.loss.rademacher:
        try:
            links(architecture)
        except NotApplicable as error:
            raise InputError(f"loss.rademacher: the bound does not apply, as {error}.") from None


@contextlib.contextmanager
def _trying(key: str, base: Path) -> Iterator[None]:
    try:
        with user_code.importing_from(base):
            yield
    except Exception as error:
        wants_integers = key == "model.name" and "integer" in str(error).lower()
        hint = ' For token ids, set data.inputs = "tokens".' if wants_integers else ""
        raise InputError(f"{key} cannot be trained: {in_words(error)}{hint}") from error
