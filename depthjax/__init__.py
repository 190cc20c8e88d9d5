"""Network depth, margins and generalization in JAX.

Names load on first use, so importing one part does not import the others.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors, type checkers and the reference
    from depthjax.errors import InputError
    from depthjax.extrapolation import extrapolate
    from depthjax.training.seeds import train_seeds
    from depthjax.workflows.advise import advise
    from depthjax.workflows.certify import certify
    from depthjax.workflows.measure import measure
    from depthjax.workflows.predict import predict
    from depthjax.workflows.run import load_results, run
    from depthjax.workflows.trained import load_run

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
    "advise": "workflows.advise",
    "certify": "workflows.certify",
    "extrapolate": "extrapolation",
    "load_results": "workflows.run",
    "load_run": "workflows.trained",
    "measure": "workflows.measure",
    "predict": "workflows.predict",
    "run": "workflows.run",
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
