"""A job: all that is needed to train one seed of one cell on one fold."""

from dataclasses import dataclass

from depthjax.config.cells import Cell
from depthjax.config.schema import Data, Settings
from depthjax.data import splits
from depthjax.jobs import recipe
from depthjax.jobs.parts import Division, Part
from depthjax.jobs.programs import Built
from depthjax.store.records import Role


@dataclass(frozen=True, eq=False)
class Job:
    """`settings` are the cell's, with epochs as steps. PAC-Bayes may need a `prior` done first."""

    id: str
    cell: Cell
    settings: Settings
    role: Role
    seed: int
    fold: int | None
    size: int
    division: Division
    built: Built
    digests: dict[str, str]
    prior: "Job | None" = None

    @property
    def subset(self) -> Part:
        return subset(self.division, self.settings.data, self.seed, self.size)

    @property
    def unseen_by_prior(self) -> Part:
        """The examples that this job's own steps draw on, and that PAC-Bayes certifies with."""
        return self.subset[self.prior.size :] if self.prior else self.subset

    @property
    def steps(self) -> int:
        """The most that it takes."""
        picking = self.settings.train.pick_to_learn
        return recipe.stepping(self.settings.train).steps * (picking.rounds if picking else 1)

    def __str__(self) -> str:
        parts = [self.cell.name, f"seed {self.seed}", f"fold {self.fold}" * (self.fold is not None)]
        return ", ".join(filter(None, parts))


def subset(division: Division, data: Data, seed: int, size: int) -> Part:
    """The examples trained on: a prefix of the seed's order, so that sizes are nested."""
    pool, labels = division.pool, division.pool.stock.split.labels
    rows = splits.shuffled(labels, pool.rows, seed, data.balance)[:size]
    if not data.label_noise:
        return Part(pool.stock, rows)
    noisy = splits.with_noise(labels[rows], len(division.classes), data.label_noise, seed)
    return Part(pool.stock, rows, noisy)
