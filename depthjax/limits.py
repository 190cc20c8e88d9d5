"""Upper limits on what a config may ask for. They are far above real use, to catch typos."""

from typing import Any

from depthjax.errors import InputError

SEEDS, CELLS, RUNS, LAYERS = 10_000, 10_000, 100_000, 2_000
TABLE_ROWS, TABLE_COLUMNS = 1_000_000, 10_000
PREDICTIONS = 10_000_000  # in one .npz file that `compare` reads
FLOAT = 3e38  # numbers are trained with in float32
ARGUMENTS = ("model.args", "loss.args", "train.optimizer_args")  # the user's own, so unlimited
KEYS = {
    "data.beta": 1e9,
    "data.folds": 10_000,
    "data.pad": 10_000,
    "model.depth": LAYERS,
    "model.width": 1_000,
    "train.batch_size": 10**6,
    "train.epochs": 10**6,
    "train.pac_bayes.draws": 10**8,
    "train.pick_to_learn.rounds": 10**5,
    "tune.seeds": SEEDS,
    "tune.trials": CELLS,
    "compute.seeds_per_device": SEEDS,
    "compute.workers": 1_000,
    "cluster.max_jobs": 10_000,
    "cluster.gpus": 1_000,
}


def at_most(name: str, value: float, limit: float, advice: str = "") -> None:
    """Raise InputError if the value's magnitude is over the limit."""
    if abs(value) > limit:
        shown = (f"{n:,}" if isinstance(n, int) else f"{n:g}" for n in (value, limit))
        raise InputError("{} is {}, over the limit of {}.".format(name, *shown) + advice)


def check_value(key: str, value: Any) -> None:
    """Raise InputError if a config key's value is a number over that key's limit."""
    if isinstance(value, int | float) and not key.startswith(ARGUMENTS):
        at_most(key, value, KEYS.get(key, FLOAT))


def seed_count(count: int) -> int:
    """Return the count, or refuse one so large that it was probably meant as a seed."""
    at_most("seeds", count, SEEDS, f" That is a count; for the one seed, write [{count}].")
    return count
