"""`depthjax predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import depthjax
from depthjax.cli.options import Folder, Json, Label, Set, Source, TrustCode
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working

_METHODS = {
    "reweighted_validation": "validation error, reweighted to the class shares here",
    "optimal_transport": "optimal transport",
    "thresholded_confidence": "thresholded confidence",
    "scaled_disagreement": "scaled disagreement of {seeds} seeds",
}


def predict(
    folder: Folder,
    source: Source,
    run: Annotated[
        str | None, Option(metavar="ID", help="The run. [default: the best setting on validation]")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The CSV. [default: DIR/predictions/NAME.csv]")
    ] = None,
    split: Annotated[
        str | None, Option(help="train, validation, test or all. [default: test, if there is one]")
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Draw N examples to label, for an exact interval.")
    ] = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Write every class's probability.")
    ] = False,
    label: Label = None,
    assignments: Set = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Label a source, and estimate the error there without its labels."""
    with working():
        from depthjax.config.loading import parse_overrides

        answer = depthjax.predict(
            folder,
            source,
            run=run,
            out=out,
            split=split,
            sample=sample,
            probabilities=probabilities,
            settings=({"data.label": label} if label else {}) | parse_overrides(assignments or []),
            trust_code=trust_code,
        )
    show(answer, as_json, _print_predictions)


def _print_predictions(answer: Answer) -> None:
    commonest = sorted(answer["counts"].items(), key=lambda item: -item[1])
    counts = [f"{count:,} as {name}" for name, count in commonest if count]
    say(
        f"Run {answer['run_id']}: {answer['chosen']}.",
        f"Labelled {answer['examples']:,}: {', '.join(counts[:10])}{', …' if counts[10:] else '.'}",
    )
    figures = [("Here", answer["estimated_error"], "estimate")] if answer["estimated_by"] else []
    figures += [
        (f"  by {name.format(**answer)}", answer["estimates"][method], "estimate")
        for method, name in _METHODS.items()
    ]
    validated = f"On the run's {answer['validation_size'] or 0:,} validation examples"
    figures += [
        (f"Here, on {answer.get('labelled', 0):,} labels", answer.get("error"), "measured"),
        (validated, answer["validation_error"], "measured"),
    ]
    if rows := [[what, f"{value:.1%}", kind] for what, value, kind in figures if value is not None]:
        print_table(["Error", "", "Kind"], rows)
    if answer["spread"] is not None:
        say(f"The methods differ by up to {100 * answer['spread']:.1f} points.")
    if (answer["input_shift"] or 0) >= 0.5:
        say("The inputs here differ from the validation examples, beyond their class shares.")
    if answer["estimated_by"] and "sample" not in answer:
        say("Estimates are not bounds. For an exact interval, label a few with --sample 100.")
    if (temperature := answer["temperature"]) and answer["validation_error"]:
        say(f"Probabilities are calibrated on validation, at temperature {temperature:.2f}.")
    say(*answer["notes"], f"Wrote {answer['out']}")
    if "sample" in answer:
        _print_sample(answer["sample"])


def _print_sample(sample: Answer) -> None:
    if sample["labelled"]:
        say(
            "On a random sample of {size:,} the error is {error:.1%}, with an exact 95% interval "
            "of {low:.1%} to {high:.1%}.".format(**sample)
        )
    if sample["sheet"]:
        say(
            f"{sample['size'] - sample['labelled']:,} examples of the sample need a label. Fill in "
            f"the column `label` of {sample['sheet']}, and run the same command again."
        )
