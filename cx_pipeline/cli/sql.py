"""`cx-pipeline sql`."""


def sql() -> None:
    """sql"""
