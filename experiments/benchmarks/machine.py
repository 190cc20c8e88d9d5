"""What the benchmarks share: the machine in words, a clock, and a place for their results."""

import importlib.metadata
import json
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from depthjax import host


def describe(*libraries: str) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = next((flag for flag in ("avx512f", "avx2") if flag in text), "")
    return {
        "cpu": f"{name[1] if name else platform.processor()} {vectors}".strip(),
        "cores": host.cores(),
        "python": platform.python_version(),
        **{library: importlib.metadata.version(library) for library in ("jax", *libraries)},
    }


def timed(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def load(name: str) -> dict[str, Any]:
    path = Path(__file__).with_name(f"{name}.json")
    return json.loads(path.read_text()) if path.exists() else {}


def save(name: str, results: dict[str, Any]) -> None:
    text = json.dumps(results, indent=1)
    Path(__file__).with_name(f"{name}.json").write_text(f"{text}\n")
    print(text)
