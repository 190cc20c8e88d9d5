"""Work that training does not wait for."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class Background:
    """Tasks run in the order given, and all have run on leaving."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._tasks: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        self.is_idle()

    def submit(self, task: Callable[..., None], *arguments: Any) -> None:
        self._tasks.append(self._thread.submit(task, *arguments))

    def is_idle(self) -> bool:
        """Raises the error of a task that has failed."""
        while self._tasks and self._tasks[0].done():
            self._tasks.popleft().result()
        return not self._tasks
