"""`cx-pipeline find`."""


def find() -> None:
    """find"""
