"""What several test files share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
GOLDEN = json.loads((ROOT / "tests" / "golden.json").read_text())
TINY = {
    "data": {"source": "digits"},
    "model": {"name": "mlp", "depth": 2, "units": 16},
    "train": {"steps": 60, "learning_rate": 0.01},
}

CONV = {
    "name": "custom",
    "layers": [
        {"type": "filter_bank", "features": 16, "size": 3, "padding": 1},
        {"type": "relu"},
        {"type": "max_pool", "size": 2},
        {"type": "lcn", "window": 3},
        {"type": "dropout"},
    ],
}


def golden(name):
    """Runs a test on each worked value. `expected` is None outside the formula's domain."""
    cases = [(case["inputs"], case.get("expected")) for case in GOLDEN[name]]
    return pytest.mark.parametrize(("given", "expected"), cases)


def assert_golden(actual, expected):
    np.testing.assert_allclose(actual, np.nan if expected is None else expected, 1e-9, 1e-10)


def tiny(**tables):
    """A config that trains in a moment, with `tables` laid over it."""
    merged = {k: TINY[k] | v if k in TINY else v for k, v in tables.items()}
    if merged.get("model", {}).get("name", "mlp") != "mlp":
        merged["model"] = tables["model"]
    return TINY | merged


def jobs_of(config):
    from depthjax.config.loading import read_config
    from depthjax.experiment.plan import resolve

    return resolve(read_config(config)).jobs


def coin_flips(count=1200, seed=0):
    """Every classifier errs on half of these."""
    random = np.random.default_rng(seed)
    return random.normal(size=(count, 30)).astype("f4"), random.integers(2, size=count)


def command(*args):
    return [sys.executable, "-m", "depthjax", *map(str, args)]


def in_process(*args, env=None, **options):
    """Runs the command line in a process of its own."""
    env = os.environ | (env or {})
    return subprocess.run(command(*args), capture_output=True, text=True, env=env, **options)


def as_json(result):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(result.stdout, parse_constant=refuse)


def write_config(folder, config):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + "}"
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)

    path = folder / "config.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))
    return path
