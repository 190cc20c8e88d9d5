"""Write files atomically, and seal JSON with a format number and a checksum."""

import contextlib
import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from depthjax.errors import InputError, StorageError, in_words
from depthjax.store import migrations
from depthjax.store.migrations import FORMAT

T = TypeVar("T", bound=BaseModel)


class DamagedError(InputError):
    """A stored file is not what was written."""


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError into a StorageError that names `path`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"Cannot write {path}: {error.strerror or error}. What was saved before is intact. "
            "Fix that, and run the same command to go on."
        ) from None


def write(path: Path, content: bytes | str) -> None:
    """Write a file. A crash or a full disk leaves the old content or the new, never a mix."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def to_json(value: Any, indent: int | None = 1) -> str:
    """Return strict JSON, in which NaN and infinity are null."""
    return json.dumps(_strict(value), indent=indent, ensure_ascii=False, allow_nan=False)


def sealed(value: BaseModel | dict[str, Any], indent: int | None = None) -> str:
    """Return JSON with the format's number, and a checksum of everything else in it."""
    fields = value.model_dump() if isinstance(value, BaseModel) else value
    content = _strict({"format": FORMAT} | fields)
    return to_json(content | {"checksum": _checksum(content)}, indent) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    """Read a sealed file, verify its checksum, and convert it to the current format."""
    try:
        value = json.loads(path.read_bytes())
        number, checksum = value["format"], value.pop("checksum", None)
        if (checksum or number in migrations.WITH_CHECKSUMS) and checksum != _checksum(value):
            raise ValueError(f"it lacks the right checksum for format {number}")
        if number <= FORMAT:
            return dict(migrations.upgrade(value, path, number))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedError(f"{path} is damaged ({in_words(error)}).") from None
    raise InputError(
        f"{path} has format {number}, but this depthjax reads up to format {FORMAT}. "
        "Upgrade depthjax."
    )


def read(path: Path, kind: type[T]) -> T:
    """Read a sealed file as the model `kind`."""
    try:
        return kind.model_validate(read_json(path))
    except ValidationError as failure:
        error = failure.errors()[0]
        where = ".".join(map(str, error["loc"])) or "its content"
        raise DamagedError(f"{path} is damaged ({where}: {error['msg']}).") from None


def sha256(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def checksum_of(content: bytes | str) -> str:
    """Return a short hash, which is enough to notice damage."""
    return sha256(content)[:16]


def _checksum(content: dict[str, Any]) -> str:
    return checksum_of(json.dumps(content, sort_keys=True))


def _strict(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
