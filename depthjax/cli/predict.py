"""`depthjax predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from depthjax.cli.options import Folder, Json, Label, Set, Source, TrustCode
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working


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
    label: Label = None,
    assignments: Set = None,
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Label a source, and estimate the error there without its labels."""
    with working():
        from depthjax.commands import predict as workflow
        from depthjax.config.loading import parse_overrides

        settings = ({"data.label": label} if label else {}) | parse_overrides(assignments or [])
        answer = workflow.predict(
            folder, source, run=run, out=out, split=split, settings=settings, trust_code=trust_code
        )
    show(answer, as_json, _print_predictions)


def _print_predictions(answer: Answer) -> None:
    commonest = sorted(answer["counts"].items(), key=lambda item: -item[1])
    counts = [f"{count:,} as {name}" for name, count in commonest if count]
    say(
        f"Run {answer['run_id']}: {answer['chosen']}.",
        f"Labelled {answer['examples']:,}: {', '.join(counts[:10])}{', …' if counts[10:] else '.'}",
    )
    estimates, seeds = answer["estimates"], answer["seeds"]
    figures = [
        ("Here, by thresholded confidence", estimates["thresholded_confidence"], "estimate"),
        (f"Here, by the disagreement of {seeds} seeds", estimates["disagreement"], "estimate"),
        (f"Here, on {answer.get('labelled', 0):,} labels", answer.get("error"), "measured"),
        (
            f"On the run's {answer['validation_size'] or 0:,} validation examples",
            answer["validation_error"],
            "measured",
        ),
    ]
    if rows := [[what, f"{value:.1%}", kind] for what, value, kind in figures if value is not None]:
        print_table(["Error", "", "Kind"], rows)
    if answer["estimated_error"] is not None:
        say("Estimates are not bounds. Under a strong shift they are mostly too low.")
    if (temperature := answer["temperature"]) and answer["validation_error"]:
        say(f"Probabilities are calibrated on validation, at temperature {temperature:.2f}.")
    say(*answer["notes"], f"Wrote {answer['out']}")
