"""Import the functions that a config names, always from their current source."""

import contextlib
import importlib
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from depthjax.errors import InputError, in_words, suggest


class _Imported(NamedTuple):
    file: Path
    source: bytes
    base: Path  # the folder of the config that it was imported for


_STANDARD, _INSTALLED = sysconfig.get_path("stdlib"), ("site-packages", "dist-packages")
_imported: dict[str, _Imported] = {}


def resolve(target: str | Callable[..., Any], base: Path, key: str) -> Callable[..., Any]:
    """Return the function that "module:function" names, from `base` or else from `sys.path`."""
    if callable(target):
        return target
    name, _, attribute = target.partition(":")
    name = name.removesuffix(".py")
    if not name or not attribute:
        raise InputError(f"{key} is {target!r}, but should be written module:function.")
    _forget_changed(base)
    try:
        with importing_from(base):
            module = importlib.import_module(name)
    except Exception as error:
        raise InputError(f"{key}: cannot import {name} ({in_words(error)}).") from error
    if name not in _imported:  # the user's program imported it first
        _note_import(name, base)
    if not callable(found := getattr(module, attribute, None)):
        names = [n for n, value in vars(module).items() if callable(value)]
        raise InputError(
            f"{key}: {name} has no function {attribute!r}. {suggest(attribute, names)}"
        )
    return found


@contextlib.contextmanager
def importing_from(base: Path) -> Iterator[None]:
    """Let code import the modules in `base`, and note which of the user's modules it imports."""
    before, finder = dict(sys.modules), _SourceFinder(base)
    sys.path.insert(0, str(base))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    try:
        yield
    finally:
        sys.path.remove(str(base))
        sys.meta_path.remove(finder)
        for name, module in list(sys.modules.items()):
            if module is not before.get(name):
                _note_import(name, base)


def sources(base: Path) -> dict[str, bytes]:
    """Return the source of each module that was imported from `base`, by its relative path."""
    return {
        module.file.relative_to(base).as_posix(): module.source
        for module in _imported.values()
        if module.base == base and module.file.is_relative_to(base)
    }


class _SourceLoader(SourceFileLoader):
    """Ignores .pyc files, which pass for current after an edit that keeps the size and time."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _SourceFinder(NamedTuple):
    base: Path

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin):
            return None
        if not _users_file(name, spec.origin.removeprefix(str(self.base))):
            return None
        spec.loader = _SourceLoader(name, spec.origin)
        return spec


def _note_import(name: str, base: Path) -> None:
    if (file := _file_of(name)) and file.is_file():
        _imported[name] = _Imported(file, file.read_bytes(), base)


def _forget_changed(base: Path) -> None:
    """Unload the user's modules if one was edited, or belongs to another config's folder."""

    def is_stale(module: _Imported) -> bool:
        is_anothers = module.base != base and module.file.is_relative_to(module.base)
        return is_anothers or not module.file.exists() or module.file.read_bytes() != module.source

    doubtful = [name for name in sys.modules.keys() - _imported.keys() if _may_differ(name, base)]
    if doubtful or any(map(is_stale, _imported.values())):
        for name in (*_imported, *doubtful):
            sys.modules.pop(name, None)
        _imported.clear()
    importlib.invalidate_caches()


def _may_differ(name: str, base: Path) -> bool:
    """Return whether a module that the user imported may differ from the one in `base`."""
    if not (file := _file_of(name)):
        return False
    if not (beside := base.joinpath(*name.split(".")).with_suffix(".py")).is_file():
        return False
    # An edit can keep the time of modification, but not the time at which the status changed.
    edited = max(beside.stat().st_mtime, beside.stat().st_ctime)
    return beside.resolve() != file.resolve() or edited > psutil.Process().create_time()


def _file_of(name: str) -> Path | None:
    return _users_file(name, getattr(sys.modules.get(name), "__file__", None) or "")


def _users_file(name: str, file: str) -> Path | None:
    """Return the path, unless the module is installed, compiled, or the running script."""
    is_library = file.startswith(_STANDARD) or any(folder in file for folder in _INSTALLED)
    if is_library or not file.endswith(".py") or name.split(".")[0] in ("depthjax", "__main__"):
        return None
    return Path(file)
