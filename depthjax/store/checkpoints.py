"""Orbax checkpoints, which serve resuming only.

Orbax cannot load from a path with brackets in it, does not notice a flipped bit, and does not
fall back from a truncated step. So it works in a temporary folder, and the run folder gets that
folder as one zip file with its checksum in its name. The one before is kept to fall back on.
"""

import errno
import io
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from depthjax import host
from depthjax.store import files, migrations

_orbax = threading.Lock()


def save(home: Path, step: int, tree: Any, notes: Mapping[str, np.ndarray] | None = None) -> None:
    leaves = {f"{index}": np.asarray(leaf) for index, leaf in enumerate(jax.tree.leaves(tree))}
    leaves |= {**(notes or {}), "format": np.array(migrations.FORMAT)}
    buffer = io.BytesIO()
    with files.writing(home / "checkpoint"), _orbax, tempfile.TemporaryDirectory() as scratch:
        # Orbax answers a full disk with a thousand lines of logs, so ask first.
        if shutil.disk_usage(scratch).free < 2**20 + 2 * sum(a.nbytes for a in leaves.values()):
            raise OSError(errno.ENOSPC, f"No space left in {tempfile.gettempdir()}")
        try:
            _checkpointer().save(Path(scratch, "state"), leaves)
        except ValueError as error:
            raise OSError(str(error).partition("\n")[0]) from error
        with zipfile.ZipFile(buffer, "w") as archive:
            for path in sorted(Path(scratch).rglob("*")):
                archive.write(path, path.relative_to(scratch))
    path = home / f"checkpoint-{step:010d}-{files.checksum_of(buffer.getvalue())}.zip"
    files.write(path, buffer.getvalue())
    others = [old for old in _newest_first(home) if old != path]
    for old in [old for old in others if old.name[:21] == path.name[:21]] or others[1:]:
        old.unlink()  # one of the same step has older notes


def restore(home: Path, like: Any) -> tuple[Any, dict[str, np.ndarray]] | None:
    """The newest whole checkpoint, in the structure of `like`, and its notes; or None."""
    for path in _newest_first(home):
        content = path.read_bytes()
        if not path.stem.endswith(files.checksum_of(content)):
            host.console.print(f"{path} is damaged; falling back to the last good state.")
            path.unlink()
            continue
        with files.writing(path), _orbax, tempfile.TemporaryDirectory() as scratch:
            zipfile.ZipFile(io.BytesIO(content)).extractall(scratch)
            leaves = _checkpointer().restore(Path(scratch, "state"))
        leaves = migrations.upgrade_checkpoint(leaves, path)
        structure: Any = jax.tree.structure(like)
        notes = {name: leaves.pop(name) for name in list(leaves) if not name.isdigit()}
        if len(leaves) == structure.num_leaves:  # else optax has changed its state since
            return structure.unflatten(leaves[f"{index}"] for index in range(len(leaves))), notes
    return None


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # slow to import, and short runs never need it

    return ocp.Checkpointer(ocp.StandardCheckpointHandler())


def _newest_first(home: Path) -> list[Path]:
    return sorted(home.glob("checkpoint-*.zip"), reverse=True)
