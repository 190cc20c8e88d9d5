"""Arrays that are slow to make, kept in the cache under a hash of what they are made from."""

import contextlib
import hashlib
import uuid
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from rich.progress import track

from depthjax import host

T = TypeVar("T")


def cached(kind: str, key: object, make: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the array that is cached under the `repr` of `key`, calling `make` if need be."""
    path = host.cache() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.npz"
    with contextlib.suppress(Exception), np.load(path) as archive:  # absent or damaged: make it
        return archive["images"]
    array, partial = make(), path.with_name(f"{uuid.uuid4().hex}.npz")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(partial, images=array)
        partial.replace(path)
    except OSError as error:
        host.console.print(f"Cannot write to the cache, so this work will be repeated: {error}.")
        with contextlib.suppress(OSError):
            partial.unlink()
    return array


def with_progress(steps: Iterable[T], title: str, count: int) -> Iterable[T]:
    """Return `steps`, with a progress bar if the output is a terminal."""
    quiet = not host.console.is_terminal
    return steps if quiet else track(steps, title, count, console=host.console, transient=True)
