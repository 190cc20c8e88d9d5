"""Compiles the C++ kernels in this folder on first use, and registers them with XLA."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import filelock
import jax
import jaxlib

from depthjax import host

_SOURCES = Path(__file__).parent
_FLAGS = (
    *("-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-Wno-psabi"),
    *("-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
    "-march=native" if platform.machine() == "x86_64" else "-mcpu=native",
)
_loading = threading.Lock()


def target() -> str | None:
    """Return the prefix of the kernels' names in XLA, or None if they cannot be compiled."""
    with _loading:
        return _load_or_explain()


@functools.cache
def _load_or_explain() -> str | None:
    try:
        return load()
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        said = (getattr(error, "stderr", "").strip() or str(error)).splitlines()
        reason = next((line for line in said if "error" in line), said[-1])
        host.console.print(
            f"The CPU kernels cannot be compiled ({reason}), so convolutions are several times "
            "slower. Install g++ or Clang, or set CXX to a C++17 compiler."
        )
        return None


def load(*extra_flags: str) -> str:
    """Load the kernels from the cache, compiling them if need be, and return their prefix."""
    command = [*_compiler(), *_FLAGS, *extra_flags]
    # A library built against another jaxlib's headers can stop JAX's CPU backend from starting.
    digest = hashlib.sha256(repr((command, jaxlib.__version__, platform.libc_ver())).encode())
    digest.update(_run(*command, "--version").encode())
    for source in sorted([*_SOURCES.glob("*.h"), *_SOURCES.glob("*.cc")]):
        digest.update(source.read_bytes())
    name = f"depthjax_{digest.hexdigest()[:16]}"
    try:
        library = _open_library(command, host.compilation_cache() / "kernels" / name)
    except OSError:  # the cache is read-only, full, or mounted without the right to execute
        with tempfile.TemporaryDirectory() as folder:
            library = _open_library(command, Path(folder))
    for function in ("RunStage", "RunDense"):
        jax.ffi.register_ffi_target(
            f"{name}_{function}", jax.ffi.pycapsule(library[function]), "cpu"
        )
    return name


def _compiler() -> list[str]:
    if chosen := shlex.split(os.environ.get("CXX", "")):
        return chosen
    if found := next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), None):
        return [found]
    raise FileNotFoundError("no C++ compiler was found")


def _open_library(command: list[str], folder: Path) -> ctypes.CDLL:
    """Open the library in `folder`. If there is none, one process compiles and the others wait."""
    if not (library := _intact_library(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(folder / "lock"):
            library = _intact_library(folder) or _compile(command, folder)
    return ctypes.CDLL(str(library))


def _intact_library(folder: Path) -> Path | None:
    """Find a library that is named after its checksum. Loading a damaged one could crash."""
    return next((path for path in folder.glob("*.so") if path.stem == _checksum(path)), None)


def _compile(command: list[str], folder: Path) -> Path:
    host.console.print(f"Compiling the CPU kernels into {folder.parent}")
    for leftover in folder.glob("building-*"):  # from a process that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    # A killed process's compiler may still be writing, so each attempt has a folder of its own.
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder) as scratch:
        built = Path(scratch, "kernels.so")
        _run(*command, "-isystem", jax.ffi.include_dir(), _SOURCES / "handler.cc", "-o", built)
        return built.replace(folder / f"{_checksum(built)}.so")


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _run(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, errors="replace", check=True).stdout
