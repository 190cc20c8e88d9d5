"""Training any number of seeds in memory, in as many groups and threads as that takes."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from depthjax.training import layout
from depthjax.training.loop import SeedBatch, SeedState
from depthjax.training.step import TrainStep


class Trainer:
    """Members without checks, which share a program and an array of examples."""

    def __init__(self, program: TrainStep, members: Sequence[SeedState]) -> None:
        self.program, self.members, self._room = program, members, layout.WidthLimits()
        free = layout.device_bytes() - members[0].examples.stored.nbytes
        self._fit = max(1, int(free // layout.bytes_per_seed(program, members[0].hyper)))
        self.layout = layout.lay_out(program, len(members), self._fit)

    def train(self, until: int) -> None:
        """Afterwards each member holds its state at that step, or where it diverged."""
        stop, width = threading.Event(), self.layout.width

        def unfinished(members: Sequence[SeedState]) -> list[SeedState]:
            return [m for m in members if not stop.is_set() and not m.status and m.taken < until]

        def train_group(chosen: layout.Layout, members: list[SeedState]) -> None:
            before = [(member.state, member.history) for member in members]
            try:
                group = SeedBatch(self.program, chosen, members)
                if not any(stop.is_set() for _ in group.train(until)):
                    group.snapshot(group.active)
            except Exception:  # the states on the device are lost
                for member, (state, history) in zip(members, before, strict=True):
                    member.state, member.history, member.status = state, history, None
                raise

        def train_share(share: list[SeedState]) -> None:
            self._room.work_off(self.program, self.layout, lambda: unfinished(share), train_group)

        todo = unfinished(self.members)
        with ThreadPoolExecutor(layout.threads(self._fit)) as pool:
            try:
                list(
                    pool.map(train_share, (todo[i : i + width] for i in range(0, len(todo), width)))
                )
            finally:
                stop.set()
