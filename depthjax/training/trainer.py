"""The one trainer behind `run`, `train_seeds` and `check`: threads, stopping and retries."""

import contextlib
import gc
import math
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import jax

from depthjax import host
from depthjax.training import layout
from depthjax.training.loop import Checkpoint, SeedBatch, SeedState
from depthjax.training.step import TrainStep


@dataclass(eq=False)
class SeedGroup:
    """The seeds that one thread trains: as one batch, or as several if memory runs out.

    The methods are hooks, which do nothing here. `run` overrides them to use a run folder.
    """

    train_step: TrainStep
    layout: layout.Layout
    seeds: list[SeedState]
    seeds_that_fit: int = 1  # on one device, which limits how many groups train at once

    def opened(self) -> contextlib.AbstractContextManager[None]:
        """Return the context in which the group is trained. Entering it may fill in `seeds`."""
        return contextlib.nullcontext()

    def is_checkpoint_due(self) -> bool:
        return False

    def on_checkpoint(self, seed: SeedState) -> None:
        """Save the seed, whose state has just been fetched."""

    def on_progress(self, seed: SeedState) -> None:
        """Report the steps that the seed has just taken."""

    def on_finish(self, seed: SeedState) -> None:
        """Record the seed, once it and its callbacks have finished."""


def groups_in_memory(train_step: TrainStep, seeds: list[SeedState]) -> list[SeedGroup]:
    """Divide seeds that share one array of examples into groups that suit this machine."""
    free = layout.device_bytes() - seeds[0].examples.stored.nbytes
    fit = max(1, int(free // layout.bytes_per_seed(train_step, seeds[0].args)))
    chosen = layout.choose(train_step, len(seeds), fit)
    return [SeedGroup(train_step, chosen, some, fit) for some in chosen.split(seeds)]


class Trainer:
    """Trains groups of seeds on `threads` threads, by default as many as cores and memory allow."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads
        self._stop = threading.Event()
        self._widest: dict[TrainStep, int] = {}  # seeds on a device, once memory has run out

    def train(
        self, groups: Sequence[SeedGroup], *, until: float = math.inf, seconds: float | None = None
    ) -> None:
        """Train every seed to its end, or to step `until`, and leave its state on the host.

        On an error or an interruption, the other groups are stopped and saved before it is passed
        on. The same happens after `seconds`, with a `TimeoutError`.
        """
        fit = min((group.seeds_that_fit // group.layout.per_device for group in groups), default=1)
        self._stop.clear()
        with ThreadPoolExecutor(self._threads or layout.threads(fit)) as pool:
            try:
                tasks = [pool.submit(self._train_group, group, until) for group in groups]
                done, pending = wait(tasks, seconds, FIRST_EXCEPTION)
                for task in done:
                    task.result()
                if pending:
                    raise TimeoutError
            finally:
                self._stop.set()

    def _train_group(self, group: SeedGroup, until: float) -> None:
        """Train the group in batches, and halve their width whenever memory runs out."""
        if self._stop.is_set():
            return
        with group.opened():
            # The last checkpoint of each seed that has more to do.
            waiting = {seed: seed.checkpoint() for seed in group.seeds if not seed.status}
            while waiting and not self._stop.is_set():
                widest = self._widest.get(group.train_step, group.layout.per_device)
                chosen = replace(group.layout, per_device=min(group.layout.per_device, widest))
                try:
                    self._train_batch(group, chosen, waiting, until)
                    continue
                except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX raises either
                    if chosen.per_device == 1 or "RESOURCE_EXHAUSTED" not in str(error):
                        raise
                self._widest[group.train_step] = halved = math.ceil(chosen.per_device / 2)
                host.console.print(
                    f"Memory ran out with {chosen.per_device} seeds on a device. "
                    f"Going on with {halved}."
                )
                for seed, checkpoint in waiting.items():
                    seed.restore(checkpoint)
                gc.collect()  # frees the failed batch's arrays

    def _train_batch(
        self,
        group: SeedGroup,
        chosen: layout.Layout,
        waiting: dict[SeedState, Checkpoint],
        until: float,
    ) -> None:
        """Train the first seeds that are waiting, and take them out of `waiting` when done."""
        batch = SeedBatch(group.train_step, chosen, list(waiting)[: chosen.width])

        def wants_checkpoint() -> bool:
            return self._stop.is_set() or group.is_checkpoint_due()

        def may_go_on(*finishing: SeedState) -> bool:
            """Save a checkpoint if one is due, and return False if it was the last."""
            is_stopping = self._stop.is_set()
            if not (wants_checkpoint() and batch.is_in_sync):
                return True
            batch.fetch(batch.active)
            for seed in (*batch.active, *finishing):
                waiting[seed] = seed.checkpoint()
                group.on_checkpoint(seed)
            return not is_stopping

        for finished in batch.train(until, wants_checkpoint):
            for seed in (*finished, *batch.active):
                group.on_progress(seed)
            for seed in finished:
                for callback in seed.callbacks:
                    if not all(may_go_on(seed) for _ in callback.on_finish(seed)):
                        return
                del waiting[seed]
                group.on_finish(seed)
            if not may_go_on():
                return
        batch.fetch(batch.active)
        for seed in batch.active:
            del waiting[seed]
