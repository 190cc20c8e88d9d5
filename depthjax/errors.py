"""The errors that the command line reports in words, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a config, a data file or an argument. The message says where."""


class TooFewExamples(InputError):
    """A cell asks for more examples than there are, so a sweep skips it."""


class StorageError(OSError):
    """The run folder could not be written. What it already held is intact."""


def require(holds: bool, name: str, value: object, rule: str) -> None:
    """Refuse an option's value unless its rule holds."""
    if not holds:
        raise InputError(f"{name} is {value}, but should be {rule}.")


def nearest(word: str, valid: Iterable[str]) -> str | None:
    """The valid word that was probably meant, if there is one."""
    by_folded = {name.casefold(): name for name in valid}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid word, or else lists them."""
    found = nearest(word, valid := list(valid))
    return f"Choose from: {', '.join(valid)}." if found is None else f"Did you mean {found!r}?"


def in_words(error: BaseException) -> str:
    """Another program's error, in one line."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
