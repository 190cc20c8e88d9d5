"""Find the measures that a user asks for, whether built in or their own."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from depthjax.commands.measure.builtin import BUILT_IN, Measure
from depthjax.commands.measure.context import RunContext
from depthjax.config import user_code
from depthjax.errors import InputError, require, suggest
from depthjax.experiment.trained import Trained

One = str | Callable[[Trained], Any]
Asked = One | Iterable[One] | Mapping[str, One] | None


def find_measures(asked: Asked) -> dict[str, Measure]:
    """Return the measures, keyed by the names of their columns. None means every built-in one."""
    if asked is None:
        return dict(BUILT_IN)
    if isinstance(asked, Mapping):
        return {name: _own(name, function) for name, function in asked.items()}
    listed = list(asked) if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    found: dict[str, Measure] = {}
    for one in listed:
        if isinstance(one, str) and ":" not in one:
            if not (name := _built_in(one)):
                raise InputError(
                    f"There is no measure {one!r}. {suggest(one, BUILT_IN)} One of your own is "
                    "written module:function."
                )
            found[name] = BUILT_IN[name]
        else:
            name = one.strip() if isinstance(one, str) else getattr(one, "__name__", "")
            if not isinstance(one, str) and (name in found or not name.isidentifier()):
                raise InputError(f"{one!r} needs a name of its own: pass {{name: function}}.")
            found[name] = _own(name, name if isinstance(one, str) else one)
    return found


def _built_in(typed: str) -> str | None:
    """Return the built-in measure with this column name or title, ignoring case and spacing."""

    def letters(text: str) -> str:
        return re.sub(r"[\s_,-]|(?i:^log10)", "", text).casefold()

    spellings = {letters(s): name for name, found in BUILT_IN.items() for s in (name, found.title)}
    return spellings.get(letters(typed))


def _own(name: str, given: One) -> Measure:
    require(isinstance(name, str) and bool(name.strip()), "A measure's name", repr(name), "text")
    if name in ("run_id", *BUILT_IN, *(measure.title for measure in BUILT_IN.values())):
        raise InputError(f"The name {name!r} is built in. Give your own measure another.")
    is_code = callable(given) or isinstance(given, str)
    require(is_code, f"The measure {name}", repr(given), "a function of a loaded run")
    base = Path.cwd()
    function = user_code.resolve(given, base, "The measure")

    def formula(run: RunContext) -> Any:
        trained = run.trained
        if callable(given):
            return function(trained)
        with user_code.importing_from(base):
            return function(trained)

    return Measure(name, formula)
