"""Read a run folder, which is laid out like this:

manifest.json                 the latest config's runs
configs/NAME-KEY/             each config that was run: its file, the user's code, its manifest
divergences.json              KL estimates between the training and test sets
runs/                         see `runs.py`
"""

import contextlib
import os
from pathlib import Path
from typing import Any

from depthjax.errors import InputError
from depthjax.store import files
from depthjax.store.outputs import Outputs
from depthjax.store.records import Manifest
from depthjax.store.runs import RunStore


class RunFolder:
    """With `trust_code`, the user allows whatever code the folder names to be imported."""

    def __init__(self, path: str | os.PathLike[str], *, trust_code: bool = False) -> None:
        self.path, self.trust_code = Path(path).expanduser().absolute(), trust_code
        self.runs, self.outputs = RunStore(self.path / "runs"), Outputs(self.path)

    def check_format(self) -> None:
        """Raise InputError if a newer depthjax wrote the folder, so that nothing is added to it."""
        with contextlib.suppress(files.DamagedError):
            files.read_json(self.path / "manifest.json")

    def latest(self) -> Manifest:
        """Return the manifest of the config that was run last."""
        if not (self.path / "manifest.json").is_file():
            raise InputError(f"{self.path} is not a run folder: it has no manifest.json.")
        try:
            return files.read(self.path / "manifest.json", Manifest)
        except files.DamagedError as error:
            raise files.DamagedError(f"{error} Run its config again to repair that.") from None

    def manifests(self) -> list[Manifest]:
        """Return the undamaged manifest of every config that was run here, the latest first."""
        found = []
        kept = sorted(self.path.glob("configs/*/manifest.json"))
        for path in [self.path / "manifest.json", *kept]:
            with contextlib.suppress(files.DamagedError):
                if (manifest := files.read(path, Manifest)) not in found:
                    found.append(manifest)
        return found

    def divergences(self) -> dict[str, Any]:
        """Return the KL estimates between training and test sets, or {} if there are none."""
        try:
            return files.read_json(self.path / "divergences.json")
        except files.DamagedError:
            return {}
