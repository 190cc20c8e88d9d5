"""The rule that decides whether a prediction is right, for training, testing and analysis."""

from typing import Any

import numpy as np


def is_wrong(logits: Any, labels: Any) -> Any:
    """Return whether each example is misclassified. It works in NumPy and under `jax.jit`.

    A prediction is right only if the label's logit is strictly the largest. A tie is an error, and
    so is any logit that is not finite, or a label outside the classes.

    Examples:
        >>> is_wrong(np.array([[2.0, 1], [1, 1], [np.nan, 0], [2, 1]]), np.array([0, 0, 0, -1]))
        array([False,  True,  True,  True])
    """
    is_label = labels[:, None] == np.arange(logits.shape[1])[None]
    own = logits.max(1, where=is_label, initial=-np.inf)
    best_other = logits.max(1, where=~is_label, initial=-np.inf)
    return ~((own > best_other) & (abs(logits) < np.inf).all(1))
