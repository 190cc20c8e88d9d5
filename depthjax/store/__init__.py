"""Read and write run folders: run ids, records, checkpoints, locks and output files."""

__all__: list[str] = []
