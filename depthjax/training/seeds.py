"""`train_seeds`: many seeds, and a sweep, of the user's own module, loss, optimiser and arrays."""

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike

from depthjax import limits, losses
from depthjax.data.splits import shuffled
from depthjax.errors import InputError, require
from depthjax.training import adapters, evaluation
from depthjax.training.callbacks import Evaluate, curve_points
from depthjax.training.evaluation import Examples
from depthjax.training.loop import SeedState
from depthjax.training.model import Classifier, Variables, filled_with_nan, seed_of, tracing
from depthjax.training.optimizers import trial_step
from depthjax.training.step import Batch, Forward, SeedArgs, TrainStep, check_loss
from depthjax.training.trainer import Trainer, groups_in_memory

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class TrainedSeeds:
    """What `train_seeds` has trained so far. A run is one seed at one point of the sweep.

    Attributes:
        seeds: Each run's seed, in the order of every leading axis.
        steps: The steps taken.
        losses: (runs, steps): each batch's mean loss. It is NaN from where a run diverged.
        variables: The module's variables, with a leading axis of runs; NaN for such a run.
    """

    seeds: tuple[int, ...]
    steps: int
    losses: np.ndarray = field(repr=False)
    variables: Variables = field(repr=False)
    _classifier: Classifier = field(repr=False)
    _swept: list[dict[str, Any]] = field(repr=False)
    _points: list[dict[str, Any]] = field(repr=False)

    @property
    def runs(self) -> "pd.DataFrame":
        """A row for each leading index, with the swept names and `seed`."""
        import pandas as pd

        return pd.DataFrame(self._swept).assign(seed=self.seeds)

    @property
    def curves(self) -> "pd.DataFrame":
        """The `error` and cross-entropy `loss` on `validation`, by `run` and `step`."""
        import pandas as pd

        return pd.DataFrame(self._points, columns=["run", "step", "error", "loss"])

    @property
    def module(self) -> nn.Module:
        """`module.apply(one run's variables, inputs, train=False)` gives logits, also for NNX."""
        return self._classifier.module

    def model(self, index: int) -> Any:
        """Return one run as a callable model in evaluation mode: an NNX module if it was one."""
        count = len(self.seeds)
        is_index = isinstance(index, int | np.integer) and -count <= index < count
        require(is_index, "index", index, f"a run's index, from 0 to {count - 1}")
        return self._classifier.bind(self._variables_of(index))

    def logits(self, inputs: ArrayLike) -> np.ndarray:
        """Return logits of shape (runs, examples, classes), in evaluation mode."""
        inputs, shape = np.asarray(inputs), self._classifier.batch.shape[1:]
        if inputs.shape[1:] != shape or not inputs.size:
            raise InputError(f"inputs has shape {inputs.shape}, but should be a batch of {shape}.")
        each = map(self._variables_of, range(len(self.seeds)))
        return np.stack([evaluation.logits(self._classifier, own, None, inputs) for own in each])

    def _variables_of(self, index: int) -> Variables:
        return jax.tree.map(operator.itemgetter(index), self.variables)


def train_seeds(
    module: nn.Module | Callable[[Any], Any],
    inputs: ArrayLike,
    labels: ArrayLike,
    *,
    seeds: int | Sequence[int],
    steps: int,
    optimizer: optax.GradientTransformation | Callable[..., optax.GradientTransformation],
    loss: Callable[..., Array] = losses.cross_entropy,
    sweep: Mapping[str, Sequence[float]] | None = None,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    augment: Callable[..., Array] | None = None,
    batch_size: int = 64,
    callback: Callable[[TrainedSeeds], bool | None] | None = None,
    every: int = 100,
) -> TrainedSeeds:
    """Train a classifier from many seeds at once, on every core or accelerator there is.

    A seed fixes the initial weights, the order of the batches and every random stream, so runs
    with the same seed are paired. On a CPU a run's bits do not depend on the other runs.

    Args:
        module: A Linen module, or a function from `nnx.Rngs` to an NNX module. It gives logits.
        inputs: The examples, along the first axis. They are used as given.
        labels: A class index for each.
        seeds: A count, or a list.
        steps: How many batches each run trains on.
        optimizer: An optax optimiser, or a function from swept names to one.
        loss: From logits and labels to one value for each example.
        sweep: Lists of numbers by name. Every combination is trained with every seed, in one
            compiled program. `optimizer`, `loss` and `augment` get the names that they take, as
            keyword arguments.
        validation: Inputs and labels on which `curves` is measured.
        augment: From a random key and a training batch to the changed batch.
        batch_size: The examples in a step.
        callback: Gets the result so far, and stops training by returning True.
        every: The steps between validations, and between calls of `callback`. Both also follow
            the last step.

    Returns:
        The losses, validation curves and variables of every run.

    Raises:
        InputError: Before any training, if the arguments do not fit together.

    Examples:
        >>> import optax
        >>> x, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
        >>> rates = {"learning_rate": [0.1, 1.0]}
        >>> result = train_seeds(
        ...     nn.Dense(2), x, y, seeds=3, steps=50, optimizer=optax.sgd, sweep=rates
        ... )
        >>> result.losses.shape, result.runs.columns.tolist()
        ((6, 50), ['learning_rate', 'seed'])
        >>> result.model(5)(x).argmax(-1).tolist()
        [0, 1]
    """
    for name, count in {"steps": steps, "batch_size": batch_size, "every": every}.items():
        is_count = isinstance(count, int | np.integer) and 0 < count < 2**31
        require(is_count, name, count, "a positive integer")
    numbers, sweep = _seeds(seeds), sweep or {}
    points = _points(sweep, len(numbers))
    training = _examples((inputs, labels), "inputs and labels")
    held_out = {} if validation is None else {"validation": _examples(validation, "validation")}
    stored = training.stored
    batch = jax.ShapeDtypeStruct((batch_size, *stored.shape[1:]), stored.dtype)
    model = Classifier(adapters.as_linen(module), batch)
    _check_model(model, {"inputs": training} | held_out)

    runs, swept = [], []
    for point, number in itertools.product(points, numbers):
        rows = shuffled(training.labels, training.rows, number, balance=False)
        values = {name: np.asarray(point[name], _traced_type(sweep[name])) for name in point}
        args = SeedArgs(seed_of(number), None, values)
        callbacks = [Evaluate(every, held_out)] if held_out else []
        runs.append(
            SeedState(args, Examples(stored, rows, training.labels[rows]), steps, callbacks)
        )
        swept.append(point)

    train_step = _train_step(model, optimizer, loss, augment, runs[0].args)
    trainer, groups = Trainer(), groups_in_memory(train_step, runs)
    for until in itertools.chain(range(every, steps, every) if callback else (), [steps]):
        trainer.train(groups, until=until)
        result = _result(model, runs, swept, until)
        if callback and callback(result):
            break
    return result


def _train_step(
    model: Classifier, optimizer: Any, loss: Any, augment: Any, args: SeedArgs
) -> TrainStep:
    """Return the step for the user's functions, after tracing each of them to find mistakes."""
    make_optimizer = (lambda: optimizer) if hasattr(optimizer, "update") else optimizer
    functions = {
        "optimizer": make_optimizer,
        "loss": loss,
        "augment": augment or (lambda key, inputs: inputs),
    }
    bind = _with_swept_values(functions, list(args.values))

    def objective(forward: Forward, variables: Variables, batch: Batch, values: Any) -> Any:
        inputs = bind["augment"](values)(jax.random.fold_in(batch.key, 0), batch.inputs)
        logits, changed = forward(variables, inputs)
        return bind["loss"](values)(logits, batch.labels).mean(), (logits, changed)

    size, key = model.batch.shape[0], jax.random.key(0)
    with tracing("augment"):
        augmented = jax.eval_shape(
            lambda values, inputs: bind["augment"](values)(key, inputs), args.values, model.batch
        )
        if getattr(augmented, "shape", ())[:1] != (size,):
            raise InputError("it must return the changed inputs alone, one for each example.")
    with tracing("module"):
        jax.eval_shape(model.forward, key, model.shapes, augmented)
    with tracing("loss"):
        jax.eval_shape(lambda v: check_loss(bind["loss"](v), size, model.classes), args.values)
    with tracing("optimizer"):
        params = model.shapes["params"]
        jax.eval_shape(lambda v: trial_step(bind["optimizer"](v)(), params), args.values)
    return TrainStep(model, size, objective, lambda values: bind["optimizer"](values)())


def _with_swept_values(functions: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """Return for each role a function that binds the swept values which that role takes.

    `**kwargs` takes the names that no function spells out.
    """
    spelt_out, takes_any = {}, {}
    for role, function in functions.items():
        require(callable(function), role, repr(function), "a function")
        parameters = adapters.parameters_of(function)
        positional = 0 if role == "optimizer" else 2
        spelt_out[role] = [name for name in list(parameters)[positional:] if name in names]
        takes_any[role] = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in parameters.values())
    rest = [name for name in names if not any(name in each for each in spelt_out.values())]
    if rest and not any(takes_any.values()):
        raise InputError(
            f"sweep has {rest[0]!r}, which would have no effect: none of optimizer, loss and "
            f"augment takes it. Pass a function that does, as in `optimizer=lambda {rest[0]}: ...`."
        )

    def bind(role: str, values: Mapping[str, Any]) -> Callable[..., Any]:
        taken = spelt_out[role] + (rest if takes_any[role] else [])
        return functools.partial(functions[role], **{name: values[name] for name in taken})

    return {role: functools.partial(bind, role) for role in functions}


def _result(
    model: Classifier, runs: list[SeedState], swept: list[dict[str, Any]], steps: int
) -> TrainedSeeds:
    history = np.full((len(runs), steps), np.nan, np.float32)
    for row, run in zip(history, runs, strict=True):
        row[: run.taken] = run.history[:, 0]
    each = [filled_with_nan(r.variables) if r.status == "diverged" else r.variables for r in runs]
    variables = model.with_own_keys(jax.tree.map(lambda *leaves: np.stack(leaves), *each))
    points = [{"run": at} | point for at, run in enumerate(runs) for point in curve_points(run)]
    seeds = tuple(int(np.asarray(run.args.seed)[0]) for run in runs)
    return TrainedSeeds(seeds, steps, history, variables, model, swept, points)


def _seeds(seeds: Any) -> tuple[int, ...]:
    rule = "a positive count, or a list of seeds"
    require(np.ndim(seeds) == 1 or isinstance(seeds, int | np.integer), "seeds", seeds, rule)
    numbers = range(limits.seed_count(seeds)) if np.ndim(seeds) == 0 else seeds
    limits.seed_count(len(numbers))
    is_seed = [isinstance(n, int | np.integer) and 0 <= n < 2**31 for n in numbers]
    require(bool(is_seed) and all(is_seed), "seeds", seeds, rule)
    return tuple(map(int, numbers))


def _points(sweep: Mapping[str, Any], seeds: int) -> list[dict[str, Any]]:
    """Return every combination of the sweep's values. The last name varies fastest."""
    require(isinstance(sweep, Mapping), "sweep", sweep, "a dict from names to lists of numbers")
    if "seed" in sweep:
        raise InputError("sweep cannot have the name 'seed'. List the seeds in `seeds`.")
    lists = {}
    for name, values in sweep.items():
        array = np.asarray(values)
        is_numbers = array.ndim == 1 and array.size > 0 and array.dtype.kind in "biuf"
        require(is_numbers, f"sweep[{name!r}]", values, "a list of numbers")
        lists[name] = array.tolist()
    runs = seeds * math.prod(map(len, lists.values()))
    limits.at_most("The count of runs", runs, limits.RUNS)
    return [dict(zip(lists, point, strict=True)) for point in itertools.product(*lists.values())]


def _traced_type(values: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(np.asarray(values).dtype)


def _examples(pair: Any, name: str) -> Examples:
    try:
        inputs, labels = pair
        stored = jnp.asarray(inputs if isinstance(inputs, jax.Array) else np.asarray(inputs))
    except (TypeError, ValueError):
        raise InputError(f"{name} should be two arrays of numbers.") from None
    labels = np.asarray(labels)
    if labels.dtype.kind not in "iu" or labels.shape != stored.shape[:1] or not labels.size:
        raise InputError(
            f"{name}: the labels are {labels.dtype} of shape {labels.shape}, but inputs of shape "
            f"{stored.shape} need an integer class index for each example."
        )
    return Examples(stored, np.arange(len(labels)), labels)


def _check_model(model: Classifier, sets: Mapping[str, Examples]) -> None:
    with tracing("module"):
        model.check()
    classes, shape = model.classes, model.batch.shape[1:]
    for name, (stored, _, labels) in sets.items():
        if stored.shape[1:] != shape:
            raise InputError(f"{name} has shape {stored.shape}, but should be a batch of {shape}.")
        if not 0 <= labels.min() <= labels.max() < classes:
            raise InputError(
                f"The module gives {classes} logits, but the labels of {name} go from "
                f"{labels.min()} to {labels.max()}. It needs a column for each class."
            )
