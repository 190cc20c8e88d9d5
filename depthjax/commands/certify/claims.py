"""The bounds on one run's error that need no weights: holdout, PAC-Bayes and Pick-to-Learn."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from depthjax import bounds
from depthjax.analysis.cautions import caution_for
from depthjax.commands.certify.validity import Validity, ValidityChecker, of_imported
from depthjax.results.table import Results
from depthjax.store.records import Audit, Listing, Record, TestMetrics

_DEFAULT_DELTA = 0.05
_DISAGREEMENT = 0.01  # the p-value below which two sets' errors are said to differ
LogBound = Callable[[float], Any]  # from δ to the logarithm of a bound


@dataclass(frozen=True)
class Claim:
    """A bound on a classifier's true error, by one method on one set of examples.

    Attributes:
        log_bound: None if the method does not apply. The flaw in `validity` then says why.
        is_candidate: Whether it may be the run's headline, and so takes a share of its δ.
    """

    method: str
    data: str
    log_bound: LogBound | None
    validity: Validity = field(default_factory=Validity)
    classifier: str = "network"
    is_candidate: bool = True
    warning: str | None = None

    @property
    def kind(self) -> str:
        if self.log_bound is None:
            return "not_applicable"
        return "diagnostic" if self.validity.flaw else "certificate"

    def row(self, run_id: str, delta: float, ways: int = 1) -> dict[str, Any]:
        """Evaluate the bound, with δ split equally among `ways` bounds."""
        log = float(self.log_bound(delta / ways)) if self.log_bound else math.nan
        is_known = not math.isnan(log)
        return {
            "run_id": run_id,
            "method": self.method,
            "kind": self.kind if is_known else "not_applicable",
            "value": math.exp(log) if log < 709 else None,
            "log10": log / math.log(10) if is_known else None,
            "confidence": round(1 - delta, 12) if is_known else None,
            "vacuous": log >= 0,
            "classifier": self.classifier,
            "data": self.data,
            "reason": self.validity.flaw or (None if is_known else "it is not a number"),
            "note": self.validity.note if is_known else None,
            "warning": self.warning,
        }


def not_applicable(method: str, data: str, reason: str) -> Claim:
    return Claim(method, data, None, Validity(reason))


@dataclass(frozen=True)
class Evidence:
    """A model's errors on its test sets, and the holdout bounds that follow from them.

    This is all that is known about predictions that `compare` has imported.
    """

    results: Results
    listing: Listing

    @property
    def run_id(self) -> str:
        return self.listing.run_id

    @property
    def name(self) -> str:
        return self.results.design.run_name(self.listing)

    @property
    def delta(self) -> float:
        """The probability of failure, unless the user gives another."""
        return _DEFAULT_DELTA

    @property
    def has_diverged(self) -> bool:
        return bool((self._rows.status == "diverged").any())

    @cached_property
    def claims(self) -> list[Claim]:
        if self.has_diverged:
            return [not_applicable("clopper_pearson", "test set", "the run diverged")]
        return [*self._test_sets, *self._other_claims()]

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The run's rows of the results table, one for each test set."""
        return self.results.runs[self.results.runs.run_id == self.run_id]

    @cached_property
    def _test_sets(self) -> list[Claim]:
        """One claim for each test set. The run's own test set comes first."""
        claims: list[Claim] = []
        for name, key in self.listing.tests.items():
            metrics, data = self.results.reader.test(self.run_id, key), f"test set {name}"
            if not metrics or metrics.error is None:
                reason = "its errors are not known; run its config again"
                claims.append(not_applicable("clopper_pearson", data, reason))
                continue
            validity = self._test_validity(key, metrics)
            bound = _clopper_pearson(len(metrics.wrong), metrics.size - validity.discarded)
            counts = metrics.class_sizes, metrics.wrong_classes
            caution = caution_for([counts], self._rows.classes.iloc[0])
            claim = Claim("clopper_pearson", data, bound, validity, is_candidate=not claims)
            claims.append(replace(claim, warning=str(caution)) if caution else claim)
        return claims

    def _test_validity(self, key: str, metrics: TestMetrics) -> Validity:
        return of_imported(metrics)

    def _other_claims(self) -> list[Claim]:
        return []


@dataclass(frozen=True)
class RunEvidence(Evidence):
    """A run that depthjax trained, whose record and audit support further bounds.

    Attributes:
        tuned: The keys that tuning chose for it.
        choices: The number of candidates that tuning chose among.
    """

    tuned: frozenset[str]
    choices: int

    @property
    def record(self) -> Record:
        return self.results.records[self.run_id]

    @property
    def delta(self) -> float:
        options = self.record.settings.train.pac_bayes
        return options.delta + options.delta_mc if options else _DEFAULT_DELTA

    @property
    def has_diverged(self) -> bool:
        return self.record.status == "diverged"

    @cached_property
    def checker(self) -> ValidityChecker:
        audit = self.results.reader.audit(self.run_id) or Audit()
        return ValidityChecker(self.record, audit, bool(self.tuned))

    def _test_validity(self, key: str, metrics: TestMetrics) -> Validity:
        return self.checker.test_set(key, metrics)

    def _other_claims(self) -> list[Claim]:
        return [*self._validation_set(), *self._pac_bayes(), self._pick_to_learn()]

    def _is_candidate(self, key: str) -> bool:
        """Return whether a bound on the set `key` may stand in for that on the run's test set.

        A test split that came with the source may follow another distribution, so the headline is
        then the test set's own certificate, if it has one.
        """
        if not self._test_sets or self._test_sets[0].kind != "certificate":
            return True
        return self.checker.share_a_distribution(key, next(iter(self.listing.tests.values())))

    def disagreement(self) -> str | None:
        """Return a notice if the test error contradicts what the training distribution shows."""
        name, key = next(iter(self.listing.tests.items()), ("", ""))
        metrics = self.results.reader.test(self.run_id, key)
        if not metrics or metrics.error is None:
            return None
        from scipy import stats  # slow to import

        wrong, size = len(metrics.wrong), self.record.validation_size or 0
        for claim in self.claims:
            if claim.is_candidate or claim.kind != "certificate" or claim in self._test_sets:
                continue
            if claim.method == "clopper_pearson":
                rate = self.record.validation_error or 0
                counts = [round(rate * size), round((1 - rate) * size)]
                p_value = stats.fisher_exact([counts, [wrong, metrics.size - wrong]]).pvalue
            else:
                rate = claim.row("", self.delta)["value"] or 1
                p_value = stats.binom.sf(wrong - 1, metrics.size, rate)
            if p_value < _DISAGREEMENT:
                return (
                    f"Two sets disagree for the run {self.run_id}: {metrics.error:.1%} on "
                    f"the test set {name}, and {rate:.1%} on the {claim.data}. They seem to follow "
                    "different distributions, and each certificate holds only for its own set's."
                )
        return None

    def _validation_set(self) -> Iterator[Claim]:
        size, error = self.record.validation_size, self.record.validation_error
        data = "validation set"
        if size and error is None:
            yield not_applicable("clopper_pearson", data, "a logit on it is not a number")
        elif size and error is not None:
            validity, is_candidate = self.checker.validation_set(), self._is_candidate("validation")
            log_bound = _clopper_pearson(round(error * size), size - validity.discarded)
            yield Claim("clopper_pearson", data, log_bound, validity, is_candidate=is_candidate)

    def _pac_bayes(self) -> Iterator[Claim]:
        """Yield the claims. Tuning used their examples, so δ is split among its trials."""
        sampled, options = self.record.pac_bayes, self.record.settings.train.pac_bayes
        if not (sampled and options):
            yield not_applicable("pac_bayes", "training examples", "it needs [train.pac_bayes]")
            return
        validity, is_candidate = (
            self.checker.training_set(has_prior=True),
            self._is_candidate("train"),
        )
        data = f"{sampled.size:,} examples unseen by the prior"
        size = sampled.size - validity.discarded

        def log_bound(delta: float) -> float:
            share = delta / self.delta / self.choices
            bound = bounds.pac_bayes_bound(
                sampled.errors / sampled.draws,
                math.nan if sampled.kl is None else sampled.kl,
                size=size,
                draws=sampled.draws,
                delta=share * options.delta,
                delta_mc=share * options.delta_mc,
                discarded=validity.discarded,
            )
            return math.log(bound)

        yield Claim("pac_bayes", data, log_bound, validity, "randomised network", is_candidate)
        if sampled.prior_errors is not None:
            prior = _clopper_pearson(sampled.prior_errors, size, self.choices)
            yield Claim(
                "prior_clopper_pearson", data, prior, validity, "prior's mean", is_candidate
            )

    def _pick_to_learn(self) -> Claim:
        if not (picked := self.record.pick_to_learn):
            reason = "it needs [train.pick_to_learn]"
            return not_applicable("pick_to_learn", "training examples", reason)
        validity, picks, errors = self.checker.training_set(), picked.picks[-1], picked.errors[-1]
        total = self.record.train_size
        size = total - validity.discarded

        def log_bound(delta: float) -> float:
            bound = bounds.pick_to_learn(min(picks + errors, size), size, delta / self.choices)
            return math.log(bound)

        data = f"{total:,} training examples: {picks:,} picks and {errors:,} errors"
        return Claim(
            "pick_to_learn", data, log_bound, validity, is_candidate=self._is_candidate("train")
        )


def _clopper_pearson(errors: int, size: int, choices: int = 1) -> LogBound:
    """Return the bound that attributes all errors to the `size` examples that are not copies."""
    return lambda delta: math.log(
        bounds.clopper_pearson(min(errors, size), size, delta=delta / choices)
    )
