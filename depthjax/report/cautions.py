"""When an error rate misleads: it is no better than guessing, or it hides a class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from depthjax.store.records import TestMetrics


class Caution(NamedTuple):
    flaw: str
    balanced_error: float
    guessing_error: float

    def __str__(self) -> str:
        return (
            f"This error {self.flaw}: the balanced error is {self.balanced_error:.1%}, and "
            f"guessing errs on {self.guessing_error:.1%}."
        )


def about(
    *tests: TestMetrics, classes: Sequence[str] = (), balanced: bool = False
) -> Caution | None:
    """What should stand beside the error of a run, or the mean error of several, if anything.

    `balanced` says that it is the balanced error that is printed.
    """
    if not (tests := tuple(tested for tested in tests if tested.error is not None)):
        return None
    sizes, missed = np.zeros((2, max(len(tested.class_sizes) for tested in tests)))
    for tested in tests:
        sizes[: len(tested.class_sizes)] += tested.class_sizes
        missed += np.bincount(np.array(tested.wrong_classes, int), minlength=len(missed))
    if len(present := np.flatnonzero(sizes)) < 2:
        return None
    sizes, missed = sizes[present] / len(tests), missed[present] / len(tests)
    rates, size, error = missed / sizes, sizes.sum(), missed.sum() / sizes.sum()
    shown = rates.mean() if balanced else error
    guessing = 1 - (1 / len(sizes) if balanced else sizes.max() / size)

    # How often a class would be missed this much if it were like any other.
    luck = 1 - _at_most(np.maximum(missed - 1, 0), sizes, error)
    others = (missed.sum() - missed) / (size - sizes)
    is_lopsided = not balanced and rates.mean() >= max(2 * error, error + 0.05)
    hidden = (luck < 0.01 / len(sizes)) & (is_lopsided | (rates >= np.maximum(0.5, 3 * others)))
    flaws = ["is not clearly better than guessing"] * bool(
        _at_most(shown * size, size, guessing) > 0.025
    )
    if hidden.any():
        worst = int(np.argmax(hidden * rates))
        name = classes[present[worst]] if present[worst] < len(classes) else present[worst]
        flaws.append(f"hides class {name} ({rates[worst]:.0%} missed)")
    return Caution(" and ".join(flaws), float(rates.mean()), float(guessing)) if flaws else None


def _at_most(count: np.ndarray, size: np.ndarray, rate: float) -> np.ndarray:
    """The binomial distribution function, for counts that are means and so need not be whole."""
    return betainc(np.maximum(size - count, 1e-9), count + 1, 1 - rate)
