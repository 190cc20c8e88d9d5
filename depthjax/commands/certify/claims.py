"""What each method says of one run."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from depthjax import bounds
from depthjax.commands.certify.validity import Validity, ValidityChecker
from depthjax.report import cautions
from depthjax.store.records import Audit, Listing, Record
from depthjax.store.runs import RunStore

_USUAL_DELTA = 0.05

LogBound = Callable[[float], Any]  # from δ


@dataclass(frozen=True)
class Claim:
    """A bound on a classifier's true error. Without one, the flaw says why there is none."""

    method: str
    data: str
    log_bound: LogBound | None
    validity: Validity = field(default_factory=Validity)
    classifier: str = "network"
    competes: bool = True  # for the least certificate
    warning: str | None = None

    @property
    def kind(self) -> str:
        if self.log_bound is None:
            return "not_applicable"
        return "diagnostic" if self.validity.flaw else "certificate"

    def row(self, run_id: str, delta: float, ways: int = 1) -> dict[str, Any]:
        """At a confidence of 1 − δ, which is shared among so many `ways`."""
        log = float(self.log_bound(delta / ways)) if self.log_bound else math.nan
        known, lost = not math.isnan(log), "it is not a number" if self.log_bound else None
        return {
            "run_id": run_id,
            "method": self.method,
            "kind": self.kind if known else "not_applicable",
            "value": math.exp(log) if log < 709 else None,
            "log10": log / math.log(10) if known else None,
            "confidence": round(1 - delta, 12) if known else None,
            "vacuous": log >= 0,
            "classifier": self.classifier,
            "data": self.data,
            "reason": self.validity.flaw or (None if known else lost),
            "note": self.validity.note if known else None,
            "warning": self.warning,
        }


def absent(method: str, data: str, why: str) -> Claim:
    return Claim(method, data, None, Validity(why))


@dataclass(frozen=True)
class Evidence:
    """A run with its place in a config. `choices` is how many candidates tuning chose among."""

    store: RunStore
    listing: Listing
    record: Record
    tuned: frozenset[str]
    choices: int

    @property
    def delta(self) -> float:
        options = self.record.settings.train.pac_bayes
        return options.delta + options.delta_mc if options else _USUAL_DELTA

    @functools.cached_property
    def judge(self) -> ValidityChecker:
        audit = self.store.audit(self.record.run_id) or Audit()
        return ValidityChecker(self.record, audit, bool(self.tuned))

    def claims(self) -> Iterator[Claim]:
        """Those that need no weights."""
        if self.record.status == "diverged":
            yield absent("clopper_pearson", "test set", "the run diverged")
            return
        yield from self._held_out()
        yield from self._pac_bayes()
        yield self._pick_to_learn()

    def _held_out(self) -> Iterator[Claim]:
        for position, (name, key) in enumerate(self.listing.tests.items()):
            tested, data = self.store.test(self.record.run_id, key), f"test set {name}"
            if not tested or tested.error is None:
                yield absent(
                    "clopper_pearson", data, "its errors are not known; run its config again"
                )
                continue
            validity = self.judge.test_set(key, tested)
            log_bound = _binomial(len(tested.wrong), tested.size - validity.spoilt)
            caution = cautions.about(tested, classes=self.record.classes)
            warning = str(caution) if caution else None
            yield Claim(
                "clopper_pearson", data, log_bound, validity, competes=not position, warning=warning
            )
        size, error = self.record.validation_size, self.record.validation_error
        if size and error is None:
            yield absent("clopper_pearson", "validation set", "a logit on it is not a number")
        elif size and error is not None:
            validity = self.judge.validation_set()
            log_bound = _binomial(round(error * size), size - validity.spoilt)
            yield Claim("clopper_pearson", "validation set", log_bound, validity)

    def _pac_bayes(self) -> Iterator[Claim]:
        """Tuning chose with data that includes these examples, so δ is split by it."""
        found, options = self.record.pac_bayes, self.record.settings.train.pac_bayes
        if not (found and options):
            yield absent("pac_bayes", "training examples", "it needs [train.pac_bayes]")
            return
        validity = self.judge.training_set(has_prior=True)
        data, size = f"{found.size:,} examples unseen by the prior", found.size - validity.spoilt

        def log_bound(delta: float) -> float:
            share = delta / self.delta / self.choices
            if size < 8 or found.kl is None:
                return math.nan
            # As `pac_bayes_bound`, but with every sampled error laid on the unspoilt examples.
            slack = math.log(2 / (share * options.delta_mc)) / found.draws
            error = float(bounds.kl_inverse(found.errors / found.draws, slack)) * found.size / size
            slack = (found.kl + math.log(2 * math.sqrt(size) / (share * options.delta))) / size
            return math.log(bounds.kl_inverse(min(error, 1), slack))

        yield Claim("pac_bayes", data, log_bound, validity, "randomised network")
        # Format 1 counted no error at all if a logit of the prior was NaN.
        if found.prior_errors or self.record.value_range:
            prior = _binomial(found.prior_errors, size, self.choices)
            yield Claim("prior_clopper_pearson", data, prior, validity, "prior's mean")

    def _pick_to_learn(self) -> Claim:
        if not (found := self.record.pick_to_learn):
            return absent("pick_to_learn", "training examples", "it needs [train.pick_to_learn]")
        validity, picks, errors = self.judge.training_set(), found.picks[-1], found.errors[-1]
        size = self.record.train_size - validity.spoilt

        def log_bound(delta: float) -> float:
            return math.log(
                bounds.pick_to_learn(min(picks + errors, size), size, delta / self.choices)
            )

        data = (
            f"{self.record.train_size:,} training examples: {picks:,} picks and {errors:,} errors"
        )
        return Claim("pick_to_learn", data, log_bound, validity)


def _binomial(errors: int, size: int, choices: int = 1) -> LogBound:
    """Every error is laid on the `size` unspoilt examples."""
    return lambda delta: math.log(
        bounds.clopper_pearson(min(errors, size), size, delta=delta / choices)
    )
