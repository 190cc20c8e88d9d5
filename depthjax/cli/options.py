"""The arguments and options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from depthjax.errors import InputError

ConfigFile = Annotated[Path, Argument(metavar="CONFIG", help="A TOML file.")]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Source = Annotated[
    str, Argument(metavar="SOURCE", help="A name, tfds:NAME, a folder, a table or an .npz.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document instead.")]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the folder's code, even if you have not run it before.")
]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a config key.")]
Label = Annotated[str | None, Option(help="A table's column of labels.")]
ImageSize = Annotated[str | None, Option(metavar="HxW", help="Resize images, as in 64 or 48x64.")]
Grey = Annotated[bool | None, Option("--grey/--colour", help="Convert images.")]
Features = Annotated[
    str | None,
    Option(metavar="NETWORK", help="Use frozen features: resnet18, dinov2 or a folder of weights."),
]


def numbers(option: str, text: str | None) -> list[int]:
    """Parse an option's whole numbers, such as 2,4,8 or 48x64."""
    words = re.split(r"[,xX×\s]+", text.strip("[] ")) if text else []
    if not all(word.isdecimal() for word in words):
        raise InputError(f"{option} is {text!r}, but should be whole numbers.")
    return [int(word) for word in words]


def image_sides(text: str | None) -> Any:
    """Parse --image-size into (height, width), or None."""
    sides = numbers("--image-size", text)
    return tuple(sides * 2 if len(sides) == 1 else sides) or None
