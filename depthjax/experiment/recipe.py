"""What the [loss] and [train] tables mean: an objective, a schedule and an update rule."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from depthjax import bounds, losses
from depthjax.architecture.layers import Weighted
from depthjax.architecture.shapes import Architecture
from depthjax.config.schema import Settings, Train
from depthjax.training import augmentation
from depthjax.training.methods import method_for
from depthjax.training.model import Variables
from depthjax.training.optimizers import caffe_sgd
from depthjax.training.step import Batch, Forward


class Values(NamedTuple):
    """The numbers in a recipe. They are arrays, so sweeping them compiles nothing."""

    rate: ArrayLike
    penalty: ArrayLike  # 0 for none, or its place in `losses.PENALTIES`, counted from 1
    weight: ArrayLike
    smoothing: ArrayLike
    rademacher_weight: ArrayLike
    size: ArrayLike  # of the training set
    peak: ArrayLike  # the largest input, in absolute value
    method: Any = None  # what the training method has prepared


def values(settings: Settings, size: int, peak: float, prior: Any = None) -> Values:
    loss, method = settings.loss, method_for(settings)
    return Values(
        rate=np.float32(method.train.learning_rate),
        penalty=np.int32(["none", *losses.PENALTIES].index(loss.penalty) if loss.weight else 0),
        weight=np.float32(loss.weight),
        smoothing=np.float32(loss.label_smoothing),
        rademacher_weight=np.float32(loss.rademacher),
        size=np.float32(size),
        peak=np.float32(peak),
        method=method.prepare(prior),
    )


@dataclass(frozen=True)
class Penalised:
    """A base loss and the penalties, on an augmented batch."""

    base: Callable[[Array, Array], Array]
    augment: tuple[str, ...]
    smoothed: bool
    regularised: Architecture | None  # the network whose Rademacher bound is added

    def __call__(
        self, forward: Forward, variables: Variables, batch: Batch, values: Values
    ) -> tuple[Array, tuple[Array, Variables]]:
        key = jax.random.fold_in(batch.key, 0)
        inputs = augmentation.augmented(batch.inputs, key, self.augment)
        if "mixup" in self.augment:
            key = jax.random.fold_in(batch.key, 2)
            inputs, other_labels, shares = augmentation.mixup(inputs, batch.labels, key)
        logits, changed = forward(variables, inputs)
        each = self._each(logits, batch.labels, values)
        if "mixup" in self.augment:
            each = (1 - shares) * each + shares * self._each(logits, other_labels, values)
        loss = each.mean()
        if self.regularised:
            loss += values.rademacher_weight * bounds.log_network_rademacher(
                self.regularised, variables["params"], peak=values.peak, size=values.size
            )
        return loss, (logits, changed)

    def _each(self, logits: Array, labels: Array, values: Values) -> Array:
        def base(logits: Array) -> Array:
            each = self.base(logits, labels)
            if not self.smoothed:
                return each
            uniform = -jax.nn.log_softmax(logits).mean(-1)
            return (1 - values.smoothing) * each + values.smoothing * uniform

        def with_penalty(penalty: Callable[[Array, Array], Array], logits: Array) -> Array:
            return base(logits) + losses.weighted(penalty(logits, labels), values.weight)

        # A branch for each, and not a sum with zero weights, keeps the bits of the public losses.
        others = (functools.partial(with_penalty, each) for each in losses.PENALTIES.values())
        return jax.lax.switch(values.penalty, [base, *others], logits)


def schedule(train: Train, rate: Any) -> optax.Schedule:
    """The learning rate at each step, counted from 0."""

    def in_steps(point: float) -> int:
        return round(point * train.steps if point < 1 else point)

    marks, factor = [in_steps(mark) for mark in train.milestones], train.rate_factor
    decay: optax.Schedule = {
        "constant": lambda: optax.constant_schedule(rate),
        "inverse": lambda: lambda step: rate * (1 + (factor or 1e-4) * step) ** -train.power,
        "step": lambda: optax.piecewise_constant_schedule(
            rate, {mark: (factor or 0.1) ** marks.count(mark) for mark in marks}
        ),
        "cosine": lambda: optax.cosine_decay_schedule(rate, train.steps),
        "linear": lambda: optax.linear_schedule(rate, 0, train.steps),
        "exponential": lambda: optax.exponential_decay(rate, train.steps, factor or 0.01),
    }[train.schedule]()
    if not (warmup := in_steps(train.warmup)):
        return decay
    return lambda step: optax.linear_schedule(0, 1, warmup)(step + 1) * decay(step)


def follows_length(train: Train) -> bool:
    """Whether the rate at a step depends on how many steps there are."""
    return train.schedule not in ("constant", "inverse") or 0 < train.warmup < 1


def optimizer(
    train: Train, architecture: Architecture | None, values: Values
) -> optax.GradientTransformation:
    """The update rule. Weight decay is added to the gradient, except by AdamW."""
    rates, decay = schedule(train, values.rate), train.weight_decay
    mask = _kernels if train.decay == "kernels" else None
    coupled = optax.add_decayed_weights(decay, mask) if decay else optax.identity()
    match train.optimizer:
        case "caffe_sgd":
            multipliers = _multipliers(architecture)
            return caffe_sgd(rates, train.momentum, decay, multipliers, spare_vectors=bool(mask))
        case "sgd":
            return optax.chain(coupled, optax.sgd(rates, train.momentum))
        case "adam":
            return optax.chain(coupled, optax.adam(rates, b1=train.momentum))
        case "adamw":
            return optax.adamw(rates, b1=train.momentum, weight_decay=decay, mask=mask)
    return train.optimizer


def steps_for(epochs: float, size: int, batch_size: int) -> int:
    return math.ceil(round(epochs * size / batch_size, 6))


_kernels = functools.partial(jax.tree.map, lambda leaf: leaf.ndim > 1)


def _multipliers(architecture: Architecture | None) -> dict[str, tuple[float, float]]:
    found = {}
    for placed in architecture.placed if architecture else ():
        if isinstance(layer := placed.layer, Weighted):
            found[f"{placed.name}/kernel"] = layer.lr_mult, layer.decay_mult
            found[f"{placed.name}/bias"] = layer.bias_lr_mult, layer.bias_decay_mult
    return found
