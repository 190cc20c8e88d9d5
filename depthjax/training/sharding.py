"""Functions of one seed, compiled for a batch of seeds on one device or sharded over several."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from depthjax import compilation
from depthjax.training.layout import Layout
from depthjax.training.model import Classifier, Variables
from depthjax.training.step import SeedArgs, State, TrainStep


class Compiled:
    """A function of one seed, mapped over the leading `axes` of its arguments and compiled.

    Several threads may call it at once, and only one of them compiles it. `optimise=False` suits
    a function that takes longer to compile than to run.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        axes: tuple[int | None, ...],
        layout: Layout,
        donate: tuple[int, ...] = (),
        optimise: bool = True,
    ) -> None:
        def without_vmap(*args: Any) -> Any:
            firsts = [
                arg if axis is None else jax.tree.map(lambda leaf: leaf[0], arg)
                for arg, axis in zip(args, axes, strict=True)
            ]
            return jax.tree.map(lambda leaf: leaf[None], function(*firsts))

        mapped = without_vmap if layout.per_device == 1 else jax.vmap(function, axes)
        if layout.devices > 1:
            specs = tuple(P() if axis is None else P("seeds") for axis in axes)
            mapped = jax.shard_map(
                mapped, mesh=_mesh(layout), in_specs=specs, out_specs=P("seeds"), check_vma=False
            )
        mapped.__name__ = function.__name__  # for profiles and compilation logs
        is_quick = not optimise and jax.default_backend() == "cpu"
        self.jitted = compilation.jit(
            mapped,
            donate_argnums=donate,
            out_shardings=_by_seeds(layout),
            compiler_options={"xla_backend_optimization_level": 1} if is_quick else None,
        )
        self._compiling, self._is_compiled = threading.Lock(), False

    def __call__(self, *args: Any) -> Any:
        with self._compiling:
            if not self._is_compiled:
                result = self.jitted(*args)
                self._is_compiled = True
                return result
        return self.jitted(*args)


def cached(make: Callable[..., Compiled]) -> Callable[..., Compiled]:
    """Cache `make`, so that every thread gets the same `Compiled` for the same arguments."""
    lock, make_once = threading.Lock(), functools.lru_cache(maxsize=32)(make)

    def locked(*arguments: Any) -> Compiled:
        with lock:
            return make_once(*arguments)

    return locked


class Batches(NamedTuple):
    """The rows and labels of some steps, from the step `first` on."""

    first: Any
    rows: Any
    labels: Any


def initial_state(train_step: TrainStep, args: SeedArgs, layout: Layout) -> State:
    """Return the stacked state of new seeds."""
    drawn = _compiled_init(train_step.model, layout.placement)(args.seed)
    return _compiled_begin(train_step, layout.placement)(drawn, args)


def initial_variables(model: Classifier, seed: np.ndarray) -> Variables:
    """Return the variables that the module draws for one seed."""
    return fetch(_compiled_init(model, Layout())(stack([seed], Layout())), 0, Layout())


@cached
def _compiled_init(model: Classifier, layout: Layout) -> Compiled:
    """Compile the module's `init` by itself, since that is slow and many steps share a model."""
    return Compiled(model.init, (0,), layout, optimise=False)


@cached
def _compiled_begin(train_step: TrainStep, layout: Layout) -> Compiled:
    def start(drawn: Variables, args: SeedArgs) -> State:
        state = train_step.begin(drawn, args)  # copied, since the steps will overwrite it
        return jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), state)

    return Compiled(start, (0, 0), layout, optimise=False)


@cached
def compiled_steps(train_step: TrainStep, layout: Layout) -> Compiled:
    """Compile `count` steps. The count is traced, so no bit depends on where a call ends."""

    def advance(
        state: State, args: SeedArgs, stored: Array, batches: Batches, count: Array
    ) -> tuple[State, Array]:
        def step(index: Any, carry: tuple[State, Array]) -> tuple[State, Array]:
            at = carry[0].taken - batches.first
            rows, labels = batches.rows[at], batches.labels[at]
            state, metrics = train_step.step(carry[0], args, stored[rows], labels)
            return state, carry[1].at[index].set(metrics)

        start = state, jnp.zeros((layout.chunk if layout.loops else 1, 2), jnp.float32)
        return lax.fori_loop(0, count, step, start) if layout.loops else step(0, start)

    return Compiled(advance, (0, 0, None, 0, None), layout, donate=(0,))


@cached
def compiled_restart(train_step: TrainStep, layout: Layout) -> Compiled:
    """Compile a function that gives the chosen seeds a new optimiser state."""

    def restart(state: State, args: SeedArgs, chosen: Array) -> State:
        new = train_step.init_optimizer(state.variables["params"], args)
        either = functools.partial(jnp.where, chosen)
        return state._replace(opt_state=jax.tree.map(either, new, state.opt_state))

    return Compiled(restart, (0, 0, 0), layout, donate=(0,))


def stack(trees: Sequence[Any], layout: Layout) -> Any:
    """Stack the seeds' trees into one tree on the devices. Empty slots repeat the last seed."""
    slots = {layout.slot(index): tree for index, tree in enumerate(trees)}
    by_slot = [slots.get(slot, trees[-1]) for slot in range(layout.width)]
    return send(jax.tree.map(lambda *leaves: np.stack(leaves), *by_slot), layout)


def send(tree: Any, layout: Layout) -> Any:
    """Move arrays with a leading axis of slots to the devices."""
    return jax.device_put(tree, _by_seeds(layout))


def replicate(array: Any, layout: Layout) -> Array:
    """Copy `array` to every device."""
    return jax.device_put(array, NamedSharding(_mesh(layout), P()))


def fetch(tree: Any, slot: int, layout: Layout) -> Any:
    """Copy one seed's part of a stacked tree to the host, without moving the other parts."""
    device = jax.local_devices()[slot // layout.per_device]
    local = jax.tree.map(
        lambda leaf: next(s.data for s in leaf.addressable_shards if s.device == device), tree
    )
    if layout.per_device > 1:
        local = _take(local, jax.device_put(np.array([slot % layout.per_device]), device))
    return jax.tree.map(lambda leaf: np.array(leaf[0]), jax.device_get(local))


def shrink(tree: Any, positions: np.ndarray, layout: Layout) -> Any:
    """Keep on each device the seeds at its row of `positions`. Nothing moves between devices."""
    spec = P("seeds")
    taken = jax.shard_map(_take, mesh=_mesh(layout), in_specs=spec, out_specs=spec)
    return compilation.jit(taken)(tree, send(positions.ravel().astype(np.int32), layout))


@compilation.jit
def _take(tree: Any, positions: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[positions], tree)


def _by_seeds(layout: Layout) -> NamedSharding:
    return NamedSharding(_mesh(layout), P("seeds"))


def _mesh(layout: Layout) -> Mesh:
    # Not `jax.make_mesh`, which refuses 3, 5 or 7 chips of a TPU.
    return Mesh(np.array(jax.local_devices()[: layout.devices]), ("seeds",))
