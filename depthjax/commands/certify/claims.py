"""The bounds on one run's error that need only its record: holdout, PAC-Bayes and Pick-to-Learn."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from depthjax import bounds
from depthjax.analysis.cautions import caution_for
from depthjax.commands.certify.validity import Validity, ValidityChecker
from depthjax.store.records import Audit, Listing, Record
from depthjax.store.runs import RunStore

_DEFAULT_DELTA = 0.05
_DISAGREEMENT = 0.01  # the p-value below which two sets' errors are said to differ
LogBound = Callable[[float], Any]  # from δ to the logarithm of a bound


@dataclass(frozen=True)
class Claim:
    """A bound on a classifier's true error, by one method on one set of examples.

    Attributes:
        log_bound: None if the method does not apply. The flaw in `validity` then says why.
        competes: Whether it may be the run's headline, and so takes a share of the headline's δ.
    """

    method: str
    data: str
    log_bound: LogBound | None
    validity: Validity = field(default_factory=Validity)
    classifier: str = "network"
    competes: bool = True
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
class RunEvidence:
    """What is stored about one run, and the claims that follow from it.

    Attributes:
        tuned: The keys that tuning chose for it.
        choices: How many candidates tuning chose among.
    """

    store: RunStore
    listing: Listing
    record: Record
    tuned: frozenset[str]
    choices: int

    @property
    def default_delta(self) -> float:
        options = self.record.settings.train.pac_bayes
        return options.delta + options.delta_mc if options else _DEFAULT_DELTA

    @functools.cached_property
    def checker(self) -> ValidityChecker:
        audit = self.store.audit(self.record.run_id) or Audit()
        return ValidityChecker(self.record, audit, bool(self.tuned))

    def claims(self) -> Iterator[Claim]:
        if self.record.status == "diverged":
            yield not_applicable("clopper_pearson", "test set", "the run diverged")
            return
        yield from self._test_sets
        yield from self._validation_set()
        yield from self._pac_bayes()
        yield self._pick_to_learn()

    def _competes(self, key: str) -> bool:
        """Return whether a bound on the set `key` may stand in for that on the run's test set.

        A test split that came with the source may follow another distribution, so the headline is
        then the test set's own certificate, if it has one.
        """
        if not self._test_sets or self._test_sets[0].kind != "certificate":
            return True
        return self.checker.share_a_distribution(key, next(iter(self.listing.tests.values())))

    @functools.cached_property
    def _test_sets(self) -> list[Claim]:
        claims: list[Claim] = []
        for name, key in self.listing.tests.items():
            metrics, data = self.store.test(self.record.run_id, key), f"test set {name}"
            if not metrics or metrics.error is None:
                reason = "its errors are not known; run its config again"
                claims.append(not_applicable("clopper_pearson", data, reason))
                continue
            is_own, validity = not claims, self.checker.test_set(key, metrics)
            caution = caution_for(
                [(metrics.class_sizes, metrics.wrong_classes)], self.record.classes
            )
            claims.append(
                Claim(
                    "clopper_pearson",
                    data,
                    _clopper_pearson(len(metrics.wrong), metrics.size - validity.discarded),
                    validity,
                    competes=is_own,
                    warning=str(caution) if caution else None,
                )
            )
        return claims

    def disagreement(self) -> str | None:
        """Return a notice if the test error contradicts what the training distribution shows."""
        name, key = next(iter(self.listing.tests.items()), ("", ""))
        metrics = self.store.test(self.record.run_id, key)
        if not metrics or metrics.error is None:
            return None
        from scipy import stats  # slow to import

        wrong, size = len(metrics.wrong), self.record.validation_size or 0
        for claim in self.claims():
            if claim.competes or claim.kind != "certificate" or claim in self._test_sets:
                continue
            if claim.method == "clopper_pearson":
                rate = self.record.validation_error or 0
                counts = [round(rate * size), round((1 - rate) * size)]
                p_value = stats.fisher_exact([counts, [wrong, metrics.size - wrong]]).pvalue
            else:
                rate = claim.row("", self.default_delta)["value"] or 1
                p_value = stats.binom.sf(wrong - 1, metrics.size, rate)
            if p_value < _DISAGREEMENT:
                return (
                    f"Two sets disagree for the run {self.record.run_id}: {metrics.error:.1%} on "
                    f"the test set {name}, and {rate:.1%} on the {claim.data}. They seem to follow "
                    "different distributions, and each certificate holds only for its own set's."
                )
        return None

    def _validation_set(self) -> Iterator[Claim]:
        size, error, data = (
            self.record.validation_size,
            self.record.validation_error,
            "validation set",
        )
        if size and error is None:
            yield not_applicable("clopper_pearson", data, "a logit on it is not a number")
        elif size and error is not None:
            validity, competes = self.checker.validation_set(), self._competes("validation")
            log_bound = _clopper_pearson(round(error * size), size - validity.discarded)
            yield Claim("clopper_pearson", data, log_bound, validity, competes=competes)

    def _pac_bayes(self) -> Iterator[Claim]:
        """Tuning saw these examples, so δ is split among its candidates."""
        sampled, options = self.record.pac_bayes, self.record.settings.train.pac_bayes
        if not (sampled and options):
            yield not_applicable("pac_bayes", "training examples", "it needs [train.pac_bayes]")
            return
        validity, competes = self.checker.training_set(has_prior=True), self._competes("train")
        data, size = (
            f"{sampled.size:,} examples unseen by the prior",
            sampled.size - validity.discarded,
        )

        def log_bound(delta: float) -> float:
            share = delta / self.default_delta / self.choices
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

        yield Claim("pac_bayes", data, log_bound, validity, "randomised network", competes)
        # Format 1 counted no error at all if a logit of the prior was NaN.
        if sampled.prior_errors or self.record.format > 1:
            prior = _clopper_pearson(sampled.prior_errors, size, self.choices)
            yield Claim("prior_clopper_pearson", data, prior, validity, "prior's mean", competes)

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
        return Claim("pick_to_learn", data, log_bound, validity, competes=self._competes("train"))


def _clopper_pearson(errors: int, size: int, choices: int = 1) -> LogBound:
    """Return the bound that attributes all errors to the `size` examples that are not copies."""
    return lambda delta: math.log(
        bounds.clopper_pearson(min(errors, size), size, delta=delta / choices)
    )
