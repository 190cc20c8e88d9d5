"""Finding the image that a table's cell names."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from depthjax.data.dataset import split_named
from depthjax.data.folders import children
from depthjax.data.images import is_image
from depthjax.data.labels import clean

_DEPTH = 3  # of the folders that are searched for a bare name, as in train/train/CLASS


class PathResolver:
    """Follows paths written on another system, with its slashes, case and accents, and bare ids."""

    def __init__(self, table: Path) -> None:
        self.table, self.root = table, table.parent
        self.listing = functools.cache(self._listing)

    def at(self, name: str) -> Path | None:
        """The file at this path from the table."""
        path = self.root / name.replace("\\", "/")
        with contextlib.suppress(OSError):  # a cell may be too long for a name
            if path.is_file():
                return path
            found = Path(path.anchor)
            for part in path.parts[bool(path.anchor) :]:
                is_there = (found / part).exists()
                matches = [part] if is_there else self.listing(found).get(part.casefold())
                if not matches or len(matches) > 1:
                    return None
                found /= matches[0]
            return found if found.is_file() else None
        return None

    def search(self, name: str, label: str = "", split: str | None = None) -> list[Path]:
        """The images below the table whose paths end so, with or without their suffix.

        Of several, those count that lie in a folder named after the row's split or label.
        """
        *above, last = name.replace("\\", "/").casefold().split("/")
        found = [
            path
            for path in self._images.get(last, [])
            if not above or [clean(p).casefold() for p in path.parts[-len(above) - 1 : -1]] == above
        ]
        split = split or split_named(self.table.stem) or ("train" if label else "test")
        for fits in (lambda part: split_named(part) == split, lambda part: clean(part) == label):
            if len(found) > 1:
                near = [p for p in found if any(map(fits, p.relative_to(self.root).parts[:-1]))]
                found = near or found
        return found

    @functools.cached_property
    def _images(self) -> dict[str, list[Path]]:
        names: dict[str, list[Path]] = {}
        for path in _images_below(self.root, _DEPTH):
            for name in (path.name, path.stem):
                names.setdefault(clean(name).casefold(), []).append(path)
        return names

    @staticmethod
    def _listing(folder: Path) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in folder.iterdir() if folder.is_dir() else ():
            names.setdefault(clean(path.name).casefold(), []).append(path.name)
        return names


def _images_below(folder: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # a folder that may not be read holds none of the table's
        for path in children(folder):
            if is_image(path.name):
                yield path
            elif depth and path.is_dir():
                yield from _images_below(path, depth - 1)
