"""Functions of one seed, compiled for a group of seeds on one device or sharded over several."""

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
    """A function with a leading axis of seeds. Threads may call it at once; one compiles it.

    `hasty` is for one that takes longer to compile than to run.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        axes: tuple[int | None, ...],
        layout: Layout,
        donate: tuple[int, ...] = (),
        hasty: bool = False,
    ) -> None:
        def alone(*args: Any) -> Any:
            firsts = [
                arg if axis is None else jax.tree.map(lambda leaf: leaf[0], arg)
                for arg, axis in zip(args, axes, strict=True)
            ]
            return jax.tree.map(lambda leaf: leaf[None], function(*firsts))

        mapped = alone if layout.per_device == 1 else jax.vmap(function, axes)
        if layout.devices > 1:
            specs = tuple(P() if axis is None else P("seeds") for axis in axes)
            mapped = jax.shard_map(
                mapped, mesh=_mesh(layout), in_specs=specs, out_specs=P("seeds"), check_vma=False
            )
        is_hasty = hasty and jax.default_backend() == "cpu"
        self.jitted = compilation.jit(
            mapped,
            donate_argnums=donate,
            out_shardings=_by_seeds(layout),
            compiler_options={"xla_backend_optimization_level": 1} if is_hasty else None,
        )
        self._first, self._warm = threading.Lock(), False

    def __call__(self, *args: Any) -> Any:
        if not self._warm:
            with self._first:
                if not self._warm:
                    result, self._warm = self.jitted(*args), True
                    return result
        return self.jitted(*args)


def once(make: Callable[..., Compiled]) -> Callable[..., Compiled]:
    """Every thread gets the same `Compiled` for the same arguments."""
    lock, cached = threading.Lock(), functools.lru_cache(maxsize=32)(make)

    def locked(*arguments: Any) -> Compiled:
        with lock:
            return cached(*arguments)

    return locked


class Batches(NamedTuple):
    """The rows and labels of some steps, from the step `first` on."""

    first: Any
    rows: Any
    labels: Any


def initial_state(program: TrainStep, hyper: SeedArgs, layout: Layout) -> State:
    drawn = _drawer(program.model, layout.seating)(hyper.seed)
    return _starter(program, layout.seating)(drawn, hyper)


def initial_variables(model: Classifier, seed: np.ndarray) -> Variables:
    """As the module draws them for one seed."""
    return fetch(_drawer(model, Layout())(stack([seed], Layout())), 0, Layout())


@once
def _drawer(model: Classifier, layout: Layout) -> Compiled:
    """Drawing is slow to compile, so every program and reader of a model shares this."""
    return Compiled(model.init, (0,), layout, hasty=True)


@once
def _starter(program: TrainStep, layout: Layout) -> Compiled:
    def start(drawn: Variables, hyper: SeedArgs) -> State:
        state = program.begin(drawn, hyper)  # copied, since the steps will overwrite it
        return jax.tree.map(lambda leaf: jnp.array(leaf, leaf.dtype), state)

    return Compiled(start, (0, 0), layout, hasty=True)


@once
def stepper(program: TrainStep, layout: Layout) -> Compiled:
    """Takes `count` steps. The count is a value, so no bit depends on where a call ends."""

    def advance(
        state: State, hyper: SeedArgs, stored: Array, batches: Batches, count: Array
    ) -> tuple[State, Array]:
        def step(index: Any, carry: tuple[State, Array]) -> tuple[State, Array]:
            at = carry[0].taken - batches.first
            rows, labels = batches.rows[at], batches.labels[at]
            state, metrics = program.step(carry[0], hyper, stored[rows], labels)
            return state, carry[1].at[index].set(metrics)

        start = state, jnp.zeros((layout.chunk if layout.loops else 1, 2), jnp.float32)
        return lax.fori_loop(0, count, step, start) if layout.loops else step(0, start)

    return Compiled(advance, (0, 0, None, 0, None), layout, donate=(0,))


@once
def restarter(program: TrainStep, layout: Layout) -> Compiled:
    """Gives the chosen seeds a new optimiser."""

    def restart(state: State, hyper: SeedArgs, chosen: Array) -> State:
        new = program.init_optimizer(state.variables["params"], hyper)
        either = functools.partial(jnp.where, chosen)
        return state._replace(opt_state=jax.tree.map(either, new, state.opt_state))

    return Compiled(restart, (0, 0, 0), layout, donate=(0,))


def stack(trees: Sequence[Any], layout: Layout) -> Any:
    """One tree for each seed, as one tree on the devices. Empty slots repeat the last."""
    slots = {layout.slot(index): tree for index, tree in enumerate(trees)}
    seated = [slots.get(slot, trees[-1]) for slot in range(layout.width)]
    return send(jax.tree.map(lambda *leaves: np.stack(leaves), *seated), layout)


def send(tree: Any, layout: Layout) -> Any:
    """Arrays with a leading axis of slots, on the devices."""
    return jax.device_put(tree, _by_seeds(layout))


def share(array: Any, layout: Layout) -> Array:
    """`array` on every device."""
    return jax.device_put(array, NamedSharding(_mesh(layout), P()))


def fetch(tree: Any, slot: int, layout: Layout) -> Any:
    """One seed's part of a stacked tree, as NumPy arrays of its own. Nothing else is moved."""
    device = jax.local_devices()[slot // layout.per_device]
    local = jax.tree.map(
        lambda leaf: next(s.data for s in leaf.addressable_shards if s.device == device), tree
    )
    if layout.per_device > 1:
        local = _taken(local, jax.device_put(np.array([slot % layout.per_device]), device))
    return jax.tree.map(lambda leaf: np.array(leaf[0]), jax.device_get(local))


def narrowed(tree: Any, places: np.ndarray, layout: Layout) -> Any:
    """Each device keeps the seeds at its row of `places`, and passes nothing to another."""
    spec = P("seeds")
    taken = jax.shard_map(_taken, mesh=_mesh(layout), in_specs=spec, out_specs=spec)
    return compilation.jit(taken)(tree, send(places.ravel().astype(np.int32), layout))


@compilation.jit
def _taken(tree: Any, places: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[places], tree)


def _by_seeds(layout: Layout) -> NamedSharding:
    return NamedSharding(_mesh(layout), P("seeds"))


def _mesh(layout: Layout) -> Mesh:
    # Not `jax.make_mesh`, which refuses 3, 5 or 7 chips of a TPU.
    return Mesh(np.array(jax.local_devices()[: layout.devices]), ("seeds",))
