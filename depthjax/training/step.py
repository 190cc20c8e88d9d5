"""Training one seed, as the pure functions `init` and `step`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from depthjax.analysis.correctness import is_wrong
from depthjax.errors import InputError
from depthjax.training import optimizers
from depthjax.training.model import Classifier, Variables, seed_key


class SeedArgs(NamedTuple):
    """What differs between the seeds that share a compiled step. All of it is traced."""

    seed: ArrayLike
    fitted: Any = None  # for the model's `prepare`
    values: Any = None  # for the objective and the optimiser: a rate, a penalty's weight


class State(NamedTuple):
    """One seed's state. It needs no random key, which follows from the seed and `taken`."""

    variables: Variables  # those to evaluate, even if the optimiser trains other weights
    opt_state: optimizers.OptimizerState
    taken: Array


class Batch(NamedTuple):
    inputs: Array
    labels: Array
    key: PRNGKeyArray  # for this step; `Forward` uses it folded with 1


PerExampleLoss = Callable[[Array, Array], Array]
Forward = Callable[[Variables, Array], tuple[Array, Variables]]
# Gives the batch's loss, with its logits and the module's new statistics.
Objective = Callable[[Forward, Variables, Batch, Any], tuple[Array, tuple[Array, Variables]]]


def check_loss(loss: PerExampleLoss, size: int, classes: int) -> None:
    """Trace a loss, and raise an error unless it gives one value for each of `size` examples."""
    logits = jax.ShapeDtypeStruct((size, classes), jnp.float32)
    found = jax.eval_shape(loss, logits, jax.ShapeDtypeStruct((size,), jnp.int32))
    if (shape := getattr(found, "shape", None)) != (size,):
        raise InputError(f"it must give one value for each example, {(size,)}, not {shape}.")


@dataclass(frozen=True, eq=False)
class TrainStep:
    """Everything that is compiled into a training step.

    Attributes:
        optimizer: Gives the optimiser for a seed's `values`.
        start: Turns the module's initial variables, given `values`, into those to train.
        constrain: Applied to the parameters at the start and after each step.
    """

    model: Classifier
    batch_size: int
    objective: Objective
    optimizer: Callable[[Any], optax.GradientTransformation]
    start: Callable[[Variables, Any], Variables] = lambda variables, values: variables
    constrain: Callable[[Any], Any] = lambda params: params

    @staticmethod
    def plain(
        model: Classifier, loss: PerExampleLoss, optimizer: optax.GradientTransformation
    ) -> "TrainStep":
        """Return the step that minimises the mean of `loss`, on batches of the model's size."""

        def objective(forward: Forward, variables: Variables, batch: Batch, _: None) -> Any:
            logits, changed = forward(variables, batch.inputs)
            return loss(logits, batch.labels).mean(), (logits, changed)

        return TrainStep(model, model.batch.shape[0], objective, lambda _: optimizer)

    @property
    def batch_shapes(self) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
        """The shapes and types of a training batch's examples and labels."""
        example, size = self.model.batch, self.batch_size
        stored = jax.ShapeDtypeStruct((size, *example.shape[1:]), example.dtype)
        return stored, jax.ShapeDtypeStruct((size,), jnp.int32)

    def init(self, args: SeedArgs) -> State:
        """Return a seed's state before its first step."""
        return self.begin(self.model.init(args.seed), args)

    def begin(self, drawn: Variables, args: SeedArgs) -> State:
        """Return that state, given the variables that the module has drawn."""
        variables = self.start(drawn, args.values)
        params = self.constrain(variables["params"])
        opt_state = self.init_optimizer(params, args)
        return State(variables | {"params": params}, opt_state, jnp.zeros((), jnp.int32))

    def init_optimizer(self, params: Any, args: SeedArgs) -> optimizers.OptimizerState:
        """Return the state of a new optimiser that starts from `params`."""
        with jax.default_matmul_precision(self.model.precision):
            return optimizers.init(self.optimizer(args.values), params, seed_key(args.seed, 3))

    def loss(
        self, params: Any, state: State, args: SeedArgs, stored: Array, labels: Array
    ) -> tuple[Array, tuple[Array, Variables]]:
        """Return a batch's objective at `params`, with its logits and the new statistics."""
        key = jax.random.fold_in(seed_key(args.seed, 1), state.taken)
        forward = functools.partial(self.model.forward, jax.random.fold_in(key, 1))
        batch = Batch(self.model.prepare(stored, args.fitted), labels, key)
        return self.objective(forward, state.variables | {"params": params}, batch, args.values)

    def step(
        self, state: State, args: SeedArgs, stored: Array, labels: Array
    ) -> tuple[State, Array]:
        """Train on one batch. Return the new state, and the loss and error before the update."""
        params, opt_state = state.variables["params"], state.opt_state
        optimizer = self.optimizer(args.values)

        def loss_at(params: Any) -> tuple[Array, tuple[Array, Variables]]:
            return self.loss(params, state, args, stored, labels)

        with jax.default_matmul_precision(self.model.precision):
            differentiated = jax.value_and_grad(loss_at, has_aux=True)
            (loss, (logits, changed)), grads = differentiated(opt_state.training_params(params))
            grads = jax.tree.map(jnp.conj, grads)  # the direction of ascent for complex weights
            if opt_state.iterate is not None:  # batch statistics must fit the evaluated weights
                _, (_, changed) = loss_at(params)
            params, opt_state = optimizers.update(
                optimizer, opt_state, params, grads, loss, lambda p: loss_at(p)[0], self.constrain
            )
        error = jnp.mean(is_wrong(logits, labels))
        state = State(state.variables | changed | {"params": params}, opt_state, state.taken + 1)
        return state, jnp.stack([loss, error]).astype(jnp.float32)
