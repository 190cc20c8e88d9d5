"""The candidates that [tune] tried, with their mean scores and the winners."""

import numpy as np
import pandas as pd

from depthjax.results.table import Results


def candidates(results: Results) -> pd.DataFrame:
    """Return a row for each cell and candidate whose trials have ended.

    `score` is the mean of the tuning metric on validation examples, and `error` the mean test
    error. Both are NaN if a trial diverged or failed. `won` says whether the cell's final runs have
    the candidate's values, in any fold.
    """
    trials, keys = results.trials[results.trials.is_own], ["cell", *results.manifest.tuned]
    trials = trials[trials.validation_error.notna() | (trials.status != "unfinished")]
    names = [str(values) for values in trials[keys].to_numpy().tolist()]
    winners = [str(values) for values in results.runs[keys].to_numpy().tolist()]
    trials = trials.assign(candidate=names, won=np.isin(names, winners))
    for column in ("score", "error"):
        by_candidate = trials.groupby("candidate")[column]
        trials[column] = by_candidate.transform(lambda one: one.mean(skipna=False))
    return trials.drop_duplicates("candidate")
