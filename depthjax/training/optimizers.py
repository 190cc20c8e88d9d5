"""Run any optax optimiser by optax's conventions. Also the update rules that optax lacks."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from optax import contrib

from depthjax.errors import InputError
from depthjax.training.model import as_array, in_types_of

Params = Any

# Most optimisers ignore the extra arguments that they do not need. Line searches and SAM refuse
# them, so these sets are tried in turn while the step is traced.
_EXTRA_ARGUMENTS = (
    ("value", "grad", "value_fn", "grad_fn", "obj_fn"),
    ("value", "grad", "value_fn"),
    ("grad_fn",),
    ("value",),
    (),
)
_EVALUATED_ELSEWHERE = (contrib.ScheduleFreeState, contrib.SAMState, optax.LookaheadState)


class OptimizerState(NamedTuple):
    """An optimiser's state as plain arrays, which can be stacked and saved.

    Attributes:
        inner: optax's own state, with raw random keys in place of typed ones.
        iterate: The weights that the optimiser updates, if it is evaluated at other weights, as a
            schedule-free optimiser is. Otherwise None.
    """

    inner: optax.OptState
    iterate: Params | None

    def training_params(self, params: Params) -> Params:
        """Return the weights at which the next gradient is taken."""
        return params if self.iterate is None else getattr(self.iterate, "fast", self.iterate)


def init(
    optimizer: optax.GradientTransformation, params: Params, key: PRNGKeyArray
) -> OptimizerState:
    """Return the first state. `key` is mixed into its random keys, so seeds differ in noise."""

    def seeded(leaf: Any) -> Array:
        is_key = isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        if is_key and not leaf.ndim:
            leaf = jax.random.fold_in(leaf, jax.random.bits(key))
        return as_array(leaf)

    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"it gives {optimizer!r:.60}, which is not an optax optimiser.")
    iterate = paired_for_lookahead(optimizer, params)
    inner = jax.tree.map(seeded, optimizer.init(iterate))
    if _states(inner, contrib.DifferentiallyPrivateAggregateState):
        raise InputError("DP-SGD needs each example's gradient, but it would get the batch's mean.")
    has_own_weights = bool(_states(inner, _EVALUATED_ELSEWHERE))
    return OptimizerState(inner, iterate if has_own_weights else None)


def update(
    optimizer: optax.GradientTransformation,
    state: OptimizerState,
    params: Params,
    grads: Params,
    value: Array,
    value_fn: Callable[[Params], Array],
    constrain: Callable[[Params], Params],
) -> tuple[Params, OptimizerState]:
    """Take one step, and return the weights to evaluate with the new state.

    `value_fn` is the batch's loss as a function of the weights. `value` and `grads` are its value
    and gradient at `state.training_params(params)`.
    """
    iterate = params if state.iterate is None else state.iterate
    updates, inner = updates_of(optimizer, state.inner, iterate, grads, value, value_fn)
    iterate = constrain(optax.apply_updates(iterate, updates))
    inner = in_types_of(state.inner, inner)
    if state.iterate is None:
        return iterate, OptimizerState(inner, None)
    return constrain(evaluation_params(inner, iterate)), OptimizerState(inner, iterate)


def trial_step(optimizer: optax.GradientTransformation, shapes: Params) -> Any:
    """Take a step from zeros within a loop, as training does. Tracing it shows any mistake."""
    zeros, norm = optax.tree.zeros_like(shapes), optax.tree.norm

    def step(carry: tuple[Params, OptimizerState], _: None) -> Any:
        params, state = carry
        return update(optimizer, state, params, zeros, jnp.ones(()), norm, lambda new: new), None

    return lax.scan(step, (zeros, init(optimizer, zeros, jax.random.key(0))), length=1)


def updates_of(
    optimizer: optax.GradientTransformation,
    state: optax.OptState,
    params: Params,
    grads: Params,
    value: ArrayLike,
    value_fn: Callable[[Params], Array],
) -> tuple[optax.Updates, optax.OptState]:
    """Call `optimizer.update` with as many of optax's extra arguments as it accepts."""
    extra = {
        "value": value,
        "grad": grads,
        "value_fn": value_fn,
        "grad_fn": lambda params, _: jax.grad(value_fn)(params),
        "obj_fn": value_fn,
    }
    failures = []
    for names in _EXTRA_ARGUMENTS:
        try:
            return optimizer.update(grads, state, params, **{name: extra[name] for name in names})
        except TypeError as error:
            failures.append(error)
    raise next((error for error in failures if "nexpected keyword" not in str(error)), failures[0])


def paired_for_lookahead(optimizer: optax.GradientTransformation, params: Params) -> Params:
    """Return fast and slow weights if the optimiser is `optax.lookahead`, or else `params`."""
    pair = optax.LookaheadParams.init_synced(params)
    with contextlib.suppress(Exception):  # an optimiser that labels the parameters refuses a pair
        if _states(jax.eval_shape(optimizer.init, pair), optax.LookaheadState):
            return pair
    return params


def evaluation_params(state: optax.OptState, iterate: Params) -> Params:
    """Return the weights at which optax says that this optimiser is to be evaluated."""

    def averaged(own: contrib.ScheduleFreeState, params: Params) -> Params:
        def one(weights: Array, z: Any) -> Array:
            if isinstance(z, optax.MaskedNode):  # another optimiser trains these weights
                return weights
            return contrib.schedule_free_eval_params(own._replace(z=z), weights)

        return optax.tree.cast_like(jax.tree.map(one, params, own.z), params)

    params = getattr(iterate, "slow", iterate)
    for own in _states(state, contrib.SAMState):
        if own.cache is not None:  # between its outer steps, SAM is at perturbed weights
            params = optax.tree.where(own.steps_since_sync == 0, params, own.cache)
    for own in _states(state, contrib.ScheduleFreeState):
        params = averaged(own, params)
    return params


def _states(state: optax.OptState, kind: Any) -> list[Any]:
    """Return the states of this kind, however deep within chains and wrappers they are."""
    nodes = jax.tree.leaves(state, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def add_decayed_weights(decay: ArrayLike, mask: Any) -> optax.GradientTransformation:
    """Return `optax.add_decayed_weights` for a traced `decay`, which at 0 changes no bit.

    Merely adding zeros would change which later products the compiler fuses with their sums.
    """
    rule = optax.add_decayed_weights(decay, mask)

    def add(grads: Any, state: Any, params: Params = None) -> Any:
        def decayed() -> Any:
            return optax.tree.cast_like(rule.update(grads, state, params)[0], grads)

        return lax.cond(decay != 0, decayed, lambda: grads), state

    return optax.GradientTransformation(rule.init, add)


def scale_by_adam(b1: ArrayLike, one_minus_b1: ArrayLike) -> optax.GradientTransformation:
    """Return `optax.scale_by_adam` for a traced `b1`, with the bits that a plain number gives.

    optax would subtract a traced `b1` from 1 in float32, which rounds differently.
    """

    def scale(grads: Any, state: Any, params: Params = None) -> Any:
        count = optax.safe_increment(state.count)
        mu = jax.tree.map(lambda g, old: one_minus_b1 * g + b1 * old, grads, state.mu)
        nu = optax.tree.update_moment_per_elem_norm(grads, state.nu, 0.999, 2)
        means = optax.tree.bias_correction(mu, b1, count)
        squares = optax.tree.bias_correction(nu, 0.999, count)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + 1e-8), means, squares)
        return updates, optax.ScaleByAdamState(count, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, scale)


def caffe_sgd(
    rates: optax.Schedule,
    momentum: ArrayLike,
    decay: ArrayLike,
    multipliers: dict[str, tuple[float, float]],
    *,
    spare_vectors: bool = False,
) -> optax.GradientTransformation:
    """Return Caffe's update rule, which optax lacks.

    It is v ← momentum·v + rate·lr_mult·(∇ + decay·decay_mult·w), then w ← w − v.
    Unlike in optax's SGD, the rate sits inside the momentum. `multipliers` gives lr_mult and
    decay_mult by name, such as "conv1/bias"; both default to 1. `spare_vectors` leaves biases
    and normalisation undecayed.
    """

    def weigh(path: Any, gradient: Array, weight: Array) -> Array:
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        lr_mult, decay_mult = multipliers.get(name, (1.0, 1.0))
        if spare_vectors and weight.ndim <= 1:
            decay_mult = 0.0
        return lr_mult * (gradient + decay * decay_mult * weight)

    return optax.chain(
        optax.stateless(lambda gradients, params: jax.tree.map_with_path(weigh, gradients, params)),
        optax.scale_by_learning_rate(rates),
        optax.trace(momentum),
    )


def scale_layers(factors: dict[str, float]) -> optax.GradientTransformation:
    """Return the transformation that multiplies the gradients of the named layers."""

    def scale(path: Any, gradient: Array) -> Array:
        return factors.get(path[0].key, 1.0) * gradient

    return optax.stateless(lambda gradients, _: jax.tree.map_with_path(scale, gradients))


def limit_units(params: Params, limit: float | None) -> Params:
    """Apply Sun's limit: project each unit's weights, in every `kernel`, onto an ℓ₁ ball."""

    def project(path: Any, weights: Array) -> Array:
        names = [entry.key for entry in path if hasattr(entry, "key")]  # also through Flax's boxes
        if limit is None or names[-1] != "kernel":
            return weights
        return _onto_ball(weights.reshape(-1, weights.shape[-1]), limit).reshape(weights.shape)

    return jax.tree.map_with_path(project, params)


def _onto_ball(columns: Array, radius: float) -> Array:
    """Project each column by Michelot's method. It takes a few passes, and avoids a slow sort."""
    sizes = jnp.abs(columns)

    def threshold(below: Array) -> Array:
        kept = sizes > below[None]
        return jnp.maximum(below, (sizes.sum(0, where=kept) - radius) / kept.sum(0).clip(1))

    zero = jnp.zeros_like(sizes[0])
    _, cut = lax.while_loop(
        lambda pair: (pair[1] > pair[0]).any(),
        lambda pair: (pair[1], threshold(pair[1])),
        (zero, threshold(zero)),
    )
    return jnp.sign(columns) * jnp.maximum(sizes - cut[None], 0)
