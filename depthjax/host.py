"""What this machine offers: cores, GPUs, memory, a cache folder and a place for messages."""

import contextlib
import ctypes
import glob
import hashlib
import itertools
import os
import platform
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from platformdirs.unix import Unix
from rich.console import Console

# Standard output is kept for results. Markup is off because messages quote users' text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_ROOT = Path("/")
_UNREADABLE_ENTRY = re.compile("Error reading persistent compilation cache entry for '(.+?)'")


def cores() -> int:
    """Return the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def gpus() -> list[str]:
    """Return the NVIDIA cards that this process may use, by their CUDA_VISIBLE_DEVICES names."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        found = subprocess.run(query, capture_output=True, text=True)
        listed = "" if found.returncode else found.stdout
    names = (listed or "").replace(",", " ").split()
    # CUDA stops at the first name that is no card's, such as -1 or Slurm's NoDevFiles.
    valid = itertools.takewhile(lambda n: n.isdigit() or n.startswith(("GPU-", "MIG-")), names)
    return list(dict.fromkeys(valid))


def memory() -> int:
    """Return the machine's memory in bytes, or a container's or Slurm job's limit if lower."""
    return min(filter(None, [psutil.virtual_memory().total, _slurm_limit(), *_cgroup_limits()]))


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroup (v1 or v2) and of those above it."""
    for line in _read(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            inner = Path(group.lstrip("/"))
            for folder in (inner, *inner.parents):
                text = _read(_ROOT / "sys/fs/cgroup" / controllers / folder / name).strip()
                if text.isdigit():
                    yield int(text)


def _slurm_limit() -> int:
    """Return Slurm's memory limit, or 0. Some sites enforce it by polling, without a cgroup."""
    per_node, per_core, count = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdigit() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return 2**20 * (per_node or per_core * count)


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def keep_freed_memory() -> None:
    """Tell glibc to reuse large blocks, or each compiled call maps its scratch memory anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def cache() -> Path:
    """Return the folder for downloads, decoded images and compiled programs."""
    default = Unix("depthjax").user_cache_dir  # ~/.cache/depthjax, on every system
    return Path(os.environ.get("DEPTHJAX_CACHE") or default).expanduser()


def compilation_cache() -> Path:
    """Return this kind of CPU's own folder, since different machines may share a home folder."""
    lines = _read(_ROOT / "proc/cpuinfo").splitlines()
    features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return cache() / "compiled" / hashlib.sha256(features.encode()).hexdigest()[:8]


def cache_compilations() -> None:
    """Turn on JAX's cache of compiled programs, unless the user has or it cannot be written."""
    import jax

    if jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        return
    try:
        (folder := compilation_cache()).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # on a GPU, XLA would fail when it stores its autotuning results there
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _delete_unreadable_entries(folder)


def _delete_unreadable_entries(folder: Path) -> None:
    """Answer JAX's warning about a damaged cache entry by deleting it, so that it is rewritten.

    JAX never replaces an entry, and a kill can leave one half written. The warning names only the
    function, so that function's other entries go too.
    """
    show = warnings.showwarning

    def show_or_delete(message: Warning | str, *details: Any) -> None:
        if found := _UNREADABLE_ENTRY.match(str(message)):
            for entry in folder.glob(f"{glob.escape(found[1])}-*"):
                with contextlib.suppress(OSError):
                    entry.unlink()
        else:
            show(message, *details)

    warnings.showwarning = show_or_delete  # type: ignore[assignment]


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """Compute in float64 on the CPU, since TPUs emulate float64 and most GPUs are slow at it."""
    import jax

    allowed = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
    cpu = jax.local_devices(backend="cpu")[0] if "cpu" in allowed else None
    with jax.enable_x64(), jax.default_device(cpu):
        yield


def in_bytes(count: float) -> str:
    """Format a number of bytes in MiB or GiB."""
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
