"""`train_seeds`: the trainer, for anyone's module, loss, optimiser and arrays."""

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from depthjax import limits, losses
from depthjax.data.splits import shuffled
from depthjax.errors import InputError, require
from depthjax.training import evaluation
from depthjax.training.loop import SeedState
from depthjax.training.model import Classifier, FromNNX, Variables, seed_of, spoilt, takes_rngs
from depthjax.training.step import PerExampleLoss, SeedArgs, TrainStep
from depthjax.training.trainer import Trainer, groups_in_memory


@dataclass(frozen=True, eq=False)
class TrainedSeeds:
    """What `train_seeds` has trained so far.

    Attributes:
        seeds: The seeds, in the order of every leading axis.
        steps: The steps taken.
        losses: (seeds, steps): each batch's mean loss. It is NaN from where a seed diverged.
        variables: The module's variables, with a leading axis of seeds; NaN for such a seed.
    """

    seeds: tuple[int, ...]
    steps: int
    losses: np.ndarray = field(repr=False)
    variables: Variables = field(repr=False)
    _model: Classifier = field(repr=False)

    @property
    def module(self) -> nn.Module:
        """`module.apply(one seed's variables, inputs, train=False)` gives logits, also for NNX."""
        return self._model.module

    def logits(self, inputs: ArrayLike) -> np.ndarray:
        """(seeds, examples, classes), in evaluation mode."""
        inputs, shape = np.asarray(inputs), self._model.batch.shape[1:]
        if inputs.shape[1:] != shape or not inputs.size:
            raise InputError(f"inputs has shape {inputs.shape}, but should be a batch of {shape}.")
        each = (
            jax.tree.map(operator.itemgetter(index), self.variables)
            for index in range(len(self.seeds))
        )
        return np.stack([evaluation.logits(self._model, own, None, inputs) for own in each])


def train_seeds(
    module: nn.Module | Callable[[Any], Any],
    inputs: ArrayLike,
    labels: ArrayLike,
    *,
    seeds: int | Sequence[int],
    steps: int,
    optimizer: optax.GradientTransformation,
    loss: PerExampleLoss = losses.cross_entropy,
    batch_size: int = 64,
    callback: Callable[[TrainedSeeds], bool | None] | None = None,
    every: int = 100,
) -> TrainedSeeds:
    """Train a classifier from many seeds at once, on every core or accelerator there is.

    A seed fixes the initial weights, the order of the batches and the module's random streams, so
    two calls with the same seeds are paired. On a CPU a seed's bits do not depend on the others.

    Args:
        module: A Linen module, or a function from `nnx.Rngs` to an NNX module. Either is called
            as `(inputs, *, train)`, and gives logits.
        inputs: The examples, along the first axis. They are used as given.
        labels: A class index for each.
        seeds: A count, or a list.
        steps: How many batches each seed trains on.
        optimizer: An optax optimiser.
        loss: From logits and labels to one value for each example.
        batch_size: The examples in a step.
        callback: Gets the result so far every `every` steps, and stops training by giving True.
        every: The steps between those calls.

    Returns:
        The losses and variables of every seed.

    Raises:
        InputError: If the arguments do not fit together.

    Examples:
        >>> import optax
        >>> class Linear(nn.Module):
        ...     @nn.compact
        ...     def __call__(self, x, *, train):
        ...         return nn.Dense(2)(x)
        >>> x, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
        >>> result = train_seeds(Linear(), x, y, seeds=3, steps=50, optimizer=optax.sgd(1.0))
        >>> result.losses.shape, result.logits(x).argmax(-1).tolist()
        ((3, 50), [[0, 1], [0, 1], [0, 1]])
    """
    for name, count in {"steps": steps, "batch_size": batch_size, "every": every}.items():
        require(
            isinstance(count, int | np.integer) and count > 0, name, count, "a positive integer"
        )
    numbers, stored, labels = _seeds(seeds), jax.numpy.asarray(inputs), np.asarray(labels)
    batch = jax.ShapeDtypeStruct((batch_size, *stored.shape[1:]), stored.dtype)
    model = Classifier(_as_linen(module), batch)
    _check(model, loss, stored, labels)

    members = []
    for seed in numbers:
        rows = shuffled(labels, np.arange(len(labels)), seed, balance=False)
        examples = evaluation.Examples(stored, rows, labels[rows])
        members.append(SeedState(SeedArgs(seed_of(seed)), examples, steps))
    trainer, groups = Trainer(), groups_in_memory(TrainStep.plain(model, loss, optimizer), members)
    for until in range(every, steps + 1, every) if callback else ():
        trainer.train(groups, until=until)
        if callback and callback(result := _result(model, numbers, members, until)):
            return result
    trainer.train(groups)
    return _result(model, numbers, members, steps)


def _result(
    model: Classifier, seeds: tuple[int, ...], members: list[SeedState], steps: int
) -> TrainedSeeds:
    history = np.full((len(members), steps), np.nan, np.float32)
    for row, member in zip(history, members, strict=True):
        row[: member.taken] = member.history[:, 0]
    each = [spoilt(m.variables) if m.status == "diverged" else m.variables for m in members]
    variables = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
    return TrainedSeeds(seeds, steps, history, variables, model)


def _as_linen(module: Any) -> nn.Module:
    if isinstance(module, nn.Module):
        return module
    from flax import nnx

    if isinstance(module, nnx.Module) or (
        inspect.isclass(module) and issubclass(module, nn.Module)
    ):
        raise InputError(
            "module should be an instance of a Linen module, or a function that builds an NNX "
            "module for each seed, as in `lambda rngs: Net(rngs=rngs)`."
        )
    by_name = takes_rngs(module)  # as a class does, whose `rngs` is often keyword-only
    return FromNNX((lambda rngs: module(rngs=rngs)) if by_name else module)


def _seeds(seeds: Any) -> tuple[int, ...]:
    numbers = range(limits.seed_count(seeds)) if np.ndim(seeds) == 0 else seeds
    limits.seed_count(len(numbers))
    is_seed = [isinstance(n, int | np.integer) and 0 <= n < 2**31 for n in numbers]
    require(bool(is_seed) and all(is_seed), "seeds", seeds, "a positive count, or a list of seeds")
    return tuple(map(int, numbers))


def _check(model: Classifier, loss: PerExampleLoss, stored: Array, labels: np.ndarray) -> None:
    if labels.dtype.kind not in "iu" or labels.shape != stored.shape[:1] or not labels.size:
        raise InputError(
            f"labels is {labels.dtype} of shape {labels.shape}, but inputs of shape {stored.shape} "
            "need an integer class index for each example."
        )
    (logits,), size = model.trace.out_avals, model.batch.shape[0]
    if logits.shape[:-1] != (size,) or not 0 <= labels.min() <= labels.max() < logits.shape[1]:
        raise InputError(
            f"The module gives logits of shape {logits.shape} for {size} examples, whose labels "
            f"go from {labels.min()} to {labels.max()}. It needs a column for each class."
        )
    shape = jax.eval_shape(loss, logits, jax.ShapeDtypeStruct((size,), np.int32)).shape
    if shape != (size,):
        raise InputError(f"loss must give one value for each example, {(size,)}, not {shape}.")
