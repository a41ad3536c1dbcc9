"""`cx-pipeline partition`."""


def partition() -> None:
    """Write JSON Lines as schema-bound, partitioned Parquet."""
