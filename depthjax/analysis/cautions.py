"""Detect an error rate that misleads: it is no better than guessing, or it hides a class."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betainc


class Caution(NamedTuple):
    """What is wrong with an error rate, with the two rates to read beside it."""

    flaw: str
    balanced_error: float
    guessing_error: float

    def __str__(self) -> str:
        return (
            f"This error {self.flaw}: the balanced error is {self.balanced_error:.1%}, and "
            f"guessing errs on {self.guessing_error:.1%}."
        )


def caution_for(
    runs: Sequence[tuple[Sequence[int], Sequence[int]]],
    names: Sequence[str] = (),
    *,
    balanced: bool = False,
) -> Caution | None:
    """Return a caution about the mean error of some runs, or None if it does not mislead.

    Args:
        runs: For each run, the size of each class and the class of each of its mistakes.
        names: The names of the classes.
        balanced: Whether the error that is shown is the balanced error.
    """
    sizes, missed = np.zeros((2, max(len(class_sizes) for class_sizes, _ in runs)))
    for class_sizes, wrong_classes in runs:
        sizes[: len(class_sizes)] += class_sizes
        missed += np.bincount(np.array(wrong_classes, int), minlength=len(missed))
    if len(present := np.flatnonzero(sizes)) < 2:
        return None
    sizes, missed = sizes[present] / len(runs), missed[present] / len(runs)
    rates, size, error = missed / sizes, sizes.sum(), missed.sum() / sizes.sum()
    shown = rates.mean() if balanced else error
    guessing = 1 - (1 / len(sizes) if balanced else sizes.max() / size)
    flaws = []
    if _at_most(shown * size, size, guessing) > 0.025:
        flaws.append("is not clearly better than guessing")

    # The probability that a class is missed this often if it has the overall error rate.
    luck = 1 - _at_most(np.maximum(missed - 1, 0), sizes, error)
    others = (missed.sum() - missed) / (size - sizes)
    is_lopsided = not balanced and rates.mean() >= max(2 * error, error + 0.05)
    hidden = (luck < 0.01 / len(sizes)) & (is_lopsided | (rates >= np.maximum(0.5, 3 * others)))
    if hidden.any():
        worst = int(np.argmax(hidden * rates))
        name = names[present[worst]] if present[worst] < len(names) else present[worst]
        flaws.append(f"hides class {name} ({rates[worst]:.0%} missed)")
    return Caution(" and ".join(flaws), float(rates.mean()), float(guessing)) if flaws else None


def _at_most(count: np.ndarray, size: np.ndarray, rate: float) -> np.ndarray:
    """Return the binomial distribution function, for mean counts that need not be whole."""
    return betainc(np.maximum(size - count, 1e-9), count + 1, 1 - rate)
