"""Cache a run's complexity measures in runs/ID/measures.json."""

import contextlib
from collections.abc import Mapping

from depthjax.store import files
from depthjax.store.folder import RunFolder
from depthjax.store.records import Stored


class Reading(Stored):
    """One measure of one run: its value, or else why it has none.

    `basis` is a digest of everything besides the run that the value depends on. It is None for a
    user's measure and for a failure that may pass, which are computed again when next asked for.
    """

    value: float | None = None
    reason: str | None = None
    basis: str | None = None


class _Readings(Stored):
    measures: dict[str, Reading]


def read(folder: RunFolder, run_id: str) -> dict[str, Reading]:
    with contextlib.suppress(files.DamagedError):
        return files.read(folder.runs.home(run_id) / "measures.json", _Readings).measures
    return {}


def update(folder: RunFolder, run_id: str, changes: Mapping[str, Reading | None]) -> None:
    """Store readings by name, or remove those given as None. Other stored readings stay."""
    with folder.outputs.locked():
        old = read(folder, run_id)
        new = {name: found for name, found in (old | dict(changes)).items() if found}
        if new != old:
            folder.runs.write(run_id, "measures", _Readings(measures=new))
