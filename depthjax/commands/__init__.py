"""The work of each command, in one module or package each."""

__all__: list[str] = []
