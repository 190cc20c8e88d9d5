"""Training one seed, as the pure functions `init` and `step`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from depthjax import losses
from depthjax.training import optimizers
from depthjax.training.model import Classifier, Variables, seed_key


class SeedArgs(NamedTuple):
    """What differs between the seeds that share a program. None of it causes a compilation."""

    seed: ArrayLike
    fitted: Any = None  # for the model's `prepare`
    values: Any = None  # for the objective and the optimiser: a rate, a penalty's weight


class State(NamedTuple):
    """Randomness follows from the seed and the steps taken, so this is enough to go on from."""

    variables: Variables  # those to evaluate, even if the optimiser trains other weights
    opt_state: optimizers.OptimizerState
    taken: Array


class Batch(NamedTuple):
    inputs: Array
    labels: Array
    key: PRNGKeyArray  # the step's own; `Forward` has a stream of it, the one folded with 1


PerExampleLoss = Callable[[Array, Array], Array]
Forward = Callable[[Variables, Array], tuple[Array, Variables]]
# Gives the batch's loss, with its logits and the module's new statistics.
Objective = Callable[[Forward, Variables, Batch, Any], tuple[Array, tuple[Array, Variables]]]


@dataclass(frozen=True, eq=False)
class TrainStep:
    """Whatever is compiled in.

    Attributes:
        optimizer: The update rule for a seed's values.
        start: From the module's initial variables, and the values, to those trained from.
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
        """The mean of `loss`, on batches of the model's size."""

        def objective(forward: Forward, variables: Variables, batch: Batch, _: None) -> Any:
            logits, changed = forward(variables, batch.inputs)
            return loss(logits, batch.labels).mean(), (logits, changed)

        return TrainStep(model, model.batch.shape[0], objective, lambda _: optimizer)

    def init(self, hyper: SeedArgs) -> State:
        return self.begin(self.model.init(hyper.seed), hyper)

    def begin(self, drawn: Variables, hyper: SeedArgs) -> State:
        variables = self.start(drawn, hyper.values)
        params = self.constrain(variables["params"])
        opt_state = self.init_optimizer(params, hyper)
        return State(variables | {"params": params}, opt_state, jnp.zeros((), jnp.int32))

    def init_optimizer(self, params: Any, hyper: SeedArgs) -> optimizers.OptimizerState:
        """Return the state of a new optimiser that starts from `params`."""
        with jax.default_matmul_precision(self.model.precision):
            return optimizers.init(self.optimizer(hyper.values), params, seed_key(hyper.seed, 3))

    def loss(
        self, params: Any, state: State, hyper: SeedArgs, stored: Array, labels: Array
    ) -> tuple[Array, tuple[Array, Variables]]:
        key = jax.random.fold_in(seed_key(hyper.seed, 1), state.taken)
        forward = functools.partial(self.model.forward, jax.random.fold_in(key, 1))
        batch = Batch(self.model.prepare(stored, hyper.fitted), labels, key)
        return self.objective(forward, state.variables | {"params": params}, batch, hyper.values)

    def step(
        self, state: State, hyper: SeedArgs, stored: Array, labels: Array
    ) -> tuple[State, Array]:
        """Advance by one batch. Also returns its loss and error before the update."""
        params, opt_state = state.variables["params"], state.opt_state
        optimizer = self.optimizer(hyper.values)

        def loss_at(params: Any) -> tuple[Array, tuple[Array, Variables]]:
            return self.loss(params, state, hyper, stored, labels)

        with jax.default_matmul_precision(self.model.precision):
            differentiated = jax.value_and_grad(loss_at, has_aux=True)
            (loss, (logits, changed)), grads = differentiated(opt_state.training_params(params))
            grads = jax.tree.map(jnp.conj, grads)  # the direction of ascent for complex weights
            if opt_state.iterate is not None:  # batch statistics must fit the evaluated weights
                _, (_, changed) = loss_at(params)
            params, opt_state = optimizers.update(
                optimizer, opt_state, params, grads, loss, lambda p: loss_at(p)[0], self.constrain
            )
        error = jnp.mean(losses.margin(logits, labels) <= 0)
        state = State(state.variables | changed | {"params": params}, opt_state, state.taken + 1)
        return state, jnp.stack([loss, error]).astype(jnp.float32)
