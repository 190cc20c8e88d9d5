"""The table of results that reports and commands read, and the differences between its cells."""

__all__: list[str] = []
