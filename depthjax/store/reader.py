"""Read the runs of one folder or of several."""

import functools
from collections.abc import Callable
from typing import TypeVar

from depthjax.store.folder import RunFolder
from depthjax.store.records import Audit, Curves, Failure, Manifest, Record, TestMetrics
from depthjax.store.runs import RunStore

T = TypeVar("T")


class RunReader:
    """Each file is read once, so that tables and figures agree while training goes on.

    A run may be in several folders. Each of its files comes from the first that has it whole.
    """

    def __init__(self, *folders: RunFolder) -> None:
        self.folders = folders
        self._first = functools.cache(self._read)

    @staticmethod
    def of(source: "RunFolder | RunReader") -> "RunReader":
        return source if isinstance(source, RunReader) else RunReader(source)

    @property
    def damaged(self) -> list[str]:
        return [message for folder in self.folders for message in folder.runs.damaged]

    @functools.cached_property
    def manifests(self) -> list[Manifest]:
        """Every config that was run in the folders, with each folder's latest first."""
        return [manifest for folder in self.folders for manifest in folder.manifests()]

    def ids(self) -> list[str]:
        """Return the ids of the runs that have finished."""
        return list(dict.fromkeys(i for folder in self.folders for i in folder.runs.ids()))

    def record(self, run_id: str) -> Record | None:
        return self._first(RunStore.record, run_id)

    def test(self, run_id: str, key: str) -> TestMetrics | None:
        return self._first(RunStore.test, run_id, key)

    def tests(self, run_id: str) -> dict[str, TestMetrics]:
        return {k: t for folder in self.folders for k, t in folder.runs.tests(run_id).items()}

    def audit(self, run_id: str) -> Audit | None:
        return self._first(RunStore.audit, run_id)

    def curves(self, run_id: str) -> Curves | None:
        return self._first(RunStore.curves, run_id)

    def failure(self, run_id: str) -> Failure | None:
        return self._first(RunStore.failure, run_id)

    def with_arrays(self, run_id: str) -> RunFolder | None:
        """Return the folder that has the run's weights, which a copy may have left behind."""
        held = (f for f in self.folders if (f.runs.home(run_id) / "arrays.npz").is_file())
        return next(held, None)

    def _read(self, read: Callable[..., T | None], *where: str) -> T | None:
        return next((found for f in self.folders if (found := read(f.runs, *where))), None)
