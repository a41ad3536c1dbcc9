"""`cx-pipeline report`."""


def report() -> None:
    """report"""
