"""Training methods. Each is one module here, named after its key in the [train] table.

To add one, write a module whose `METHOD` is a subclass of `Method`, and add its key to `Train` in
config/schema.py. The method is used whenever that key is set.
"""

import importlib
import pkgutil
from dataclasses import dataclass
from typing import Any, ClassVar

from depthjax.config.schema import Settings, Train
from depthjax.errors import InputError
from depthjax.training.loop import Callback, SeedState
from depthjax.training.step import TrainStep

KEYS = tuple(module.name for module in pkgutil.iter_modules(__path__))


@dataclass(frozen=True)
class Method:
    """Plain gradient descent on the loss. Other methods override what they do differently."""

    settings: Settings
    certifies: ClassVar[bool] = False  # whether it bounds the error from training examples alone

    @property
    def train(self) -> Train:
        """The [train] table that its own steps follow."""
        return self.settings.train

    @property
    def steps(self) -> int:
        """The most steps that a run takes."""
        return self.train.steps

    @property
    def compiled_options(self) -> Any:
        """What `objective` depends on, as JSON. Runs that agree in it share a compiled step."""
        return None

    def check(self) -> None:
        """Raise `InputError` for settings that the method cannot work with."""

    def prior_size(self, size: int) -> int:
        """Return how many of `size` examples go to a plain run that is trained first, if any."""
        return 0

    def prepare(self, prior: Any) -> Any:
        """Return the arrays that `objective` gets as `values.method`. They are traced.

        `prior` holds the parameters of the plain run that was trained first, or is None.
        """
        return None

    def objective(self, plain: TrainStep) -> TrainStep:
        """Return the training step with this method's objective, which may wrap the plain one."""
        return plain

    def callbacks(self, seed: SeedState, train_step: TrainStep) -> list[Callback]:
        """Return the method's own callbacks for a seed that is about to start."""
        return []

    def finalise(self, seed: SeedState, train_step: TrainStep) -> dict[str, Any]:
        """Return the fields that the method adds to the record of a seed that did not diverge."""
        return {}


def method_for(settings: Settings) -> Method:
    """Return the method whose key is set in [train], or else plain training."""
    keys = [key for key in KEYS if getattr(settings.train, key)]
    if len(keys) > 1:
        raise InputError(
            f"train.{keys[0]} cannot be used with train.{keys[1]}: they are two ways to train."
        )
    kind = importlib.import_module(f"{__name__}.{keys[0]}").METHOD if keys else Method
    return kind(settings)
