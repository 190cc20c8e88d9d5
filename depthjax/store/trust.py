"""Decide whether the code that a run folder names may be imported.

A run folder can come from anyone, and can name any function. So `run` notes in the user's history
which models it built, with which arguments and from which source files. Loading a run imports only
what that history has, unless the user passes `--trust-code`.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from depthjax.config.cells import plain
from depthjax.config.loading import Config
from depthjax.config.schema import Model
from depthjax.errors import InputError
from depthjax.store import files, history
from depthjax.store.folder import RunFolder
from depthjax.store.records import Manifest, Record

_ADVICE = "If you trust it, pass --trust-code, or trust_code=True in Python."


def remember(config: Config, code: Mapping[str, bytes]) -> None:
    """Note that the user ran this config, whose own modules are the files `code`."""
    for call in {_call(c.settings.model) for tried in config.candidates.values() for c in tried}:
        if call:
            history.add("code", [call, _checksums(code)])
            history.add("code", [call, str(config.base.resolve())])
    if style := config.setup.report.style_file(config.base):
        history.add("styles", str(style.resolve()))


def import_folders(folder: RunFolder, record: Record, bases: Iterable[Path] = ()) -> list[Path]:
    """Return the folders from which a run's model may be imported, in the order to try them.

    These are the run folder's copies of the code, and then those of `bases` that hold the original.
    """
    copies = sorted(filter(Path.is_dir, folder.path.glob("configs/*")))
    own = [copy for copy in copies if copy == folder.path / (record.config_folder or "")]
    if folder.trust_code or not (call := _call(record.settings.model)):
        return [*own, *bases]
    trusted = [
        copy
        for copy in dict.fromkeys([*own, *copies])
        if history.contains("code", [call, _checksums(_code_in(copy))])
    ]
    if trusted or not own:  # a copy that someone has changed is refused, not passed over
        trusted += [b for b in bases if history.contains("code", [call, str(b.resolve())])]
    if not trusted:
        raise InputError(
            f"{folder.path} needs the code {record.settings.model.name}, in a version that you "
            f"have not run. Importing it could do anything that you can. {_ADVICE}"
        )
    return trusted


def style_settings(folder: RunFolder, manifest: Manifest) -> dict[Any, Any]:
    """Return the rcParams of `report.style`. A style file can hold Python and LaTeX commands."""
    base = Path(manifest.base or folder.path)
    style = None if folder.trust_code else manifest.report.style_file(base)
    if style and not history.contains("styles", str(style.resolve())):
        raise InputError(f"You have not used the style {style}, which can hold code. {_ADVICE}")
    return manifest.report.style_settings(base)


def _call(model: Model) -> str | None:
    """Return a "module:function" with its arguments, as JSON, or None for any other model."""
    if not (isinstance(model.name, str) and ":" in model.name):
        return None
    arguments = json.loads(files.to_json(plain(model.args or {})))  # as a record gives them back
    return json.dumps([model.name, arguments], sort_keys=True)


def _code_in(copy: Path) -> dict[str, bytes]:
    """Read every file in a config's folder that Python could import, or that code could read."""
    ignored = {copy / "manifest.json", *copy.glob("*.toml"), *copy.rglob("*.changed-*")}
    ignored |= set(copy.rglob("__pycache__/*.pyc"))  # `user_code` never loads these
    return {
        path.relative_to(copy).as_posix(): path.read_bytes() if path.is_file() else b"a link"
        for path in copy.rglob("[!.]*")
        if path not in ignored and (path.is_file() or path.is_symlink())
    }


def _checksums(code: Mapping[str, bytes]) -> dict[str, str]:
    return {name: files.sha256(code[name]) for name in sorted(code)}
