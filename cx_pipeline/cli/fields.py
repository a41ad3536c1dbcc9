"""`cx-pipeline fields`."""


def fields() -> None:
    """fields"""
