"""Handle signals, caches, errors and output in the same way for every command."""

import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer

from depthjax import host
from depthjax.errors import InputError, StorageError

Answer = dict[str, Any]


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


@contextlib.contextmanager
def working(*, resumable: bool = False) -> Iterator[None]:
    """Run a command's work. Exit 2 on a mistake, 1 if the disk fails, or 130 or 143 on a signal."""

    def terminate(*_: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # users' code may print
            host.keep_freed_memory()
            host.cache_compilations()
            yield
    except (InputError, StorageError) as error:
        host.console.print(f"Error: {error}")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except KeyboardInterrupt as stop:
        advice = " Progress is saved; run the same command to go on." if resumable else ""
        host.console.print(f"Stopped.{advice}")
        raise typer.Exit(143 if isinstance(stop, Terminated) else 130) from None
    finally:
        signal.signal(signal.SIGTERM, before)


def show(answer: Answer, as_json: bool, in_words: Callable[[Answer], None]) -> None:
    """Print a command's answer as JSON, or by calling `in_words`."""
    if as_json:
        from depthjax.store.files import to_json

        print(to_json(answer))
    else:
        in_words(answer)
