"""`cx-pipeline crawl`."""


def crawl() -> None:
    """crawl"""
