"""Turn the [loss] and [train] tables into an objective, a schedule and an optimiser."""

import functools
import itertools
import math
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
from depthjax.experiment.user_functions import UserFunction, numbers
from depthjax.training import augmentation, optimizers
from depthjax.training.methods import method_for
from depthjax.training.model import Variables
from depthjax.training.step import Batch, Forward, PerExampleLoss


class Values(NamedTuple):
    """One seed's numbers. They are traced, so runs that differ only in them compile once."""

    rate: ArrayLike
    momentum: ArrayLike
    one_minus_momentum: ArrayLike  # subtracted in float64, as optax does for a plain number
    weight_decay: ArrayLike
    optimizer_args: dict[str, Any]
    loss_args: dict[str, Any]
    class_shares: ArrayLike
    penalty: ArrayLike  # its place in `losses.PENALTIES`, counted from 1, or else 0
    weight: ArrayLike
    distance: ArrayLike
    smoothing: ArrayLike
    rademacher_weight: ArrayLike
    size: ArrayLike  # of the training set
    peak: ArrayLike  # the largest input, in absolute value
    method: Any = None  # what the training method has prepared


def values(settings: Settings, counts: np.ndarray, peak: float, prior: Any = None) -> Values:
    """Return the values of a seed with `counts` examples by class. `prior` is for its method."""
    loss, method = settings.loss, method_for(settings)
    places = {name: place for place, name in enumerate(losses.PENALTIES, 1)}
    return Values(
        rate=np.float32(method.train.learning_rate),
        momentum=np.float32(method.train.momentum),
        one_minus_momentum=np.float32(1 - method.train.momentum),
        weight_decay=np.float32(method.train.weight_decay),
        optimizer_args=numbers(method.train.optimizer_args),
        loss_args=numbers(loss.args),
        class_shares=np.float32(counts / counts.sum()),
        penalty=np.int32(places.get(loss.penalty, 0) if loss.weight else 0),
        weight=np.float32(loss.weight),
        distance=np.float32(loss.distance),
        smoothing=np.float32(loss.label_smoothing),
        rademacher_weight=np.float32(loss.rademacher),
        size=np.float32(counts.sum()),
        peak=np.float32(peak),
        method=method.prepare(prior),
    )


@dataclass(frozen=True)
class Penalised:
    """The objective of a config: the base loss and the penalties, on an augmented batch."""

    base: UserFunction
    augment: tuple[str, ...]
    regularised: Architecture | None  # the network whose Rademacher bound is added
    is_geometric: bool = False  # whether the geometric penalty is added

    def __call__(
        self, forward: Forward, variables: Variables, batch: Batch, values: Values
    ) -> tuple[Array, tuple[Array, Variables]]:
        key = jax.random.fold_in(batch.key, 0)
        inputs = augmentation.augmented(batch.inputs, key, self.augment)
        if "mixup" in self.augment:
            key = jax.random.fold_in(batch.key, 2)
            inputs, other_labels, shares = augmentation.mixup(inputs, batch.labels, key)
        if self.is_geometric:
            network = functools.partial(forward, variables)
            logits, pullback, changed = jax.vjp(network, inputs, has_aux=True)
        else:
            logits, changed = forward(variables, inputs)

        def per_example(labels: Array) -> Array:
            each = self._each(logits, labels, values)
            if self.is_geometric:
                penalty = losses.geometric_penalty_from(logits, pullback, labels, values.distance)
                each += losses.weighted(penalty, values.weight)
            return each

        each = per_example(batch.labels)
        if "mixup" in self.augment:
            each = (1 - shares) * each + shares * per_example(other_labels)
        loss = each.mean()
        if self.regularised:
            loss += values.rademacher_weight * bounds.log_network_rademacher(
                self.regularised, variables["params"], peak=values.peak, size=values.size
            )
        return loss, (logits, changed)

    def _each(self, logits: Array, labels: Array, values: Values) -> Array:
        """Return each example's loss, with its smoothing and any penalty on the logits."""
        loss = self.base.given(values.loss_args | {"class_shares": values.class_shares})

        def branch(penalty: PerExampleLoss | None, is_smoothed: bool, logits: Array) -> Array:
            each = loss(logits, labels)
            if is_smoothed:
                uniform = -jax.nn.log_softmax(logits).mean(-1)
                each = (1 - values.smoothing) * each + values.smoothing * uniform
            if penalty:
                each += losses.weighted(penalty(logits, labels), values.weight)
            return each.astype(logits.dtype)

        # Branches, unlike terms of weight zero, keep the bits of the public losses.
        kinds = itertools.product([None, *losses.PENALTIES.values()], [False, True])
        branches = [functools.partial(branch, *kind) for kind in kinds]
        return jax.lax.switch(2 * values.penalty + (values.smoothing != 0), branches, logits)


def schedule(train: Train, rate: Any) -> optax.Schedule:
    """Return the learning rate as a function of the step, which counts from 0."""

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
    """Return whether the rate at a step depends on how many steps there are."""
    return train.schedule not in ("constant", "inverse") or 0 < train.warmup < 1


def optimizer(
    train: Train,
    architecture: Architecture | None,
    own: UserFunction | None,
    branch_factors: dict[str, float],
    values: Values,
) -> optax.GradientTransformation:
    """Return the user's `own` optimiser, or else the named one.

    A residual branch that is divided by m has gradients that are m times smaller. The named
    optimisers multiply them by m again, which `branch_factors` gives for each layer. For Adam that
    equals dividing ε by m. Under SGD, the branches of a deep network would otherwise stop learning.
    """
    if own:
        return own.given(values.optimizer_args)(learning_rate=schedule(train, values.rate))
    named = _named_optimizer(train, architecture, values)
    return optax.chain(optimizers.scale_layers(branch_factors), named) if branch_factors else named


def _named_optimizer(
    train: Train, architecture: Architecture | None, values: Values
) -> optax.GradientTransformation:
    """Return one of depthjax's optimisers. All but AdamW add weight decay to the gradient."""
    rates, mask = schedule(train, values.rate), _kernels if train.decay == "kernels" else None
    decay = optax.add_decayed_weights(values.weight_decay, mask)
    adam = optimizers.scale_by_adam(values.momentum, values.one_minus_momentum)
    match train.optimizer:
        case "caffe_sgd":
            multipliers = _multipliers(architecture)
            return optimizers.caffe_sgd(
                rates, values.momentum, values.weight_decay, multipliers, spare_vectors=bool(mask)
            )
        case "sgd":
            return optax.chain(decay, optax.sgd(rates, values.momentum))
        case "adam":
            decay = optimizers.add_decayed_weights(values.weight_decay, mask)
            return optax.chain(decay, adam, optax.scale_by_learning_rate(rates))
    return optax.chain(adam, decay, optax.scale_by_learning_rate(rates))


def steps_for(epochs: float, size: int, batch_size: int) -> int:
    """Return the number of steps that make `epochs` passes over `size` examples."""
    return math.ceil(round(epochs * size / batch_size, 6))


def _kernels(params: Any) -> Any:
    """Return the mask that leaves out biases and the vectors of normalisation layers."""
    return jax.tree.map(lambda leaf: leaf.ndim > 1, params)


def _multipliers(architecture: Architecture | None) -> dict[str, tuple[float, float]]:
    """Return each array's factors on the rate and on the decay, which `caffe_sgd` takes."""
    found = {}
    for placed in architecture.placed if architecture else ():
        if isinstance(layer := placed.layer, Weighted):
            found[f"{placed.name}/kernel"] = layer.lr_mult, layer.decay_mult
            found[f"{placed.name}/bias"] = layer.bias_lr_mult, layer.bias_decay_mult
    return found
