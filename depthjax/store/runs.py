"""Read and write the files of each run, which are under runs/ID:

record.json           written last, and never changed
arrays.npz            weights, scaling, losses and margins; the record has its checksum
test-KEY.json         the errors on one test set, where KEY is a digest of its examples
audit.json            which of its sets hold copies of others
curves.json           what `train.eval_every` measured
layers.json           what `depthjax layers` measured
failure.json          why the last attempt failed
checkpoint-*, lock    only while the run is unfinished
"""

import contextlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import BaseFileLock, FileLock

from depthjax.errors import InputError, suggest
from depthjax.store import files, migrations
from depthjax.store.records import Audit, Curves, Failure, LayerProfile, Record, Stored, TestMetrics

T = TypeVar("T", bound=Stored)
_REPAIR = "Run its config again to repair that."


class RunStore:
    """A damaged file reads as None, as a missing one does, and is named in `damaged`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._damage: dict[Path, str] = {}

    @property
    def damaged(self) -> list[str]:
        """A message for each damaged file that has been read."""
        return [f"{message} {_REPAIR}" for message in self._damage.values()]

    def take_damage(self) -> list[str]:
        """Return the messages about damaged files, without advice, and clear them."""
        found, self._damage = list(self._damage.values()), {}
        return found

    def home(self, run_id: str) -> Path:
        return self.path / run_id

    def lock(self, run_id: str) -> BaseFileLock:
        """Return the lock that a process holds while it trains the run. A crash releases it."""
        return FileLock(self.home(run_id) / "lock", thread_local=False)

    def ids(self) -> list[str]:
        """Return the ids of the runs that have finished."""
        return sorted(path.parent.name for path in self.path.glob("*/record.json"))

    def find(self, prefix: str) -> Record:
        """Return the record of the one run whose id starts with `prefix`."""
        is_whole_id = prefix.isalnum() and (self.home(prefix) / "record.json").exists()
        known = [prefix] if is_whole_id else self.ids()  # listing a large folder is slow
        if len(found := [run_id for run_id in known if run_id.startswith(prefix)]) > 1:
            raise InputError(f"{len(found)} runs begin with {prefix!r}: {', '.join(found[:5])}.")
        if not found:
            hint = suggest(prefix, known[:20]) if known else ""
            raise InputError(f"{self.path.parent} has no finished run {prefix!r}. {hint}")
        if record := self.record(found[0]):
            return record
        raise files.DamagedError(f"{self._damage[self.home(found[0]) / 'record.json']} {_REPAIR}")

    def record(self, run_id: str) -> Record | None:
        return self._read(run_id, "record", Record)

    def test(self, run_id: str, key: str) -> TestMetrics | None:
        return self._read(run_id, f"test-{key}", TestMetrics)

    def tests(self, run_id: str) -> dict[str, TestMetrics]:
        keys = (path.stem[len("test-") :] for path in sorted(self.home(run_id).glob("test-*.json")))
        return {key: tested for key in keys if (tested := self.test(run_id, key))}

    def audit(self, run_id: str) -> Audit | None:
        return self._read(run_id, "audit", Audit)

    def curves(self, run_id: str) -> Curves | None:
        return self._read(run_id, "curves", Curves)

    def layers(self, run_id: str) -> LayerProfile | None:
        with contextlib.suppress(files.DamagedError):  # `depthjax layers` computes it again
            return files.read(self.home(run_id) / "layers.json", LayerProfile)
        return None

    def failure(self, run_id: str) -> Failure | None:
        return self._read(run_id, "failure", Failure)

    def arrays(self, record: Record) -> Mapping[str, np.ndarray]:
        path = self.home(record.run_id) / "arrays.npz"
        if (content := self._checked_arrays(record)) is None:
            raise files.DamagedError(f"{self._damage.pop(path)} {_REPAIR}")
        return migrations.upgrade(np.load(io.BytesIO(content)), path, record.format)

    def is_whole(self, record: Record) -> bool:
        """Return whether the arrays and curves, which only training can make, are undamaged."""
        has_curves = (self.home(record.run_id) / "curves.json").exists()
        if has_curves and not self.curves(record.run_id):
            return False
        return self._checked_arrays(record) is not None

    def save(self, record: Record, arrays: dict[str, Any]) -> Record:
        """Write the arrays and then the record, which is returned with their checksum."""
        home, buffer = self.home(record.run_id), io.BytesIO()
        np.savez(buffer, **arrays)
        files.write(home / "arrays.npz", buffer.getvalue())
        record = record.model_copy(update={"sha256": files.sha256(buffer.getvalue())})
        self.write(record.run_id, "record", record, indent=1)
        return record

    def write(self, run_id: str, name: str, value: Stored, indent: int | None = None) -> None:
        path = self.home(run_id) / f"{name}.json"
        files.write(path, files.sealed(value, indent))
        self._damage.pop(path, None)

    def discard(self, run_id: str) -> None:
        """Remove a run's results before it is trained again. Its checkpoints stay."""
        for name in ("record", "test-*", "curves", "measures", "layers"):
            self._remove(run_id, f"{name}.json")
        self._remove(run_id, ".*.partial")

    def tidy(self, run_id: str) -> None:
        """Remove what only an unfinished run needs."""
        for pattern in ("checkpoint-*", "failure.json"):
            self._remove(run_id, pattern)
        with contextlib.suppress(OSError):  # Windows cannot delete a lock that is held
            self._remove(run_id, "lock")

    def _checked_arrays(self, record: Record) -> bytes | None:
        path = self.home(record.run_id) / "arrays.npz"
        if not path.is_file():
            self._damage[path] = f"{path} is missing."
        elif files.sha256(content := path.read_bytes()) == record.sha256:
            return content
        else:
            self._damage[path] = f"{path} is damaged: its checksum is wrong."
        return None

    def _remove(self, run_id: str, pattern: str) -> None:
        for path in self.home(run_id).glob(pattern):
            path.unlink(missing_ok=True)
            self._damage.pop(path, None)

    def _read(self, run_id: str, name: str, kind: type[T]) -> T | None:
        path = self.home(run_id) / f"{name}.json"
        try:
            return files.read(path, kind) if path.exists() else None
        except files.DamagedError as error:
            self._damage[path] = str(error)
            return None
