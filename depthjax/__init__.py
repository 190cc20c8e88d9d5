"""Network depth, margins and generalization in JAX.

Names load on first use, so importing one part does not import the others.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors, type checkers and the reference
    from depthjax.analysis.extrapolation import extrapolate
    from depthjax.commands.advise import advise
    from depthjax.commands.certify import certify
    from depthjax.commands.measure import measure
    from depthjax.commands.predict import predict
    from depthjax.commands.run import load_results, run
    from depthjax.errors import InputError
    from depthjax.experiment.trained import load_run
    from depthjax.training.seeds import train_seeds

__version__ = "0.2.0"
__all__ = [
    "InputError",
    "advise",
    "certify",
    "extrapolate",
    "load_results",
    "load_run",
    "measure",
    "predict",
    "run",
    "train_seeds",
]

_HOMES = {
    "InputError": "errors",
    "advise": "commands.advise",
    "certify": "commands.certify",
    "extrapolate": "analysis.extrapolation",
    "load_results": "commands.run",
    "load_run": "experiment.trained",
    "measure": "commands.measure",
    "predict": "commands.predict",
    "run": "commands.run",
    "train_seeds": "training.seeds",
}
_PARTS = ("architecture", "bounds", "data", "divergence", "losses", "measures", "nn")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _PARTS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_PARTS]
