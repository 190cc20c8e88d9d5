"""The training loop: it drives a group of seeds, and pauses for whatever checks they ask for."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from depthjax.data.splits import batch_indices
from depthjax.training import sharding
from depthjax.training.evaluation import Examples, Networks, Scores, Tally
from depthjax.training.layout import Layout
from depthjax.training.model import Variables
from depthjax.training.step import SeedArgs, State, TrainStep

# Short enough for a progress bar and for Ctrl-C. On a CPU each call also maps fresh scratch memory.
_STRETCH_SECONDS = 2.0


@dataclass(eq=False)
class SeedState:
    """One seed in a group. `state`, `history` and `notes` are all that a checkpoint needs.

    Attributes:
        examples: What its batches are drawn from.
        checks: In the order in which they are made.
        history: The loss and error of each step taken.
        notes: What its checks remember.
    """

    hyper: SeedArgs
    examples: Examples
    steps: int
    checks: Sequence["Callback"] = ()
    state: State | None = None
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.float32))
    notes: dict[str, np.ndarray] = field(default_factory=dict)
    status: Literal["ok", "not_converged", "diverged"] | None = None  # once it has finished

    @property
    def taken(self) -> int:
        return len(self.history)

    @property
    def variables(self) -> Variables:
        """As at the last snapshot."""
        assert self.state is not None
        return self.state.variables


@dataclass(frozen=True, eq=False)
class Callback:
    """Something done to a member every so many steps, and when it ends. It may end the member."""

    every: int

    @classmethod
    def make(cls, group: "SeedBatch", due: Mapping[SeedState, "Callback"]) -> None:
        """Called once for all the members whose check of this kind is due."""
        raise NotImplementedError


class _Stretch(NamedTuple):
    """Steps that the devices have been given."""

    steps: int
    slots: dict[SeedState, int]
    metrics: list[jax.Array]


class SeedBatch:
    """Members that share a program, and whose examples are rows of one array.

    Their states stay on the devices. The host sends the rows of the batches, and gets back losses,
    counts of errors, and the state of a seed that finishes or is saved.
    """

    def __init__(self, program: TrainStep, layout: Layout, members: Sequence[SeedState]) -> None:
        self.program, self.layout = program, layout
        self._slots = {member: layout.slot(index) for index, member in enumerate(members)}
        self._shared: dict[int, tuple[Any, jax.Array]] = {}
        self._sent: deque[_Stretch] = deque()
        self._batches, self._batches_left = sharding.Batches(None, None, None), 0
        self.hyper = sharding.stack([member.hyper for member in members], layout)
        states = [member.state for member in members]
        if any(states) and not all(states):
            states = [own or new for own, new in zip(states, self.initial_states(), strict=True)]
        self.state = sharding.stack(states, layout) if all(states) else self._initial_state()

    @property
    def active(self) -> list[SeedState]:
        return [member for member in self._slots if member.status is None]

    @property
    def is_at_rest(self) -> bool:
        """Whether the devices are no further on than the members' histories."""
        return not self._sent

    def train(
        self, until: float = math.inf, wants_rest: Callable[[], bool] = lambda: False
    ) -> Iterator[list[SeedState]]:
        """Yields often, each time with the members that have just finished.

        It returns when each has finished, or has taken `until` steps. After `wants_rest()` gives
        True, it is at rest when it next yields.
        """
        most = 1
        if ended := [member for member in self.active if member.taken == member.steps]:
            for member in ended:  # it was saved after its last step
                member.status = "ok"
            yield ended
        while active := [member for member in self.active if member.taken < until]:
            started, free = time.perf_counter(), min(_steps_to_pause(m, until) for m in active)
            stretches = 2 if self.layout.accelerated and not wants_rest() else 1
            while len(self._sent) < stretches and self._ahead < free:
                self._send(int(min(most, free - self._ahead)))
            count = self._receive()
            most = max(1, int(_STRETCH_SECONDS * count / (time.perf_counter() - started)))
            self._check([member for member in active if member.status is None])
            finished = [member for member in active if member.status]
            self.snapshot(finished)
            yield finished
            if finished and self.layout.accelerated:
                self._narrow()

    def snapshot(self, members: Sequence[SeedState]) -> None:
        """Copy these members' states to the host. For one that goes on, do so only at rest."""
        for member in members:
            member.state = sharding.fetch(self.state, self._slots[member], self.layout)

    def initial_states(self) -> Iterator[State]:
        state = self._initial_state()
        return (sharding.fetch(state, slot, self.layout) for slot in self._slots.values())

    def restart(self, members: Sequence[SeedState]) -> None:
        """Give these members a new optimiser, and draw batches from their examples as they are."""
        chosen = np.isin(np.arange(self.layout.width), [self._slots[member] for member in members])
        restart = sharding.restarter(self.program, self.layout)
        self.state = restart(self.state, self.hyper, sharding.send(chosen, self.layout))
        self._batches_left = 0

    def scores(self, wanted: Mapping[SeedState, Examples]) -> dict[SeedState, Scores]:
        found = self._networks.scores(self._by_slot(wanted))
        return {member: found[self._slots[member]] for member in wanted}

    def tallies(
        self, wanted: Mapping[SeedState, Examples], enough: Mapping[SeedState, float] | None = None
    ) -> dict[SeedState, Tally]:
        limits = {self._slots[member]: error for member, error in (enough or {}).items()}
        found = self._networks.tallies(self._by_slot(wanted), limits)
        return {member: found[self._slots[member]] for member in wanted}

    @property
    def _networks(self) -> Networks:
        return Networks(self.program.model, self.layout, self.state.variables, self.hyper.fitted)

    @property
    def _ahead(self) -> int:
        return sum(stretch.steps for stretch in self._sent)

    def _initial_state(self) -> State:
        return sharding.initial_state(self.program, self.hyper, self.layout)

    def _by_slot(self, wanted: Mapping[SeedState, Examples]) -> dict[int, Examples]:
        return {
            self._slots[member]: examples._replace(stored=self._everywhere(examples.stored))
            for member, examples in wanted.items()
        }

    def _everywhere(self, stored: Any) -> jax.Array:
        if id(stored) not in self._shared:
            self._shared[id(stored)] = stored, sharding.share(stored, self.layout)
        return self._shared[id(stored)][1]

    def _send(self, most: int) -> None:
        slots = {member: self._slots[member] for member in self.active}
        if not self._batches_left:
            self._batches, self._batches_left = self._drawn(slots), self.layout.chunk
        count, stored = min(most, self._batches_left), next(iter(slots)).examples.stored
        given = self.hyper, self._everywhere(stored), self._batches
        steps, calls = sharding.share(np.int32(count), self.layout), []
        advance = sharding.stepper(self.program, self.layout)
        for _ in range(1 if self.layout.loops else count):
            self.state, metrics = advance(self.state, *given, steps)
            calls.append(metrics)
        self._batches_left -= count
        self._sent.append(_Stretch(count, slots, calls))

    def _drawn(self, slots: Mapping[SeedState, int]) -> sharding.Batches:
        size, width, chunk = self.program.batch_size, self.layout.width, self.layout.chunk
        batches = sharding.Batches(
            np.zeros(width, np.int32), *np.zeros((2, width, chunk, size), np.int32)
        )
        for member, slot in slots.items():
            first, (_, rows, labels) = member.taken + self._ahead, member.examples
            seed, count = int(np.asarray(member.hyper.seed)[0]), min(chunk, member.steps - first)
            drawn = batch_indices(np.arange(len(rows)), seed, size, first, first + count)
            batches.first[slot] = first
            batches.rows[slot, :count], batches.labels[slot, :count] = rows[drawn], labels[drawn]
        return sharding.send(batches, self.layout)

    def _receive(self) -> int:
        count, slots, calls = self._sent.popleft()
        metrics = np.concatenate(jax.device_get(calls), axis=1)
        for member in (member for member in slots if member.status is None):
            new = metrics[slots[member], :count]
            if not (finite := np.isfinite(new[:, 0])).all():
                member.status, new = "diverged", new[: np.argmin(finite)]
            member.history = np.concatenate([member.history, new])
        return count

    def _narrow(self) -> None:
        """Once no device has more than half of its slots in use."""
        old, active = self.layout, self.active
        homes = [self._slots[member] // old.per_device for member in active]
        if not active or (needed := int(np.bincount(homes).max())) > old.per_device // 2:
            return
        places, slots = np.zeros((old.devices, needed), int), {}
        for index, (member, home) in enumerate(zip(active, homes, strict=True)):
            place = homes[:index].count(home)
            places[home, place] = self._slots[member] % old.per_device
            slots[member] = home * needed + place
        self.state, self.hyper = sharding.narrowed((self.state, self.hyper), places, old)
        self.layout, self._slots = replace(old, per_device=needed), slots
        self._batches_left = 0

    def _check(self, members: list[SeedState]) -> None:
        for member in members:
            if member.taken == member.steps:
                member.status = "ok"
        for place in range(max((len(member.checks) for member in members), default=0)):
            due: dict[type[Callback], dict[SeedState, Callback]] = {}
            for member in members:
                for check in member.checks[place : place + 1]:
                    if member.status or member.taken % check.every == 0:
                        due.setdefault(type(check), {})[member] = check
            for kind, checks in due.items():
                kind.make(self, checks)


def _steps_to_pause(member: SeedState, until: float) -> float:
    to_checks = (check.every - member.taken % check.every for check in member.checks)
    return min([member.steps - member.taken, until - member.taken, *to_checks])
