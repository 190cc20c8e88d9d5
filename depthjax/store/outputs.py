"""Write a command's output files without replacing any file that is not its own.

A folder of outputs has a ledger with the checksum and the owner of each file. A file that is not
in the ledger, or that has another owner, is refused. One that has changed since it was written is
kept under another name. A single file outside such a folder is noted in the user's history.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from filelock import FileLock

from depthjax import host
from depthjax.errors import InputError
from depthjax.store import files, history, migrations
from depthjax.store.records import Manifest, Stored

Contents = Mapping[str, bytes | str]

# The owners of manifest.json, results.csv and report.html, which several commands write.
CONFIG, TABLES, REPORT = "config", "tables", "report"
_LEDGER = ".written.json"
_USUAL_PLACES = (
    *("*.csv", "*.json", "report.html"),
    *("figures/*", "tables/*", "predictions/*", "configs/*/**/*"),
)


def check_file(path: str | os.PathLike[str], command: str) -> Path:
    """Return the full path of a file that the user has named, if `command` may write it."""
    path = Path(path).expanduser().resolve()
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not (path.is_file() and _was_written_by(path, command)):
        raise InputError(
            f"{path} exists, and is not an earlier output of `{command}`. depthjax does not "
            "overwrite it. Name another file, or delete that one."
        )
    return path


def write_file(path: str | os.PathLike[str], content: bytes | str, command: str) -> None:
    """Write a file that the user has named. Call `check_file` before the work, to fail early."""
    path = check_file(path, command)
    if folder := _folder_around(path):
        folder.write({path.relative_to(folder.path).as_posix(): content}, command)
    else:
        history.add("outputs", [command, path.name, files.checksum_of(content)])
        files.write(path, content)


def _was_written_by(path: Path, command: str) -> bool:
    if folder := _folder_around(path):
        return folder.owns(path.relative_to(folder.path).as_posix(), command)
    return history.contains("outputs", [command, path.name, _checksum(path)])


def _folder_around(path: Path) -> "Outputs | None":
    return next((Outputs(parent) for parent in path.parents if (parent / _LEDGER).exists()), None)


def _checksum(path: Path) -> str | None:
    with files.writing(path):
        return files.checksum_of(path.read_bytes()) if path.exists() else None


class _Ledger(Stored):
    """The files that depthjax has written into a folder."""

    checksums: dict[str, list[str]]  # the new and the old, since a crash may interrupt a write
    groups: dict[str, list[str]]  # the files of each owner
    report_is_stale: bool = False  # whether the tables have changed since the report was written


class Outputs:
    """The output files in one folder. An `owner` is usually the name of a command."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path / ".lock")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes from writing. Calls may be nested."""
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield

    def owns(self, name: str, owner: str) -> bool:
        """Return whether the file is exactly as `owner` wrote it."""
        ledger = self._ledger()
        is_unchanged = _checksum(self.path / name) in ledger.checksums.get(name, ())
        return is_unchanged and name in ledger.groups.get(owner, ())

    def check(self, names: Iterable[str], owner: str) -> None:
        """Raise InputError if one of these names is taken by the user or by another owner."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but should be a folder.")
        ledger = self._ledger()
        owners = {name: group for group, owned in ledger.groups.items() for name in owned}
        for name in (name for name in names if (self.path / name).exists()):
            if name not in ledger.checksums or owners.get(name, owner) != owner:
                writer = "another command wrote" if name in owners else "depthjax did not write"
                raise InputError(
                    f"{self.path} holds a {name} that {writer}. Move that file, or choose another "
                    "folder."
                )

    def write(self, contents: Contents, owner: str, *, replace_all: bool = False) -> None:
        """Write files by their names. With `replace_all`, remove the owner's other files."""
        with self.locked():
            self.check(contents, owner)
            old = self._ledger()
            owned = old.groups.get(owner, [])
            dropped = [name for name in owned if name not in contents] if replace_all else []
            removed = [name for name in dropped if self._is_inside(name)]
            checksums, changed = dict(old.checksums), list(removed)
            for name, content in contents.items():
                found, new = _checksum(self.path / name), files.checksum_of(content)
                checksums[name] = [new, found] if found and found != new else [new]
                if found != new:
                    changed.append(name)
            for name in changed:
                self._keep_if_edited(name, old)
            for name in removed:
                (self.path / name).unlink(missing_ok=True)
                checksums.pop(name, None)
            groups = {key: sorted({*names} - {*contents}) for key, names in old.groups.items()}
            groups[owner] = sorted({*owned, *contents} - {*dropped})
            is_stale = old.report_is_stale or (owner == TABLES and bool(changed))
            ledger = _Ledger(
                checksums=checksums, groups=groups, report_is_stale=is_stale and owner != REPORT
            )
            if ledger != old:
                files.write(self.path / _LEDGER, files.sealed(ledger))
            for name in (name for name in contents if name in changed):
                files.write(self.path / name, contents[name])

    def remove_stale_report(self) -> bool:
        """Remove the report if the tables have changed since. Return whether there was one."""
        with self.locked():
            ledger = self._ledger()
            if is_stale := ledger.report_is_stale and bool(ledger.groups.get(REPORT)):
                self.write({}, REPORT, replace_all=True)
        return is_stale

    def _is_inside(self, name: str) -> bool:
        """Return whether a name stays in the folder. Someone else's ledger may hold any path."""
        return (self.path / name).parent.resolve().is_relative_to(self.path.resolve())

    def _keep_if_edited(self, name: str, ledger: _Ledger) -> None:
        path = self.path / name
        if (found := _checksum(path)) and found not in ledger.checksums.get(name, ()):
            kept = path.replace(path.with_stem(f"{path.stem}.changed-{found[:6]}"))
            host.console.print(f"{path} was edited or damaged. It is kept as {kept.name}.")

    def _ledger(self) -> _Ledger:
        """Return the ledger. It is empty unless depthjax has written into this folder."""
        has_ledger = (self.path / _LEDGER).exists()
        try:
            if has_ledger:
                return files.read(self.path / _LEDGER, _Ledger)
            files.read(self.path / "manifest.json", Manifest)
        except files.DamagedError:
            has_runs = (self.path / ".lock").exists() and any(self.path.glob("runs/*/arrays.npz"))
            if not (has_ledger or has_runs):
                return _Ledger(checksums={}, groups={})
        return self._rebuilt_ledger()

    def _rebuilt_ledger(self) -> _Ledger:
        """Replace a lost ledger. A file that may be the user's counts as edited, so it is kept."""
        paths = (path for place in _USUAL_PLACES for path in self.path.glob(place))
        names = [path.relative_to(self.path).as_posix() for path in paths if path.is_file()]
        groups = migrations.outputs_without_ledger(self.path)
        known = {name: [_checksum(self.path / name) or ""] for g in groups.values() for name in g}
        if "report.html" in names and not groups.get(REPORT):
            groups[REPORT] = ["report.html"]
        return _Ledger(checksums={name: [] for name in names} | known, groups=groups)
