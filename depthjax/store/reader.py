"""Read the runs of one folder or of several."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TypeVar

from depthjax.store.folder import RunFolder
from depthjax.store.records import (
    Audit,
    Curves,
    Failure,
    LayerProfile,
    Listing,
    Manifest,
    Record,
    TestMetrics,
)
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

    def searches(self) -> dict[str, tuple[frozenset[str], int]]:
        """Return, for each listed run, the tuned keys and the number of trials behind it.

        The trials of every config count, if they were on the same data, fold and cell. An earlier
        search may have guided a later one's ranges, or the values that a later config fixes.
        """
        keys: dict[Hashable, set[str]] = defaultdict(set)
        trials: dict[Hashable, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for manifest in self.manifests:
            for trial in (trial for trial in manifest.trials if self.record(trial.run_id)):
                keys[cell := _cell_of(trial, manifest)].update(manifest.tuned)
                trials[cell][trial.seed].add(trial.run_id)
        found: dict[str, tuple[frozenset[str], int]] = {}
        for manifest in self.manifests:
            for run in manifest.runs:
                cell = _cell_of(run, manifest)
                known, count = found.get(run.run_id, (frozenset(), 1))
                count = max(count, run.choices, *map(len, trials[cell].values()))
                found[run.run_id] = known.union(manifest.tuned, keys[cell]), count
        return found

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

    def layers(self, run_id: str) -> LayerProfile | None:
        return self._first(RunStore.layers, run_id)

    def failure(self, run_id: str) -> Failure | None:
        return self._first(RunStore.failure, run_id)

    def with_arrays(self, run_id: str) -> RunFolder | None:
        """Return the folder that has the run's weights, which a copy may have left behind."""
        held = (f for f in self.folders if (f.runs.home(run_id) / "arrays.npz").is_file())
        return next(held, None)

    def _read(self, read: Callable[..., T | None], *where: str) -> T | None:
        return next((found for f in self.folders if (found := read(f.runs, *where))), None)


def _cell_of(listing: Listing, manifest: Manifest) -> Hashable:
    """Identify a listing's cell across configs, by its test set, fold and untuned labels."""
    labels = {
        (k, v) for k, v in listing.labels.items() if k not in manifest.tuned and v is not None
    }
    return next(iter(listing.tests.values()), None), listing.fold, frozenset(labels)
