"""The bounds that come from a network's norms or its size.

On real networks they are vacuous, which is known before training. So they are never a run's
headline, and take no share of its δ.
"""

import functools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from depthjax import bounds, compilation
from depthjax.architecture.shapes import Architecture
from depthjax.bounds import network_norms
from depthjax.bounds.domain import NotApplicable
from depthjax.bounds.margins import candidate_gammas
from depthjax.bounds.vc import log_best_vc, unchecked_note
from depthjax.commands.certify.claims import Claim, LogBound, RunEvidence, not_applicable
from depthjax.commands.certify.validity import Validity
from depthjax.experiment.classifiers import described_model
from depthjax.nn.lowering import default_lowering
from depthjax.store import weights
from depthjax.store.files import DamagedError
from depthjax.training.model import seed_of
from depthjax.training.sharding import initial_variables

_SLACK = 0.5  # Theorem 1's γ, which has to be fixed in advance
_DATA = "training examples"


def capacity_claims(evidence: RunEvidence) -> list[Claim]:
    if evidence.has_diverged:
        return []
    found, claims = _CapacityBounds(evidence), []
    methods: dict[str, Callable[[], tuple[LogBound, Validity]]] = {
        **{name: functools.partial(found.by_norms, name) for name in network_norms.METHODS},
        "sun_margin": found.sun,
        "kabkab_vc": found.kabkab,
    }
    for method, make in methods.items():
        try:
            claims.append(Claim(method, _DATA, *make(), is_candidate=False))
        except (NotApplicable, DamagedError) as error:
            claims.append(not_applicable(method, _DATA, str(error)))
    return claims


class _CapacityBounds:
    def __init__(self, evidence: RunEvidence) -> None:
        self.record, self.reader = evidence.record, evidence.results.reader
        self.validity = evidence.checker.training_set()
        self.size = self.record.train_size - self.validity.discarded
        # These bounds hold for all weights at once, so only tuning the network or its inputs
        # costs a share of δ.
        changes_class = any(key.startswith(("model.", "data.")) for key in evidence.tuned)
        self.choices = evidence.choices if changes_class else 1

    @cached_property
    def architecture(self) -> Architecture:
        return weights.described(self.record)

    @cached_property
    def stored(self) -> tuple[dict[str, Any], np.ndarray]:
        """The stored variables and the training examples' margins, in float64."""
        folder = self.reader.with_arrays(self.record.run_id) or self.reader.folders[0]
        arrays = folder.runs.arrays(self.record)
        found = weights.from_arrays(arrays)[0], arrays["margins"]
        return jax.tree.map(lambda leaf: leaf.astype(float), found)

    @cached_property
    def initial(self) -> Any:
        """The seed's initial variables. Unlike a learnt prior, they are independent of the data."""
        model = described_model(self.architecture, default_lowering(), self.record.settings.train)
        with jax.enable_x64(False):
            return initial_variables(model, seed_of(self.record.seed, self.record.fold))

    def by_norms(self, method: str) -> tuple[LogBound, Validity]:
        """Return a norm bound at the best of 200 margins γ. It holds for all γ at once."""
        architecture, (variables, margins) = self.architecture, self.stored
        inputs = self.record.inputs.model_dump()
        found = network_norms.METHODS[method](
            architecture, variables, self.initial, inputs, self.size
        )
        gammas, errors = (np.asarray(a) for a in candidate_gammas(margins))
        rows = np.unique(np.linspace(0, len(gammas) - 1, 200).astype(int))
        rows = np.where(gammas[rows] > 0, rows, len(gammas) - 1)
        gammas, errors = gammas[rows] * (1 - 1e-6), self._without_copies(errors[rows])

        def log_bound(delta: float) -> Any:
            return found.log_bound(errors, gamma=gammas, delta=delta / self.choices).min()

        return log_bound, self.validity

    def sun(self) -> tuple[LogBound, Validity]:
        architecture, (variables, margins) = self.architecture, self.stored
        log_r = _log_rademacher(
            architecture,
            variables["params"],
            peak=self.record.inputs.peak,
            size=self.record.train_size,
            batch_stats=variables.get("batch_stats"),
        )
        given, classes = (margins, log_r), len(self.record.classes)
        return (
            lambda delta: _log_best_margin_bound(*given, classes=classes, delta=delta),
            Validity("it uses the trained network's own norms"),
        )

    def kabkab(self) -> tuple[LogBound, Validity]:
        log_vc, kind = log_best_vc(self.architecture)
        error = self._without_copies(self.record.train_error or 0)

        def log_bound(delta: float) -> float:
            given = {"gamma": _SLACK, "delta": delta / self.choices}
            epsilon = float(bounds.supported_epsilon(log_vc, math.log(self.size), **given))
            fits = epsilon >= 1 or error <= (1 - _SLACK) * epsilon
            return math.log(epsilon) if fits else 0.0  # the theorem then says nothing

        if kind == "index":
            return log_bound, Validity("the VC index has an unknown constant")
        notes = filter(None, [self.validity.note, unchecked_note("kabkab_vc", self.architecture)])
        return log_bound, self.validity._replace(note="; ".join(notes) or None)

    def _without_copies(self, error: Any) -> Any:
        """Attribute all training errors to the examples that are not copies."""
        return np.minimum(error * self.record.train_size / self.size, 1)


_log_best_margin_bound = compilation.jit(bounds.log_best_margin_bound)
_log_rademacher = compilation.jit(bounds.log_network_rademacher, static_argnums=0)
