"""Simulate how often the 95% intervals hold, and how often adding seeds finds a false difference.

    python experiments/intervals/coverage_study.py

It writes coverage.csv and looks.csv beside itself, and prints the figures of docs/intervals.md.

A run gets an example wrong if a sum of normal effects passes a threshold: the example's, its
group's, the seed's and fresh noise. Two methods share part of each effect. The sum has variance 1,
so the true error is known exactly.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from depthjax.analysis.comparisons import UNFINISHED_LOOKS, difference, judge
from depthjax.analysis.intervals import ERROR, Estimate, Observed, estimate, observe

HOME = Path(__file__).parent
TRIALS, BATCH = 2000, 100
SHARED = 0.8  # the part of each effect's variance that two methods have in common


class Scenario(NamedTuple):
    """A test set and two methods. Each effect is given by its share of the variance."""

    kind: str
    name: str
    size: int
    errors: tuple[float, float]
    example: float = 0.7
    seed: float = 0.002
    group: float = 0.0
    groups: int = 0
    unevenness: float = 0.0  # the deviation of the logarithm of the groups' sizes
    rare: tuple[int, ...] = ()  # the sizes of the rare classes, which makes the error balanced
    rare_errors: tuple[float, float] = (0.2, 0.35)
    folds: int = 0


SCENARIOS = [
    Scenario("independent", "1,000 examples", 1000, (0.1, 0.12)),
    Scenario("independent", "100 examples", 100, (0.2, 0.3)),
    Scenario("independent", "seeds vary most", 1000, (0.2, 0.2), seed=0.05),
    Scenario("independent", "seeds nearly agree", 300, (0.1, 0.15), example=0.98, seed=0),
    Scenario("near 0", "0.5 mistakes expected", 100, (0.005, 0.01)),
    Scenario("near 0", "3 mistakes expected", 300, (0.01, 0.02)),
    Scenario("near 0", "6, and seeds nearly agree", 300, (0.02, 0.003), example=0.98, seed=0),
    Scenario("groups", "10 groups", 300, (0.3, 0.3), 0.05, group=0.9, groups=10),
    Scenario("groups", "20 groups", 400, (0.2, 0.3), 0.3, group=0.5, groups=20),
    Scenario("groups", "50 weak groups", 500, (0.1, 0.15), 0.6, group=0.1, groups=50),
    Scenario("groups", "40 uneven groups", 600, (0.2, 0.25), 0.2, 0.002, 0.6, 40, 1.0),
    Scenario("groups", "30 groups, error near 0", 300, (0.02, 0.05), 0.1, group=0.8, groups=30),
    Scenario("rare classes", "5 rare examples", 500, (0.05, 0.04), rare=(5,)),
    Scenario("rare classes", "10 rare examples", 500, (0.05, 0.04), rare=(10,)),
    Scenario(
        "rare classes", "20, mostly missed", 500, (0.02, 0.05), rare=(20,), rare_errors=(0.9, 0.6)
    ),
    Scenario("rare classes", "a long tail", 300, (0.05, 0.04), rare=(1, 1, 1, 2, 2, 3, 5, 8, 20)),
    Scenario(
        "rare classes", "in 30 groups", 300, (0.1, 0.1), 0.3, group=0.5, groups=30, rare=(40,)
    ),
    Scenario("folds", "5 folds", 300, (0.2, 0.25), folds=5),
    Scenario("folds", "5 folds, error near 0", 100, (0.01, 0.04), folds=5),
    Scenario("folds", "10 folds of 30 groups", 300, (0.1, 0.2), 0.2, 0.002, 0.6, 30, folds=10),
]
SEEDS = [(1, 1), (3, 3), (10, 10), (30, 30), (5, 1), (3, 12)]


def classes_of(scenario: Scenario) -> np.ndarray:
    sizes = [*scenario.rare, scenario.size - sum(scenario.rare)]
    return np.repeat(np.arange(len(sizes)), sizes)


def true_errors(scenario: Scenario) -> np.ndarray:
    """Return the true error of each method in each class."""
    return np.transpose([*[scenario.rare_errors] * len(scenario.rare), scenario.errors])


def draw(
    scenario: Scenario, seeds: tuple[int, int], trials: int, random: np.random.Generator
) -> Iterator[tuple[Observed, Observed]]:
    """Yield both methods' runs for each trial. A method with one seed is a fixed model."""
    size, classes = scenario.size, classes_of(scenario)

    def effect(share: float, *shape: int) -> np.ndarray:
        common, *own = random.standard_normal((3, trials, *shape), np.float32)
        return share**0.5 * (SHARED**0.5 * common + (1 - SHARED) ** 0.5 * np.array(own))

    sizes = np.exp(random.normal(0, scenario.unevenness, (trials, scenario.groups or size)))
    starts = np.cumsum(sizes, axis=1) / sizes.sum(axis=1, keepdims=True) * size
    groups = np.array([np.searchsorted(row, np.arange(size) + 0.5) for row in starts])
    of_group = np.take_along_axis(effect(scenario.group, sizes.shape[1]), groups[None], axis=2)
    lasting = effect(scenario.example, size) + of_group
    of_seed, wrong = effect(scenario.seed, max(seeds), 1), []
    for method, count in enumerate(seeds):
        varies = count > 1
        noise = 1 - scenario.example - scenario.group - (scenario.seed if varies else 0)
        total = noise**0.5 * random.standard_normal((trials, count, size), np.float32)
        total += lasting[method][:, None] + (of_seed[method][:, :count] if varies else 0)
        wrong.append(total < ndtri(true_errors(scenario)[method])[classes])
    for one, other, grouping in zip(*wrong, groups, strict=True):
        sample = grouping if scenario.groups else None, classes if scenario.rare else None
        yield (
            in_folds(observe(one, *sample), scenario.folds),
            in_folds(observe(other, *sample), scenario.folds),
        )


def in_folds(runs: Observed, folds: int) -> Observed:
    """Return the runs as if each fold had held out its own stretch of the examples."""
    if not folds:
        return runs
    wrong = runs.wrong.mean(axis=0, keepdims=True)
    return Observed(wrong.reshape(folds, -1).mean(1), np.arange(folds), True, wrong, runs.sample)


def released_width(wrong: np.ndarray, least: float) -> float:
    """Return the width of release 0.2.0's interval for the mean of seeds by examples."""
    (seeds, size), means = wrong.shape, wrong.mean(axis=0)
    noise = (wrong - means).var(axis=1, ddof=1).sum() / (seeds * (seeds - 1))
    of_examples = max(1.96 * (max(means.var(ddof=1) - noise, 0) / size) ** 0.5, 3.689 / size)
    of_seeds = stdtrit(seeds - 1, 0.975) * wrong.mean(axis=1).std(ddof=1) / seeds**0.5
    half = np.hypot(of_seeds, of_examples)
    return min(means.mean() + half, 1) - max(means.mean() - half, least)


def coverage(scenario: Scenario, seeds: tuple[int, int], trials: int = TRIALS) -> dict[str, float]:
    """Return how often the intervals of an error and of a difference held, and their widths.

    A mean width is given over release 0.2.0's, and over the ideal one, which knows the deviation.
    """
    random = np.random.default_rng([SCENARIOS.index(scenario), *seeds])
    is_comparable = scenario.kind in ("independent", "near 0") and seeds[0] == seeds[1] > 1
    found, released = [], []
    for _ in range(trials // BATCH):
        for one, other in draw(scenario, seeds, BATCH, random):
            both = estimate(one, ERROR), difference([(one, other)])
            found.append([(each.mean, *each.interval()) for each in both])
            if is_comparable:
                apart = 1.0 * one.wrong - other.wrong
                released.append([released_width(one.wrong, 0), released_width(apart, -1)])
    mean, low, high = np.moveaxis(found, 2, 0)
    first, second = true_errors(scenario).mean(axis=1)
    truth, width = np.array([first, first - second]), (high - low).mean(axis=0)
    columns = {
        "coverage": ((low <= truth) & (truth <= high)).mean(axis=0),
        "width_over_released": width / (np.mean(released, axis=0) if released else np.nan),
        "width_over_ideal": width / (2 * ndtri(0.975) * mean.std(axis=0)),
    }
    return {
        f"{quantity}_{name}": values[at]
        for name, values in columns.items()
        for at, quantity in enumerate(("error", "difference"))
    }


# From the seeds so far and the number that the report advises, to the seeds of the next look.
SCHEDULES: dict[str, Callable[[int, int | None], int | None]] = {
    "one look": lambda seeds, advised: None,
    "as advised": lambda seeds, advised: advised,
    "doubling": lambda seeds, advised: 2 * seeds,
    "every three seeds": lambda seeds, advised: seeds + 3,
}
EQUAL_METHODS = [
    Scenario("equal", "only seeds vary", 300, (0.3, 0.3), example=0, seed=0.05),
    Scenario("equal", "examples vary most", 300, (0.2, 0.2)),
]
MOST_SEEDS = 30


def false_verdicts(scenario: Scenario, trials: int = TRIALS) -> dict[str, float]:
    """Return how often each schedule ends in a verdict, starting from three seeds."""
    random, found = np.random.default_rng(EQUAL_METHODS.index(scenario)), []
    for _ in range(trials // BATCH):
        for pair in draw(scenario, (MOST_SEEDS, MOST_SEEDS), BATCH, random):
            found.append(ends_in_verdict(*pair, runs_only=not scenario.example))
    return dict(pd.DataFrame(found).mean())


def ends_in_verdict(one: Observed, other: Observed, *, runs_only: bool) -> dict[str, bool]:
    """Follow each schedule. `runs_only` is the worst case, with nothing added for the test set."""

    @functools.cache
    def after(seeds: int) -> Estimate:
        found = difference([(observe(one.wrong[:seeds]), observe(other.wrong[:seeds]))])
        return found.runs_only() if runs_only else found

    def is_decided(seeds: int, look: int) -> bool:
        low, high = after(seeds).interval(look=look)
        return high < 0 or low > 0

    def follow(schedule: Callable[[int, int | None], int | None]) -> bool:
        seeds, look = 3, 1
        while not is_decided(seeds, look):
            following = schedule(seeds, judge(after(seeds), look=look).seeds_needed)
            if not following or seeds == MOST_SEEDS:
                return False
            seeds, look = min(following, MOST_SEEDS), look + 1
        return True

    peeks = any(is_decided(seeds, UNFINISHED_LOOKS + 1) for seeds in range(3, MOST_SEEDS, 3))
    watching = {"while 30 seeds train": peeks or is_decided(MOST_SEEDS, 1)}
    return {name: follow(schedule) for name, schedule in SCHEDULES.items()} | watching


def main() -> None:
    rows = [
        {"kind": scenario.kind, "scenario": scenario.name, "seeds": f"{seeds[0]} and {seeds[1]}"}
        | coverage(scenario, seeds)
        for scenario, seeds in itertools.product(SCENARIOS, SEEDS)
    ]
    table = pd.DataFrame(rows)
    table.to_csv(HOME / "coverage.csv", index=False, float_format="%.4f")
    by_kind = table.drop(columns=["scenario", "seeds"]).groupby("kind", sort=False)
    print(by_kind.agg(["min", "median", "max"]).T.round(3).to_string())
    looks = pd.DataFrame({scenario.name: false_verdicts(scenario) for scenario in EQUAL_METHODS})
    looks.to_csv(HOME / "looks.csv", index_label="schedule", float_format="%.4f")
    print(looks.to_string())


if __name__ == "__main__":
    main()
