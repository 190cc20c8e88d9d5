"""The study in which every loss gets the same tuning, as verdicts and as a table."""

from collections.abc import Iterator

from evidence import Claim, Study, Table, compared

_SHARED = ("train.learning_rate", "train.weight_decay")
_SYMBOLS = {
    "loss.weight": "λ",
    "loss.label_smoothing": "smoothing",
    "loss.args.gamma": "γ",
    "train.sam": "ρ",
}


def against_cross_entropy(study: Study) -> Iterator[Claim]:
    """The intervals count the seeds and the test set, and hold together."""
    for row in study.report["comparisons"]:
        yield compared(f"{row['cell']} has a lower test error than C", row)


def tuned_table(study: Study) -> Table:
    trials, rows = study.read("tuning"), []
    for cell in study.report["cells"]:
        tuned = {key: values[0] for key, values in cell["tuned"].items()}
        own = [f"{_SYMBOLS[key]} = {tuned[key]:.2g}" for key in tuned if key not in _SHARED]
        statuses = trials.status[trials.case == cell["cell"]]
        rows.append(
            [
                cell["cell"],
                *(f"{tuned[key]:.2g}" for key in _SHARED),
                ", ".join(own) or "–",
                f"{(statuses == 'diverged').sum()} of {len(statuses)}",
                f"{100 * cell['mean']:.2f} ± {100 * cell['std']:.2f}",
                f"{cell['count']} of {cell['count'] + cell['diverged']}",
            ]
        )
    return [
        "Loss",
        "Rate",
        "Decay",
        "Its own",
        "Trials diverged",
        "Test error",
        "Seeds finished",
    ], rows
