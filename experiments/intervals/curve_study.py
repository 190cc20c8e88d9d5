"""Simulate how often `compare_curves` covers a known factor and exponent, and refuses other curves.

    python experiments/intervals/curve_study.py

It prints the table of docs/curves.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import depthjax

TRIALS = 200


def power_law(size: np.ndarray, floor: float = 0.05, slope: float = 0.4) -> np.ndarray:
    return floor + 0.15 * (size / 2000) ** -slope


class Scenario(NamedTuple):
    """The true error by size and depth. `exponent` is None if the curves are not shifted copies."""

    error: Callable[[np.ndarray, np.ndarray], np.ndarray]
    exponent: float | None = None
    depths: tuple[int, ...] = (2, 4)
    sizes: int = 6
    noise: float = 0.03  # a run's deviation, relative to its error
    of_seed: float = 0.0  # the same for what a seed adds to a whole curve
    of_point: float = 0.0  # the same for what tuning adds to all seeds of one depth and size


def shifted(exponent: float, **more: object) -> Scenario:
    return Scenario(lambda size, depth: power_law(size / (depth / 2) ** exponent), exponent, **more)


SCENARIOS = {
    "equal curves": shifted(0),
    "0.7 times the data": shifted(-0.515),
    "the same, from three sizes": shifted(-0.515, sizes=3),
    "the same, with a seed's luck at all sizes": shifted(-0.515, of_seed=0.03),
    "the same, with each point's luck in tuning": shifted(-0.515, of_point=0.04),
    "depth^0.3, four depths": shifted(0.3, depths=(2, 4, 8, 16)),
    "depth^4, little noise": shifted(4, depths=(2, 2.5, 3), noise=0.005),
    "curves that cross": Scenario(lambda size, depth: power_law(size, slope=0.2 + 0.08 * depth)),
    "floors of 5% and 15%": Scenario(lambda size, depth: power_law(size, 0.05 * (depth - 1), 0.7)),
}


def draw(scenario: Scenario, seeds: int, random: np.random.Generator) -> pd.DataFrame:
    grid = scenario.depths, 250 * 2 ** np.arange(scenario.sizes), np.arange(seeds)
    depth, size, seed = np.meshgrid(*grid, indexing="ij")
    luck = random.normal(0, scenario.of_seed, (len(scenario.depths), 1, seeds))
    if scenario.of_point:
        luck = luck + random.normal(0, scenario.of_point, (*size.shape[:2], 1))
    error = scenario.error(size, depth) * (1 + luck + random.normal(0, scenario.noise, size.shape))
    columns = {"depth": depth, "data.size": size, "seed": seed, "test_error": error.clip(0, 1)}
    return pd.DataFrame({name: column.ravel() for name, column in columns.items()})


def rates(scenario: Scenario, seeds: int, trials: int = TRIALS) -> pd.Series:
    """Return how often a factor was refused, and how often the intervals were given and held."""
    random, found = np.random.default_rng(seeds), []
    for _ in range(trials):
        fit = depthjax.compare_curves(draw(scenario, seeds, random), "depth")
        row = {"refused": fit.factors.factor.hasnans}
        if scenario.exponent is not None:
            true = (np.array(scenario.depths) / 2) ** scenario.exponent
            row["factors"] = ((fit.factors.low <= true) & (true <= fit.factors.high)).all()
            row["exponent"] = fit.exponent.low <= scenario.exponent <= fit.exponent.high
        found.append(row)
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    table = {
        seeds: pd.DataFrame({name: rates(each, seeds) for name, each in SCENARIOS.items()}).T
        for seeds in (3, 10)
    }
    print(pd.concat(table, axis=1).to_string(float_format="{:.1%}".format, na_rep="–"))
