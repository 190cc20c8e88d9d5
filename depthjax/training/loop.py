"""The training loop, which steps a batch of seeds and pauses for their callbacks."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, TypeVar

import jax
import numpy as np

from depthjax.data.splits import batch_indices
from depthjax.training import sharding
from depthjax.training.evaluation import Evaluator, Examples, Metrics, Scores
from depthjax.training.layout import Layout
from depthjax.training.model import Variables
from depthjax.training.step import SeedArgs, State, TrainStep

# How long the devices work without the host: short enough for a progress bar and for Ctrl-C.
_DISPATCH_SECONDS = 2.0


class Callback:
    """Work that one seed's training pauses for. Each seed has its own instances.

    Attributes:
        every: The number of steps between calls of `on_step`.
        state: What it remembers, as a named tuple that is replaced and never changed in place.
            Checkpoints store it under the name of the callback's class.
    """

    every: int
    state: Any = None

    def on_start(self, seed: "SeedState") -> None:
        """Prepare a seed that is about to start or resume."""

    @classmethod
    def on_step(cls, batch: "SeedBatch", due: Mapping["SeedState", Self]) -> None:
        """Run every `every` steps and after the last. Setting a seed's `status` ends its training.

        One call serves all the seeds that are due, so that they can be evaluated together.
        """

    def on_finish(self, seed: "SeedState") -> Iterator[None]:
        """Do slow work on the trained seed, and yield wherever a checkpoint may be saved."""
        return iter(())


C = TypeVar("C", bound=Callback)


class Checkpoint(NamedTuple):
    """All that a seed needs to resume."""

    state: State | None
    history: np.ndarray
    callbacks: dict[str, dict[str, Any]]


@dataclass(eq=False)
class SeedState:
    """One seed's training, as the host knows it.

    Attributes:
        examples: The examples from which its batches are drawn.
        steps: The most steps that it takes.
        callbacks: They are called in this order.
        state: Its weights and optimiser, as last fetched from the device.
        history: The loss and error of each step taken.
        status: None until it has finished.
    """

    args: SeedArgs
    examples: Examples
    steps: int
    callbacks: Sequence[Callback] = ()
    state: State | None = None
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    status: Literal["ok", "not_converged", "diverged"] | None = None

    @property
    def taken(self) -> int:
        return len(self.history)

    @property
    def variables(self) -> Variables:
        assert self.state is not None
        return self.state.variables

    def callback(self, kind: type[C]) -> C | None:
        """Return its callback of this class, if it has one."""
        return next((each for each in self.callbacks if isinstance(each, kind)), None)

    def checkpoint(self) -> Checkpoint:
        """Return its state as last fetched, with its history and its callbacks' states."""
        states = {
            type(each).__name__: each.state._asdict() for each in self.callbacks if each.state
        }
        return Checkpoint(self.state, self.history, states)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Go back to a checkpoint."""
        self.state, self.history, self.status = checkpoint.state, checkpoint.history, None
        for callback in self.callbacks:
            if saved := checkpoint.callbacks.get(type(callback).__name__):
                callback.state = callback.state._replace(**saved)


class _Dispatch(NamedTuple):
    """Steps that were sent to the devices, and whose results have not been read yet."""

    steps: int
    slots: dict[SeedState, int]
    metrics: list[jax.Array]


class SeedBatch:
    """Seeds that take their steps in one compiled call, and draw examples from one array.

    Their states stay on the devices. The host sends the row numbers of the next batches, and gets
    back losses, error counts, and the state of a seed that finishes or is saved.
    """

    def __init__(self, train_step: TrainStep, layout: Layout, seeds: Sequence[SeedState]) -> None:
        self.train_step, self.layout = train_step, layout
        self._slots = {seed: layout.slot(index) for index, seed in enumerate(seeds)}
        self._replicated: dict[int, tuple[Any, jax.Array]] = {}
        self._in_flight: deque[_Dispatch] = deque()
        self._batches, self._batches_left = sharding.Batches(None, None, None), 0
        self.args = sharding.stack([seed.args for seed in seeds], layout)
        self.state = self._starting_state()
        for seed in seeds:
            for callback in seed.callbacks:
                callback.on_start(seed)

    @property
    def active(self) -> list[SeedState]:
        return [seed for seed in self._slots if seed.status is None]

    @property
    def is_in_sync(self) -> bool:
        """Whether the seeds' histories hold every step that the devices were given."""
        return not self._in_flight

    def train(
        self, until: float = math.inf, wants_sync: Callable[[], bool] = lambda: False
    ) -> Iterator[list[SeedState]]:
        """Train each seed to its end or to step `until`, often yielding those that just finished.

        Once `wants_sync()` returns True, the batch is in sync at the next yield.
        """
        if ended := [seed for seed in self.active if seed.taken == seed.steps]:
            for seed in ended:  # it was saved after its last step
                seed.status = "ok"
            yield ended
        most_steps = 1
        while active := [seed for seed in self.active if seed.taken < until]:
            started = time.perf_counter()
            to_pause = min(_steps_to_pause(seed, until) for seed in active)
            dispatches = 2 if self.layout.accelerated and not wants_sync() else 1
            while len(self._in_flight) < dispatches and self._steps_ahead < to_pause:
                self._send(int(min(most_steps, to_pause - self._steps_ahead)))
            steps_a_second = self._receive() / (time.perf_counter() - started)
            most_steps = max(1, int(_DISPATCH_SECONDS * steps_a_second))
            self._run_callbacks(self.active)
            finished = [seed for seed in active if seed.status]
            self.fetch(finished)
            yield finished
            if finished and self.layout.accelerated:
                self._shrink()

    def fetch(self, seeds: Sequence[SeedState]) -> None:
        """Copy these seeds' states to the host. For active seeds, `is_in_sync` must hold."""
        for seed in seeds:
            seed.state = sharding.fetch(self.state, self._slots[seed], self.layout)

    def restart(self, seeds: Sequence[SeedState]) -> None:
        """Reset these seeds' optimisers, and draw the next batches from their current examples."""
        chosen = np.isin(np.arange(self.layout.width), [self._slots[seed] for seed in seeds])
        restart = sharding.compiled_restart(self.train_step, self.layout)
        self.state = restart(self.state, self.args, sharding.send(chosen, self.layout))
        self._batches_left = 0

    def scores(self, wanted: Mapping[SeedState, Examples]) -> dict[SeedState, Scores]:
        """Return each seed's scores on the examples given for it."""
        found = self._evaluator.scores(self._by_slot(wanted))
        return {seed: found[self._slots[seed]] for seed in wanted}

    def metrics(
        self, wanted: Mapping[SeedState, Examples], limits: Mapping[SeedState, float] | None = None
    ) -> dict[SeedState, Metrics]:
        """Return each seed's error and loss. `Evaluator.metrics` explains `limits`."""
        by_slot = {self._slots[seed]: error for seed, error in (limits or {}).items()}
        found = self._evaluator.metrics(self._by_slot(wanted), by_slot)
        return {seed: found[self._slots[seed]] for seed in wanted}

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.train_step.model, self.layout, self.state.variables, self.args.fitted)

    @property
    def _steps_ahead(self) -> int:
        return sum(dispatch.steps for dispatch in self._in_flight)

    def _starting_state(self) -> State:
        """Stack the states of the seeds that resume with new states for the others."""
        if all(seed.state for seed in self._slots):
            return sharding.stack([seed.state for seed in self._slots], self.layout)
        new = sharding.initial_state(self.train_step, self.args, self.layout)
        if not any(seed.state for seed in self._slots):
            return new
        slots = self._slots.items()
        states = [seed.state or sharding.fetch(new, slot, self.layout) for seed, slot in slots]
        return sharding.stack(states, self.layout)

    def _by_slot(self, wanted: Mapping[SeedState, Examples]) -> dict[int, Examples]:
        return {
            self._slots[seed]: examples._replace(stored=self._on_every_device(examples.stored))
            for seed, examples in wanted.items()
        }

    def _on_every_device(self, stored: Any) -> jax.Array:
        if id(stored) not in self._replicated:
            self._replicated[id(stored)] = stored, sharding.replicate(stored, self.layout)
        return self._replicated[id(stored)][1]

    def _send(self, most_steps: int) -> None:
        """Start the devices on some steps, without waiting for them."""
        slots = {seed: self._slots[seed] for seed in self.active}
        if not self._batches_left:
            self._batches, self._batches_left = self._next_batches(slots), self.layout.chunk
        count = min(most_steps, self._batches_left)
        stored = self._on_every_device(self.active[0].examples.stored)
        steps, results = sharding.replicate(np.int32(count), self.layout), []
        advance = sharding.compiled_steps(self.train_step, self.layout)
        for _ in range(1 if self.layout.loops else count):
            self.state, metrics = advance(self.state, self.args, stored, self._batches, steps)
            results.append(metrics)
        self._batches_left -= count
        self._in_flight.append(_Dispatch(count, slots, results))

    def _next_batches(self, slots: Mapping[SeedState, int]) -> sharding.Batches:
        """Draw the rows of each seed's next chunk of batches, and send them to the devices."""
        size, width, chunk = self.train_step.batch_size, self.layout.width, self.layout.chunk
        batches = sharding.Batches(
            np.zeros(width, np.int32), *np.zeros((2, width, chunk, size), np.int32)
        )
        for seed, slot in slots.items():
            first, (_, rows, labels) = seed.taken + self._steps_ahead, seed.examples
            number, count = int(np.asarray(seed.args.seed)[0]), min(chunk, seed.steps - first)
            drawn = batch_indices(np.arange(len(rows)), number, size, first, first + count)
            batches.first[slot] = first
            batches.rows[slot, :count], batches.labels[slot, :count] = rows[drawn], labels[drawn]
        return sharding.send(batches, self.layout)

    def _receive(self) -> int:
        """Wait for the oldest dispatch, add it to the histories, and return its number of steps."""
        count, slots, results = self._in_flight.popleft()
        metrics = np.concatenate(jax.device_get(results), axis=1)
        for seed in self.active:
            new = metrics[slots[seed], :count]
            if not (finite := np.isfinite(new[:, 0])).all():
                seed.status, new = "diverged", new[: np.argmin(finite)]
            seed.history = np.concatenate([seed.history, new])
        return count

    def _shrink(self) -> None:
        """Shrink the vmap axis once every device has at least half of its slots free."""
        old, active = self.layout, self.active
        devices = [self._slots[seed] // old.per_device for seed in active]
        if not active or (needed := int(np.bincount(devices).max())) > old.per_device // 2:
            return
        kept, slots = np.zeros((old.devices, needed), int), {}
        for index, (seed, device) in enumerate(zip(active, devices, strict=True)):
            position = devices[:index].count(device)
            kept[device, position] = self._slots[seed] % old.per_device
            slots[seed] = device * needed + position
        self.state, self.args = sharding.shrink((self.state, self.args), kept, old)
        self.layout, self._slots = replace(old, per_device=needed), slots
        self._batches_left = 0

    def _run_callbacks(self, seeds: list[SeedState]) -> None:
        """Call every seed's first callback if it is due, then every seed's second, and so on."""
        for seed in seeds:
            if seed.taken == seed.steps:
                seed.status = "ok"
        for position in range(max((len(seed.callbacks) for seed in seeds), default=0)):
            due: dict[type[Callback], dict[SeedState, Callback]] = defaultdict(dict)
            for seed in seeds:
                for callback in seed.callbacks[position : position + 1]:
                    if seed.status or seed.taken % callback.every == 0:
                        due[type(callback)][seed] = callback
            for kind, callbacks in due.items():
                kind.on_step(self, callbacks)


def _steps_to_pause(seed: SeedState, until: float) -> float:
    """Return the number of steps to the seed's next callback, or to its end."""
    to_callbacks = (each.every - seed.taken % each.every for each in seed.callbacks)
    return min([seed.steps - seed.taken, until - seed.taken, *to_callbacks])
