"""Remember what this user has run and written, in a place that no run folder can bring along."""

import contextlib
import os
from pathlib import Path
from typing import Any

import platformdirs

from depthjax.store import files


def add(kind: str, event: Any) -> None:
    """Remember a JSON value. If that cannot be saved, the user is only asked more often later."""
    with contextlib.suppress(OSError):
        path = _marker(kind, event)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def contains(kind: str, event: Any) -> bool:
    """Return whether `add` was called with the same arguments."""
    return _marker(kind, event).exists()


def _marker(kind: str, event: Any) -> Path:
    folder = os.environ.get("DEPTHJAX_STATE") or platformdirs.user_state_path("depthjax")
    return Path(folder).expanduser() / kind / files.sha256(files.to_json(event))
