"""Build a cell's training step from its settings, and trace it to find mistakes before training."""

import contextlib
import functools
import inspect
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from depthjax import losses
from depthjax.architecture.shapes import Architecture
from depthjax.bounds.domain import NotApplicable
from depthjax.bounds.rademacher import links
from depthjax.config import models, user_code
from depthjax.config.schema import OPTIMIZERS, Loss, Settings, Train
from depthjax.data.inputs import InputSpec
from depthjax.data.preprocess import Scaling
from depthjax.errors import InputError, require
from depthjax.experiment import code_digests, recipe
from depthjax.experiment.classifiers import described_model, own_model
from depthjax.experiment.user_functions import UserFunction, numbers
from depthjax.nn.lowering import Lowering
from depthjax.training import methods, optimizers
from depthjax.training.layout import bytes_per_seed
from depthjax.training.model import Classifier, seed_of, tracing
from depthjax.training.step import SeedArgs, TrainStep, check_loss

# Keys of [train] that are traced, or that only the loop and its callbacks use.
_TRACED = {"learning_rate", "momentum", "weight_decay", "optimizer_args", *methods.KEYS}
_OF_THE_LOOP = {"epochs", "stop_at_error", "check_every", "eval_every", "keep"}


@dataclass(frozen=True)
class ModelBundle:
    """A training step, with its count of parameters and the bytes that one seed needs.

    Attributes:
        architecture: The network, or None for a transformer or a user's own module.
        code: The digests of the user's model, loss and optimiser.
    """

    train_step: TrainStep
    architecture: Architecture | None
    code: dict[str, str]
    parameters: int
    memory: int


@dataclass(frozen=True)
class _Parts:
    """What a step is built from. Cells with the same `model` and `key` share one compiled step."""

    model: Classifier
    key: str
    settings: Settings = field(compare=False)
    spec: InputSpec = field(compare=False)
    architecture: Architecture | None = field(compare=False)
    loss: UserFunction = field(compare=False)
    optimizer: UserFunction | None = field(compare=False)


class Builder:
    """Builds the steps of one config, whose own modules are in the folder `base`."""

    def __init__(self, base: Path, lowering: Lowering) -> None:
        self._base, self._lowering = base, lowering
        # Users' code is cached for this config only, since it may be edited before the next.
        self._kept: dict[tuple, Any] = {}
        self._own_step = functools.cache(_build_step)

    def build(self, settings: Settings, spec: InputSpec, classes: int) -> ModelBundle:
        """Return the bundle for a cell whose data has these inputs and this many classes."""
        method = methods.method_for(settings)
        train, code = method.train, {}
        architecture, loss, optimizer = None, UserFunction(losses.cross_entropy, {}), None
        if models.is_preset(settings.model):
            described = models.describe(settings.model, spec.shape, classes)
            model = described_model(described, self._lowering, train)
            architecture = described if isinstance(described, Architecture) else None
        else:
            inputs = spec.kind, spec.shape, train.batch_size, train.precision
            key = _as_key(dict(settings.model), inputs)
            model, code["model"] = self._once(
                ("model", key, classes), lambda: self._own_model(settings, spec, classes)
            )
        if settings.loss.base in losses.BASES:
            loss = _named_loss(settings.loss)
        elif settings.loss.base is not None:
            key = _as_key(settings.loss.base, settings.loss.args, train.batch_size, classes)
            loss, code["loss"] = self._once(
                ("loss", key), lambda: self._own_loss(settings, train.batch_size, classes)
            )
        if settings.train.optimizer not in OPTIMIZERS:
            key = _as_key(settings.train.optimizer, settings.train.optimizer_args)
            optimizer, code["optimizer"] = self._once(
                ("optimizer", key, model), lambda: self._own_optimizer(settings.train, model)
            )

        left_out = _TRACED | _OF_THE_LOOP | (set() if recipe.follows_length(train) else {"steps"})
        key = _as_key(
            {name: value for name, value in train if name not in left_out},
            [type(method).__name__, method.compiled_options, optimizer and optimizer.compiled_args],
            [settings.loss.base, loss.compiled_args, settings.loss.rademacher > 0],
            _is_geometric(settings.loss),
            [settings.data.augment, settings.model.base_depth],
        )
        parts = _Parts(model, key, settings, spec, architecture, loss, optimizer)
        with user_code.importing_from(self._base) if code else contextlib.nullcontext():
            train_step, memory = (self._own_step if code else _preset_step)(parts)
        parameters = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(model.shapes["params"]))
        return ModelBundle(train_step, architecture, code, parameters, memory)

    def _own_model(
        self, settings: Settings, spec: InputSpec, classes: int
    ) -> tuple[Classifier, str]:
        make = user_code.resolve(settings.model.name, self._base, "model.name")
        with self._tracing("model.name"):
            model = own_model(make, settings, spec, classes)
            model.check()
            if model.classes != classes:
                raise InputError(
                    f"it gives {model.classes} logits, but there are {classes} classes."
                )
            return model, code_digests.of_model(model)

    def _own_loss(self, settings: Settings, size: int, classes: int) -> tuple[UserFunction, str]:
        assert settings.loss.base
        function = user_code.resolve(settings.loss.base, self._base, "loss.base")
        loss = UserFunction(function, settings.loss.args)
        logits = jax.ShapeDtypeStruct((size, classes), np.float32)
        labels = jax.ShapeDtypeStruct((size,), np.int32)

        def use(bound: Callable[..., Any]) -> Any:
            return bound(*optax.tree.zeros_like((logits, labels)))

        with self._tracing("loss.base"):
            check_loss(loss.given({}), size, classes)
            digest = code_digests.of_loss(loss.given({}), logits, labels)
            return loss.with_traced_numbers(use), digest

    def _own_optimizer(self, train: Train, model: Classifier) -> tuple[UserFunction, str]:
        if train.has_optimizer_function:
            function = user_code.resolve(train.optimizer, self._base, "train.optimizer")
            optimizer = UserFunction(function, train.optimizer_args)
        else:
            optimizer = UserFunction(lambda learning_rate: train.optimizer, {})
        params, rates = model.shapes["params"], recipe.schedule(Train(), 1.0)

        def use(bound: Callable[..., Any]) -> Any:
            return optimizers.trial_step(bound(learning_rate=rates), params)

        with self._tracing("train.optimizer"):
            jax.eval_shape(lambda: use(optimizer.given({})))
            digest = code_digests.of_optimizer(optimizer.given({})(learning_rate=rates), params)
            return optimizer.with_traced_numbers(use), digest

    @contextlib.contextmanager
    def _tracing(self, key: str) -> Iterator[None]:
        try:
            with tracing(key), user_code.importing_from(self._base):
                yield
        except InputError as error:
            if key == "model.name" and "integer" in str(error).lower():
                raise InputError(f'{error} For token ids, set data.inputs = "tokens".') from error
            raise

    def _once(self, key: tuple, make: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]


def _as_key(*values: Any) -> str:
    """Return a cache key for settings. An object from Python counts by its identity."""
    return json.dumps(values, default=id)


def _named_loss(loss: Loss) -> UserFunction:
    """Return a built-in loss with its arguments traced. The class shares come from the seed."""
    function = losses.BASES[str(loss.base)]
    taken = list(inspect.signature(function).parameters)[2:]
    allowed = [name for name in taken if name != "class_shares"]
    for name, value in loss.args.items():
        if name not in allowed:
            takes = f"takes only {allowed[0]}" if allowed else "takes no arguments"
            raise InputError(f'loss.args.{name}: the loss "{loss.base}" {takes}.')
        is_valid = name in numbers(loss.args) and value >= 0
        require(is_valid, f"loss.args.{name}", repr(value), "a number of at least 0")
    return UserFunction(function, {}, (*loss.args, *(set(taken) & {"class_shares"})))


def _is_geometric(loss: Loss) -> bool:
    return loss.penalty == "geometric" and loss.weight > 0


def _branch_factors(parts: _Parts) -> dict[str, float]:
    """Return, for each layer on a scaled residual branch, the inverse of that scale."""
    model = parts.settings.model
    if not (model.depth and model.base_depth):
        return {}
    on_branches = models.describe(model, parts.spec.shape, parts.model.classes).on_branches
    return dict.fromkeys(on_branches, model.depth / model.base_depth)


def _build_step(parts: _Parts) -> tuple[TrainStep, int]:
    """Return the training step, and the bytes that one seed of it needs."""
    settings, method = parts.settings, methods.method_for(parts.settings)
    regularised = parts.architecture if settings.loss.rademacher else None
    if regularised:
        try:
            links(regularised)
        except NotApplicable as error:
            raise InputError(f"loss.rademacher: the bound does not apply, as {error}.") from None
    if (is_geometric := _is_geometric(settings.loss)) and parts.spec.kind == "tokens":
        raise InputError('loss.penalty = "geometric" needs real-valued inputs, not token ids.')
    optimizer = functools.partial(
        recipe.optimizer, method.train, parts.architecture, parts.optimizer, _branch_factors(parts)
    )
    plain = TrainStep(
        parts.model,
        method.train.batch_size,
        recipe.Penalised(parts.loss, tuple(settings.data.augment), regularised, is_geometric),
        optimizer,
        constrain=functools.partial(optimizers.limit_units, limit=method.train.l1_limit),
    )
    train_step, zeros = method.objective(plain), np.zeros(parts.spec.shape, np.float32)
    values = recipe.values(settings, np.full(parts.model.classes, 8), peak=1)
    args = SeedArgs(seed_of(0), Scaling(zeros, zeros), values)
    return train_step, bytes_per_seed(train_step, args)


_preset_step = functools.lru_cache(maxsize=64)(_build_step)
