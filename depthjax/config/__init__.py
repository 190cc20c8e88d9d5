"""Turn a TOML file or a dict into validated settings for each cell of a sweep."""

__all__: list[str] = []
