"""A job: all that is needed to train one seed of one cell on one fold."""

from dataclasses import dataclass

from depthjax.config.cells import Cell
from depthjax.config.schema import Data, Settings
from depthjax.data.splits import shuffled, with_noise
from depthjax.experiment import recipe
from depthjax.experiment.bundles import ModelBundle
from depthjax.experiment.subsets import Splits, Subset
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
    splits: Splits
    bundle: ModelBundle
    digests: dict[str, str]
    prior: "Job | None" = None

    @property
    def subset(self) -> Subset:
        return subset(self.splits, self.settings.data, self.seed, self.size)

    @property
    def unseen_by_prior(self) -> Subset:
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


def subset(splits: Splits, data: Data, seed: int, size: int) -> Subset:
    """The examples trained on: a prefix of the seed's order, so that sizes are nested."""
    pool, labels = splits.pool, splits.pool.device_data.split.labels
    rows = shuffled(labels, pool.rows, seed, data.balance)[:size]
    if not data.label_noise:
        return Subset(pool.device_data, rows)
    noisy = with_noise(labels[rows], len(splits.classes), data.label_noise, seed)
    return Subset(pool.device_data, rows, noisy)
