"""`depthjax advise`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import depthjax
from depthjax.cli.options import Features, Json, Label, Set, Source, numbers
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working


def advise(
    source: Source,
    target_gap: Annotated[float | None, Option(help="Held-out minus training error.")] = None,
    target_error: Annotated[float | None, Option(help="Held-out error.")] = None,
    budget: Annotated[float, Option(help="Minutes to train for at most.")] = 5.0,
    model: Annotated[str, Option(help="A preset, or module:function.")] = "mlp",
    features: Features = None,
    label: Label = None,
    depths: Annotated[str | None, Option(help="As in 2,3,5. [default: three that suit]")] = None,
    seeds: Annotated[int, Option(help="Runs at each depth and size.")] = 3,
    max_size: Annotated[int, Option(help="The most examples to train on.")] = 20_000,
    assignments: Set = None,
    out: Annotated[Path | None, Option(help="The run folder. [default: runs/advise-NAME]")] = None,
    as_json: Json = False,
) -> None:
    """Say how deep to go, and how many more examples a target needs."""
    with working(resumable=True):
        from depthjax.config.loading import parse_overrides

        answer = depthjax.advise(
            source,
            target_error=target_error,
            target_gap=target_gap,
            budget=budget,
            model=model,
            features=features,
            depths=numbers("--depths", depths),
            seeds=seeds,
            max_size=max_size,
            out=out,
            settings=({"data.label": label} if label else {}) | parse_overrides(assignments or []),
        )
    show(answer, as_json, _print_advice)


def _print_advice(answer: Answer) -> None:
    target = "{metric} of {value:g}".format(**answer["target"])
    if depths := answer["depths"]:
        at, largest = depths[0]["error"]["size"], depths[0]["self_check"]["size"]
        header = f"Error at {at:,} examples", "Examples needed", f"Self-check at {largest:,}"
        print_table(["Depth", *header], map(_line, depths))
    if answer["best_depth"] is not None:
        rivals = ", ".join(map(str, answer["as_good"]))
        doubt = f" Not clearly better than {rivals}." if rivals else ""
        say(f"Best depth: {answer['best_depth']}.{doubt}")
    say(*answer["data_needed"])
    for depth in filter(None, answer["diverged"]):
        say(f"Depth {depth} is left out, since some of its runs diverged or failed.")
    if "figure" in answer:
        say(f"Wrote {answer['figure']}")
    if config := answer["config"]:
        path = Path(config)
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        what = "as advised" if answer["best_depth"] or answer["size_needed"] else "all the same"
        say(f"To train {what}: depthjax run {shlex.quote(str(shown))}")
    if answer["ran_out_of_time"]:
        say(f"The budget of {answer['budget_minutes']:g} minutes ran out; run it again to go on.")
    if answer["size_needed"] is None:
        say(f"No size can be given for the target {target}. {answer['reason']}")
        return
    advice, most = "That is enough.", answer["more_interval"][1]
    if answer["more_needed"]:
        advice = f"Collect about {_count(answer, 'more')} more, held-out parts included."
    elif most != 0:
        worst = "far" if most is None else f"{most:,}"
        advice = f"That is probably enough, but it may take {worst} more, held-out parts included."
    say(
        f"The target {target} needs about {_count(answer, 'size')} training examples. "
        "Intervals are 90%.",
        f"You have {answer['available']:,}, of which {answer['trainable']:,} are trained on. "
        + advice,
    )


def _line(found: dict[str, Any]) -> list[str]:
    error, check = found["error"], found["self_check"]
    outcome, predicted = "passed" if check["passed"] else "failed", check["predicted"]["value"]
    return [
        str(found["depth"] or "as given"),
        "{value:.1%} ({low:.1%} to {high:.1%})".format(**error),
        _count(found, "size"),
        f"{outcome}: {predicted:.1%} predicted, {check['measured']:.1%} measured",
    ]


def _count(found: dict[str, Any], key: str) -> str:
    """Format a number of examples with its interval, whose upper end may be None."""
    if found[f"{key}_needed"] is None:
        return "no answer"
    low, high = found[f"{key}_interval"]
    most = "no limit" if high is None else f"{high:,.0f}"
    return f"{found[f'{key}_needed']:,} ({low:,.0f} to {most})"
