"""What runs inside a job, and how it handles the scheduler's signals."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from depthjax import host

_LINGER_SECONDS = 5.0


class Resumable:
    """Work that picks up from the run folder, so that requeueing it is just running it again.

    SIGTERM and SIGUSR2 interrupt it as Ctrl-C does, which makes it save. SIGUSR2, the warning of
    a pre-emption or a time limit, also requeues it. Slurm sends the two in either order, so only
    the first interrupts: a second would cut the saving short.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self.work = work

    def __call__(self) -> None:
        requeue, seen = signal.getsignal(signal.SIGUSR2), set[int]()  # submitit's, under Slurm

        def stop(number: int, frame: FrameType | None) -> None:
            if number in seen:
                return
            is_first = not seen
            seen.add(number)
            if number == signal.SIGUSR2 and callable(requeue):
                with contextlib.suppress(SystemExit):
                    requeue(number, frame)
            if is_first:
                raise KeyboardInterrupt

        host.keep_freed_memory()
        try:
            for number in (signal.SIGTERM, signal.SIGUSR2):
                signal.signal(number, stop)
            self.work()
        except KeyboardInterrupt:
            host.console.print("Stopped. Progress is saved.")
            # A pre-emption starts as a cancellation does, and its SIGUSR2 may still be on the way.
            deadline = time.monotonic() + _LINGER_SECONDS
            while callable(requeue) and signal.SIGUSR2 not in seen and time.monotonic() < deadline:
                time.sleep(0.05)
            sys.exit(128 + (signal.SIGUSR2 if signal.SIGUSR2 in seen else signal.SIGTERM))

    def checkpoint(self) -> Any:
        """Return the job that submitit is to requeue."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
