"""`depthjax divergence`."""

from typing import Annotated

from typer import Option

from depthjax.cli.options import (
    Features,
    Grey,
    ImageSize,
    Json,
    Label,
    Set,
    Source,
    image_sides,
)
from depthjax.cli.printing import confidence, print_table, say
from depthjax.cli.process import Answer, show, working


def divergence(
    first: Source,
    second: Source,
    match: Annotated[
        bool, Option("--match", help="Give the second set the first's size and colour.")
    ] = False,
    image_size: ImageSize = None,
    grey: Grey = None,
    size: Annotated[int, Option(help="The most examples in a subsample.")] = 2000,
    repeats: Annotated[int, Option(help="How many subsamples.")] = 5,
    delta: Annotated[float, Option(help="The probability that the bound on τ fails.")] = 0.05,
    label: Label = None,
    features: Features = None,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Estimate how far apart two data sets are."""
    with working():
        from depthjax.commands.divergence import compare
        from depthjax.config.loading import parse_overrides
        from depthjax.experiment.features import feature_settings

        flags = {"image_size": image_sides(image_size), "grey": grey, "label": label}
        settings = {f"data.{key}": value for key, value in flags.items() if value is not None}
        settings |= feature_settings(features) | parse_overrides(assignments or [])
        answer = compare(
            first, second, settings, match=match, size=size, repeats=repeats, delta=delta
        )
    show(answer, as_json, _print_divergence)


def _print_divergence(answer: Answer) -> None:
    columns, tau, dropped = answer["kl"].values(), answer["tau"], answer["duplicates"]
    say(f"A is {answer['a']} and B is {answer['b']}, at {'×'.join(map(str, answer['shape']))}.")
    print_table(
        ["k", "KL(A‖B)", "KL(B‖A)", "A against A", "B against B"],
        (
            [str(k), *(f"{kl['mean'][i]:,.2f} ± {kl['std'][i]:.2f}" for kl in columns)]
            for i, k in enumerate(answer["k"])
        ),
    )
    say(
        f"Nats: mean ± deviation of {answer['repeats']} subsamples of {answer['size']:,}. The "
        "estimate is biased, so read it against the last two columns.",
        "Duplicates dropped: {a:,} within A, {b:,} within B, {shared:,} in both.".format(**dropped),
        "A classifier that tells A from B errs on {:.1%} and {:.1%}, ".format(*tau["errors"])
        + f"so τ ≥ {tau['lower']:.3f} of at most 2 ({tau['kind']}, {confidence(tau)} confidence).",
        *answer["notes"],
        "These figures tell whether the sets differ, not what that costs a classifier: a harmless "
        "change of brightness can bring τ near 2, and a change in the labels moves neither figure. "
        "For the cost, train on A and use `depthjax predict` on B.",
    )
