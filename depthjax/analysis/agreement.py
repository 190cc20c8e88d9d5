"""Agreement on the line (Baek and others 2022): errors under shift, from models' agreement."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

_USABLE = (0.05, 0.98)  # outside this range, the probit of an agreement is too noisy to fit
_LEAST_PAIRS = 6


class AgreementLine(NamedTuple):
    """The probit of two models' agreement on a target set, as a line in that on the source."""

    slope: float
    offset: float
    r_squared: float

    def target_error(self, source_error: ArrayLike) -> np.ndarray:
        """Estimate models' errors on the target, assuming that accuracy follows the same line."""
        return 1 - ndtr(self.slope * ndtri(1 - np.asarray(source_error)) + self.offset)


def agreement_line(source: ArrayLike, target: ArrayLike) -> AgreementLine | None:
    """Fit the line to the classes that models predict, as arrays of models by examples.

    It needs no labels, but models of varied accuracy. It is None if too few pairs are usable.

    Examples:
        >>> random = np.random.default_rng(0)
        >>> def predictions(errors):  # the true class is always 0
        ...     wrong = random.random((len(errors), 5000)) < errors[:, None]
        ...     return wrong * random.integers(1, 10, wrong.shape)
        >>> errors = np.linspace(0.05, 0.25, 6)
        >>> line = agreement_line(predictions(errors), predictions(1.5 * errors))
        >>> round(float(line.target_error(0.2)), 1)
        0.3
    """
    agreements = np.array(
        [
            [np.mean(one == other) for one, other in itertools.combinations(np.asarray(models), 2)]
            for models in (source, target)
        ]
    )
    is_usable = ((_USABLE[0] <= agreements) & (agreements <= _USABLE[1])).all(axis=0)
    x, y = ndtri(agreements[:, is_usable])
    if len(x) < _LEAST_PAIRS or not (np.ptp(x) and np.ptp(y)):
        return None
    slope, offset = np.polyfit(x, y, 1)
    return AgreementLine(float(slope), float(offset), float(np.corrcoef(x, y)[0, 1] ** 2))
