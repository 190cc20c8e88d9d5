"""Checkpoints of unfinished runs, which serve only to resume them.

A checkpoint is one msgpack file with its step and checksum in its name. The one before it is kept
to fall back on. Each process writes its own, without waiting for JAX's other processes.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import serialization

from depthjax import host
from depthjax.store import files, migrations


def save(home: Path, step: int, content: dict[str, Any]) -> None:
    """Write nested dicts and lists of arrays and numbers, and delete older checkpoints but one."""
    packed = serialization.msgpack_serialize(content | {"format": migrations.FORMAT})
    prefix = f"checkpoint-{step:010d}-"
    files.write(path := home / f"{prefix}{files.checksum_of(packed)}.msgpack", packed)
    others = [old for old in _newest_first(home) if old != path]
    # An older one of the same step must go, since the names do not tell which of them is newer.
    for old in [old for old in others if old.name.startswith(prefix)] or others[1:]:
        old.unlink()


def load(home: Path) -> Mapping[str, Any] | None:
    """Return the content of the newest undamaged checkpoint, or None."""
    for path in _newest_first(home):
        packed = path.read_bytes()
        if path.stem.endswith(files.checksum_of(packed)):
            with files.writing(path):  # an old checkpoint is unpacked into a temporary folder
                return migrations.read_checkpoint(packed, path)
        host.console.print(f"{path} is damaged; falling back to the last good state.")
        path.unlink()
    return None


def _newest_first(home: Path) -> list[Path]:
    return sorted(home.glob("checkpoint-*"), reverse=True)
