"""Running a config: planning its jobs, training them into a run folder, and restoring a run."""

__all__: list[str] = []
